//! What is known of all tests' attempts. The `decider` draws the conclusions.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::check::Ended;
use super::groups::Groups;
use super::ladder::{Ladder, Next};
use super::options::RetryOptions;
use super::order::PlainOrder;
use super::patience::Patience;
use super::suspicions::Suspicions;
use crate::scheduling::ending::{Ending, Outcome};
use crate::scheduling::history::Escalation;
use crate::scheduling::ids::{AttemptId, PerTest, TestId};
use crate::scheduling::plan::{Plan, Sequence, Test};
use crate::scheduling::queues::Step;
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::Reason;

/// An attempt, and where it ran.
pub struct Attempt<'a> {
    pub id: AttemptId,
    pub step: Step,
    pub ending: Ending,
    pub shape: ShapeId,
    pub devices: &'a Rc<[usize]>,
    /// The last tests that its worker ran, in order.
    pub before: &'a VecDeque<TestId>,
}

/// What had become of a test's pass when a failure overruled it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Held,
    Reported,
}

#[derive(Debug, Default)]
pub struct Retries {
    pub(super) options: RetryOptions,
    pub(super) ladders: PerTest<Ladder>,
    pub(super) groups: Groups,
    pub(super) order: PlainOrder,
    attempts: usize,
    pub(super) patience: Patience,
    pub(super) suspicions: Suspicions,
    /// Until the failures that overruled them stand, or turn out to be a device's.
    pub(super) overruled: BTreeMap<TestId, Pass>,
    is_cut_off: bool,
}

impl Retries {
    pub fn new(tests: &PerTest<Test>, sequences: &[Sequence], options: RetryOptions) -> Self {
        let ladder = |test: &Test| {
            let remembered = test.history.filter(|_| test.traits.guessed);
            let escalation = remembered.map_or(Escalation::Own, |entry| entry.width);
            Ladder::new(escalation, test.traits.retries)
        };
        Self {
            options,
            ladders: tests.values().map(ladder).collect(),
            groups: Groups::new(sequences),
            order: PlainOrder::new(tests),
            ..Self::default()
        }
    }

    pub fn new_attempt(&mut self) -> AttemptId {
        self.attempts += 1;
        AttemptId(self.attempts - 1)
    }

    /// Whether the step's outcome can still matter to its test.
    pub fn is_open(&self, step: Step) -> bool {
        step.is_judged() && self.lacks_verdict(step.test)
    }

    pub(super) fn lacks_verdict(&self, test: TestId) -> bool {
        !self.ladders[test].is_settled() || self.suspicions.has(test)
    }

    /// The devices on which a hardware error has come, until that is checked.
    pub fn doubted(&self) -> impl Iterator<Item = usize> {
        self.suspicions.doubted()
    }

    /// Whether the test's next attempt is to decide about a failure.
    pub fn holds_failure(&self, test: TestId) -> bool {
        self.ladders[test].holds_failure() || self.suspicions.has(test)
    }

    /// Whether its lease is accelrun's choice, and not what the test asked for.
    pub fn is_escalated(&self, step: Step) -> bool {
        step.reason != Reason::First || self.ladders[step.test].escalation() != Escalation::Own
    }

    /// Whether it would run ahead of another test only to cost the worker, and perhaps a deadline.
    /// Its own attempt may still have been running when that retry was queued.
    pub fn is_fatal_ahead(&self, step: Step) -> bool {
        !step.is_judged() && self.order.is_fatal(step.test)
    }

    pub fn is_grouped(&self, test: TestId) -> bool {
        self.groups.has(test)
    }

    /// Whether a `pytest.exit` has left the tests after its own without a verdict.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    pub(super) fn tests_with(&self, is_so: fn(&Ladder) -> bool) -> Vec<TestId> {
        let ladders = self.ladders.iter().filter(|(_, ladder)| is_so(ladder));
        ladders.map(|(test, _)| test).collect()
    }

    pub(super) fn ended(&self, attempt: &Attempt, plan: &Plan, shapes: &mut Shapes) -> Ended {
        let (test, before) = (attempt.step.test, attempt.before);
        let is_pass = attempt.ending.outcome == Outcome::Passed;
        // What follows a check of devices is not bound to those that the check chose.
        let shape = match attempt.step.reason {
            Reason::OtherDevice | Reason::SameDevice => {
                let eligible = shapes.shape(plan.shape(test)).eligible.clone();
                shapes.among(attempt.shape, eligible)
            }
            _ => attempt.shape,
        };
        // A group has all the tests that it needs. Others are judged by what the whole pool could run.
        let reach = (!self.is_grouped(test)).then(|| match plan.traits(test).guessed {
            true => shapes.whole_pool(shape),
            false => shape,
        });
        Ended {
            attempt: attempt.id,
            ending: attempt.ending,
            shape,
            devices: attempt.devices.clone(),
            before: if is_pass {
                Rc::default()
            } else {
                before.iter().copied().collect()
            },
            in_plain_order: attempt.ending.outcome != Outcome::Failed
                || plan.traits(test).has_own_process()
                || self.order.was_kept(test, before, reach, plan, shapes),
        }
    }

    /// A group's run on more devices is nearer to plain pytest's than the one that a test passed in.
    /// True if that pass is now set aside for this failure.
    pub(super) fn overrule(&mut self, attempt: &Attempt) -> bool {
        let test = attempt.step.test;
        let ladder = &mut self.ladders[test];
        let is_explained = attempt.ending.signs.poisoned && ladder.was_poisoned();
        if !ladder.is_green() || !attempt.step.is_with_group || is_explained {
            return false;
        }
        ladder.overrule();
        self.suspicions.records.forget(test);
        let in_group = self.groups.of(test).and_then(|it| it.take_held(test));
        let pass = match (in_group, self.suspicions.close(test)) {
            (None, None) => Pass::Reported,
            _ => Pass::Held,
        };
        self.overruled.entry(test).or_insert(pass);
        true
    }

    /// Plain pytest would run no later test, and all earlier ones.
    pub(super) fn cut_off(&mut self, test: TestId) {
        self.is_cut_off = true;
        for later in (test.0..self.ladders.len()).map(TestId) {
            self.ladders[later].cancel();
            self.suspicions.close(later);
            self.suspicions.records.forget(later);
        }
    }

    /// Begins a test's attempts anew, since a withdrawn device may have swayed them.
    pub(super) fn restart(&mut self, test: TestId, spoilt: Ended) -> Next {
        self.ladders[test].restart(spoilt, self.suspicions.records.first_failure(test))
    }
}
