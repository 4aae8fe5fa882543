//! The one change that would have saved a run the most time.
//!
//! Each change is credited only with time in which the devices did nothing else.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::Pool;
use accelrun_core::model::gang::Launcher;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::time_use::Use;
use accelrun_core::scheduling::{AttemptId, COLLECTOR, Cause, Reason, WorkerId};

use super::lines::short;
use super::usage;
use crate::reporter::attempts::AttemptRecord;
use crate::reporter::results::Results;

/// Advice is given only if it would have saved this fraction of the run, and this many seconds.
const MIN_PART: f64 = 0.1;
const MIN_SECONDS: f64 = 1.0;

const DECLARE: &str = "declare what the retried tests need, with a marker or a rule";
const SKIP_RECHECKS: &str = "keep the history, or pass --accel-recheck skips, which reports a failure without looking for its cause";
const FIX_FLAKY: &str = "fix the tests that use up their retries, or give them fewer";

/// The seconds that a change would have saved, and the change.
type Saving = (f64, String);

pub fn best(results: &Results, pool: &Pool, seconds: f64) -> Option<String> {
    let used = usage::add_up(results, pool, seconds, |_| false, |_| false);
    let waiting = "run when the host is less busy; `accelrun status` shows who has the devices";
    let others = [
        Some((used.of(Use::Waiting), waiting.to_owned())),
        on_starts(results, pool, seconds),
        on_idling(results).map(|change| (used.of(Use::Idle), change.to_owned())),
        on_the_last_test(results),
    ];
    let savings = on_retries(results, pool, seconds).chain(others.into_iter().flatten());
    let (saved, change) = savings.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (saved >= (seconds * MIN_PART).max(MIN_SECONDS) && !results.attempts.is_empty())
        .then_some(change)
}

fn on_retries(results: &Results, pool: &Pool, seconds: f64) -> impl Iterator<Item = Saving> {
    // An attempt is known by its worker and its beginning.
    let name = |attempt: &AttemptRecord| (attempt.worker, attempt.from.to_bits());
    let mut spared: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
    for (change, attempt) in results
        .attempts
        .iter()
        .filter_map(|it| avoidable(it, results))
    {
        spared.entry(change).or_default().insert(name(attempt));
    }
    spared.into_iter().map(move |(change, spared)| {
        let is_spared = |attempt: &AttemptRecord| spared.contains(&name(attempt));
        let needed = results.attempts.iter().filter(|it| !is_spared(it));
        let needed: BTreeSet<WorkerId> = needed.map(|it| it.worker).collect();
        let idle: BTreeSet<WorkerId> = spared
            .iter()
            .map(|it| it.0)
            .filter(|it| !needed.contains(it))
            .collect();
        let used = usage::add_up(results, pool, seconds, is_spared, |id| idle.contains(&id));
        (
            used.of(Use::Retries) + used.of(Use::Starts),
            change.to_owned(),
        )
    })
}

/// The change that would have spared this retry, or the attempt that it replaced, with that attempt.
fn avoidable<'a>(
    retry: &'a AttemptRecord,
    results: &'a Results,
) -> Option<(&'static str, &'a AttemptRecord)> {
    use Cause::*;
    use Reason::*;
    match retry.reason {
        First | AsBefore | Without(PoisonedContext | BadDevice) => None,
        Without(FewerDevices | DeviceMemory | Neighbours) => {
            let replaced = retry.previous.filter(|_| retry.outcome == Reported::Passed);
            replaced.map(|id: AttemptId| (DECLARE, results.attempt(id)))
        }
        ForAnother | ByItself | Reference | Replay | Without(SplitFile | EarlierTests) => {
            Some((SKIP_RECHECKS, retry))
        }
        Rerun | Declared => Some((FIX_FLAKY, retry)),
    }
}

fn on_starts(results: &Results, pool: &Pool, seconds: f64) -> Option<Saving> {
    let mut gangs = results.suite.items.values().filter_map(|item| item.gang);
    // The ranks of mpiexec cannot be forked, whatever the suite does.
    let has_mpi = gangs.any(|gang| gang.launcher == Launcher::Mpi);
    let change = match results.missed_imports {
        _ if has_mpi => return None,
        Some(_) => "let workers share their imports, as the summary says",
        None if results.workers.values().any(|it| it.conditions.forked) => return None,
        None => "let workers be forked, with --accel-start auto and fewer variants",
    };
    let used = usage::add_up(results, pool, seconds, |_| false, |id| id != COLLECTOR);
    // The collector starts on every device, whichever it counts on.
    let collected = results.workers.get(&COLLECTOR)?.until?;
    let meanwhile = usage::add_up(results, pool, collected, |_| false, |id| id != COLLECTOR);
    Some((
        used.of(Use::Starts) - meanwhile.of(Use::Starts),
        change.to_owned(),
    ))
}

fn on_idling(results: &Results) -> Option<&'static str> {
    let first = || {
        results
            .attempts
            .iter()
            .filter(|it| it.reason == Reason::First)
    };
    let is_whole = |attempt: &AttemptRecord| {
        let worker = results.workers.get(&attempt.worker);
        !attempt.devices.is_empty() && worker.is_some_and(|it| !it.conditions.shared)
    };
    if first().any(|it| it.is_rotated) && first().any(is_whole) {
        Some(
            "unmarked tests see every device, so they took turns with the tests that hold whole ones; \
              if one device is enough for them, pass --accel-default-devices 1",
        )
    } else {
        let change = "give the job more host memory, since that has limited its workers";
        results.host.bound.is_some().then_some(change)
    }
}

/// Advice to split the test that ended the run, whose halves would have shared the time in which it
/// ran alone.
fn on_the_last_test(results: &Results) -> Option<Saving> {
    let end = |attempt: &AttemptRecord| attempt.from + attempt.seconds;
    let last = results
        .attempts
        .iter()
        .max_by(|a, b| end(a).total_cmp(&end(b)))?;
    let others = || {
        results
            .attempts
            .iter()
            .filter(|it| it.worker != last.worker)
    };
    let others_end = others().map(end).reduce(f64::max)?;
    let started = results.workers.get(&last.worker)?.from;
    let has_room = others().any(|it| end(it) > started) && last.reason == Reason::First;
    // Each half would need the shared fixtures.
    let saved = (end(last) - others_end - last.fixture_seconds).min(last.own_seconds()) / 2.0;
    let change = format!(
        "split {}, which took {:.1} s while other devices were idle",
        short(results.suite.id(last.test)),
        last.own_seconds()
    );
    has_room.then_some((saved, change))
}
