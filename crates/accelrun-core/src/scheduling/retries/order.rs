//! Which tests plain pytest runs before one, as far as they are likely to matter to it.

use std::collections::{BTreeSet, VecDeque};

use crate::scheduling::ending::{Ending, Outcome};
use crate::scheduling::ids::{PerTest, TestId};
use crate::scheduling::plan::{Plan, Test};
use crate::scheduling::queues::Step;
use crate::scheduling::shapes::{ShapeId, Shapes};

/// How far back a test's set-up is sought.
const TESTS_AHEAD: usize = 20;

#[derive(Debug, Default)]
pub struct PlainOrder {
    /// Tests that it would be no use to run again: they were skipped, or cost their worker.
    left_out: PerTest<bool>,
    /// Tests whose failure has cost their worker, and that have not passed since.
    fatal: BTreeSet<TestId>,
}

impl PlainOrder {
    pub fn new(tests: &PerTest<Test>) -> Self {
        Self {
            left_out: tests
                .values()
                .map(|test| test.traits.skips_on_pool)
                .collect(),
            fatal: BTreeSet::new(),
        }
    }

    pub fn set_left_out(&mut self, test: TestId, left_out: bool) {
        self.left_out[test] = left_out;
    }

    /// Call for every attempt. Ahead of another, a test may be only a victim, unless it hangs.
    pub fn note_ending(&mut self, step: Step, ending: Ending) {
        let is_own_doing = step.is_judged() || ending.signs.timed_out;
        match ending.outcome {
            Outcome::Passed => _ = self.fatal.remove(&step.test),
            Outcome::Failed if ending.replace_worker && is_own_doing => {
                _ = self.fatal.insert(step.test)
            }
            _ => {}
        }
    }

    pub fn is_fatal(&self, test: TestId) -> bool {
        self.fatal.contains(&test)
    }

    /// Whether a worker on `shape` that had run `before` was in plain order for `test`: it had run
    /// no later test, and had not missed a near one of the same file.
    pub fn was_kept(
        &self,
        test: TestId,
        before: &VecDeque<TestId>,
        shape: Option<ShapeId>,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> bool {
        let is_missed = |other: TestId| {
            // Tests that declare different needs have never been in one worker.
            let is_related = plan.shape(other) == plan.shape(test) || plan.traits(test).guessed;
            is_related && plan.file(other) == plan.file(test) && !before.contains(&other)
        };
        let mut missed = self.near(test, plan).filter(|&other| is_missed(other));
        before.iter().all(|&other| other < test)
            && shape.is_none_or(|shape| !missed.any(|other| can_run(other, shape, plan, shapes)))
    }

    /// The tests to run ahead of `test` on `shape`: the nearest, and those among `before` that
    /// plain pytest runs earlier too.
    pub fn ahead_of(
        &self,
        test: TestId,
        before: &[TestId],
        shape: ShapeId,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<TestId> {
        let earlier = before.iter().copied().filter(|&other| other < test);
        let mut ahead: Vec<TestId> = self.near(test, plan).chain(earlier).collect();
        ahead.retain(|&other| can_run(other, shape, plan, shapes));
        ahead.sort_unstable();
        ahead.dedup();
        ahead
    }

    /// Whether a near test of the same file needs whole devices.
    pub fn follows_whole(&self, test: TestId, plan: &Plan, shapes: &Shapes) -> bool {
        let mut near = self.near(test, plan);
        near.any(|it| plan.file(it) == plan.file(test) && !shapes.shape(plan.shape(it)).is_share())
    }

    fn near(&self, test: TestId, plan: &Plan) -> impl Iterator<Item = TestId> {
        let near = (test.0.saturating_sub(TESTS_AHEAD)..test.0).map(TestId);
        near.filter(|&other| !self.left_out[other] && plan.can_run_anywhere(other))
    }
}

fn can_run(test: TestId, shape: ShapeId, plan: &Plan, shapes: &mut Shapes) -> bool {
    shapes.merged(shape, plan.shape(test)) == Some(shape)
}
