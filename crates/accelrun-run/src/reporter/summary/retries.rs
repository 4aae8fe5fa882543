//! The summary's account of failures that were set aside, and of red tests that also passed.

use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{Cause, Resolution, Verdict};
use accelrun_core::text::count;

use super::lines::{Lines, short};
use super::rules;
use crate::protocol::controller::Tone;
use crate::reporter::attempts::AttemptRecord;
use crate::reporter::history;
use crate::reporter::results::Results;

const FLAKY_CAUSES: [&str; 3] = [
    "likely causes, and how to fix each:",
    "  chance or timing in the test: give it a seed, or add a rule with need = { retries = 2 }",
    "  a test that ran beside it: add a rule with need = { devices = 1 }, or { alone = true }",
];
const WORKER_NUMBER: &str = "a test that takes its worker's number (PYTEST_XDIST_WORKER) for a device \
    index should use device 0: every worker numbers its own devices from 0";
const NAMED_NEIGHBOURS: usize = 5;

pub fn add(lines: &mut Lines, results: &Results) {
    devices(lines, results);
    for cause in [
        Cause::DeviceMemory,
        Cause::Neighbours,
        Cause::BadDevice,
        Cause::SplitFile,
        Cause::EarlierTests,
    ] {
        set_aside(lines, results, cause);
    }
    let title = "poisoned a device context (left it unusable), so later tests got a new worker:";
    list(lines, results, (Tone::Warning, "test", title), |verdict| {
        let attempt = results.attempt(verdict.attempt);
        (attempt.details().broke_context).then(|| format!(": {}", error(attempt)))
    });
    declared(lines, results);
    red(lines, results);
}

fn set_aside(lines: &mut Lines, results: &Results, cause: Cause) {
    let title = match cause {
        Cause::DeviceMemory => "ran out of device memory that other tests were holding:",
        Cause::Neighbours => {
            "failed beside other tests, and passed with no other worker; a rule with need = { alone = true } spares the retry:"
        }
        Cause::BadDevice => "failed on a bad device, and not on another:",
        Cause::SplitFile => {
            "failed apart from the earlier tests of the same file, and passed after them, so that file runs whole from now on:"
        }
        _ => "failed in this run's order, and passed in plain pytest's:",
    };
    list(lines, results, (Tone::Warning, "test", title), |verdict| {
        let failure = match verdict.resolution {
            Resolution::SetAside(found, failure) if found == cause => results.attempt(failure),
            _ => return None,
        };
        Some(match cause {
            Cause::DeviceMemory => format!(
                " (passed on {}): {}",
                lease(results, verdict),
                error(failure)
            ),
            Cause::EarlierTests => format!(
                ": {}; it ran {}",
                error(failure),
                results.describe_before(failure)
            ),
            _ => format!(": {}", error(failure)),
        })
    });
}

/// Lists the tests that passed on a declared retry, and the quarantined ones.
fn declared(lines: &mut Lines, results: &Results) {
    let passed_on_retry = |verdict: &Verdict| match verdict.resolution {
        Resolution::Flaky(first) if outcome(results, verdict) == Reported::Passed => Some(first),
        _ => None,
    };
    list(
        lines,
        results,
        (Tone::Warning, "flaky test", "passed on a retry:"),
        |verdict| {
            let first = results.attempt(passed_on_retry(verdict)?);
            let failures = count(results.retried_failures(verdict).len(), "failure");
            Some(format!(" (after {failures}): {}", error(first)))
        },
    );
    for (wanted, title) in [
        (Reported::Failed, "failed, which does not fail the run:"),
        (Reported::Passed, "passed on the first attempt:"),
    ] {
        list(
            lines,
            results,
            (Tone::Warning, "quarantined test", title),
            |verdict| {
                let attempt = results.attempt(verdict.attempt);
                let is_listed = results.suite.items[verdict.test].is_quarantined
                    && attempt.outcome == wanted
                    && passed_on_retry(verdict).is_none();
                is_listed.then(|| {
                    attempt
                        .error()
                        .map_or(String::new(), |it| format!(": {}", short(it)))
                })
            },
        );
    }
}

