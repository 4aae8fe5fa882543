//! What a test runs under in a recheck: its lease, and the tests that run ahead of it.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use crate::scheduling::ids::TestId;
use crate::scheduling::plan::Plan;
use crate::scheduling::shapes::{ShapeId, Shapes};

/// A short reference has this many tests from the top of the file, where set-up tends to be, and
/// as many of the nearest.
const AT_EACH_END: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub shape: ShapeId,
    pub ahead: Vec<TestId>,
}

impl Condition {
    /// What the failure had. `None` if one of its devices is withdrawn.
    pub fn replay(failure: &Attempt, shapes: &mut Shapes) -> Option<Self> {
        Some(Self {
            shape: shapes.pinned(failure.shape, &failure.devices)?,
            ahead: failure.before.to_vec(),
        })
    }

    /// Those of the `tests` that can run in one worker with `test`, on as many devices as `shape`
    /// has, and with as much of each as the largest of them needs.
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

    /// Whether any of its tests has declared no size, so that plain pytest's devices are all of them.
    pub fn has_a_guess(&self, test: TestId, plan: &Plan) -> bool {
        (self.ahead.iter().chain([&test])).any(|&it| plan.traits(it).guessed)
    }

    /// With only the first and the nearest tests, and one case of each function.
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

    /// Also with those of these `tests` that it lacks, in plain pytest's order.
    pub fn with(&self, tests: impl Iterator<Item = TestId>) -> Self {
        let ahead: BTreeSet<TestId> = self.ahead.iter().copied().chain(tests).collect();
        Self {
            ahead: ahead.into_iter().collect(),
            ..*self
        }
    }
}
