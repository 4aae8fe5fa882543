//! A run's workers and attempts, as the reporters know them.

use std::rc::Rc;

use accelrun_core::model::device::Pool;
use accelrun_core::report::Conditions;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{AttemptId, Reason, TestId, WorkerId};
use accelrun_lease::environment::ids;

use super::event::Details;
use crate::protocol::Span;

pub struct WorkerRecord {
    pub slot: usize,
    pub devices: Rc<[usize]>,
    pub is_rotated: bool,
    /// The devices on the worker's other hosts, as a report names them.
    pub other_devices: Vec<String>,
    pub conditions: Conditions,
    /// How many workers started before this one.
    pub number: usize,
    pub last_attempt: Option<AttemptId>,
    /// When the worker started. All times here are in seconds from the start of the run.
    pub from: f64,
    /// When the worker was ready, or ended without becoming so.
    pub until: Option<f64>,
}

pub struct AttemptRecord {
    pub test: TestId,
    pub reason: Reason,
    pub worker: WorkerId,
    /// The previous attempt in the same worker.
    pub after: Option<AttemptId>,
    /// How many attempts came before this one in its worker.
    pub step: usize,
    /// The previous attempt of the same test.
    pub previous: Option<AttemptId>,
    pub devices: Rc<[usize]>,
    pub is_rotated: bool,
    /// The earliest test of this file among those that the worker has just run in a row.
    pub file_from: TestId,
    pub from: f64,
    /// When the attempt ended. `None` if it was cut short.
    pub until: Option<f64>,
    pub seconds: f64,
    /// The part of `seconds` that went to shared fixtures.
    pub fixture_seconds: f64,
    pub outcome: Reported,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    pub details: Option<Box<Details>>,
}

/// The devices that a holder counts as using. A rotated one counts only on its first.
fn used(devices: &[usize], is_rotated: bool) -> &[usize] {
    if is_rotated { &devices[..1] } else { devices }
}

impl WorkerRecord {
    /// The worker's devices on all its hosts, as a report names them.
    pub fn device_ids(&self, pool: &Pool) -> Vec<String> {
        [ids(pool, &self.devices), self.other_devices.clone()].concat()
    }

    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }
}

impl AttemptRecord {
    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }

    /// When the attempt ended by the worker's own timing, as in the report. One that was cut short
    /// lasts to the run's `end`.
    pub fn worked_until(&self, end: f64) -> f64 {
        self.until.map_or(end, |_| self.from + self.seconds)
    }

    /// The attempt's time without that of shared fixtures.
    pub fn own_seconds(&self) -> f64 {
        (self.seconds - self.fixture_seconds).max(0.0)
    }

    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(Details::NONE)
    }

    /// The last line of the attempt's error, or the reason for its skip.
    pub fn error(&self) -> Option<&str> {
        let details = self.details();
        details
            .error
            .as_ref()
            .or(details.skips.first())
            .map(String::as_str)
    }
}
