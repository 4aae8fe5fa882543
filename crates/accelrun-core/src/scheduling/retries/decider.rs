//! What follows from an attempt: a verdict, another attempt, or the withdrawal of a device.

use super::attempt::{Attempt, Retry};
use super::conditions::Condition;
use super::decision::Decision;
use super::recheck::{Progress, Recheck};
use super::remedies;
use super::state::{Held, Retries, Status};
use super::verdict::{Cause, MAX_ATTEMPTS, Reason, RecheckMode, Resolution, Verdict};
use crate::scheduling::attempt_end::AttemptOutcome;
use crate::scheduling::history::Escalation;
use crate::scheduling::ids::TestId;
use crate::scheduling::plan::Plan;
use crate::scheduling::shapes::Shapes;
use crate::scheduling::units::Step;

pub struct Decider<'a> {
    state: &'a mut Retries,
    plan: &'a Plan,
    shapes: &'a mut Shapes,
    decisions: Vec<Decision>,
}

impl<'a> Decider<'a> {
    /// Lets `action` call a decider, and returns all the decisions that follow, in order.
    pub fn run(
        state: &'a mut Retries,
        plan: &'a Plan,
        shapes: &'a mut Shapes,
        action: impl FnOnce(&mut Self),
    ) -> Vec<Decision> {
        let mut decider = Self {
            state,
            plan,
            shapes,
            decisions: Vec::new(),
        };
        action(&mut decider);
        decider.advance_rechecks();
        decider.decisions
    }

    pub fn judge(&mut self, step: Step, attempt: Attempt) {
        let (test, id, is_failure) = (step.test, attempt.id, attempt.is_failure());
        if !self.state.is_open(step) {
            return self.judge_ahead(step, attempt);
        }
        let is_asked_for = matches!(step.reason, Reason::Declared | Reason::Rerun);
        self.state.tests[test].attempts += u8::from(!is_asked_for);
        let was_shown = self.state.holds_failure(test);
        match step.reason {
            Reason::Declared => self.judge_declared(attempt),
            reason if reason.is_recheck() => self.continue_recheck(attempt),
            _ => self.judge_own(attempt),
        }
        self.advance_rechecks();
        if is_failure && !was_shown && self.state.holds_failure(test) {
            self.decisions.push(Decision::Held(id));
        }
    }

    /// Handles a test whose retry cannot get its devices. A recheck falls back on the failure's
    /// devices.
    pub fn block(&mut self, test: TestId) {
        let is_wider = |it: &mut Recheck| it.failure.test == test && it.had_fewer_devices;
        let wider = self.state.recheck.take_if(is_wider);
        match wider.and_then(|_| self.new_recheck(test, false)) {
            Some(recheck) if !recheck.is_pointless() => self.queue_recheck(recheck),
            _ => self.stand(test, Resolution::Blocked),
        }
    }

    /// Handles a test that the remaining devices cannot hold. If it has failed before, that failure
    /// stands.
    pub fn give_up_on(&mut self, test: TestId) {
        match self.state.holds_failure(test) {
            true => self.stand_unchecked(test),
            false => self.fail_for_too_few_devices(test),
        }
    }

    /// Lets every failure stand that is still held, since the run is ending.
    pub fn abandon(&mut self) {
        for test in Vec::from_iter(self.state.held.keys().copied()) {
            if self.state.holds_failure(test) {
                self.stand_unchecked(test);
            }
        }
    }

    /// Judges an attempt that is neither a declared retry nor part of a recheck.
    fn judge_own(&mut self, attempt: Attempt) {
        let (test, traits) = (attempt.test, self.plan.traits(attempt.test));
        let held = self.state.held.get(&test);
        if self.state.suspect_devices.remove(&test).is_some()
            && let Some(Held {
                attempt: failure, ..
            }) = held
            && let Some(device) = remedies::bad_device(failure, &attempt)
        {
            self.decisions.push(Decision::BadDevice(device, failure.id));
        }
        let (tried, reruns) = held.map_or((&[][..], 0), |it| (&it.tried, it.reruns));
        let rules = (traits, self.state.mode);
        if let Some((cause, retry)) = remedies::find(&attempt, tried, rules, self.shapes) {
            self.apply_remedy(attempt, cause, retry);
        } else if attempt.ending.signs.crashed && reruns < traits.reruns {
            let retry = Retry::fresh(Reason::Rerun, attempt.shape);
            self.state.hold(attempt).reruns += 1;
            self.retry(test, retry);
        } else if attempt.is_failure() {
            self.state.hold(attempt);
            self.retry_or_recheck(test);
        } else {
            let resolution = held.map_or(Resolution::Direct, |it| it.resolve(&attempt));
            match self.as_before(&attempt) {
                Some(condition) => self.retry_as_before(attempt, condition),
                None => self.settle(&attempt, resolution),
            }
        }
    }

