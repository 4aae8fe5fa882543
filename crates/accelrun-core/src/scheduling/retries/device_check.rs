//! Does a test fail for want of devices? It must pass on the whole pool, and fail again as at first.

use super::check::{Ended, Finding, Retry};
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::{Reason, Resolution};

/// Passes on the whole pool, and failures under the first lease. The first failure counts.
const EACH_WAY: u8 = 3;

#[derive(Debug, Clone)]
pub struct DeviceCheck {
    pub first: Ended,
    /// Every device, with as much of each as the first attempt had.
    wide: ShapeId,
    pool: ShapeId,
    narrow: ShapeId,
    passes: u8,
    failures: u8,
    cure: Option<Ended>,
    /// Repeats share warm workers, unless they get in each other's way there.
    fresh: bool,
}

impl DeviceCheck {
    pub fn new(first: Ended, wide: ShapeId, fresh: bool, shapes: &mut Shapes) -> Self {
        Self {
            wide,
            pool: shapes.whole(wide),
            narrow: first.shape,
            passes: 0,
            failures: 1,
            cure: None,
            // A shared fixture is surely torn down only where the test is its worker's last.
            fresh: fresh || first.ending.signature.shared_teardown.is_some(),
            first,
        }
    }

    pub fn retry(&self) -> Retry {
        match self.cure {
            None => Retry::new(Reason::WholePool, self.pool, self.fresh),
            Some(_) => Retry::new(Reason::AsAtFirst, self.narrow, self.fresh),
        }
    }

    pub fn see(&mut self, ended: Ended, shapes: &mut Shapes) -> Finding {
        match self.cure.clone() {
            None => self.see_on_pool(ended),
            Some(cure) => self.see_as_at_first(ended, cure, shapes),
        }
    }

    fn see_on_pool(&mut self, ended: Ended) -> Finding {
        let signs = ended.ending.signs;
        let is_other_error = !ended.is_green() && !ended.repeats(&self.first);
        let may_be_the_worker =
            signs.memory || signs.refused_fork || (self.passes > 0 && is_other_error);
        if signs.poisoned && !ended.is_fresh() {
            Finding::OtherCause(ended)
        } else if may_be_the_worker && !ended.is_fresh() && !self.fresh {
            (self.fresh, self.passes) = (true, 0);
            Finding::Open
        } else if ended.is_green() && self.first.ending.signs.names_devices {
            self.set_aside(ended)
        } else if ended.is_green() {
            self.passes += 1;
            self.cure = (self.passes == EACH_WAY).then_some(ended);
            Finding::Open
        } else if !ended.is_failure() || (self.passes > 0 && !is_other_error) {
            Finding::Stands(self.first.clone(), Resolution::Direct)
        } else if self.passes > 0 {
            Finding::Stands(ended, Resolution::Direct)
        } else {
            Finding::NotDevices(ended.following(&self.first), self.wide)
        }
    }

    fn see_as_at_first(&mut self, ended: Ended, cure: Ended, shapes: &mut Shapes) -> Finding {
        let whole = shapes.whole(self.narrow);
        if ended.repeats(&self.first) {
            self.failures += 1;
        } else if ended.is_green() {
            return Finding::NotDevices(self.first.clone(), self.first.shape);
        } else if ended.ending.signs.memory && self.narrow != whole {
            (self.narrow, self.fresh) = (whole, true);
        } else if !ended.is_fresh() && !self.fresh {
            self.fresh = true;
        } else {
            return Finding::Stands(self.first.clone(), Resolution::Direct);
        }
        match self.failures {
            EACH_WAY => self.set_aside(cure),
            _ => Finding::Open,
        }
    }

    fn set_aside(&self, cure: Ended) -> Finding {
        Finding::SetAside(cure, Resolution::NeedsDevices(self.first.attempt))
    }
}
