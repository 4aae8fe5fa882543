//! Where the devices' time went.

use accelrun_core::model::device::Pool;
use accelrun_core::report::Fixture;
use accelrun_core::scheduling::Reason;
use accelrun_core::scheduling::fixtures::COSTLY_SECONDS;
use accelrun_core::scheduling::time_use::Use;

use super::lines::{Lines, short};
use super::{advice, usage};
use crate::protocol::controller::Tone;
use crate::reporter::attempts::AttemptRecord;
use crate::reporter::results::Results;

pub fn add(lines: &mut Lines, results: &Results, pool: &Pool, seconds: f64) {
    let is_retry = |attempt: &AttemptRecord| attempt.reason != Reason::First;
    let used = usage::add_up(results, pool, seconds, is_retry, |_| true);
    let [tests, retries, starts, waiting, idle] = Use::ALL.map(|what| used.of(what));
    lines.line(
        Tone::Plain,
        format!(
            "average time per device: {tests:.1} s in tests, {retries:.1} s in retries, \
             {starts:.1} s in worker starts, {waiting:.1} s waiting for other jobs, {idle:.1} s idle"
        ),
    );
    add_fixtures(lines, results);
    if let Some((cause, cure)) = &results.missed_imports {
        lines.line(Tone::Warning, format!("{cause}; {cure}"));
    }
    if let Some(advice) = advice::best(results, pool, seconds) {
        lines.line(Tone::Plain, format!("to save the most time: {advice}"));
    }
}

fn add_fixtures(lines: &mut Lines, results: &Results) {
    let fixtures: Vec<Fixture> = results.fixtures().collect();
    let total: f64 = fixtures.iter().map(|it| it.seconds).sum();
    let repeated = |it: &Fixture| it.seconds - it.mean_seconds();
    let worst = fixtures
        .iter()
        .max_by(|a, b| repeated(a).total_cmp(&repeated(b)));
    let repeats = match worst.filter(|it| repeated(it) >= COSTLY_SECONDS) {
        Some(it) => format!(
            "; {} was set up {} times, and the repeats took {:.1} s",
            short(&it.id),
            it.setups,
            repeated(it)
        ),
        None => String::new(),
    };
    if total >= COSTLY_SECONDS {
        let line = format!("shared fixtures took {total:.1} s in all workers together{repeats}");
        lines.line(Tone::Plain, line);
    }
}
