//! An attempt that has ended, and one that is asked for.

use std::rc::Rc;

use super::verdict::{Cause, Reason};
use crate::scheduling::attempt_end::{AttemptEnd, AttemptOutcome};
use crate::scheduling::ids::{AttemptId, TestId};
use crate::scheduling::plan::Plan;
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::trail::Order;

#[derive(Debug, Clone)]
pub struct Attempt {
    pub id: AttemptId,
    pub test: TestId,
    pub ending: AttemptEnd,
    pub shape: ShapeId,
    /// The pool indices of the test's devices, in the order in which it numbered them.
    pub devices: Rc<[usize]>,
    /// The last tests that ran before this attempt in its worker. It is left empty for a pass.
    pub before: Rc<[TestId]>,
    pub order: Order,
    /// Whether other workers were running tests meanwhile.
    pub had_neighbours: bool,
}

impl Attempt {
    pub fn is_green(&self) -> bool {
        self.ending.outcome.is_green()
    }

    pub fn is_failure(&self) -> bool {
        self.ending.outcome == AttemptOutcome::Failed
    }

    /// Whether the test's size was a guess, and more devices are available.
    pub fn had_fewer_devices(&self, plan: &Plan, shapes: &mut Shapes) -> bool {
        let wider = shapes.more_devices(self.shape, self.devices.len());
        plan.traits(self.test).guessed && wider.is_some()
    }

    /// Whether this attempt failed with the same exception at the same line as `failure`.
    pub fn repeats(&self, failure: &Self) -> bool {
        self.is_failure() && self.ending.signature == failure.ending.signature
    }
}

/// Why a test is to run again, and under which lease.
#[derive(Debug, Clone, Copy)]
pub struct Retry {
    pub reason: Reason,
    pub shape: ShapeId,
    /// Whether the retry needs a worker that has run nothing else.
    pub fresh: bool,
    /// Whether the retry's worker must be the run's only one.
    pub alone: bool,
}

impl Retry {
    pub fn fresh(reason: Reason, shape: ShapeId) -> Self {
        Self {
            reason,
            shape,
            fresh: true,
            alone: false,
        }
    }

    /// Whether other workers end to make room for the retry, since its result decides about other
    /// tests too.
    pub fn has_priority(&self) -> bool {
        self.reason.is_recheck() || self.reason == Reason::Without(Cause::BadDevice)
    }
}
