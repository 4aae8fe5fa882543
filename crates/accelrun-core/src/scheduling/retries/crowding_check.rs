//! Did a test fail for its neighbours' memory, although its error does not say so?
//!
//! The shortage cannot be brought about again, so the test must pass many times on whole devices.

use super::check::{Ended, Finding, Retry};
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::{Reason, Resolution};

const PASSES: u8 = 5;

#[derive(Debug, Clone)]
pub struct CrowdingCheck {
    pub first: Ended,
    whole: ShapeId,
    passes: u8,
    fresh: bool,
}

impl CrowdingCheck {
    pub fn new(first: Ended, shapes: &mut Shapes) -> Self {
        Self {
            whole: shapes.whole(first.shape),
            passes: 0,
            fresh: false,
            first,
        }
    }

    pub fn retry(&self) -> Retry {
        Retry::new(Reason::MoreMemory, self.whole, self.fresh)
    }

    pub fn see(&mut self, ended: Ended) -> Finding {
        if ended.is_green() {
            self.passes += 1;
            match self.passes {
                PASSES => Finding::SetAside(ended, Resolution::NeedsMemory(self.first.attempt)),
                _ => Finding::Open,
            }
        } else if self.passes == 0 {
            Finding::OtherCause(ended.following(&self.first))
        } else if !ended.is_fresh() && !self.fresh {
            // Its own earlier passes may have kept the memory.
            (self.fresh, self.passes) = (true, 0);
            Finding::Open
        } else {
            Finding::Stands(self.first.clone(), Resolution::Direct)
        }
    }
}
