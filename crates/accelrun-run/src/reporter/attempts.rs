//! A run's workers and attempts, as the reporters know them.

use std::rc::Rc;

use accelrun_core::model::device::Pool;
use accelrun_core::report::Conditions;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{AttemptId, Reason, TestId, WorkerId};
use accelrun_lease::environment::ids;

use super::event::Details;
use crate::protocol::Span;

pub struct Started {
    pub slot: usize,
    pub devices: Rc<[usize]>,
    pub is_rotated: bool,
    /// Those on its other hosts, as a report names them.
    pub other_devices: Vec<String>,
    pub conditions: Conditions,
    /// How many workers started before it.
    pub number: usize,
    pub last_attempt: Option<AttemptId>,
    /// In seconds from the start of the run, as all times here.
    pub from: f64,
    /// When it was ready, or else gone.
    pub until: Option<f64>,
}

pub struct Attempt {
    pub test: TestId,
    pub reason: Reason,
    pub worker: WorkerId,
    /// The one before it in its worker.
    pub after: Option<AttemptId>,
    /// How many came before it in its worker.
    pub step: usize,
    /// The same test's attempt before it.
    pub previous: Option<AttemptId>,
    pub devices: Rc<[usize]>,
    pub is_rotated: bool,
    /// Where in its file its worker had begun.
    pub file_from: TestId,
    pub from: f64,
    /// `None` if it was cut short.
    pub until: Option<f64>,
    pub seconds: f64,
    /// The part of `seconds` that went to shared fixtures.
    pub fixture_seconds: f64,
    pub outcome: Reported,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    pub details: Option<Box<Details>>,
}

/// The devices on which a holder counts.
fn used(devices: &[usize], is_rotated: bool) -> &[usize] {
    if is_rotated { &devices[..1] } else { devices }
}

impl Started {
    /// Those of all its hosts, as a report names them.
    pub fn device_ids(&self, pool: &Pool) -> Vec<String> {
        [ids(pool, &self.devices), self.other_devices.clone()].concat()
    }

    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }
}

impl Attempt {
    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }

    /// By the worker's own timing, as in the report. One that was cut short lasts to the run's `end`.
    pub fn worked_until(&self, end: f64) -> f64 {
        self.until.map_or(end, |_| self.from + self.seconds)
    }

    /// Without its shared fixtures.
    pub fn own_seconds(&self) -> f64 {
        (self.seconds - self.fixture_seconds).max(0.0)
    }

    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(Details::NONE)
    }

    /// The last line of its error, or the reason of its skip.
    pub fn error(&self) -> Option<&str> {
        let details = self.details();
        details
            .error
            .as_ref()
            .or(details.skips.first())
            .map(String::as_str)
    }
}
