//! What follows for a worker and its queue when an attempt has finished, or a start has failed.

use std::rc::Rc;

use super::attempt_end::{AttemptEnd, AttemptOutcome};
use super::feeder::Feeder;
use super::ids::{FixtureId, QueueId, WorkerId};
use super::retries::Reason;
use super::worker::WorkerState;

/// Judges a worker's attempt, and gives the worker its next test or ends it.
pub fn attempt(run: &mut Feeder, id: WorkerId, mut ending: AttemptEnd) {
    ending.replace_worker |= run.workers[id].has_failed_rank();
    let too_large = ending
        .ran_out_of_memory()
        .then(|| failed_fixture(run, id))
        .flatten();
    let shape = run.backlog.queues()[run.workers[id].queue()].kind().shape;
    let is_share = run.backlog.shapes().shape(shape).is_share();
    // A fresh worker with whole devices is all that a retry could give that fixture.
    ending.signs.device_memory &= is_share || !too_large.is_some_and(|(_, is_fresh)| is_fresh);
    let (worker, out) = (&mut run.workers[id], &mut *run.out);
    let Some(running) = run.backlog.end_attempt(worker, ending, run.now, out) else {
        return;
    };
    let queue = run.workers[id].queue();
    if ending.ran_out_of_memory() {
        run.workers[id].retire_after_steps();
    }
    let is_grouped = run.backlog.retries().is_grouped(running.step.test);
    if let Some((fixture, _)) =
        too_large.filter(|_| is_share && !is_grouped && running.step.reason == Reason::First)
    {
        run.backlog
            .move_to_whole_devices(fixture, &mut run.workers[id]);
    }
    // The worker's imports alone did not fit beside the other workers' memory.
    if ending.outcome == AttemptOutcome::Absent && ending.signs.device_memory {
        run.starts
            .limit(queue, run.workers.serving(queue).count().max(2) - 1);
    }
    // A group would lose its state with its worker, so it is run to its end first.
    let is_in_group = is_grouped && ending.outcome != AttemptOutcome::Absent;
    let must_retire = run.workers[id].must_retire() && !is_in_group;
    // After its last test a worker has torn down its session, and must not set it up again.
    if running.is_last || ending.replace_worker || must_retire {
        run.dismiss(id);
    } else {
        run.feed(id);
    }
    let may_be_the_lease = ending.outcome == AttemptOutcome::Exited
        && run.backlog.retries().lacks_verdict(running.test());
    if may_be_the_lease && !run.starts.is_first_exit(queue) {
        let devices = run.workers[id].devices().clone();
        failed_start(run, (id, devices), queue, ending);
    }
}

/// The shared fixture whose set-up has failed a worker's test, and whether the worker was fresh then.
fn failed_fixture(run: &Feeder, id: WorkerId) -> Option<(FixtureId, bool)> {
    let WorkerState::Running(running) = run.workers[id].state() else {
        return None;
    };
    let used = run.backlog.plan().fixtures(running.test());
    run.workers[id].fixtures().first_failed(used)
}

/// Limits a queue to the workers that it has. If it has none, each of its tests gets an attempt
/// that did not start, and the other queues go on.
pub fn failed_start(
    run: &mut Feeder,
    worker: (WorkerId, Rc<[usize]>),
    queue: QueueId,
    ending: AttemptEnd,
) {
    let others = run.workers.serving(queue).count();
    run.starts.limit(queue, others.max(1));
    if others == 0 && !run.phase.is_stopped(run.backlog.failure_limit()) {
        run.backlog.fail_queue(queue, worker, ending, run.out);
    }
}
