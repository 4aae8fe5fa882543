//! Declared retries: a test that fails runs again in a fresh process, and one pass makes it pass.

use super::check::{Ended, Finding, Retry};
use crate::scheduling::ending::Outcome;
use crate::scheduling::verdict::{Reason, Resolution};

#[derive(Debug, Clone)]
pub struct DeclaredRetries {
    pub first: Ended,
    /// With the one that is to come.
    left: u8,
    /// What the checks of the failure have found, if those came first.
    found: Option<Resolution>,
}

impl DeclaredRetries {
    pub fn new(first: Ended, left: u8, found: Option<Resolution>) -> Self {
        Self { first, left, found }
    }

    pub fn retry(&self) -> Retry {
        Retry::new(Reason::Declared, self.first.shape, true)
    }

    /// A skip clears nothing: the test may only have skipped what failed.
    pub fn see(&mut self, ended: Ended) -> Finding {
        self.left -= 1;
        match (ended.ending.outcome, self.found) {
            (Outcome::Passed, _) => {
                Finding::Stands(ended, Resolution::PassedOnRetry(self.first.attempt))
            }
            _ if self.left > 0 => Finding::Open,
            (_, Some(found)) => Finding::Stands(self.first.clone(), found),
            (_, None) => Finding::OtherCause(self.first.clone()),
        }
    }
}