fn devices(lines: &mut Lines, results: &Results) {
    let is_widened = |verdict: &Verdict| {
        matches!(
            verdict.resolution,
            Resolution::Widened | Resolution::SetAside(Cause::FewerDevices, _)
        ) && outcome(results, verdict) == Reported::Passed
    };
    let title = "widened (run again with more devices):";
    list(lines, results, (Tone::Plain, "test", title), |verdict| {
        is_widened(verdict).then(|| format!(" (passed on {})", lease(results, verdict)))
    });
    let widened = results
        .verdicts
        .values()
        .flatten()
        .filter(|it| is_widened(it));
    rules::suggest(lines, &results.suite, widened.map(|verdict| verdict.test));

    let title = "once failed on fewer devices, and will get all devices from now on. The failure may be a real bug:";
    list(lines, results, (Tone::Warning, "test", title), |verdict| {
        Some(format!(
            ": {}",
            short(history::narrow_error(results, verdict)?)
        ))
    });

    let has_number = |attempt: &AttemptRecord| {
        let slot = results.workers.get(&attempt.worker).map_or(0, |it| it.slot);
        attempt.details().invalid_ordinal
            && attempt.outcome == Reported::Failed
            && slot >= attempt.devices.len()
    };
    if results.attempts.iter().any(has_number) {
        lines.line(Tone::Plain, format!("hint: {WORKER_NUMBER}"));
    }
}

fn red(lines: &mut Lines, results: &Results) {
    let title = "had passed, and then failed in plain pytest's order:";
    list(lines, results, (Tone::Error, "test", title), |verdict| {
        let failure = results.attempt(*results.late_failures.get(&verdict.test)?);
        Some(format!(": {}", error(failure)))
    });
    let title = "failed only after tests of earlier files, as in plain pytest:";
    list(lines, results, (Tone::Error, "test", title), |verdict| {
        (verdict.resolution == Resolution::AfterOtherFiles).then(|| {
            format!(
                " {}",
                results.describe_before(results.attempt(verdict.attempt))
            )
        })
    });
    let title = "(failed, and also passed):";
    let has_flaky = list(
        lines,
        results,
        (Tone::Error, "flaky test", title),
        |verdict| {
            let attempt = results.attempt(verdict.attempt);
            if !matches!(verdict.resolution, Resolution::Flaky(_))
                || attempt.outcome != Reported::Failed
            {
                return None;
            }
            let others = results.neighbours(verdict.attempt);
            let others: Vec<&str> = others.map(|it| results.suite.id(it.test)).collect();
            let beside = match others.len() {
                0 => "no other test".to_owned(),
                1..=NAMED_NEIGHBOURS => others.join(", "),
                _ => format!("{} and others", others[..NAMED_NEIGHBOURS].join(", ")),
            };
            Some(format!(": {}; it ran beside {beside}", error(attempt)))
        },
    );
    for text in FLAKY_CAUSES.iter().filter(|_| has_flaky) {
        lines.line(Tone::Plain, text);
    }
    let title = "stood unchecked, and came in other conditions than plain pytest's:";
    list(
        lines,
        results,
        (Tone::Warning, "failure", title),
        |verdict| {
            let Resolution::Unchecked {
                is_split,
                had_fewer_devices,
            } = verdict.resolution
            else {
                return None;
            };
            let differences = [
                (is_split, "apart from its file"),
                (had_fewer_devices, "with fewer devices"),
            ];
            let differences = Vec::from_iter(differences.iter().filter(|it| it.0).map(|it| it.1));
            (!differences.is_empty()).then(|| format!(" ({})", differences.join(", and ")))
        },
    );
    let title = "could not run again, since programs outside accelrun use the devices; the first result counts:";
    list(lines, results, (Tone::Warning, "test", title), |verdict| {
        (verdict.resolution == Resolution::Blocked).then(String::new)
    });
}

/// Lists each test for which `text` returns something, as its id followed by that text. The heading
/// has their count and the title. Returns whether any test was listed.
fn list(
    lines: &mut Lines,
    results: &Results,
    (tone, noun, title): (Tone, &str, &str),
    text: impl Fn(&Verdict) -> Option<String>,
) -> bool {
    let item = |it: &Verdict| text(it).map(|text| format!("{}{text}", results.suite.id(it.test)));
    let items: Vec<String> = results
        .verdicts
        .values()
        .flatten()
        .filter_map(item)
        .collect();
    lines.list(tone, format!("{} {title}", count(items.len(), noun)), items)
}

fn outcome(results: &Results, verdict: &Verdict) -> Reported {
    results.attempt(verdict.attempt).outcome
}

fn error(attempt: &AttemptRecord) -> String {
    short(attempt.error().unwrap_or_default())
}

fn lease(results: &Results, verdict: &Verdict) -> String {
    let attempt = results.attempt(verdict.attempt);
    let is_share = results
        .workers
        .get(&attempt.worker)
        .is_some_and(|it| it.conditions.shared);
    count(
        attempt.devices.len(),
        if is_share {
            "shared device"
        } else {
            "whole device"
        },
    )
}
