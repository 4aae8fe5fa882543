//! Why a device is withdrawn for the rest of a run.

use super::ids::{AttemptId, WorkerId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Evidence {
    /// The driver's description of the fault.
    Driver(String),
    /// This attempt met a hardware error on the device, and the test did not on another.
    HardwareError(AttemptId),
    /// This worker met a hardware error on the device as it started, and others did not.
    FailedStart(WorkerId),
    /// A process that cannot be killed keeps its lease.
    StuckProcess,
}
