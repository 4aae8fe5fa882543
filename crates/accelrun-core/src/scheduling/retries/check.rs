//! What the checks of a failure have in common: the attempts that they see, and what they find.
//!
//! A failure is set aside only if it comes and goes with one cause. A test that tosses a coin gets
//! through any one check once in 32 times at most, unless its error gives the cause.

use std::rc::Rc;

use crate::scheduling::ending::{Ending, Outcome};
use crate::scheduling::ids::{AttemptId, TestId};
use crate::scheduling::shapes::{Numbering, ShapeId, Shapes};
use crate::scheduling::verdict::{Reason, Resolution};

/// An attempt that has ended.
#[derive(Debug, Clone)]
pub struct Ended {
    pub attempt: AttemptId,
    pub ending: Ending,
    pub shape: ShapeId,
    /// Places in the pool, in the order in which the test numbered them.
    pub devices: Rc<[usize]>,
    /// The last tests that ran before it in its worker. Left empty for a pass.
    pub before: Rc<[TestId]>,
    /// Those were what plain pytest would have run, as far as that is likely to matter.
    pub in_plain_order: bool,
}

impl Ended {
    pub fn is_fresh(&self) -> bool {
        self.before.is_empty()
    }

    pub fn is_green(&self) -> bool {
        self.ending.outcome.is_green()
    }

    pub fn is_failure(&self) -> bool {
        self.ending.outcome == Outcome::Failed
    }

    pub fn may_lack_memory(&self) -> bool {
        let signs = self.ending.signs;
        signs.memory || signs.crowded || signs.host_memory
    }

    /// Whether it asks for more devices than it had, which the whole pool would have given.
    pub fn skips_for_withdrawn_devices(&self, shapes: &Shapes) -> bool {
        let lost = shapes.devices_left() + 1..=shapes.pool().devices.len();
        let wanted = self.ending.signs.wanted_devices.map(usize::from);
        self.ending.outcome == Outcome::Skipped
            && self.devices.len() == shapes.devices_left()
            && wanted.is_some_and(|wanted| lost.contains(&wanted))
    }

    /// Whether it failed with the same exception at the same line.
    pub fn repeats(&self, first: &Self) -> bool {
        self.is_failure() && self.ending.signature.repeats(&first.ending.signature)
    }

    /// Whether it repeats a failure where a lack of memory is not to blame.
    pub fn confirms(&self, first: &Self) -> bool {
        self.repeats(first) && !self.may_lack_memory()
    }

    /// A failure that has already come in plain pytest's order needs no check of its order.
    pub fn following(self, earlier: &Self) -> Self {
        let is_known = earlier.in_plain_order && self.repeats(earlier);
        Self {
            in_plain_order: self.in_plain_order || is_known,
            ..self
        }
    }
}

/// The tests that run ahead of a retry.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ahead {
    Nothing,
    /// Those that plain pytest runs shortly before it, and those of these that it runs before it.
    PlainOrder(Rc<[TestId]>),
    These(Rc<[TestId]>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retry {
    pub reason: Reason,
    pub shape: ShapeId,
    /// In a worker that has run nothing else.
    pub fresh: bool,
    pub ahead: Ahead,
    /// Without its group, which may hold the culprit.
    pub apart: bool,
    /// With no other worker of the run.
    pub alone: bool,
    /// The order of its devices, where that matters.
    pub numbering: Option<Numbering>,
    /// It does not wait for the round of retries.
    pub is_prompt: bool,
}

impl Retry {
    pub fn new(reason: Reason, shape: ShapeId, fresh: bool) -> Self {
        Self {
            reason,
            shape,
            fresh,
            ahead: Ahead::Nothing,
            apart: false,
            alone: false,
            numbering: None,
            is_prompt: false,
        }
    }
}

/// Where a check stands after an attempt.
pub enum Finding {
    /// It needs another.
    Open,
    /// The cause is shown, and this attempt is without it.
    SetAside(Ended, Resolution),
    /// This attempt is the verdict.
    Stands(Ended, Resolution),
    /// The cause is another, so this attempt is to be judged by itself.
    OtherCause(Ended),
    /// Devices are not the cause of this failure. The order of tests may be, on this shape.
    NotDevices(Ended, ShapeId),
}
