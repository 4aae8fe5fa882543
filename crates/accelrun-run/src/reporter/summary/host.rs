//! The summary's account of what the host did to the run: bad devices, kills and hangs.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{Reason, Resolution, Verdict};
use accelrun_core::text::count;
use accelrun_lease::environment::ids;

use super::lines::{LISTED, Lines};
use crate::protocol::controller::Tone;
use crate::reporter::results::{Attempt, Results};

const STACK_LINES: usize = 200;

pub fn add(lines: &mut Lines, results: &Results, pool: &Pool) {
    for &place in results.host.withdrawn.keys() {
        lines.line(Tone::Warning, results.host.withdrawal(place, pool));
    }
    if !results.host.withdrawn.is_empty() {
        let left = count(pool.devices.len() - results.host.withdrawn.len(), "device");
        lines.line(
            Tone::Plain,
            format!("  from then on, a test that asked for all devices had {left}"),
        );
    }
    let mut list = |tone, title: &str, tests: Vec<String>| {
        lines.list(
            tone,
            format!("{} {title}", count(tests.len(), "test")),
            tests,
        );
    };
    let with = |is_so: fn(Resolution) -> bool| {
        let verdicts = results.verdicts.values().flatten();
        let id = |it: &Verdict| results.suite.id(it.test).to_owned();
        verdicts.filter(|it| is_so(it.resolution)).map(id).collect()
    };
    let moved = with(|it| matches!(it, Resolution::BadDevice(_)));
    list(
        Tone::Plain,
        "failed on a withdrawn device, and not on another:",
        moved,
    );
    let unfit = results
        .host
        .unfit
        .iter()
        .map(|&test| results.suite.id(test).to_owned());
    list(
        Tone::Error,
        "could not run on the devices that were left:",
        unfit.collect(),
    );
    let killed = with(|it| matches!(it, Resolution::NeedsHostMemory(_)));
    let title = "passed with no other worker, after being killed for lack of host memory:";
    list(Tone::Warning, title, killed);
    let title = "had passed, but met a hardware error ahead of another test's retry:";
    let is_hardware = |it: &Attempt| it.details().met_hardware_error;
    list(Tone::Warning, title, unchecked(results, pool, is_hardware));
    let title = "had passed, but failed on another device ahead of another test's retry:";
    let is_new = |it: &Attempt| !is_hardware(it) && failed_on_a_new_device(results, it);
    list(Tone::Warning, title, unchecked(results, pool, is_new));
    if let Some(bound) = &results.host.bound {
        lines.line(Tone::Warning, bound);
    }
}

/// Whether its test has passed on no more devices than these, but never with the same one first.
fn failed_on_a_new_device(results: &Results, attempt: &Attempt) -> bool {
    let passes = || {
        let attempts = results.attempts_of(attempt.test).into_iter();
        (attempts.map(|id| results.attempt(id))).filter(|it| it.outcome == Reported::Passed)
    };
    attempt.outcome == Reported::Failed
        && attempt.until.is_some()
        && passes().any(|it| it.devices.len() <= attempt.devices.len())
        && passes().all(|it| it.devices.first() != attempt.devices.first())
}

/// Such an attempt is not judged, so its devices are checked only if a later test fails on them.
fn unchecked(results: &Results, pool: &Pool, is_listed: impl Fn(&Attempt) -> bool) -> Vec<String> {
    let is_unchecked = |it: &&Attempt| {
        let verdict = results.verdicts[it.test].map(|verdict| results.attempt(verdict.attempt));
        it.reason == Reason::ForAnother
            && is_listed(it)
            && verdict.is_some_and(|own| own.outcome == Reported::Passed)
            && !(it.devices.iter()).any(|place| results.host.withdrawn.contains_key(place))
    };
    let describe = |it: &Attempt| {
        let (id, devices) = (results.suite.id(it.test), ids(pool, &it.devices).join(", "));
        format!("{id}, on {devices}: {}", it.error().unwrap_or_default())
    };
    let unchecked = results.attempts.iter().filter(is_unchecked);
    unchecked.map(describe).collect()
}

/// What was running when the run ended, with its stacks if it was cancelled.
pub fn add_interrupted(lines: &mut Lines, results: &Results) {
    let cut_short = results.attempts.iter().filter(|it| it.until.is_none());
    let cut_short = cut_short.map(|attempt| results.suite.id(attempt.test).to_owned());
    lines.list(
        Tone::Warning,
        "interrupted while running:".into(),
        cut_short.collect(),
    );
    for (test, stacks) in results.host.cancelled.iter().take(LISTED) {
        let what = test.map_or("the collection", |test| results.suite.id(test));
        lines.line(Tone::Warning, format!("stacks of {what}:"));
        for line in stacks.lines().take(STACK_LINES) {
            lines.line(Tone::Plain, format!("  {line}"));
        }
    }
}
