//! What the decider can conclude from an attempt. The backlog carries it out.

use super::attempt::Retry;
use super::verdict::Verdict;
use crate::scheduling::ids::{AttemptId, TestId};
use crate::scheduling::units::Step;

pub enum Decision {
    /// A test's verdict, with the failures that it adds to the run's count.
    Verdict(Verdict, usize),
    /// A test whose verdict is green has failed where plain pytest would have run it.
    LateFailure(AttemptId, usize),
    /// This attempt has failed, and is not yet its test's verdict.
    Held(AttemptId),
    /// This attempt's `pytest.exit` stands.
    Exit(AttemptId),
    Queue(Retry, Vec<Step>),
    /// The device with this index is bad: this attempt's hardware error did not recur on another
    /// device.
    BadDevice(usize, AttemptId),
    /// The test fails, since too few devices are left for it.
    TooFewDevices(TestId),
}
