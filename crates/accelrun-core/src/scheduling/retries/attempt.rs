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
    /// Places in the pool, in the order in which the test numbered them.
    pub devices: Rc<[usize]>,
    /// The last tests that ran before it in its worker. Left empty for a pass.
    pub before: Rc<[TestId]>,
    pub order: Order,
    /// Other workers were running tests meanwhile.
    pub had_neighbours: bool,
}

impl Attempt {
    pub fn is_green(&self) -> bool {
        self.ending.outcome.is_green()
    }

    pub fn is_failure(&self) -> bool {
        self.ending.outcome == AttemptOutcome::Failed
    }

    /// Whether its size was a guess, and more devices are to be had.
    pub fn had_fewer_devices(&self, plan: &Plan, shapes: &mut Shapes) -> bool {
        let wider = shapes.more_devices(self.shape, self.devices.len());
        plan.traits(self.test).guessed && wider.is_some()
    }

    /// Whether it failed with the same exception at the same line.
    pub fn repeats(&self, failure: &Self) -> bool {
        self.is_failure() && self.ending.signature == failure.ending.signature
    }
}

/// Why a test is to run again, and under which lease.
#[derive(Debug, Clone, Copy)]
pub struct Retry {
    pub reason: Reason,
    pub shape: ShapeId,
    /// In a worker that has run nothing else.
    pub fresh: bool,
    /// With no other worker of the run.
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

    /// Whether other workers make way for it, since what it shows decides about other tests too.
    pub fn is_prompt(&self) -> bool {
        self.reason.is_recheck() || self.reason == Reason::Without(Cause::BadDevice)
    }
}
