//! The attempts of all tests: each one's ladder, and the other tests that a retry brings along.

mod check;
mod crowding_check;
mod declared;
mod device_check;
mod device_records;
mod groups;
mod health_check;
mod ladder;
mod late_failures;
mod order;
mod order_check;
mod patience;
mod suspicions;

use std::collections::VecDeque;
use std::rc::Rc;

pub use self::check::Retry;
use self::check::{Ahead, Ended};
use self::groups::{Counted, Groups};
pub use self::health_check::MOST_HEALTH_ATTEMPTS;
use self::ladder::{Ladder, Next, Rules};
use self::late_failures::{LateFailure, LateFailures};
use self::order::PlainOrder;
use self::patience::Patience;
use self::suspicions::{Action, Suspicions};
use super::ending::{Ending, Outcome};
use super::history::Escalation;
use super::ids::{AttemptId, PerTest, TestId};
use super::plan::{Plan, Sequence, Test};
use super::queues::Step;
use super::shapes::{ShapeId, Shapes};
use super::verdict::{Evidence, Reason, Recheck, Resolution, Verdict};
use crate::model::device::Vendor;

pub enum Decision {
    /// With the failures that it adds to the run's count.
    Verdict(Verdict, usize),
    /// A test whose verdict is out has failed with more devices in view, as it would in plain pytest.
    LateFailure(AttemptId, usize),
    /// This attempt's `pytest.exit` stands.
    Exit(AttemptId),
    Queue(Retry, Vec<Step>),
    /// The device at this place is not to be used again.
    Withdrawn(usize, Evidence),
    /// The test fails, since too few devices are left for it.
    Unfit(TestId),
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
    pub devices: &'a Rc<[usize]>,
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
    patience: Patience,
    suspicions: Suspicions,
    late_failures: LateFailures,
    /// No failure may wait, since `--maxfail` counts it.
    is_hurried: bool,
    is_cut_off: bool,
}

