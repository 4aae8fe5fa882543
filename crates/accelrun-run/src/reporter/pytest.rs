//! What the controller is told, so that pytest and its plugins show the run as their own.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::{AttemptId, Reason, Resolution, Verdict};
use accelrun_core::text::printable;
use accelrun_lease::environment::ids;

use super::attempts::Attempt;
use super::event::RunEvent;
use super::host_news::CANCELLED;
use super::results::Results;
use super::summary::short;
use crate::protocol::controller::{Replay, ToController};
use crate::suite::Item;

/// `junit_pool` is the pool, where a JUnit file is to name each test's devices.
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
        RunEvent::Notice(text) => ToController::Notice { text: printable(text) },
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
        &RunEvent::TestUnmet(place) => {
            let (item, reason) = &results.suite.unmet[place];
            ToController::Verdict(Replay {
                id: item.id.clone(),
                skip: Some(reason.clone()),
                properties: properties(item, &[], junit_pool),
                ..Replay::default()
            })
        }
        RunEvent::Verdict { verdict, overruled } => {
            let mut replay = replay(verdict, results, junit_pool);
            replay.fail = overruled.clone().or(replay.fail);
            ToController::Verdict(replay)
        }
        &RunEvent::TestLost(test) => ToController::Verdict(Replay {
            id: results.suite.id(test).to_owned(),
            fail: Some("the run ended and this test has no verdict".into()),
            ..Replay::default()
        }),
        &RunEvent::TooFewDevices(test) => ToController::Verdict(Replay {
            id: results.suite.id(test).to_owned(),
            fail: Some("this test needs more devices than are left, since a bad one was withdrawn; accelrun's summary names it".into()),
            excuse: results.suite.items[test].xfail_reason().map(String::from),
            ..Replay::default()
        }),
        RunEvent::Cancelled(Some(test), stacks) if results.verdicts[*test].is_none() => ToController::Cancelled {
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

/// Announces a test's first failure. One that `is_held` may yet be set aside.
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

fn replay(verdict: &Verdict, results: &Results, junit_pool: Option<&Pool>) -> Replay {
    let (item, attempt) = (
        &results.suite.items[verdict.test],
        results.attempt(verdict.attempt),
    );
    let details = attempt.details();
    let note = note(verdict.resolution, attempt, results).map(|text| ("accelrun", text));
    let sections = details.sections.iter().cloned().chain(note);
    // Only a crash is run again here. The plugin shows its own reruns.
    let attempts = results.attempts_of(verdict.test).into_iter();
    let reruns = attempts
        .map(|id| results.attempt(id))
        .filter(|it| it.reason == Reason::Rerun);
    let crashes = reruns.filter_map(|it| results.attempt(it.previous?).details().fail.clone());
    let retried = results
        .retried_failures(verdict)
        .into_iter()
        .filter(|_| junit_pool.is_some());
    Replay {
        sections: sections.map(|(title, text)| (title.into(), text)).collect(),
        reruns: crashes.collect(),
        retried: retried.map(|it| reports_of(item, it)).collect(),
        excuse: item.xfail_reason().map(String::from),
        properties: properties(item, &attempt.devices, junit_pool),
        ..reports_of(item, attempt)
    }
}

fn reports_of(item: &Item, attempt: &Attempt) -> Replay {
    Replay {
        id: item.id.clone(),
        reports: attempt.reports.map(|span| (attempt.worker.0, span)),
        rank: attempt.details().rank,
        fail: attempt.details().fail.clone(),
        ..Replay::default()
    }
}

/// What to say beside a failure.
fn note(resolution: Resolution, attempt: &Attempt, results: &Results) -> Option<String> {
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

fn properties(item: &Item, devices: &[usize], pool: Option<&Pool>) -> Vec<(String, String)> {
    let Some(pool) = pool else {
        return Vec::new();
    };
    let devices = (!devices.is_empty()).then(|| ids(pool, devices).join(","));
    let values = [("devices", devices), ("variant", item.variant.clone())];
    let property =
        |(name, value): (&str, Option<String>)| Some((format!("accelrun.{name}"), value?));
    values.into_iter().filter_map(property).collect()
}
