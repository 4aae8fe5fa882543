//! What the run has seen of a worker, which outlasts its process.

use accelrun_core::scheduling::TestId;
use accelrun_core::scheduling::deadlines::Deadline;
use accelrun_sys::clock::Moment;

use crate::protocol::worker::{Failing, Snapshot};

#[derive(Default)]
pub struct Seen {
    /// The interpreter's, which the driver knows it by.
    pub pid: Option<u32>,
    /// A forbidden line that it wrote before its first test.
    pub forbidden_at_start: Option<String>,
    /// The most device memory that the driver has shown for it.
    pub driver_mib: u64,
    /// Its tests, and when each began.
    pub tests: Vec<(TestId, Moment)>,
    /// What its plugins left for the controller's, once pytest has ended.
    pub plugin_output: Option<String>,
    pub session_error: Option<String>,
    /// The first failure of the running test.
    pub failing: Option<Failing>,
    /// Why pytest ended in it before it was ready.
    pub abort: Option<String>,
    /// Why the run has ended it, where that is the worker's own doing or the user's.
    pub ended_for: Option<Cause>,
    /// What [`Cause::OtherHost`] was, in a sentence that names the host.
    pub host_failure: Option<String>,
    pub was_killed_by_run: bool,
    /// What pytest had captured of its test when its stacks were taken, or when it died.
    pub captured: String,
    /// It has a head start, and has not got through the conftests yet.
    pub is_ahead: bool,
    /// A template's, which no fork is made of before the template is ready.
    pub held_snapshot: Option<Snapshot>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    Overdue(Deadline),
    /// Something in it wrote to its socket.
    Garbled,
    Cancelled,
    /// One of its other hosts is lost, or its processes there have ended.
    OtherHost,
}