impl Retries {
    pub fn new(
        tests: &PerTest<Test>,
        sequences: &[Sequence],
        recheck: Recheck,
        is_hurried: bool,
    ) -> Self {
        let ladder = |test: &Test| {
            let remembered = test.history.filter(|_| test.traits.guessed);
            let escalation = remembered.map_or(Escalation::Own, |entry| entry.width);
            Ladder::new(escalation, test.traits.retries)
        };
        Self {
            recheck,
            is_hurried,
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

    fn lacks_verdict(&self, test: TestId) -> bool {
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
        let is_excused = ending.signs.memory
            || ending.signs.hardware
            || ending.signs.host_memory
            || shapes.has_withdrawn(attempt.devices);
        let (mut decisions, was_green) = (Vec::new(), self.ladders[step.test].was_green_at_once());
        if self.is_open(step) {
            let is_useless = ending.outcome == Outcome::Skipped || ending.replace_worker;
            self.order.set_left_out(step.test, is_useless);
            let ended = self.ended(&attempt, plan, shapes);
            decisions = self.weigh(step, ended, plan, shapes);
        } else if is_widest && ending.outcome == Outcome::Failed && !is_excused {
            self.overrule(&attempt);
        }
        if ending.outcome == Outcome::Failed && !step.is_judged() && was_green && !is_excused {
            self.suspicions.records.note_late_failure(attempt.devices);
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

    /// Lets the last attempt of a test stand that cannot be retried while others use the `busy` devices.
    pub fn block(
        &mut self,
        test: TestId,
        busy: &[usize],
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let check = self.suspicions.go_around(test, busy, shapes);
        let restart = || self.ladders[test].move_restart(shapes.without(plan.shape(test), busy)?);
        match check.map(Next::Retry).or_else(restart) {
            Some(next) => self.decide(test, next, plan, shapes),
            None => self.stand(test, Resolution::Blocked, plan, shapes),
        }
    }

    /// For a test that the devices which are left cannot hold. A failure that it has had stands.
    pub fn give_up_on(&mut self, test: TestId, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        if self.holds_failure(test) {
            return self.stand(test, Resolution::Unconfirmed, plan, shapes);
        }
        self.ladders[test].cancel();
        self.suspicions.records.forget(test);
        vec![Decision::Unfit(test)]
    }

    /// Lets every failure stand that is still being checked, since the run is ending.
    pub fn abandon(&mut self, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for test in (0..self.ladders.len()).map(TestId) {
            if self.holds_failure(test) {
                decisions.extend(self.stand(test, Resolution::Unconfirmed, plan, shapes));
            }
        }
        let held = self.groups.release_all();
        decisions.extend(held.map(Decision::from));
        decisions
    }

    /// Takes a device out of use, and lets each test begin anew whose attempts it may have swayed.
    pub fn withdraw(
        &mut self,
        place: usize,
        evidence: Evidence,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        shapes.withdraw(place);
        for counted @ (Verdict { test, .. }, _) in self.late_failures.withdraw(place) {
            if let Some(held) = self.groups.of(test).and_then(|it| it.held(test)) {
                *held = counted;
            }
        }
        let mut decisions = vec![Decision::Withdrawn(place, evidence)];
        for (test, spoilt) in self.suspicions.withdraw(place) {
            if self.lacks_verdict(test) {
                let is_queued = (self.suspicions.close(test)).is_none_or(|it| it.is_checking());
                let next =
                    self.ladders[test].restart(spoilt, self.suspicions.records.first_failure(test));
                if !is_queued {
                    decisions.extend(self.decide(test, next, plan, shapes));
                    decisions.extend(self.nudge_group(test, plan, shapes));
                }
            }
        }
        decisions
    }

    /// Moves on the failures that waited for others on their devices. `is_awaited` says whether
    /// further tests may yet have their first attempts on some devices.
    pub fn wake(
        &mut self,
        is_over: bool,
        is_awaited: impl Fn(&[usize]) -> bool,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for (test, action) in self.suspicions.wake(is_over, is_awaited, shapes) {
            decisions.extend(self.act(test, action, plan, shapes));
            decisions.extend(self.nudge_group(test, plan, shapes));
        }
        let late = (self.late_failures).take_due(is_over, &self.suspicions.records, shapes);
        decisions.extend(
            late.iter()
                .map(|it| Decision::LateFailure(it.attempt, it.failures)),
        );
        decisions
    }

    /// A retry that no attempt has led to may come when its group has run to its end already.
    fn nudge_group(&mut self, test: TestId, plan: &Plan, shapes: &mut Shapes) -> Vec<Decision> {
        self.step_ended(Step::apart(test, Reason::ForAnother), plan, shapes)
    }

    /// Ends all checks of a test, so that the attempt which they were about is its verdict.
    fn stand(
        &mut self,
        test: TestId,
        why: Resolution,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let next = match self.suspicions.resume(test) {
            Action::Resume(_, Some((ended, resolution))) => Some(Next::Verdict(ended, resolution)),
            Action::Resume(first, None) => {
                let earlier = self.ladders[test].give_up(why);
                self.ladders[test].cancel();
                earlier
                    .filter(Next::is_failure)
                    .or(Some(Next::Verdict(first, why)))
            }
            _ => self.ladders[test].give_up(why),
        };
        next.map_or_else(Vec::new, |next| self.decide(test, next, plan, shapes))
    }

    fn rules<'a>(&self, test: TestId, plan: &Plan, shapes: &'a mut Shapes) -> Rules<'a> {
        let is_pending = self.ladders[test].is_pending();
        Rules {
            traits: plan.traits(test),
            recheck: self.recheck,
            checks_order: self.patience.checks_order(),
            checks_timeouts: self.patience.checks_timeouts(),
            follows_whole: is_pending && self.order.follows_whole(test, plan, shapes),
            shapes,
        }
    }

    fn ended(&self, attempt: &Attempt, plan: &Plan, shapes: &mut Shapes) -> Ended {
        let (test, before) = (attempt.step.test, attempt.before);
        let is_pass = attempt.ending.outcome == Outcome::Passed;
        // A group has all the tests that it needs. Others are judged by what the whole pool could run.
        let reach = (!self.is_grouped(test)).then(|| match plan.traits(test).guessed {
            true => shapes.whole_pool(attempt.shape),
            false => attempt.shape,
        });
        Ended {
            attempt: attempt.id,
            ending: attempt.ending,
            shape: attempt.shape,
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

    fn weigh(
        &mut self,
        step: Step,
        ended: Ended,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let test = step.test;
        if shapes.has_withdrawn(&ended.devices) && ended.ending.outcome != Outcome::Passed {
            self.suspicions.close(test);
            let next =
                self.ladders[test].restart(ended, self.suspicions.records.first_failure(test));
            return self.decide(test, next, plan, shapes);
        }
        let (checked_timeouts, checked_devices) = (
            self.patience.checks_timeouts(),
            !self.suspicions.is_in_vain(),
        );
        self.patience.note(step, ended.ending.signs.timed_out);
        let traits = plan.traits(test);
        self.suspicions.records.note(test, &ended, !traits.guessed);
        let may_narrow = traits.guessed || traits.is_elastic;
        let mut decisions = match self.suspicions.intercept(test, &ended, may_narrow, shapes) {
            Some(action) => self.act(test, action, plan, shapes),
            None => self.climb(test, ended, plan, shapes),
        };
        let mut in_vain = Vec::new();
        if checked_timeouts && !self.patience.checks_timeouts() {
            in_vain = self.tests_with(Ladder::awaits_timeout);
            in_vain.extend(self.suspicions.speculative(|it| it.ending.signs.timed_out));
        }
        if checked_devices && self.suspicions.is_in_vain() {
            in_vain.extend(self.suspicions.speculative(|_| true));
        }
        for test in in_vain {
            decisions.extend(self.stand(test, Resolution::Direct, plan, shapes));
        }
        decisions
    }

    fn act(
        &mut self,
        test: TestId,
        action: Action,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        match action {
            Action::Wait => Vec::new(),
            Action::Retry(retry) => self.decide(test, Next::Retry(retry), plan, shapes),
            Action::Resume(_, Some((ended, resolution))) => {
                self.decide(test, Next::Verdict(ended, resolution), plan, shapes)
            }
            Action::Resume(first, None) => {
                self.ladders[test].note_failure(self.suspicions.records.first_failure(test));
                self.climb(test, first, plan, shapes)
            }
            Action::Withdraw(places, evidence, cure) => {
                let mut decisions = Vec::new();
                for place in places {
                    if !shapes.withdrawn().contains(&place) && shapes.devices_left() > 1 {
                        decisions.extend(self.withdraw(place, evidence.clone(), plan, shapes));
                    }
                }
                // Its case has ended with the withdrawal, unless there was none.
                decisions.extend(match self.suspicions.resume(test) {
                    Action::Wait => {
                        self.suspicions
                            .records
                            .note(test, &cure, !plan.traits(test).guessed);
                        self.climb(test, cure, plan, shapes)
                    }
                    action => self.act(test, action, plan, shapes),
                });
                decisions
            }
        }
    }

    fn climb(
        &mut self,
        test: TestId,
        ended: Ended,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let mut rules = self.rules(test, plan, shapes);
        let (checked_order, was_speculating) =
            (rules.checks_order, self.ladders[test].is_speculating());
        let next = self.ladders[test].climb(ended, &mut rules);
        let was_reordered = matches!(next, Next::Verdict(_, Resolution::Reordered(_)));
        self.patience
            .note_order_check(was_speculating, was_reordered);
        let mut decisions = self.suspect_or_decide(test, next, plan, shapes);
        if checked_order && !self.patience.checks_order() {
            for test in self.tests_with(Ladder::is_speculating) {
                let next = self.ladders[test].give_up(Resolution::Direct);
                decisions.extend(
                    next.into_iter()
                        .flat_map(|it| self.suspect_or_decide(test, it, plan, shapes)),
                );
            }
        }
        decisions
    }

    /// A failure that its test's ladder lets stand may still be its device's.
    fn suspect_or_decide(
        &mut self,
        test: TestId,
        next: Next,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let is_checked = self.recheck == Recheck::All && shapes.pool().vendor != Vendor::Cpu;
        if let Next::Verdict(ended, resolution) = &next
            && is_checked
            && (self.patience.checks_timeouts() || !ended.ending.signs.timed_out)
            && let Some(action) = (self.suspicions).review(
                test,
                &(ended.clone(), *resolution),
                (
                    !self.is_hurried,
                    !plan.traits(test).guessed,
                    self.groups.has(test),
                ),
                shapes,
            )
        {
            return self.act(test, action, plan, shapes);
        }
        self.decide(test, next, plan, shapes)
    }

    fn tests_with(&self, is_so: fn(&Ladder) -> bool) -> Vec<TestId> {
        let ladders = self.ladders.iter().filter(|(_, ladder)| is_so(ladder));
        ladders.map(|(test, _)| test).collect()
    }

    /// A group's run on more devices is nearer to plain pytest's than the one that a test passed in.
    fn overrule(&mut self, attempt: &Attempt) {
        let (test, failures) = (attempt.step.test, attempt.ending.failures);
        let ladder = &self.ladders[test];
        let is_explained = attempt.ending.signs.poisoned && ladder.was_poisoned();
        if !ladder.is_green() || !attempt.step.is_with_group || is_explained {
            return;
        }
        let (attempt, devices) = (attempt.id, attempt.devices.clone());
        let Some(held) = self.groups.of(test).and_then(|it| it.held(test)) else {
            return self.late_failures.add(LateFailure {
                attempt,
                failures,
                devices,
            });
        };
        self.late_failures.note_replaced(*held, devices);
        (held.0.attempt, held.0.resolution, held.1) = (attempt, Resolution::Direct, failures);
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
        self.suspicions.records.forget(test);
        if !plan.traits(test).skips_on_pool && ended.skips_for_withdrawn_devices(shapes) {
            return vec![Decision::Unfit(test)];
        }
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
            self.suspicions.close(later);
            self.suspicions.records.forget(later);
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
