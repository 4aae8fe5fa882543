//! Is a failure its device's fault? It must go when that device is left out, and come back with it.
//!
//! Of a lease of several devices, each is left out in turn. One that leaves none to spare is halved first.

use std::collections::{BTreeSet, VecDeque};

use super::check::{Ended, Retry};
use super::halves::{Found, Halves};
use crate::model::device::Pool;
use crate::scheduling::ending::Outcome;
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::Reason;

use Side::{With, Without};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Side {
    Without,
    With,
}

/// With no sign of the cause. A test that tosses a coin gets through once in 2,048 times, and one
/// that counts its runs finds no rhythm here.
const UNSIGNED: [Side; 11] = [
    Without, Without, With, Without, With, With, Without, With, Without, Without, With,
];
/// A hardware error that comes on this many devices is the test's own.
const MOST_DEVICES_AT_FAULT: usize = 3;
/// Enough to clear seven devices of a lease, and to prove the eighth bad.
pub const MOST_HEALTH_ATTEMPTS: usize = 32;

/// What an attempt has shown of the device under suspicion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    PassedWithout(usize),
    FailedWith(usize),
    /// The test has passed elsewhere, and now does not do as a bad device would make it.
    Contradicted(usize),
    /// It was on half of a lease, and the next one will tell.
    TooEarly,
    Nothing,
}

#[derive(Debug, Clone)]
pub struct HealthCheck {
    pub first: Ended,
    /// The lease to try on other devices.
    shape: ShapeId,
    /// Until one half of the lease is found to hold the suspects.
    halves: Option<Halves>,
    /// The devices of the failure, or of that half, as its test numbered them.
    failed_on: Vec<usize>,
    /// The devices that are yet to be cleared. The first is being left out.
    suspects: VecDeque<usize>,
    /// Single devices on which the same hardware error has come, after the first.
    others: Vec<usize>,
    /// The test may do with a device less, where the pool has none to spare.
    may_narrow: bool,
    /// How many attempts have agreed about the present suspect.
    agreed: usize,
    attempts: usize,
    /// The last attempt that was without the failure.
    pub cure: Option<Ended>,
}

impl HealthCheck {
    pub fn new(first: Ended, may_narrow: bool) -> Self {
        Self {
            shape: first.shape,
            halves: None,
            failed_on: first.devices.to_vec(),
            suspects: first.devices.iter().copied().collect(),
            others: Vec::new(),
            may_narrow,
            agreed: 0,
            attempts: 0,
            cure: None,
            first,
        }
    }

    /// Clears all other devices.
    pub fn keep_suspects(&mut self, suspects: &[usize]) {
        self.suspects.retain(|place| suspects.contains(place));
    }

    /// Begins with the lease's halves, if the pool has no device to spare and they hold the `least`
    /// that the test needs. True if it does.
    pub fn halve_if_need_be(&mut self, least: usize, shapes: &mut Shapes) -> bool {
        if self.retry(&BTreeSet::new(), &[], shapes).is_none() {
            self.halves = Halves::new(&self.first, least, shapes);
        }
        self.halves.is_some()
    }

    pub fn is_signed(&self) -> bool {
        self.first.ending.signs.hardware
    }

    /// The devices that it would withdraw now.
    pub fn accused(&self) -> impl Iterator<Item = usize> {
        let suspect = self.suspects.front().into_iter();
        suspect.chain(&self.others).copied()
    }

    pub fn is_proven(&self) -> bool {
        self.agreed == self.sides().len()
    }

