//! How far a run has come, and so which work may begin.

use super::failure_limit::FailureLimit;
use super::situation::Demand;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Collecting,
    Running { names_files: bool },
    Stopping,
}

impl Phase {
    pub fn is_stopped(self, failures: &FailureLimit) -> bool {
        self == Self::Stopping || failures.is_reached()
    }

    pub fn demand(self, failures: &FailureLimit) -> Demand {
        match self {
            _ if self.is_stopped(failures) => Demand::Nothing,
            Self::Collecting => Demand::Expected,
            _ if failures.is_waiting() => Demand::Urgent,
            _ => Demand::Queued,
        }
    }
}
