//! Does a test fail because of the tests before it? It runs in fresh workers: in plain pytest's
//! order or alone, where it must pass, and in its first order, where it must fail again, in turn.

use super::check::{Ahead, Ended, Finding, Retry};
use crate::scheduling::shapes::ShapeId;
use crate::scheduling::verdict::{Reason, Resolution};

/// With no sign of the cause; the first failure counts. This check may follow that of devices, so
/// it must let fewer coin tosses through.
const EACH_WAY: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suspicion {
    Poisoned,
    RefusedFork,
    /// Nothing but that its order was not plain pytest's, or that it passed in another worker.
    Unsigned,
}

#[derive(Debug, Clone)]
pub struct OrderCheck {
    pub first: Ended,
    suspicion: Suspicion,
    shape: ShapeId,
    cure: Option<Ended>,
    attempts: u8,
}

impl OrderCheck {
    pub fn new(first: Ended, suspicion: Suspicion, shape: ShapeId) -> Self {
        Self {
            first,
            suspicion,
            shape,
            cure: None,
            attempts: 0,
        }
    }

    /// Whether nothing speaks for it yet.
    pub fn is_speculative(&self) -> bool {
        self.suspicion == Suspicion::Unsigned && self.attempts == 0
    }

    pub fn retry(&self) -> Retry {
        let (reason, ahead) = if !self.must_pass() {
            (Reason::SameOrder, Ahead::These(self.first.before.clone()))
        } else if self.suspicion == Suspicion::Poisoned || self.first.in_plain_order {
            (Reason::FreshWorker, Ahead::Nothing)
        } else {
            (
                Reason::PlainOrder,
                Ahead::PlainOrder(self.first.before.clone()),
            )
        };
        Retry {
            ahead,
            ..Retry::new(reason, self.shape, true)
        }
    }

    pub fn see(&mut self, ended: Ended) -> Finding {
        let first = self.first.clone();
        let fails_again = match self.suspicion {
            Suspicion::Poisoned => ended.ending.signs.poisoned,
            Suspicion::RefusedFork | Suspicion::Unsigned => ended.repeats(&first),
        };
        let cure = match self.cure.take() {
            _ if self.must_pass() && ended.is_green() => ended,
            Some(cure) if !self.must_pass() && fails_again => cure,
            None if ended.is_failure() => return Finding::OtherCause(ended),
            _ => return Finding::Stands(first, Resolution::Direct),
        };
        self.attempts += 1;
        let enough = match self.suspicion {
            Suspicion::Unsigned if !first.in_plain_order => 2 * EACH_WAY - 1,
            _ => 2,
        };
        match self.suspicion {
            _ if self.attempts < enough => {
                self.cure = Some(cure);
                Finding::Open
            }
            Suspicion::Poisoned => Finding::SetAside(cure, Resolution::Poisoned(first.attempt)),
            _ if first.in_plain_order => Finding::Stands(first, Resolution::AfterOthers),
            _ => Finding::SetAside(cure, Resolution::Reordered(first.attempt)),
        }
    }

    fn must_pass(&self) -> bool {
        self.attempts.is_multiple_of(2)
    }
}
