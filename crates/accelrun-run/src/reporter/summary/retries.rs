//! The summary's account of every failure that was set aside, and of every red test that also passed.

use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{Resolution, Verdict};
use accelrun_core::text::count;

use super::lines::{Lines, short};
use super::rules;
use crate::protocol::controller::Tone;
use crate::reporter::results::{Attempt, Results};

const FLAKY_CAUSES: [&str; 4] = [
    "likely causes, and how to fix each:",
    "  chance or timing in the test: give it a seed, or add a rule with need = { retries = 2 }",
    "  another test on the same device: add a rule with need = { devices = 1 }, or { alone = true }",
    "  earlier tests in the same worker: use --dist loadfile, or an xdist_group with --dist loadgroup",
];
const WORKER_NUMBER: &str = "a test that takes its worker's number (PYTEST_XDIST_WORKER) for a device \
    index should use device 0: every worker numbers its own devices from 0";

pub fn add(lines: &mut Lines, results: &Results) {
    devices(lines, results);
    let set_aside = |verdict: &Verdict| Some(results.attempt(verdict.resolution.set_aside()?));

    let starved = each(results, |verdict| {
        let first = set_aside(verdict)
            .filter(|_| matches!(verdict.resolution, Resolution::NeedsMemory(_)))?;
        Some(format!(
            " (passed on {}): {}",
            lease(results, verdict),
            error(first)
        ))
    });
    let title = "ran out of device memory that other tests were holding:";
    lines.list(
        Tone::Warning,
        format!("{} {title}", count(starved.len(), "test")),
        starved,
    );

    let reordered = each(results, |verdict| {
        let first = set_aside(verdict)
            .filter(|_| matches!(verdict.resolution, Resolution::Reordered(_)))?;
        Some(format!(
            ": {}; it ran {}",
            error(first),
            results.describe_before(first)
        ))
    });
    let title = "failed in this run's order, and passed in plain pytest's (--dist loadfile keeps a file's order):";
    lines.list(
        Tone::Warning,
        format!("{} {title}", count(reordered.len(), "test")),
        reordered,
    );

    let culprits = each(results, |verdict| {
        let attempt = results.attempt(verdict.attempt);
        attempt
            .details()
            .broke_context
            .then(|| format!(": {}", error(attempt)))
    });
    let title = "poisoned a device context (left it unusable), so later tests got a new worker:";
    lines.list(
        Tone::Warning,
        format!("{} {title}", count(culprits.len(), "test")),
        culprits,
    );

    declared(lines, results);
    red(lines, results);
}

/// Declared retries, and the quarantine.
fn declared(lines: &mut Lines, results: &Results) {
    let flaky = each(results, |verdict| {
        let Resolution::PassedOnRetry(first) = verdict.resolution else {
            return None;
        };
        let failures = count(results.retried_failures(verdict).count(), "failure");
        Some(format!(
            " (after {failures}): {}",
            error(results.attempt(first))
        ))
    });
    let title = format!("{} passed on a retry:", count(flaky.len(), "flaky test"));
    lines.list(Tone::Warning, title, flaky);

    for (outcome, fate) in [
        (Reported::Failed, "failed, which does not fail the run"),
        (Reported::Passed, "passed on the first attempt"),
    ] {
        let tests = each(results, |verdict| {
            let attempt = results.attempt(verdict.attempt);
            let is_flaky = matches!(verdict.resolution, Resolution::PassedOnRetry(_));
            let is_listed = results.suite.items[verdict.test].is_quarantined && !is_flaky;
            let error = attempt.error().map(|it| format!(": {}", short(it)));
            (is_listed && attempt.outcome == outcome).then(|| error.unwrap_or_default())
        });
        let title = format!("{} {fate}:", count(tests.len(), "quarantined test"));
        lines.list(Tone::Warning, title, tests);
    }
}

fn devices(lines: &mut Lines, results: &Results) {
    let is_widened = |verdict: &Verdict| {
        matches!(
            verdict.resolution,
            Resolution::Widened | Resolution::NeedsDevices(_)
        ) && results.attempt(verdict.attempt).outcome == Reported::Passed
    };
    let widened = each(results, |verdict| {
        is_widened(verdict).then(|| format!(" (passed on {})", lease(results, verdict)))
    });
    lines.list(
        Tone::Plain,
        format!(
            "{} widened (run again with more devices):",
            count(widened.len(), "test")
        ),
        widened,
    );
    let widened = results
        .verdicts
        .values()
        .flatten()
        .filter(|it| is_widened(it));
    rules::suggest(lines, &results.suite, widened.map(|verdict| verdict.test));

    let narrow = each(results, |verdict| {
        Some(format!(": {}", short(results.narrow_error(verdict)?)))
    });
    let title = "once failed on fewer devices, and will get all devices from now on. The failure may be a real bug:";
    lines.list(
        Tone::Warning,
        format!("{} {title}", count(narrow.len(), "test")),
        narrow,
    );

    let has_number = |attempt: &Attempt| {
        let slot = results.workers.get(&attempt.worker).map_or(0, |it| it.slot);
        attempt.details().names_devices
            && attempt.outcome == Reported::Failed
            && slot >= attempt.devices.len()
    };
    if results.attempts.iter().any(has_number) {
        lines.line(Tone::Plain, format!("hint: {WORKER_NUMBER}"));
    }
}

fn red(lines: &mut Lines, results: &Results) {
    let with = |resolution, text: &dyn Fn(&Attempt) -> String| {
        each(results, |verdict| {
            (verdict.resolution == resolution).then(|| text(results.attempt(verdict.attempt)))
        })
    };
    let after = with(Resolution::AfterOthers, &|it| {
        format!(" {}", results.describe_before(it))
    });
    let title = "passed in a fresh worker, but failed after earlier tests, as in plain pytest:";
    lines.list(
        Tone::Error,
        format!("{} {title}", count(after.len(), "test")),
        after,
    );

    let flaky = each(results, |verdict| {
        let attempt = results.attempt(verdict.attempt);
        let is_excused = results.suite.items[verdict.test].is_quarantined;
        (results.is_flaky(verdict) && !is_excused).then(|| format!(": {}", error(attempt)))
    });
    let title = format!(
        "{} (failed, and also passed):",
        count(flaky.len(), "flaky test")
    );
    if lines.list(Tone::Error, title, flaky) {
        FLAKY_CAUSES
            .iter()
            .for_each(|text| lines.line(Tone::Plain, text));
    }

    let blocked = with(Resolution::Blocked, &|_| String::new());
    let title = "could not run again, since programs outside accelrun use the devices; the first result counts:";
    lines.list(
        Tone::Warning,
        format!("{} {title}", count(blocked.len(), "test")),
        blocked,
    );
}

/// Each test's id, followed by what `text` gives for it.
fn each(results: &Results, text: impl Fn(&Verdict) -> Option<String>) -> Vec<String> {
    let item = |verdict: &Verdict| {
        Some(format!(
            "{}{}",
            results.suite.id(verdict.test),
            text(verdict)?
        ))
    };
    results
        .verdicts
        .values()
        .flatten()
        .filter_map(item)
        .collect()
}

fn error(attempt: &Attempt) -> String {
    short(attempt.error().unwrap_or_default())
}

fn lease(results: &Results, verdict: &Verdict) -> String {
    let attempt = results.attempt(verdict.attempt);
    let is_share = results
        .workers
        .get(&attempt.worker)
        .is_some_and(|it| it.is_share);
    count(
        attempt.devices.len(),
        if is_share {
            "shared device"
        } else {
            "whole device"
        },
    )
}
