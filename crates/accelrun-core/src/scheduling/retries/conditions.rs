//! What a test runs under in a recheck: its lease, and the tests that run ahead of it.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use crate::scheduling::ids::TestId;
use crate::scheduling::plan::Plan;
use crate::scheduling::shapes::{ShapeId, Shapes};

/// A short reference keeps this many tests from the top of the file, where set-up tends to be, and
/// as many from just before the failed test.
const AT_EACH_END: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub shape: ShapeId,
    pub ahead: Vec<TestId>,
}

impl Condition {
    /// The conditions in which the failure happened. `None` if one of its devices is withdrawn.
    pub fn replay(failure: &Attempt, shapes: &mut Shapes) -> Option<Self> {
        Some(Self {
            shape: shapes.pinned(failure.shape, &failure.devices)?,
            ahead: failure.before.to_vec(),
        })
    }

    /// Runs ahead of `test` all the `tests` that can share its worker. The lease has as many
    /// devices as `shape`, and as much of each as the largest of those tests needs.
    pub fn of(
        test: TestId,
        tests: impl IntoIterator<Item = TestId>,
        mut shape: ShapeId,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Self {
        let mut ahead = Vec::new();
        for other in tests.into_iter().filter(|&it| plan.can_run_with(it, test)) {
            if let Some(both) = shapes.also_serving(shape, plan.shape(other)) {
                shape = both;
                ahead.push(other);
            }
        }
        Self { shape, ahead }
    }

    /// Whether any of the tests has declared no size, and so would see every device in plain
    /// pytest.
    pub fn has_a_guess(&self, test: TestId, plan: &Plan) -> bool {
        (self.ahead.iter().chain([&test])).any(|&it| plan.traits(it).guessed)
    }

    /// The condition with only the first and the nearest tests, and one case of each function.
    pub fn shortened(&self, plan: &Plan) -> Self {
        let mut functions = BTreeSet::new();
        let is_new = |test: &TestId| functions.insert(plan.function(*test));
        let mut ahead: Vec<TestId> = self.ahead.iter().rev().copied().filter(is_new).collect();
        ahead.reverse();
        if ahead.len() > 2 * AT_EACH_END {
            ahead.drain(AT_EACH_END..ahead.len() - AT_EACH_END);
        }
        Self { ahead, ..*self }
    }

    /// The condition with `tests` added, in plain pytest's order.
    pub fn with(&self, tests: impl Iterator<Item = TestId>) -> Self {
        let ahead: BTreeSet<TestId> = self.ahead.iter().copied().chain(tests).collect();
        Self {
            ahead: ahead.into_iter().collect(),
            ..*self
        }
    }
}
