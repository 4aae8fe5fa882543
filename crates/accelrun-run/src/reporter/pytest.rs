//! What the controller is told, so that pytest and its plugins show the run as their own.

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::{Resolution, Verdict};
use accelrun_lease::environment::ids;

use super::event::RunEvent;
use super::results::Results;
use crate::protocol::controller::{Replay, ToController};
use crate::suite::Item;

const FLAKY: &str = "Flaky: it failed, and then passed under the same lease. The failure stands.";
const UNCONFIRMED: &str =
    "The run was stopped before this failure on one device was checked on the whole pool.";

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
        RunEvent::Notice(text) => ToController::Notice { text: text.clone() },
        RunEvent::ShardTaken { own, .. } => ToController::Shard { own: own.clone() },
        RunEvent::Collected { suite, reports } => ToController::Collected {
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
        &RunEvent::LateReports { worker, reports } => ToController::LateReports {
            worker: worker.0,
            reports,
        },
        RunEvent::Aborted(abort) => ToController::Abort(abort.clone()),
        RunEvent::Fatal(refusal) => ToController::Error(refusal.clone()),
        _ => return None,
    })
}

fn replay(verdict: &Verdict, results: &Results, junit_pool: Option<&Pool>) -> Replay {
    let (item, attempt) = (
        &results.suite.items[verdict.test],
        results.attempt(verdict.attempt),
    );
    let details = attempt.details.as_deref();
    let own = details.iter().flat_map(|details| &details.sections);
    let note = match verdict.resolution {
        Resolution::Flaky => Some(("accelrun", FLAKY)),
        Resolution::Unconfirmed => Some(("accelrun", UNCONFIRMED)),
        Resolution::Direct | Resolution::Widened => None,
    };
    let sections = own.map(|(title, text)| (*title, text.as_str())).chain(note);
    Replay {
        id: item.id.clone(),
        reports: attempt.reports.map(|span| (attempt.worker.0, span)),
        skip: None,
        fail: details.and_then(|details| details.fail.clone()),
        sections: sections
            .map(|(title, text)| (title.into(), text.into()))
            .collect(),
        probe: item.is_probe,
        properties: properties(item, &attempt.devices, junit_pool),
    }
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
