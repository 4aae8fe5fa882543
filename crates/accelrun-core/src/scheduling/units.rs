//! The pieces of work: one attempt to be made, and those that one worker must make in order.

use super::ids::{FixtureId, TestId};
use super::plan::Plan;
use super::retries::Reason;

/// One attempt to be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub test: TestId,
    pub reason: Reason,
    /// How often the test had been queued again when this step was made.
    pub queued: u16,
    /// Whether the test runs ahead of another as it would in plain pytest, so that its failure
    /// fails the run.
    pub can_fail_run: bool,
}

impl Step {
    pub fn new(test: TestId, reason: Reason) -> Self {
        Self {
            test,
            reason,
            queued: 0,
            can_fail_run: false,
        }
    }

    pub fn ahead(test: TestId, can_fail_run: bool) -> Self {
        Self {
            can_fail_run,
            ..Self::new(test, Reason::ForAnother)
        }
    }

    pub fn is_judged(self) -> bool {
        self.reason != Reason::ForAnother
    }
}

/// Steps that one worker must run in order.
#[derive(Debug)]
pub struct Unit {
    steps: Vec<Step>,
    seconds: f64,
    /// Whether all other work waits for this unit, under `--maxfail`.
    urgent: bool,
}

impl Unit {
    pub fn new(steps: Vec<Step>, urgent: bool, plan: &Plan) -> Self {
        Self {
            seconds: steps.iter().map(|step| plan.seconds(step.test)).sum(),
            steps,
            urgent,
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// The shared fixtures of each of the unit's tests in turn.
    pub fn fixtures(&self, plan: &Plan) -> impl Iterator<Item = FixtureId> {
        (self.steps.iter()).flat_map(|step| plan.fixtures(step.test).iter().copied())
    }

    pub fn first_attempts(&self) -> usize {
        let first = |step: &&Step| step.reason == Reason::First;
        self.steps.iter().filter(first).count()
    }
}
