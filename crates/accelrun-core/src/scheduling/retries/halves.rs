//! Which half of a lease has the device that may be bad, where the pool has none to spare?
//!
//! A test's own bug comes on both halves or on neither, so two attempts clear all the devices.

use super::check::{Ended, Retry};
use crate::scheduling::ending::Outcome;
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::Reason;

pub enum Found {
    /// The other half is yet to be tried.
    Open,
    /// The devices that may still be at fault.
    Suspects(Vec<usize>),
}

#[derive(Debug, Clone)]
pub struct Halves {
    /// Half as wide as the lease, or just over. The halves of an odd number share a device.
    pub shape: ShapeId,
    /// The attempt on the back half, which comes first.
    back: Option<Ended>,
}

impl Halves {
    /// `None` if half of the failure's devices are fewer than the `least` that its test needs.
    pub fn new(first: &Ended, least: usize, shapes: &mut Shapes) -> Option<Self> {
        let half = first.devices.len().div_ceil(2);
        (least <= half && half < first.devices.len()).then(|| Self {
            shape: shapes.with_width(first.shape, half),
            back: None,
        })
    }

    /// The front half begins with the same device as the lease did, since many tests use no other.
    pub fn retry(&self, first: &Ended, busy: &[usize], shapes: &mut Shapes) -> Option<Retry> {
        let half = shapes.shape(self.shape).width();
        let (reason, places) = match self.back {
            None => (Reason::OtherDevice, first.devices.rchunks(half).next()?),
            Some(_) => (Reason::SameDevice, &first.devices[..half]),
        };
        let pinned = shapes.pinned(self.shape, places.to_vec())?;
        Some(Retry {
            numbering: Some(shapes.numbering(places)),
            ..Retry::new(reason, shapes.without(pinned, busy)?, false)
        })
    }

    pub fn see(&mut self, first: &Ended, ended: &Ended) -> Found {
        let passes = |it: &Ended| it.ending.outcome == Outcome::Passed;
        let fails = |it: &Ended| it.confirms(first);
        match self.back.replace(ended.clone()) {
            None if passes(ended) || fails(ended) => Found::Open,
            Some(back) if passes(&back) && fails(ended) => Found::Suspects(ended.devices.to_vec()),
            Some(back) if fails(&back) && passes(ended) => Found::Suspects(back.devices.to_vec()),
            Some(back) if fails(&back) && fails(ended) => {
                let mut shared = ended.devices.to_vec();
                shared.retain(|place| back.devices.contains(place));
                Found::Suspects(shared)
            }
            _ => Found::Suspects(Vec::new()),
        }
    }
}