    /// `None` once nothing is left to try. Devices in `doubted` are passed over if others will do,
    /// and `busy` ones in any case.
    pub fn retry(
        &self,
        doubted: &BTreeSet<usize>,
        busy: &[usize],
        shapes: &mut Shapes,
    ) -> Option<Retry> {
        let suspect = *self.suspects.front()?;
        if self.attempts >= MOST_HEALTH_ATTEMPTS {
            return None;
        }
        if let Some(halves) = &self.halves {
            return halves.retry(&self.first, busy, shapes);
        }
        let last = self.cure.as_ref().filter(|_| self.agreed > 0);
        let (reason, shape, numbering) = match self.sides()[self.agreed] {
            Without => {
                let pool = shapes.pool();
                let is_unlike = |&place: &usize| {
                    !self.is_signed() && !pool.devices[place].is_like(&pool.devices[suspect])
                };
                let unlike = (0..pool.devices.len()).filter(is_unlike);
                let left_out: Vec<usize> = self
                    .accused()
                    .chain(unlike)
                    .chain(busy.iter().copied())
                    .collect();
                // Passes on one other device could as well mean that the test needs just that one.
                // Before any, one failure without all the suspects would clear them all.
                let suspects = Vec::from_iter(self.suspects.iter().copied());
                let used = last.map_or(&suspects[..], |it| &it.devices);
                let doubted = Vec::from_iter(doubted.iter().copied());
                let wishes = [[used, &doubted].concat(), used.to_vec(), Vec::new()];
                let shape = self.shape;
                let same_width = wishes
                    .iter()
                    .find_map(|wish| shapes.without(shape, &[wish, &left_out[..]].concat()));
                let narrower = || {
                    shapes
                        .narrowed(shape, &left_out)
                        .filter(|_| self.may_narrow)
                };
                (Reason::OtherDevice, same_width.or_else(narrower)?, None)
            }
            With => {
                let cure = last.filter(|_| !busy.contains(&suspect))?;
                // Nothing else changes, and it has its old number, since a test may use just one.
                let number = self.failed_on.iter().position(|&it| it == suspect)?;
                let mut devices = cure.devices.to_vec();
                devices[number.min(cure.devices.len() - 1)] = suspect;
                let numbering = shapes.numbering(&devices);
                let pinned = shapes.pinned(cure.shape, devices)?;
                (Reason::SameDevice, shapes.whole(pinned), Some(numbering))
            }
        };
        // The first attempts of many real failures can share a worker.
        let fresh = self.is_signed() || self.attempts > 0;
        Some(Retry {
            numbering,
            is_prompt: self.is_signed(),
            ..Retry::new(reason, shape, fresh)
        })
    }

    pub fn see(&mut self, ended: Ended, pool: &Pool) -> Clue {
        self.attempts += 1;
        if let Some(halves) = self.halves.take() {
            return self.see_half(halves, ended);
        }
        let (side, had_passed) = (self.sides()[self.agreed], self.agreed > 0);
        let Some(&suspect) = self.suspects.front() else {
            return Clue::Nothing;
        };
        let (fails_again, is_cured) = match self.is_signed() {
            true => {
                let is_hardware = ended.ending.signs.hardware && !ended.is_green();
                // On another model, a test may be skipped before it comes to its own error.
                let is_like = |&place: &usize| pool.devices[place].is_like(&pool.devices[suspect]);
                let is_skipped = ended.is_green() && ended.devices.iter().all(is_like);
                let has_run = (ended.ending.has_run || is_skipped) && !ended.devices.is_empty();
                (is_hardware, has_run && !is_hardware)
            }
            false => (
                ended.confirms(&self.first),
                ended.ending.outcome == Outcome::Passed,
            ),
        };
        match side {
            Without if is_cured && !ended.devices.contains(&suspect) => {
                (self.agreed, self.cure) = (self.agreed + 1, Some(ended));
                Clue::PassedWithout(suspect)
            }
            With if fails_again && ended.devices.contains(&suspect) => {
                self.agreed += 1;
                Clue::FailedWith(suspect)
            }
            Without if fails_again && self.may_be_another_bad_device(&ended) => {
                self.others.extend(ended.devices.iter());
                Clue::Nothing
            }
            _ => {
                // A failure without a suspect clears that one too, whichever was left out.
                self.suspects.pop_front();
                let is_cleared = |place: &usize| fails_again && !ended.devices.contains(place);
                self.suspects.retain(|place| !is_cleared(place));
                self.agreed = 0;
                match had_passed {
                    true => Clue::Contradicted(suspect),
                    false => Clue::Nothing,
                }
            }
        }
    }

    fn see_half(&mut self, mut halves: Halves, ended: Ended) -> Clue {
        match halves.see(&self.first, &ended) {
            Found::Open => self.halves = Some(halves),
            Found::Suspects(places) => {
                (self.shape, self.suspects) = (halves.shape, places.clone().into());
                self.failed_on = places;
            }
        }
        if ended.ending.outcome == Outcome::Passed {
            self.cure = Some(ended);
        }
        match self.suspects.is_empty() {
            true => Clue::Nothing,
            false => Clue::TooEarly,
        }
    }

    fn may_be_another_bad_device(&self, ended: &Ended) -> bool {
        let is_single = self.first.devices.len() == 1 && ended.devices.len() == 1;
        self.is_signed() && is_single && self.accused().count() < MOST_DEVICES_AT_FAULT
    }

    fn sides(&self) -> &'static [Side] {
        let is_through = |it: &Ended| it.is_green() && it.ending.has_run;
        match (self.is_signed(), self.first.devices.len()) {
            // A skip or another error elsewhere may only have come before this one could.
            (true, 1) if self.cure.as_ref().is_none_or(is_through) => &[Without],
            (true, _) => &[Without, With],
            (false, _) => &UNSIGNED,
        }
    }
}
