//! The attempts of all tests: each one's ladder, and the other tests that a retry brings along.

mod check;
mod crowding_check;
mod device_check;
mod groups;
mod ladder;
mod order;
mod order_check;

use std::collections::VecDeque;
use std::rc::Rc;

pub use self::check::Retry;
use self::check::{Ahead, Ended};
use self::groups::{Counted, Groups};
use self::ladder::{Ladder, Next, Rules};
use self::order::PlainOrder;
use super::ending::{Ending, Outcome};
use super::history::Escalation;
use super::ids::{AttemptId, PerTest, TestId};
use super::plan::{Plan, Sequence, Test};
use super::queues::Step;
use super::shapes::{ShapeId, Shapes};
use super::verdict::{Reason, Recheck, Resolution, Verdict};

/// A check of a failure's order costs a worker's start. After this many in a row in which plain
/// pytest's order cured nothing, no more are made without a sign.
const VAIN_ORDER_CHECKS: usize = 10;

pub enum Decision {
    /// With the failures that it adds to the run's count.
    Verdict(Verdict, usize),
    /// A test whose verdict is out has failed with more devices in view, as it would in plain pytest.
    LateFailure(AttemptId, usize),
    /// This attempt's `pytest.exit` stands.
    Exit(AttemptId),
    Queue(Retry, Vec<Step>),
}

impl From<Counted> for Decision {
    fn from((verdict, failures): Counted) -> Self {
        Self::Verdict(verdict, failures)
    }
}

/// An attempt, and where it ran.
pub struct Attempt<'a> {
    pub id: AttemptId,
    pub step: Step,
    pub ending: Ending,
    pub shape: ShapeId,
    /// The last tests that its worker ran, in order.
    pub before: &'a VecDeque<TestId>,
}

#[derive(Debug, Default)]
pub struct Retries {
    recheck: Recheck,
    ladders: PerTest<Ladder>,
    groups: Groups,
    order: PlainOrder,
    attempts: usize,
    vain_order_checks: usize,
    is_cut_off: bool,
}

impl Retries {
    pub fn new(tests: &PerTest<Test>, sequences: &[Sequence], recheck: Recheck) -> Self {
        let ladder = |test: &Test| {
            let remembered = test.history.filter(|_| test.traits.guessed);
            Ladder::new(remembered.map_or(Escalation::Own, |entry| entry.width))
        };
        Self {
            recheck,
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
        step.is_judged() && !self.ladders[step.test].is_settled()
    }

    /// Whether the test's next attempt is to decide about a failure.
    pub fn holds_failure(&self, test: TestId) -> bool {
        self.ladders[test].holds_failure()
    }

    /// Whether its lease is accelrun's choice, and not what the test asked for.
    pub fn is_escalated(&self, step: Step) -> bool {
        step.reason != Reason::First || self.ladders[step.test].escalation() != Escalation::Own
    }

    pub fn is_grouped(&self, test: TestId) -> bool {
        self.groups.has(test)
    }

    /// Whether a `pytest.exit` has left the tests after its own without a verdict.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    pub fn judge(&mut self, attempt: Attempt, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let (step, ending) = (attempt.step, attempt.ending);
        let width = shapes.shape(attempt.shape).width();
        let is_widest =
            (self.groups.of(step.test)).is_some_and(|it| it.is_widest(step.test, width));
        let mut decisions = Vec::new();
        if self.is_open(step) {
            let is_useless = ending.outcome == Outcome::Skipped || ending.replace_worker;
            self.order.set_left_out(step.test, is_useless);
            decisions = self.climb(&attempt, plan, shapes);
        } else if is_widest && ending.outcome == Outcome::Failed && !ending.signs.memory {
            decisions.extend(self.overrule(&attempt));
        }
        decisions.extend(self.step_ended(step, plan, shapes));
        decisions
    }

    /// Call for every step that has run or been dropped. The last of a group queues its retries.
    pub fn step_ended(&mut self, step: Step, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let Some(group) = self.groups.of(step.test) else {
            return Vec::new();
        };
        let (again, released) = (group.step_ended(step), group.release_if_done());
        let queue = |(retry, steps)| self.with_tests_ahead(retry, steps, plan, shapes);
        let released = released.into_iter().map(Decision::from);
        again.into_iter().map(queue).chain(released).collect()
    }

    /// Lets the last attempt of a test stand that cannot be retried.
    pub fn block(&mut self, test: TestId, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let next = self.ladders[test].give_up(Resolution::Blocked);
        next.map_or_else(Vec::new, |next| self.decide(test, next, plan, shapes))
    }

    /// Lets every failure stand that is still being checked, since the run is ending.
    pub fn abandon(&mut self, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let mut decisions =
            self.give_up(Ladder::holds_failure, Resolution::Unconfirmed, plan, shapes);
        let held = self.groups.release_all();
        decisions.extend(held.map(Decision::from));
        decisions
    }

