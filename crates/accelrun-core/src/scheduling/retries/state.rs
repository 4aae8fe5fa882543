//! What is known of all tests' attempts. The `decider` draws the conclusions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::attempt::Attempt;
use super::recheck::Recheck;
use super::verdict::{Cause, Reason, RecheckMode, Resolution};
use crate::scheduling::attempt_end::AttemptOutcome;
use crate::scheduling::history::Escalation;
use crate::scheduling::ids::{AttemptId, PerTest, TestId};
use crate::scheduling::plan::{Sequence, Test};
use crate::scheduling::resume::EarlierFailure;
use crate::scheduling::units::Step;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Status {
    #[default]
    Open,
    Green,
    /// The test's verdict is a failure, or it will never have one.
    Closed,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TestState {
    pub status: Status,
    /// Counts the times that the test was queued. Only its newest step can give its verdict.
    pub queued: u16,
    /// The attempts that count towards `MAX_ATTEMPTS`.
    pub attempts: u8,
    pub escalation: Escalation,
}

/// An attempt that has not become its test's verdict, with the retries made so far. Few tests have
/// one.
#[derive(Debug)]
pub(super) struct Held {
    /// The attempt that stands if no other comes.
    pub attempt: Attempt,
    /// The failure that a green verdict would set aside, and its cause.
    pub set_aside: Option<(Cause, AttemptId)>,
    pub tried: Vec<Cause>,
    pub retries: u8,
    pub reruns: u8,
}

impl Held {
    /// How the verdict was reached if it is the `last` attempt, which is no failure of the test's
    /// own.
    pub fn resolve(&self, last: &Attempt) -> Resolution {
        match (self.set_aside, self.tried.last()) {
            (Some((cause, failure)), _) if last.is_green() => Resolution::SetAside(cause, failure),
            _ if last.ending.outcome != AttemptOutcome::Passed => Resolution::Direct,
            (_, Some(Cause::FewerDevices)) => Resolution::Widened,
            // The held attempt was a skip, which is shown as a failure would be.
            (_, Some(&cause)) => Resolution::SetAside(cause, self.attempt.id),
            (_, None) => Resolution::Direct,
        }
    }
}

#[derive(Debug, Default)]
pub struct Retries {
    pub(super) mode: RecheckMode,
    pub(super) tests: PerTest<TestState>,
    pub(super) held: BTreeMap<TestId, Held>,
    /// The group of each test that must run in order with others.
    pub(super) groups: BTreeMap<TestId, Rc<[TestId]>>,
    /// The failures of an earlier try of the job, until this try has judged their tests.
    pub(super) earlier_failures: BTreeMap<TestId, EarlierFailure>,
    pub(super) recheck: Option<Recheck>,
    /// The failures that wait for their recheck.
    pub(super) waiting: VecDeque<TestId>,
    /// The first device of each hardware error whose retry is still to come.
    pub(super) suspect_devices: BTreeMap<TestId, usize>,
    /// Whether a failure stands, so that no recheck could make the run green.
    pub(super) is_red: bool,
    pub(super) is_cut_off: bool,
    attempts: usize,
}

impl Retries {
    pub fn new(
        tests: &PerTest<Test>,
        sequences: &[Sequence],
        mode: RecheckMode,
        is_red: bool,
    ) -> Self {
        let state = |test: &Test| {
            let remembered = test.history.as_ref().filter(|_| test.traits.guessed);
            TestState {
                escalation: remembered.map_or(Escalation::Own, |entry| entry.width),
                ..TestState::default()
            }
        };
        let mut retries = Self {
            mode,
            is_red,
            tests: tests.values().map(state).collect(),
            ..Self::default()
        };
        for group in sequences.iter().filter(|it| it.is_group) {
            retries.add_group(&group.tests);
        }
        retries
    }

    pub fn resume(
        &mut self,
        reused: &BTreeSet<TestId>,
        failures: BTreeMap<TestId, EarlierFailure>,
    ) {
        reused
            .iter()
            .for_each(|&test| self.tests[test].status = Status::Green);
        self.earlier_failures = failures;
    }

    pub fn new_attempt(&mut self) -> AttemptId {
        self.attempts += 1;
        AttemptId(self.attempts - 1)
    }

    /// Whether the step's outcome can still become its test's verdict.
    pub fn is_open(&self, step: Step) -> bool {
        let state = self.tests[step.test];
        step.is_judged() && state.status == Status::Open && state.queued == step.queued
    }

    /// Whether the step's outcome can still change a verdict, or the exit code.
    pub fn matters(&self, step: Step) -> bool {
        self.is_open(step) || (step.can_fail_run && !self.is_red && !self.is_cut_off)
    }

    pub fn lacks_verdict(&self, test: TestId) -> bool {
        self.tests[test].status == Status::Open
    }

    /// The devices on which a hardware error has come, until that is checked.
    pub fn suspect_devices(&self) -> impl Iterator<Item = usize> {
        self.suspect_devices.values().copied()
    }

    /// Whether the test's next attempt is to decide about a failure.
    pub fn holds_failure(&self, test: TestId) -> bool {
        (self.held.get(&test)).is_some_and(|it| it.attempt.is_failure())
    }

    /// Whether the step's lease is accelrun's choice, and not what its test asked for.
    pub fn is_escalated(&self, step: Step) -> bool {
        step.reason != Reason::First || self.tests[step.test].escalation != Escalation::Own
    }

    pub fn is_grouped(&self, test: TestId) -> bool {
        self.groups.contains_key(&test)
    }

    /// Notes that a test has moved to whole devices without an attempt of its own.
    pub fn give_whole_devices(&mut self, test: TestId) {
        let escalation = &mut self.tests[test].escalation;
        *escalation = escalation.with_whole_devices();
    }

    /// Whether a `pytest.exit` has left the tests after its own without a verdict.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    pub(super) fn add_group(&mut self, tests: &[TestId]) {
        if tests.len() > 1 {
            let group: Rc<[TestId]> = tests.into();
            (self.groups).extend(tests.iter().map(|&test| (test, group.clone())));
        }
    }

    /// Keeps an attempt in place of the one that its test had held.
    pub(super) fn hold(&mut self, attempt: Attempt) -> &mut Held {
        let held = self.held.entry(attempt.test).or_insert_with(|| Held {
            attempt: attempt.clone(),
            set_aside: None,
            tried: Vec::new(),
            retries: 0,
            reruns: 0,
        });
        held.attempt = attempt;
        held
    }

    /// A step for the test's next attempt, which makes any earlier step of it void.
    pub(super) fn next_step(&mut self, test: TestId, reason: Reason) -> Step {
        let state = &mut self.tests[test];
        state.queued = state.queued.wrapping_add(1);
        Step {
            queued: state.queued,
            ..Step::new(test, reason)
        }
    }

    /// The steps of a test's next attempt. Its group starts again with it, since the tests before
    /// it may set it up, and those after it may rely on it.
    pub(super) fn retry_steps(&mut self, test: TestId, why: Reason) -> Vec<Step> {
        // In a run that is red already, repeating the group for each declared retry would gain
        // nothing.
        let is_apart = why == Reason::Declared && self.is_red;
        let group = self.groups.get(&test).filter(|_| !is_apart).cloned();
        let group = group.as_deref().unwrap_or(std::slice::from_ref(&test));
        let mut steps = Vec::new();
        for &other in group {
            let status = self.tests[other].status;
            if other == test {
                steps.push(self.next_step(test, why));
            } else if other > test && status == Status::Open {
                let reason = match self.held.contains_key(&other) {
                    true => Reason::Without(Cause::SplitFile),
                    false => Reason::First,
                };
                steps.push(self.next_step(other, reason));
            } else if status != Status::Closed && why != Reason::Without(Cause::PoisonedContext) {
                let is_wider = why == Reason::Without(Cause::FewerDevices);
                steps.push(Step::ahead(other, is_wider));
            }
        }
        steps
    }

    /// Notes the larger lease that removes this cause, for the test's next run to begin with.
    pub(super) fn escalate(&mut self, test: TestId, cause: Cause) {
        let escalation = &mut self.tests[test].escalation;
        *escalation = match cause {
            Cause::FewerDevices => escalation.with_every_device(),
            Cause::DeviceMemory => escalation.with_whole_devices(),
            _ => *escalation,
        };
    }

    /// Ends all that is pending for a test.
    pub(super) fn close(&mut self, test: TestId, status: Status) {
        self.tests[test].status = status;
        self.suspect_devices.remove(&test);
        self.recheck.take_if(|it| it.failure.test == test);
        self.held.remove(&test);
    }
}
