//! The tests that a worker has run, as far as they can bear on its next one.

use std::collections::{BTreeMap, VecDeque};

use super::ids::{FileId, TestId};
use super::plan::Plan;

/// How many of a worker's earlier tests a replay has.
pub const MAX_REMEMBERED_TESTS: usize = 50;

/// How the tests before a test in its worker compare with those before it in plain pytest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Order {
    /// Whether the worker had run exactly those tests of the file that come before this one.
    pub has_its_file: bool,
    /// Whether, in addition, the worker had kept to plain pytest's order throughout.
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

    /// Adds a test whose code has run to the recent ones.
    pub fn remember(&mut self, test: TestId) {
        if self.recent.len() == MAX_REMEMBERED_TESTS {
            self.recent.pop_front();
        }
        self.recent.push_back(test);
    }
}
