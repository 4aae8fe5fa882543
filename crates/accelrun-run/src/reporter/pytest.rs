//! The messages to the controller, by which pytest and its plugins show the run as their own.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{AttemptId, Reason, Resolution, Verdict};
use accelrun_core::text::printable;

use super::attempts::AttemptRecord;
use super::event::RunEvent;
use super::host_events::CANCELLED;
use super::results::Results;
use super::summary::short;
use crate::journal::Reused;
use crate::protocol::controller::{Playback, ToController};
use crate::suite::Item;

/// The controller's message for an event, if any. `junit_pool` is set if a JUnit file is to name
/// each test's devices.
pub fn message(
    event: &RunEvent,
    results: &Results,
    junit_pool: Option<&Pool>,
) -> Option<ToController> {
    Some(match event {
        &RunEvent::WorkerStarted { worker, slot, .. } => ToController::WorkerStarting {
            worker: worker.0,
            slot,
        },
        RunEvent::WorkerExited {
            worker,
            for_plugins: Some(left),
        } => ToController::WorkerExited {
            worker: worker.0,
            output: left.clone().ok(),
            error: left.clone().err(),
        },
        RunEvent::WorkerReady(worker) => ToController::WorkerReady { worker: worker.0 },
        RunEvent::Notice(text) | RunEvent::StartedAnew(text) => ToController::Notice { text: printable(text) },
        RunEvent::Bounded(text) if results.host.bound.is_none() => ToController::Notice { text: text.clone() },
        RunEvent::ShardTaken { own, .. } => ToController::Shard { own: own.clone() },
        RunEvent::Collected {
            suite,
            collector,
            reports,
        } => ToController::Collected {
            worker: collector.0,
            reports: *reports,
            tests: suite.items.len() + suite.unmet.len(),
        },
        &RunEvent::TestUnmet(index) => {
            let (item, reason) = &results.suite.unmet[index];
            ToController::Verdict(Playback {
                id: item.id.clone(),
                skip: Some(reason.clone()),
                properties: junit_pool.map(|_| properties(item, &[])).unwrap_or_default(),
                ..Playback::default()
            })
        }
        RunEvent::Verdict { verdict, overruled } => {
            let (item, attempt) = (&results.suite.items[verdict.test], results.attempt(verdict.attempt));
            let own = playback(verdict, results, junit_pool.is_some());
            ToController::Verdict(Playback {
                fail: overruled.clone().or(own.fail),
                properties: junit_pool.map(|pool| properties(item, &results.device_ids(attempt, pool))).unwrap_or_default(),
                ..own
            })
        }
        RunEvent::Reused(test, Reused { result, shown }) => {
            let (item, (own, retried)) = (&results.suite.items[*test], shown.split_first()?);
            ToController::Verdict(Playback {
                reruns: result.reruns.clone(),
                retried: junit_pool.map(|_| retried.to_vec()).unwrap_or_default(),
                properties: junit_pool.map(|_| properties(item, &result.test.devices)).unwrap_or_default(),
                ..own.clone()
            })
        }
        &RunEvent::TestLost(test) => ToController::Verdict(Playback {
            id: results.suite.id(test).to_owned(),
            fail: Some("the run ended and this test has no verdict".into()),
            ..Playback::default()
        }),
        &RunEvent::TooFewDevices(test) => ToController::Verdict(Playback {
            id: results.suite.id(test).to_owned(),
            fail: Some("this test needs more devices than are left, since a bad one was withdrawn; accelrun's summary names it".into()),
            xfail_reason: results.suite.items[test].xfail_reason().map(String::from),
            ..Playback::default()
        }),
        RunEvent::Cancelled(Some(test), stacks) if !results.has_verdict(*test) => ToController::Cancelled {
            id: results.suite.id(*test).to_owned(),
            text: format!("{CANCELLED}\n\n{stacks}"),
        },
        &RunEvent::LateReports { worker, rank, reports } => ToController::LateReports {
            worker: worker.0,
            rank,
            reports,
            replaces: None,
        },
        &RunEvent::LateFailure(attempt) => ToController::LateReports {
            worker: results.attempt(attempt).worker.0,
            rank: results.attempt(attempt).details().rank,
            reports: results.attempt(attempt).reports?,
            replaces: Some(results.suite.id(results.attempt(attempt).test).to_owned()),
        },
        RunEvent::Aborted(abort) => ToController::Abort(abort.clone()),
        RunEvent::Fatal(refusal) => ToController::Error(refusal.clone()),
        _ => return None,
    })
}