    /// The conditions in which the test failed in an earlier try. Its pass says little without
    /// them.
    fn as_before(&mut self, pass: &Attempt) -> Option<Condition> {
        let (test, is_pass) = (pass.test, pass.ending.outcome == AttemptOutcome::Passed);
        let failure = self.state.earlier_failures.remove(&test)?;
        let condition = Condition::of(test, failure.before, pass.shape, self.plan, self.shapes);
        // A test of a group has just had its group's earlier tests.
        let is_due = is_pass && !condition.ahead.is_empty() && !self.state.is_grouped(test);
        is_due.then_some(condition)
    }

    fn retry_as_before(&mut self, pass: Attempt, Condition { shape, ahead }: Condition) {
        let own = self.state.next_step(pass.test, Reason::AsBefore);
        let steps = ahead
            .into_iter()
            .map(|it| Step::ahead(it, false))
            .chain([own]);
        let retry = Retry::fresh(Reason::AsBefore, shape);
        self.decisions.push(Decision::Queue(retry, steps.collect()));
        self.state.hold(pass);
    }

    fn apply_remedy(&mut self, attempt: Attempt, cause: Cause, retry: Retry) {
        let (test, id, is_failure) = (attempt.test, attempt.id, attempt.is_failure());
        self.state.escalate(test, cause);
        if let (Cause::BadDevice, Some(&first)) = (cause, attempt.devices.first()) {
            self.state.suspect_devices.insert(test, first);
        }
        let held = self.state.hold(attempt);
        held.tried.push(cause);
        // A poisoned context fails the run, so no other cause may hide it.
        if is_failure && (held.set_aside.is_none() || cause == Cause::PoisonedContext) {
            held.set_aside = Some((cause, id));
        }
        self.retry(test, retry);
    }

    /// Judges a declared retry. A skip clears no failure: the test may only have skipped what
    /// failed.
    fn judge_declared(&mut self, attempt: Attempt) {
        let held = &self.state.held[&attempt.test];
        match (attempt.ending.outcome, held.set_aside) {
            (AttemptOutcome::Passed, Some((cause @ Cause::PoisonedContext, failure))) => {
                self.settle(&attempt, Resolution::SetAside(cause, failure))
            }
            (AttemptOutcome::Passed, _) => {
                self.settle(&attempt, Resolution::Flaky(held.attempt.id))
            }
            _ => self.retry_or_recheck(attempt.test),
        }
    }

    /// Decides about a held failure that no known sign explains.
    fn retry_or_recheck(&mut self, test: TestId) {
        let (traits, held) = (self.plan.traits(test), &self.state.held[&test]);
        let (failure, is_remedied) = (&held.attempt, held.set_aside.is_some());
        if held.retries < traits.retries {
            let retry = Retry {
                alone: held.tried.contains(&Cause::Neighbours),
                ..Retry::fresh(Reason::Declared, failure.shape)
            };
            self.state.hold(failure.clone()).retries += 1;
            return self.retry(test, retry);
        }
        // The error of a shared teardown may be another test's, and would be lost with this attempt.
        let is_final = is_remedied || traits.may_fail || failure.ending.in_shared_teardown;
        let earlier = self.state.earlier_failures.get(&test);
        let stood_before = earlier.is_some_and(|it| it.stood_as == Some(failure.ending.signature));
        let is_as_in_plain = failure.order.is_plain && !self.had_fewer_devices(test);
        if is_final || stood_before || is_as_in_plain {
            self.stand(test, Resolution::Direct);
        } else if self.state.mode == RecheckMode::All {
            self.state.waiting.push_back(test);
        } else {
            self.stand_unchecked(test);
        }
    }

