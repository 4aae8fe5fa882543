//! Why a device is withdrawn for the rest of a run.

use super::ids::{AttemptId, WorkerId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Evidence {
    /// The driver says this of it.
    Driver(String),
    /// This attempt met a hardware error on it, and the test did not on another device.
    HardwareError(AttemptId),
    /// This worker met one as it started, and others did not.
    FailedStart(WorkerId),
    /// A process that cannot be killed keeps its lease.
    StuckProcess,
}
