//! What follows from an attempt, or from news of a device: verdicts, retries and withdrawals.

use super::check::{Ahead, Ended, Retry};
use super::groups::Counted;
use super::ladder::{Ladder, Next, Rules};
use super::state::{Attempt, Pass, Retries};
use super::suspicions::{Action, Circumstances};
use crate::model::device::Vendor;
use crate::scheduling::ending::Outcome;
use crate::scheduling::ids::{AttemptId, TestId};
use crate::scheduling::plan::Plan;
use crate::scheduling::queues::Step;
use crate::scheduling::shapes::Shapes;
use crate::scheduling::verdict::{Evidence, Reason, Recheck, Resolution, Verdict};

pub enum Decision {
    /// With the failures that it adds to the run's count.
    Verdict(Verdict, usize),
    /// A test whose verdict is out has failed with more devices in view, as it would in plain pytest.
    LateFailure(Verdict, usize),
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

pub struct Decider<'a> {
    known: &'a mut Retries,
    plan: &'a Plan,
    shapes: &'a mut Shapes,
    decisions: Vec<Decision>,
}

impl<'a> Decider<'a> {
    /// Gives all that follows from the `news`, in order.
    pub fn run(
        known: &'a mut Retries,
        plan: &'a Plan,
        shapes: &'a mut Shapes,
        news: impl FnOnce(&mut Self),
    ) -> Vec<Decision> {
        let mut decider = Self {
            known,
            plan,
            shapes,
            decisions: Vec::new(),
        };
        news(&mut decider);
        decider.decisions
    }

    pub fn judge(&mut self, attempt: Attempt) {
        let (step, ending) = (attempt.step, attempt.ending);
        let width = self.shapes.shape(attempt.shape).width();
        let is_widest =
            (self.known.groups.of(step.test)).is_some_and(|it| it.is_widest(step.test, width));
        let is_excused = ending.signs.memory
            || ending.signs.hardware
            || ending.signs.host_memory
            || self.shapes.has_withdrawn(attempt.devices);
        let was_green = self.known.ladders[step.test].was_green_at_once();
        self.known.order.note_ending(step, ending);
        let is_own_failure = ending.outcome == Outcome::Failed && !is_excused;
        if is_own_failure && was_green && !step.is_judged() {
            (self.known.suspicions.records).note_late_failure(attempt.devices);
        }
        if self.known.is_open(step) {
            let is_useless = ending.outcome == Outcome::Skipped || ending.replace_worker;
            self.known.order.set_left_out(step.test, is_useless);
            let ended = self.known.ended(&attempt, self.plan, self.shapes);
            self.weigh(step, ended);
        } else if is_widest && is_own_failure && self.known.overrule(&attempt) {
            let ended = self.known.ended(&attempt, self.plan, self.shapes);
            self.known.suspicions.records.note(step.test, &ended);
            self.suspect_or_follow(step.test, Next::Verdict(ended, Resolution::Direct));
        }
        self.step_ended(step);
    }

    /// Call for every step that has run or been dropped. The last of a group queues its retries.
    pub fn step_ended(&mut self, step: Step) {
        let Some(group) = self.known.groups.of(step.test) else {
            return;
        };
        let (again, released) = (group.step_ended(step), group.release_if_done());
        for (retry, steps) in again {
            self.queue(retry, steps);
        }
        (self.decisions).extend(released.into_iter().map(Decision::from));
    }

    /// Lets the last attempt of a test stand that cannot be retried while others use the `busy` devices.
    pub fn block(&mut self, test: TestId, busy: &[usize]) {
        let check = self.known.suspicions.go_around(test, busy, self.shapes);
        let restart = || {
            let shape = self.shapes.without(self.plan.shape(test), busy)?;
            self.known.ladders[test].move_restart(shape)
        };
        match check.map(Next::Retry).or_else(restart) {
            Some(next) => self.follow(test, next),
            None => self.stand(test, Resolution::Blocked),
        }
    }

    /// For a test that the devices which are left cannot hold. A failure that it has had stands.
    pub fn give_up_on(&mut self, test: TestId) {
        if self.known.holds_failure(test) {
            return self.stand(test, Resolution::Unconfirmed);
        }
        self.known.ladders[test].cancel();
        self.known.suspicions.records.forget(test);
        if self.known.overruled.remove(&test) != Some(Pass::Reported) {
            self.decisions.push(Decision::Unfit(test));
        }
    }

    /// Lets every failure stand that is still being checked, since the run is ending.
    pub fn abandon(&mut self) {
        for test in (0..self.known.ladders.len()).map(TestId) {
            if self.known.holds_failure(test) {
                self.stand(test, Resolution::Unconfirmed);
            }
        }
        let held = self.known.groups.release_all();
        self.decisions.extend(held.map(Decision::from));
    }

