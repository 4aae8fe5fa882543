//! What a run does about a gang whose ranks have come apart.

use accelrun_core::scheduling::WorkerId;

use super::state::Run;
use crate::reporter::RunEvent;

/// Kills a gang once a rank has died and the others have nothing left to do. Until then they get
/// some seconds to finish.
pub fn kill_if_broken(run: &mut Run, id: WorkerId) {
    let is_stopping = run
        .scheduler
        .worker_state(id)
        .is_none_or(|it| it.is_stopping());
    if let Some(worker) = run
        .workers
        .get(id)
        .filter(|it| !is_stopping && !it.observed.was_killed_by_run)
        && (worker.link.ranks.as_ref()).is_some_and(|it| it.states.is_broken())
    {
        worker.kill();
    }
}

/// Reports the tests that only some of a gang's ranks have collected. The suite is rank 0's list,
/// so a test that only other ranks collect would be lost in silence. Where the collector was no
/// gang, it may be an ordinary test whose id changes under a rank.
pub fn check_collected(run: &mut Run, id: WorkerId) {
    let (suite, is_collector) = (run.judge.suite().clone(), run.scheduler.was_collector(id));
    let is_covered = !is_collector && run.context.ranks.gang().is_some();
    let ranks = run.workers.get(id).and_then(|it| it.link.ranks.as_ref());
    let names = ranks.map(|it| it.states.names.clone()).unwrap_or_default();
    let extra_tests = ranks.into_iter().flat_map(|it| it.states.extra_tests());
    let mut extra_tests = extra_tests.filter(|(test, _)| !is_covered && !suite.has(test));
    let Some((test, rank)) = extra_tests.next() else {
        return;
    };
    // A host that collects other tests has another checkout.
    let is_error = is_collector || names.host_of(rank) > 0;
    let rank = names.of(rank);
    let text = match extra_tests.count() {
        0 => format!("rank {rank} collected {test}, which rank 0 did not, so it was not run"),
        more => format!(
            "rank {rank} collected {test} and {more} more, which rank 0 did not, so they were not run"
        ),
    };
    run.emit(match is_error {
        true => RunEvent::Error(text),
        false => RunEvent::Warning(text),
    });
}
