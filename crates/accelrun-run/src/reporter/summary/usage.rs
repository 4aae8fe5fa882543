//! Adds up the devices' time from a run's results.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::WorkerId;
use accelrun_core::scheduling::time_use::{TimeUse, Use};

use crate::reporter::attempts::AttemptRecord;
use crate::reporter::results::Results;

/// Only the attempts that `is_retry` accepts count as retries, and only the starts that `is_start`
/// accepts count as starts. The others count as tests.
pub fn add_up(
    results: &Results,
    pool: &Pool,
    end: f64,
    is_retry: impl Fn(&AttemptRecord) -> bool,
    is_start: impl Fn(WorkerId) -> bool,
) -> TimeUse {
    let or_tests = |is: bool, what: Use| if is { what } else { Use::Tests };
    let (is_retry, is_start) = (&is_retry, &is_start);
    TimeUse::add_up(pool.devices.len().max(1), end, |device| {
        let has = move |devices: &[usize]| pool.devices.is_empty() || devices.contains(&device);
        let attempts = results
            .attempts
            .iter()
            .filter(move |it| has(it.used_devices()));
        let attempts = attempts.map(move |it| {
            (
                or_tests(is_retry(it), Use::Retries),
                it.from,
                it.worked_until(end),
            )
        });
        let starts = results
            .workers
            .iter()
            .filter(move |it| has(it.1.used_devices()));
        let starts = starts.map(move |(&id, it)| {
            (
                or_tests(is_start(id), Use::Starts),
                it.from,
                it.until.unwrap_or(end),
            )
        });
        let waits = results.waits.until(end);
        attempts
            .chain(starts)
            .chain(waits.map(|(from, until)| (Use::Waiting, from, until)))
    })
}