    /// Takes a device out of use, and lets each test begin anew whose attempts it may have swayed.
    pub fn withdraw(&mut self, place: usize, evidence: Evidence) {
        self.shapes.withdraw(place);
        self.decisions.push(Decision::Withdrawn(place, evidence));
        for (test, spoilt) in self.known.suspicions.withdraw(place) {
            if self.known.lacks_verdict(test) {
                let case = self.known.suspicions.close(test);
                let is_queued = case.is_none_or(|it| it.is_checking());
                let next = self.known.restart(test, spoilt);
                if !is_queued {
                    self.follow(test, next);
                    self.nudge_group(test);
                }
            }
        }
    }

    /// Moves on the failures that waited for others on their devices. `is_awaited` says whether
    /// further tests may yet have their first attempts on some devices.
    pub fn wake(&mut self, is_over: bool, is_awaited: impl Fn(&[usize]) -> bool) {
        for (test, action) in self.known.suspicions.wake(is_over, is_awaited, self.shapes) {
            self.act(test, action);
            self.nudge_group(test);
        }
    }

    /// A retry that no attempt has led to may come when its group has run to its end already.
    fn nudge_group(&mut self, test: TestId) {
        self.step_ended(Step::apart(test, Reason::ForAnother));
    }

    /// Ends all checks of a test, so that the attempt which they were about is its verdict.
    fn stand(&mut self, test: TestId, why: Resolution) {
        let ladder = &mut self.known.ladders[test];
        let next = match self.known.suspicions.resume(test) {
            Action::Resume(_, Some((ended, resolution))) => Some(Next::Verdict(ended, resolution)),
            Action::Resume(first, None) => {
                let earlier = ladder.give_up(why).filter(Next::is_failure);
                ladder.cancel();
                earlier.or(Some(Next::Verdict(first, why)))
            }
            _ => ladder.give_up(why),
        };
        if let Some(next) = next {
            self.follow(test, next);
        }
    }

    fn weigh(&mut self, step: Step, ended: Ended) {
        let (test, known) = (step.test, &mut *self.known);
        if self.shapes.has_withdrawn(&ended.devices) && ended.ending.outcome != Outcome::Passed {
            known.suspicions.close(test);
            let next = known.restart(test, ended);
            return self.follow(test, next);
        }
        let checked_timeouts = known.patience.checks_timeouts();
        let vain_checks = known.suspicions.vain_checks();
        known.patience.note(step, ended.ending.signs.timed_out);
        known.suspicions.records.note(test, &ended);
        let traits = self.plan.traits(test);
        let may_narrow = traits.guessed || traits.is_elastic;
        match (known.suspicions).intercept(test, &ended, may_narrow, self.shapes) {
            Some(action) => self.act(test, action),
            None => self.climb(test, ended),
        }
        let (known, mut in_vain) = (&*self.known, Vec::new());
        if checked_timeouts && !known.patience.checks_timeouts() {
            in_vain = known.tests_with(Ladder::awaits_timeout);
            in_vain.extend(known.suspicions.speculative(|it| it.ending.signs.timed_out));
        }
        if known.suspicions.vain_checks() > vain_checks {
            let is_in_vain = |first: &Ended| known.suspicions.is_in_vain(&first.devices);
            in_vain.extend(known.suspicions.speculative(is_in_vain));
        }
        for test in in_vain {
            self.stand(test, Resolution::Direct);
        }
    }

    fn act(&mut self, test: TestId, action: Action) {
        match action {
            Action::Wait => {}
            Action::Retry(retry) => self.follow(test, Next::Retry(retry)),
            Action::Resume(_, Some((ended, resolution))) => {
                self.follow(test, Next::Verdict(ended, resolution))
            }
            Action::Resume(first, None) => {
                let failure = self.known.suspicions.records.first_failure(test);
                self.known.ladders[test].note_failure(failure);
                self.climb(test, first)
            }
            Action::Withdraw(places, evidence, cure) => {
                for place in places {
                    if !self.shapes.withdrawn().contains(&place) && self.shapes.devices_left() > 1 {
                        self.withdraw(place, evidence.clone());
                    }
                }
                // Its case has ended with the withdrawal, unless there was none.
                match self.known.suspicions.resume(test) {
                    Action::Wait => {
                        self.known.suspicions.records.note(test, &cure);
                        self.climb(test, cure)
                    }
                    action => self.act(test, action),
                }
            }
        }
    }

