//! The tests that a worker has run, as far as they can bear on its next one.

use std::collections::{BTreeMap, VecDeque};

use super::ids::{FileId, TestId};
use super::plan::Plan;

/// How many of a worker's earlier tests a replay has.
pub const MAX_REMEMBERED_TESTS: usize = 50;

/// How a test's place in its worker compares with its place in plain pytest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Order {
    /// Of its file, the worker had run just the tests before it.
    pub has_its_file: bool,
    /// Beside that, the worker had kept to plain pytest's order throughout.
    pub is_plain: bool,
}

#[derive(Debug, Default)]
pub struct Trail {
    /// The last tests that were not skipped, in order.
    recent: VecDeque<TestId>,
    last: Option<TestId>,
    has_gone_back: bool,
    /// How many of each file's tests have run from its start, or `None` once one ran out of turn.
    files: BTreeMap<FileId, Option<usize>>,
}

impl Trail {
    pub fn recent(&self) -> &VecDeque<TestId> {
        &self.recent
    }

    /// What the order would be if this test began now.
    pub fn order_of(&self, test: TestId, plan: &Plan) -> Order {
        let begun = self.files.get(&plan.file(test)).copied();
        let has_its_file = begun.unwrap_or(Some(0)) == Some(plan.position(test));
        let is_ascending = !self.has_gone_back && self.last < Some(test);
        let stands_alone = plan.traits(test).stands_alone();
        Order {
            has_its_file: has_its_file || stands_alone,
            is_plain: (has_its_file && is_ascending) || stands_alone,
        }
    }

    pub fn begin(&mut self, test: TestId, plan: &Plan) -> Order {
        let order = self.order_of(test, plan);
        let begun = order.has_its_file.then(|| plan.position(test) + 1);
        self.files.insert(plan.file(test), begun);
        self.has_gone_back |= self.last.replace(test) >= Some(test);
        order
    }

    /// For a test whose code has run.
    pub fn remember(&mut self, test: TestId) {
        if self.recent.len() == MAX_REMEMBERED_TESTS {
            self.recent.pop_front();
        }
        self.recent.push_back(test);
    }
}
