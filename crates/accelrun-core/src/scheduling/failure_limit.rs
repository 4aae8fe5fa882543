//! `--maxfail`. Only verdicts count, so while a failure is being checked the other tests wait.

use std::collections::BTreeSet;

use super::ids::TestId;

#[derive(Debug)]
pub struct FailureLimit {
    /// The number of failures at which the run stops. With 0 it never does.
    max_failures: usize,
    failures: usize,
    /// Tests whose failure is being checked.
    awaited: BTreeSet<TestId>,
}

impl FailureLimit {
    pub fn new(max_failures: usize) -> Self {
        Self {
            max_failures,
            failures: 0,
            awaited: BTreeSet::new(),
        }
    }

    pub fn is_set(&self) -> bool {
        self.max_failures > 0
    }

    pub fn count(&mut self, failures: usize) {
        self.failures += failures;
    }

    pub fn is_reached(&self) -> bool {
        self.is_set() && self.failures >= self.max_failures
    }

    pub fn wait_for(&mut self, tests: impl Iterator<Item = TestId>) {
        self.awaited.extend(tests);
    }

    pub fn stop_waiting_for(&mut self, test: TestId) {
        self.awaited.remove(&test);
    }

    pub fn keep_waiting_for(&mut self, is_open: impl Fn(TestId) -> bool) {
        self.awaited.retain(|&test| is_open(test));
    }

    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn waits_for(&self, test: TestId) -> bool {
        self.awaited.contains(&test)
    }
}