    fn rules<'a>(&self, test: TestId, plan: &Plan, shapes: &'a mut Shapes) -> Rules<'a> {
        let is_pending = self.ladders[test].is_pending();
        Rules {
            traits: plan.traits(test),
            recheck: self.recheck,
            checks_order: self.vain_order_checks < VAIN_ORDER_CHECKS,
            follows_whole: is_pending && self.order.follows_whole(test, plan, shapes),
            shapes,
        }
    }

    fn climb(&mut self, attempt: &Attempt, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let (test, before) = (attempt.step.test, attempt.before);
        let is_pass = attempt.ending.outcome == Outcome::Passed;
        // A group has all the tests that it needs. Others are judged by what the whole pool could run.
        let reach = (!self.is_grouped(test)).then(|| match plan.traits(test).guessed {
            true => shapes.whole_pool(attempt.shape),
            false => attempt.shape,
        });
        let ended = Ended {
            attempt: attempt.id,
            ending: attempt.ending,
            shape: attempt.shape,
            before: if is_pass {
                Rc::default()
            } else {
                before.iter().copied().collect()
            },
            in_plain_order: attempt.ending.outcome != Outcome::Failed
                || plan.traits(test).isolate.is_some()
                || self.order.was_kept(test, before, reach, plan, shapes),
        };
        let mut rules = self.rules(test, plan, shapes);
        let (checked_order, was_speculating) =
            (rules.checks_order, self.ladders[test].is_speculating());
        let next = self.ladders[test].climb(ended, &mut rules);
        match &next {
            Next::Verdict(_, Resolution::Reordered(_)) if checked_order => {
                self.vain_order_checks = 0
            }
            _ => self.vain_order_checks += usize::from(was_speculating),
        }
        let mut decisions = self.decide(test, next, plan, shapes);
        if checked_order && self.vain_order_checks >= VAIN_ORDER_CHECKS {
            decisions.extend(self.give_up(
                Ladder::is_speculating,
                Resolution::Direct,
                plan,
                shapes,
            ));
        }
        decisions
    }

    /// A group's run on more devices is nearer to plain pytest's than the one that a test passed in.
    fn overrule(&mut self, attempt: &Attempt) -> Option<Decision> {
        let (test, failures) = (attempt.step.test, attempt.ending.failures);
        let ladder = &self.ladders[test];
        let is_explained = attempt.ending.signs.poisoned && ladder.was_poisoned();
        if !ladder.is_green() || !attempt.step.is_with_group || is_explained {
            return None;
        }
        let Some((verdict, counted)) = self.groups.of(test)?.held(test) else {
            return Some(Decision::LateFailure(attempt.id, failures));
        };
        (verdict.attempt, verdict.resolution, *counted) =
            (attempt.id, Resolution::Direct, failures);
        None
    }

    fn give_up(
        &mut self,
        which: fn(&Ladder) -> bool,
        resolution: Resolution,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for test in (0..self.ladders.len()).map(TestId) {
            let ladder = Some(&mut self.ladders[test]).filter(|ladder| which(ladder));
            if let Some(next) = ladder.and_then(|ladder| ladder.give_up(resolution)) {
                decisions.extend(self.decide(test, next, plan, shapes));
            }
        }
        decisions
    }

    fn decide(
        &mut self,
        test: TestId,
        next: Next,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let (ended, resolution) = match (next, self.groups.of(test)) {
            (Next::Verdict(ended, _), _) if ended.ending.outcome == Outcome::Exited => {
                return self.cut_off(test, ended.attempt);
            }
            (Next::Verdict(ended, resolution), _) => (ended, resolution),
            (Next::Retry(retry), Some(group)) if !retry.apart => {
                group.add_retry(retry, test);
                return Vec::new();
            }
            (Next::Retry(retry), _) => {
                let steps = vec![Step::apart(test, retry.reason)];
                return vec![self.with_tests_ahead(retry, steps, plan, shapes)];
            }
        };
        let verdict = Verdict {
            test,
            attempt: ended.attempt,
            escalation: self.ladders[test].escalation(),
            resolution,
        };
        let counted = (verdict, ended.ending.failures);
        let ready = match self.groups.of(test) {
            Some(group) => group.settle(counted, ended.is_green()),
            None => Some(counted),
        };
        ready.into_iter().map(Decision::from).collect()
    }

    /// Plain pytest would run no later test, and all earlier ones.
    fn cut_off(&mut self, test: TestId, attempt: AttemptId) -> Vec<Decision> {
        self.is_cut_off = true;
        for later in (test.0..self.ladders.len()).map(TestId) {
            self.ladders[later].cancel();
        }
        vec![Decision::Exit(attempt)]
    }

    fn with_tests_ahead(
        &self,
        retry: Retry,
        steps: Vec<Step>,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Decision {
        let ahead = match &retry.ahead {
            Ahead::Nothing => Vec::new(),
            Ahead::These(tests) => tests.to_vec(),
            Ahead::PlainOrder(before) => {
                self.order
                    .ahead_of(steps[0].test, before, retry.shape, plan, shapes)
            }
        };
        let is_own = |test: &TestId| steps.len() > 1 && steps.iter().any(|it| it.test == *test);
        let ahead = ahead
            .into_iter()
            .filter(|test| !is_own(test))
            .map(|test| Step::apart(test, Reason::ForAnother));
        let steps = ahead.chain(steps.iter().copied()).collect();
        Decision::Queue(retry, steps)
    }
}
