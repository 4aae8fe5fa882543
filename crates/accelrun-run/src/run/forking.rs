//! What a run does about forks that cannot be made, or have turned out wrong.

use accelrun_core::scheduling::snapshots::{DevicesSeen, Missed, StartMethod};
use accelrun_core::scheduling::{Event, WorkerId, WorkerState};
use accelrun_sys::Error;

use super::state::Run;
use crate::reporter::RunEvent;
use crate::worker::contradiction;

/// What to announce: an event to report, or an error that ends the run.
pub type Notice = Result<RunEvent, Error>;

fn snapshot_lost() -> RunEvent {
    RunEvent::Warning("a snapshot was lost, so its imports were made again".into())
}

pub fn missed_imports(missed: &Missed, method: StartMethod) -> Option<Notice> {
    let (cause, cure) = missed.explain()?;
    Some(match method {
        StartMethod::Fork if missed.repeats_most_imports() => Err(refusal(&cause, &cure)),
        _ => Ok(RunEvent::ImportsMissed { cause, cure }),
    })
}

fn wrong_fork(why: &str, method: StartMethod) -> Notice {
    match method {
        StartMethod::Fork => Err(refusal(why, "use --accel-start spawn")),
        _ => Ok(RunEvent::Warning(format!(
            "{why}; its work was discarded, and later workers were spawned"
        ))),
    }
}

fn refusal(cause: &str, cure: &str) -> Error {
    Error::usage(format!("--accel-start fork: {cause}")).with_hint(cure)
}

pub fn announce(run: &mut Run, notice: Notice) {
    match notice {
        Ok(event) => run.emit(event),
        Err(error) => run.fail(&error),
    }
}

/// Stops forking workers, since the plugin cannot check the forks.
pub fn unforkable(run: &mut Run, unknown: &str) {
    let why = format!("forks rely on {unknown}, which is not as accelrun knows it");
    run.workers.forks.stop_forking();
    match run.options.launch.method {
        StartMethod::Spawn => {}
        StartMethod::Fork => run.fail(&refusal(&why, "use --accel-start spawn")),
        StartMethod::Auto => run.emit(RunEvent::Warning(format!(
            "{why}, so later workers were spawned; a newer accelrun may know it"
        ))),
    }
}

pub fn check_fork(run: &mut Run, id: WorkerId, seen: &DevicesSeen) {
    let worker = run.workers.get(id);
    if let Some(why) = worker.and_then(|it| contradiction(seen, it, &run.context)) {
        discard_wrong_fork(run, id, why);
    }
}

pub fn check_other_hosts(run: &mut Run, id: WorkerId) {
    if let Some(why) = (run.workers.get(id)).and_then(|it| it.other_hosts.take_wrong_fork()) {
        discard_wrong_fork(run, id, why);
    }
}

fn discard_wrong_fork(run: &mut Run, id: WorkerId, why: String) {
    run.workers.forks.stop_forking();
    if let Some(WorkerState::Running(running)) = run.scheduler.worker_state(id) {
        run.judge.discarded(running.attempt, why.clone());
    }
    run.schedule(Event::Discard(id));
    announce(run, wrong_fork(&why, run.options.launch.method));
}

/// Restarts a worker that ended through no fault of its own. That is a fork that was never made, or
/// a collector with a head start, whose conftests may rely on what the controller's do.
pub fn restart_if_blameless(run: &mut Run, id: WorkerId) {
    let is_stopping = run
        .scheduler
        .worker_state(id)
        .is_none_or(WorkerState::is_stopping);
    let Some(worker) = run.workers.get(id).filter(|_| !is_stopping) else {
        return;
    };
    if let Some(template) = worker.awaited_from() {
        run.workers.forks.forget(template);
        run.emit(snapshot_lost());
        run.schedule(Event::Discard(id));
    } else if worker.observed.is_in_head_start {
        run.workers.forks.forget(id);
        run.schedule(Event::CollectAgain);
    }
}