    fn climb(&mut self, test: TestId, ended: Ended) {
        let known = &mut *self.known;
        let (ladder, checked_order) = (&mut known.ladders[test], known.patience.checks_order());
        let mut rules = Rules {
            traits: self.plan.traits(test),
            recheck: known.options.recheck,
            checks_order: checked_order,
            checks_timeouts: known.patience.checks_timeouts(),
            follows_whole: ladder.is_pending()
                && known.order.follows_whole(test, self.plan, self.shapes),
            shapes: self.shapes,
        };
        let was_speculating = ladder.is_speculating();
        let next = ladder.climb(ended, &mut rules);
        let was_reordered = matches!(next, Next::Verdict(_, Resolution::Reordered(_)));
        (known.patience).note_order_check(was_speculating, was_reordered);
        self.suspect_or_follow(test, next);
        if checked_order && !self.known.patience.checks_order() {
            for test in self.known.tests_with(Ladder::is_speculating) {
                if let Some(next) = self.known.ladders[test].give_up(Resolution::Direct) {
                    self.suspect_or_follow(test, next);
                }
            }
        }
    }

    /// A failure that its test's ladder lets stand may still be its device's.
    fn suspect_or_follow(&mut self, test: TestId, next: Next) {
        let known = &*self.known;
        if let Next::Verdict(ended, resolution) = &next
            && let Some(first) = known.suspicions.records.first_failure(test)
            && known.options.recheck == Recheck::All
            && self.shapes.pool().vendor != Vendor::Cpu
            && (known.patience.checks_timeouts() || !ended.ending.signs.timed_out)
        {
            let (verdict, given) = ((ended.clone(), *resolution), self.circumstances(test));
            let action = (self.known.suspicions).review(test, first, &verdict, given, self.shapes);
            if let Some(action) = action {
                return self.act(test, action);
            }
        }
        self.follow(test, next)
    }

    fn circumstances(&self, test: TestId) -> Circumstances {
        let traits = self.plan.traits(test);
        let least_devices = if self.known.ladders[test].escalation().has_every_device() {
            2
        } else if traits.guessed || traits.is_elastic {
            1
        } else {
            self.shapes.shape(self.plan.shape(test)).width()
        };
        Circumstances {
            options: self.known.options,
            least_devices,
        }
    }

    fn follow(&mut self, test: TestId, next: Next) {
        match (next, self.known.groups.of(test)) {
            (Next::Verdict(ended, _), _) if ended.ending.outcome == Outcome::Exited => {
                self.known.cut_off(test);
                self.decisions.push(Decision::Exit(ended.attempt));
            }
            (Next::Verdict(ended, resolution), _) => self.settle(test, ended, resolution),
            (Next::Retry(retry), Some(group)) if !retry.apart => group.add_retry(retry, test),
            (Next::Retry(retry), _) => {
                let steps = vec![Step::apart(test, retry.reason)];
                self.queue(retry, steps);
            }
        }
    }

    fn settle(&mut self, test: TestId, ended: Ended, resolution: Resolution) {
        self.known.suspicions.records.forget(test);
        let verdict = Verdict {
            test,
            attempt: ended.attempt,
            escalation: self.known.ladders[test].escalation(),
            resolution,
        };
        if self.known.overruled.remove(&test) == Some(Pass::Reported) {
            let late = Decision::LateFailure(verdict, ended.ending.failures);
            return self.decisions.extend(ended.is_failure().then_some(late));
        }
        if !self.plan.traits(test).skips_on_pool && ended.skips_for_withdrawn_devices(self.shapes) {
            return self.decisions.push(Decision::Unfit(test));
        }
        let counted = (verdict, ended.ending.failures);
        let ready = match self.known.groups.of(test) {
            Some(group) => group.settle(counted, ended.is_green()),
            None => Some(counted),
        };
        self.decisions.extend(ready.map(Decision::from));
    }

    /// Puts the tests that the retry asks for ahead of its own `steps`.
    fn queue(&mut self, retry: Retry, steps: Vec<Step>) {
        let ahead = match &retry.ahead {
            Ahead::Nothing => Vec::new(),
            Ahead::These(tests) => tests.to_vec(),
            Ahead::PlainOrder(before) => {
                let order = &self.known.order;
                order.ahead_of(steps[0].test, before, retry.shape, self.plan, self.shapes)
            }
        };
        let is_own = |test: &TestId| steps.len() > 1 && steps.iter().any(|it| it.test == *test);
        let ahead = ahead
            .into_iter()
            .filter(|test| !is_own(test))
            .map(|test| Step::apart(test, Reason::ForAnother));
        let steps = ahead.chain(steps.iter().copied()).collect();
        self.decisions.push(Decision::Queue(retry, steps));
    }
}