    /// Begins the next recheck if none is under way, or ends all if the run cannot be green.
    fn advance_rechecks(&mut self) {
        if let Some(recheck) = self.state.recheck.take_if(|_| self.state.is_red) {
            self.stand_unchecked(recheck.failure.test);
        }
        while self.state.recheck.is_none()
            && let Some(test) = self.state.waiting.pop_front()
        {
            if !self.state.held.contains_key(&test) {
                continue;
            }
            let recheck = match self.state.is_red {
                true => None,
                false => self.new_recheck(test, true),
            };
            match recheck {
                Some(recheck) if recheck.is_pointless() => self.stand(test, Resolution::Direct),
                Some(recheck) => self.queue_recheck(recheck),
                None => self.stand_unchecked(test),
            }
        }
    }

    fn new_recheck(&mut self, test: TestId, may_widen: bool) -> Option<Recheck> {
        let failure = self.state.held.get(&test)?.attempt.clone();
        let group = self.state.groups.get(&test).map_or(&[][..], |it| it);
        let earlier = self.plan.earlier(test, group);
        Recheck::new(failure, earlier, may_widen, self.plan, self.shapes)
    }

    fn queue_recheck(&mut self, recheck: Recheck) {
        let (test, (retry, ahead)) = (recheck.failure.test, recheck.next());
        if usize::from(self.state.tests[test].attempts) >= MAX_ATTEMPTS {
            return self.stand_unchecked(test);
        }
        let (file, is_whole) = (self.plan.file(test), recheck.runs_whole_file());
        let step = |other| Step::ahead(other, is_whole && self.plan.file(other) == file);
        let own = self.state.next_step(test, retry.reason);
        let steps = ahead.into_iter().map(step).chain([own]).collect();
        self.decisions.push(Decision::Queue(retry, steps));
        self.state.recheck = Some(recheck);
    }

    fn continue_recheck(&mut self, attempt: Attempt) {
        let test = attempt.test;
        let Some(mut recheck) = self.state.recheck.take() else {
            return;
        };
        match recheck.record(&attempt) {
            Progress::Open => self.queue_recheck(recheck),
            Progress::Stands(resolution) => self.stand(test, resolution),
            Progress::SetAside => {
                let cause = recheck.cause();
                if recheck.had_fewer_devices {
                    self.state.escalate(test, Cause::FewerDevices);
                }
                self.settle(&attempt, Resolution::SetAside(cause, recheck.failure.id));
                if cause == Cause::SplitFile {
                    self.run_whole_file(&attempt);
                }
            }
        }
    }

    /// Judges a step that cannot give its test's verdict. Only its failure can matter.
    fn judge_ahead(&mut self, step: Step, attempt: Attempt) {
        let test = step.test;
        if !attempt.is_failure() || self.plan.traits(test).may_fail {
            return;
        }
        // A failure that would earn its test another attempt is not yet a red test.
        let is_certain = step.can_fail_run
            && self.plan.traits(test).retries == 0
            && !attempt.ending.signs.point_to_the_host()
            && !attempt.had_fewer_devices(self.plan, self.shapes);
        match self.state.tests[test].status {
            Status::Open if is_certain => self.settle(&attempt, Resolution::Direct),
            Status::Green if is_certain => {
                self.state.is_red = true;
                self.state.close(test, Status::Closed);
                let late = Decision::LateFailure(attempt.id, attempt.ending.failures);
                self.decisions.push(late);
            }
            // The test had begun when its file was queued whole, and that run settles it.
            Status::Open if step.reason == Reason::First => {
                self.decisions.push(Decision::Held(attempt.id));
                let cause = (Cause::SplitFile, attempt.id);
                self.state.hold(attempt).set_aside = Some(cause);
            }
            _ if step.is_judged() => {}
            _ => {
                if let Some(recheck) = self.state.recheck.take_if(|it| it.lengthen(test)) {
                    self.queue_recheck(recheck);
                }
            }
        }
    }

