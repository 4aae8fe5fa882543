//! The one change that would save a run the most time.

use std::collections::BTreeMap;

use accelrun_core::model::gang::Launcher;
use accelrun_core::scheduling::time_use::Use;
use accelrun_core::scheduling::{Cause, Reason};

use super::lines::short;
use crate::reporter::results::{Attempt, Results};

pub fn against(loss: Use, results: &Results, seconds: f64) -> String {
    match loss {
        Use::Retries => on_retries(results).into(),
        Use::Starts => on_starts(results).into(),
        Use::Waiting => {
            "run when the host is less busy; `accelrun status` shows who has the devices".into()
        }
        Use::Idle | Use::Tests => on_idling(results, seconds),
    }
}

fn on_retries(results: &Results) -> &'static str {
    let mut savings = BTreeMap::new();
    for attempt in &results.attempts {
        if let Some(advice) = avoiding(attempt.reason) {
            *savings.entry(advice).or_insert(0.0) += attempt.seconds;
        }
    }
    let best = savings
        .into_iter()
        .max_by(|a, b| f64::total_cmp(&a.1, &b.1));
    best.map_or("", |(advice, _)| advice)
}

fn avoiding(reason: Reason) -> Option<&'static str> {
    use Cause::*;
    use Reason::*;
    Some(match reason {
        First | Without(PoisonedContext | BadDevice) => return None,
        Without(FewerDevices | DeviceMemory | Neighbours) => {
            "declare what the retried tests need, with a marker or a rule"
        }
        ForAnother | ByItself | Reference | Replay | Without(SplitFile | EarlierTests) => {
            "keep the history, or pass --accel-recheck skips, which reports a failure without looking for its cause"
        }
        Rerun | Declared => "fix the tests that use up their retries, or give them fewer",
    })
}

fn on_starts(results: &Results) -> &'static str {
    let mut gangs = results.suite.items.values().filter_map(|item| item.gang);
    let has_mpi = gangs.any(|gang| gang.launcher == Launcher::Mpi);
    let has_forks = results.workers.values().any(|it| it.is_fork);
    if results.missed_imports.is_some() && !has_mpi {
        "let workers share their imports, as the line above says"
    } else if results.workers.len() > 1 && !has_forks && !has_mpi {
        "let workers be forked, with --accel-start auto and fewer variants"
    } else {
        // The ranks of mpiexec cannot be forked, whatever the suite does.
        "shorten imports and collection; `python -X importtime` shows the slow ones"
    }
}

fn on_idling(results: &Results, seconds: f64) -> String {
    let attempts = results.attempts.iter();
    let first = || attempts.clone().filter(|it| it.reason == Reason::First);
    let is_whole = |it: &Attempt| {
        !it.devices.is_empty()
            && results
                .workers
                .get(&it.worker)
                .is_some_and(|it| !it.is_share)
    };
    let took_turns = first().any(|it| it.is_rotated) && first().any(is_whole);
    match attempts.clone().max_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
        Some(longest) if took_turns && !(longest.is_rotated && longest.seconds >= seconds / 4.0) => {
            "unmarked tests see every device, so they took turns with the tests that hold whole ones; \
             if one device is enough for them, pass --accel-default-devices 1".into()
        }
        Some(longest) if longest.seconds >= seconds / 4.0 => format!(
            "split {}, which took {:.1} s while other devices were idle",
            short(results.suite.id(longest.test)),
            longest.seconds
        ),
        _ if results.host.bound.is_some() => {
            "give the job more host memory, since that has limited its workers".into()
        }
        _ => {
            "run more tests at once, with more workers and with `memory=` in place of whole devices"
                .into()
        }
    }
}
