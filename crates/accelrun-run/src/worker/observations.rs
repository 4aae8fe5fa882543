//! What the run has observed of a worker, which outlasts its process.

use accelrun_core::scheduling::TestId;
use accelrun_core::scheduling::deadlines::Deadline;
use accelrun_sys::clock::Moment;

use crate::protocol::worker::{Failing, Snapshot};

#[derive(Default)]
pub struct Observations {
    /// The interpreter's pid, by which the driver knows the worker.
    pub pid: Option<u32>,
    /// A forbidden line that the worker wrote before its first test.
    pub forbidden_at_start: Option<String>,
    /// The most device memory that the driver has shown for the worker.
    pub driver_mib: u64,
    /// The tests that the worker has run, and when each began.
    pub tests: Vec<(TestId, Moment)>,
    /// What the worker's plugins left for the controller's, once pytest has ended.
    pub plugin_output: Option<String>,
    pub session_error: Option<String>,
    /// The first failure of the running test.
    pub failing: Option<Failing>,
    /// Why pytest ended before the worker was ready.
    pub abort: Option<String>,
    /// Why the run has ended the worker, unless that was in the normal course of scheduling.
    pub ended_for: Option<EndCause>,
    /// The failure behind [`EndCause::OtherHost`], in a sentence that names the host.
    pub host_failure: Option<String>,
    pub was_killed_by_run: bool,
    /// What pytest had captured of the test when the stacks were taken, or when the worker died.
    pub captured: String,
    /// The worker has a head start, and has not got through the conftests yet.
    pub is_in_head_start: bool,
    /// A template's snapshot, which is not used before the template is ready.
    pub held_snapshot: Option<Snapshot>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EndCause {
    Overdue(Deadline),
    /// Something in the worker wrote to its socket.
    Garbled,
    Cancelled,
    /// One of the worker's other hosts is lost, or its processes there have ended.
    OtherHost,
}