    /// Runs a file again as a group, since one of its tests has passed only after the earlier ones.
    fn run_whole_file(&mut self, reference: &Attempt) {
        let (test, plan) = (reference.test, self.plan);
        let is_free = |other: &TestId| !self.state.is_grouped(*other);
        let tests = plan.tests_of_file(test).iter().copied().filter(is_free);
        let own = self.shapes.unpinned(reference.shape, plan.shape(test));
        let mut file = Condition::of(test, tests.clone(), own, plan, self.shapes);
        if file.has_a_guess(test, plan)
            && let Some(wider) = self.shapes.more_devices(own, reference.devices.len())
        {
            file = Condition::of(test, tests, wider, plan, self.shapes);
        }
        let Condition { shape, ahead } = file;
        self.state.add_group(&ahead);
        // The split explains no failure that came after the file's earlier tests.
        let is_unexplained = |it: &Held| it.attempt.is_failure() && it.attempt.order.has_its_file;
        self.state.waiting.retain(|other| {
            let held = self.state.held.get(other);
            ahead.binary_search(other).is_err() || held.is_some_and(is_unexplained)
        });
        let step = |other: TestId| match self.state.held.get_mut(&other) {
            Some(held) if is_unexplained(held) => Step::ahead(other, true),
            Some(held) => {
                // This step takes the place of a remedy that is queued, so that remedy is still due.
                held.tried.pop();
                if held.attempt.is_failure() {
                    let cause = (Cause::SplitFile, held.attempt.id);
                    held.set_aside.get_or_insert(cause);
                }
                (self.state).next_step(other, Reason::Without(Cause::SplitFile))
            }
            None if self.state.tests[other].status == Status::Open => {
                self.state.next_step(other, Reason::First)
            }
            None => Step::ahead(other, true),
        };
        let retry = Retry::fresh(Reason::Without(Cause::SplitFile), shape);
        let steps: Vec<Step> = ahead.into_iter().map(step).collect();
        if !steps.is_empty() {
            self.decisions.push(Decision::Queue(retry, steps));
        }
    }

    fn retry(&mut self, test: TestId, retry: Retry) {
        let steps = self.state.retry_steps(test, retry.reason);
        self.decisions.push(Decision::Queue(retry, steps));
    }

    fn had_fewer_devices(&mut self, test: TestId) -> bool {
        self.state.held[&test]
            .attempt
            .had_fewer_devices(self.plan, self.shapes)
    }

    fn stand_unchecked(&mut self, test: TestId) {
        let resolution = Resolution::Unchecked {
            is_split: !self.state.held[&test].attempt.order.has_its_file,
            had_fewer_devices: self.had_fewer_devices(test),
        };
        self.stand(test, resolution);
    }

    /// Makes the attempt that a test has held its verdict.
    fn stand(&mut self, test: TestId, resolution: Resolution) {
        if let Some(attempt) = self.state.held.get(&test).map(|it| it.attempt.clone()) {
            self.settle(&attempt, resolution);
        }
    }

    fn settle(&mut self, attempt: &Attempt, resolution: Resolution) {
        let (test, traits) = (attempt.test, self.plan.traits(attempt.test));
        if attempt.ending.outcome == AttemptOutcome::Exited {
            // Plain pytest would run no later test, and all earlier ones.
            self.state.is_cut_off = true;
            for later in (test.0..self.state.tests.len()).map(TestId) {
                self.state.close(later, Status::Closed);
            }
            return self.decisions.push(Decision::Exit(attempt.id));
        }
        let wanted = attempt.ending.signs.wanted_devices.map(usize::from);
        let is_skip = attempt.ending.outcome == AttemptOutcome::Skipped && !traits.skips_on_pool;
        if is_skip && wanted.is_some_and(|it| self.shapes.has_lost(it, attempt.devices.len())) {
            return self.fail_for_too_few_devices(test);
        }
        let (is_green, own) = (attempt.is_green(), self.shapes.shape(self.plan.shape(test)));
        let is_poisoned = matches!(resolution, Resolution::SetAside(Cause::PoisonedContext, _));
        self.state.is_red |= !traits.may_fail && (is_poisoned || !is_green);
        let verdict = Verdict {
            test,
            attempt: attempt.id,
            // A flaky test has shown nothing about the lease that it needs.
            escalation: match resolution {
                Resolution::Flaky(_) => Escalation::Own,
                _ => self.state.tests[test].escalation,
            },
            resolution,
            saw_fewer_devices: own.is_elastic && (1..own.width()).contains(&attempt.devices.len()),
        };
        let status = if is_green {
            Status::Green
        } else {
            Status::Closed
        };
        self.state.close(test, status);
        let failures = attempt.ending.failures * usize::from(!traits.may_fail);
        self.decisions.push(Decision::Verdict(verdict, failures));
    }

    fn fail_for_too_few_devices(&mut self, test: TestId) {
        self.state.is_red |= !self.plan.traits(test).may_fail;
        self.state.close(test, Status::Closed);
        self.decisions.push(Decision::TooFewDevices(test));
    }
}
