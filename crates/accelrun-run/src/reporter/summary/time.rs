//! Where the devices' time went.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::Reason;
use accelrun_core::scheduling::time_use::{TimeUse, Use};

use super::advice;
use super::lines::Lines;
use crate::protocol::controller::Tone;
use crate::reporter::results::Results;

pub fn add(lines: &mut Lines, results: &Results, pool: &Pool, seconds: f64) {
    let used = TimeUse::add_up(pool.devices.len().max(1), seconds, |device| {
        spans(
            results,
            seconds,
            (!pool.devices.is_empty()).then_some(device),
        )
    });
    let [tests, retries, starts, waiting, idle] = Use::ALL.map(|what| used.of(what));
    lines.line(
        Tone::Plain,
        format!(
            "average time per device: {tests:.1} s in tests, {retries:.1} s in retries, \
             {starts:.1} s in worker starts, {waiting:.1} s waiting for other jobs, {idle:.1} s idle"
        ),
    );
    if let Some((cause, cure)) = &results.missed_imports {
        lines.line(Tone::Warning, format!("{cause}; {cure}"));
    }
    if let Some(advice) = used
        .largest_loss()
        .filter(|_| !results.attempts.is_empty())
        .map(|loss| advice::against(loss, results, seconds))
        .filter(|advice| !advice.is_empty())
    {
        lines.line(Tone::Plain, format!("to save the most time: {advice}"));
    }
}

/// Without a device, those of the whole run.
fn spans(
    results: &Results,
    end: f64,
    device: Option<usize>,
) -> impl Iterator<Item = (Use, f64, f64)> {
    let has = move |devices: &[usize]| device.is_none_or(|device| devices.contains(&device));
    let attempts = results
        .attempts
        .iter()
        .filter(move |it| has(it.used_devices()));
    let attempts = attempts.map(move |it| {
        let what = if it.reason == Reason::First {
            Use::Tests
        } else {
            Use::Retries
        };
        (what, it.from, it.worked_until(end))
    });
    let starts = results
        .workers
        .values()
        .filter(move |it| has(it.used_devices()));
    let starts = starts.map(move |it| (Use::Starts, it.from, it.until.unwrap_or(end)));
    let waits = results
        .waits
        .until(end)
        .map(|(from, until)| (Use::Waiting, from, until));
    attempts.chain(starts).chain(waits)
}