/// Announces a test's first failure. With `is_held`, the test runs again, and the failure may yet
/// be set aside.
pub fn failed(id: AttemptId, is_held: bool, results: &Results) -> ToController {
    let attempt = results.attempt(id);
    let (item, error) = (
        &results.suite.items[attempt.test],
        attempt.error().unwrap_or_default(),
    );
    let note = if is_held { " (it runs again)" } else { "" };
    ToController::Failed {
        id: item.id.clone(),
        line: printable(&format!("failed: {}: {}{note}", item.id, short(error))),
        held: is_held.then(|| reports_of(item, attempt)),
    }
}

/// `with_retried` adds the failed attempts that a JUnit file shows.
pub fn playback(verdict: &Verdict, results: &Results, with_retried: bool) -> Playback {
    let (item, attempt) = (
        &results.suite.items[verdict.test],
        results.attempt(verdict.attempt),
    );
    let details = attempt.details();
    let note = note(verdict.resolution, attempt, results).map(|text| ("accelrun", text));
    let sections = details.sections.iter().cloned().chain(note);
    // The binary reruns a test only after a crash. The plugin shows its other reruns itself.
    let attempts = results.attempts_of(verdict.test).into_iter();
    let reruns = attempts
        .map(|id| results.attempt(id))
        .filter(|it| it.reason == Reason::Rerun);
    let crashes = reruns.filter_map(|it| results.attempt(it.previous?).details().fail.clone());
    let earlier = item
        .earlier_error
        .as_deref()
        .filter(|_| attempt.outcome != Reported::Failed);
    let earlier = earlier.map(|error| Playback {
        id: item.id.clone(),
        fail: Some(error.to_owned()),
        ..Playback::default()
    });
    let retried = results
        .retried_failures(verdict)
        .into_iter()
        .map(|it| reports_of(item, it));
    Playback {
        sections: sections.map(|(title, text)| (title.into(), text)).collect(),
        reruns: crashes.collect(),
        retried: (earlier.into_iter().chain(retried).filter(|_| with_retried)).collect(),
        xfail_reason: item.xfail_reason().map(String::from),
        ..reports_of(item, attempt)
    }
}

fn reports_of(item: &Item, attempt: &AttemptRecord) -> Playback {
    Playback {
        id: item.id.clone(),
        reports: attempt.reports.map(|span| (attempt.worker.0, span)),
        rank: attempt.details().rank,
        rank_name: attempt.details().rank_name.clone(),
        fail: attempt.details().fail.clone(),
        ..Playback::default()
    }
}

/// What to say beside a failure.
fn note(resolution: Resolution, attempt: &AttemptRecord, results: &Results) -> Option<String> {
    Some(match resolution {
        Resolution::Flaky(_) => {
            "Flaky: it failed, and also passed, with no cause found. The failure stands.".into()
        }
        Resolution::AfterOtherFiles => format!(
            "It passes after the tests of its own file. As in plain pytest, it fails {}.",
            results.describe_before(attempt)
        ),
        Resolution::Unchecked { is_split: true, .. } => {
            "This failure was not rechecked. It ran apart from the earlier tests of its file."
                .into()
        }
        Resolution::Unchecked {
            had_fewer_devices: true,
            ..
        } => "This failure was not rechecked. It saw fewer devices than the pool has.".into(),
        Resolution::Blocked => {
            "This failure could not be checked: programs outside accelrun use the devices.".into()
        }
        _ => return None,
    })
}

fn properties(item: &Item, devices: &[String]) -> Vec<(String, String)> {
    let devices = (!devices.is_empty()).then(|| devices.join(","));
    let values = [("devices", devices), ("variant", item.variant.clone())];
    let property =
        |(name, value): (&str, Option<String>)| Some((format!("accelrun.{name}"), value?));
    values.into_iter().filter_map(property).collect()
}
