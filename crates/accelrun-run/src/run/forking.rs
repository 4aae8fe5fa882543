//! What a run does about forks that cannot be made, or have turned out wrong.

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::snapshots::{Missed, Seen, StartMethod, WRONG_FORK};
use accelrun_core::scheduling::{Event, WorkerId, WorkerState};
use accelrun_core::text::count;
use accelrun_lease::environment;
use accelrun_sys::Error;

use super::state::Run;
use crate::context::Context;
use crate::reporter::RunEvent;
use crate::worker::Handle;

/// An error ends the run.
pub type News = Result<RunEvent, Error>;

fn snapshot_lost() -> RunEvent {
    RunEvent::Warning("a snapshot was lost, so its imports were made again".into())
}

pub fn missed_imports(missed: &Missed, method: StartMethod) -> Option<News> {
    let (cause, cure) = missed.explain()?;
    Some(match method {
        StartMethod::Fork if missed.is_most() => Err(refusal(&cause, &cure)),
        _ => Ok(RunEvent::ImportsMissed { cause, cure }),
    })
}

fn wrong_fork(why: &str, method: StartMethod) -> News {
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

/// Why nothing that this fork has seen of its devices can be trusted.
fn contradiction(seen: &Seen, worker: &Handle, context: &Context) -> Option<String> {
    let leased = environment::ids(context.pool(), &worker.holder.devices);
    // A lease of CPUs says nothing about a framework's accelerators.
    let is_leased = seen.on_host || context.pool().vendor != Vendor::Cpu;
    let is_fork = worker.forked_from.is_some();
    (is_fork && is_leased && seen.contradicts(&leased, context.settings.host_devices)).then(|| {
        format!(
            "{} {WRONG_FORK}, [{}], but {} {:?}",
            seen.framework,
            leased.join(", "),
            count(seen.count.unwrap_or(0), "device"),
            seen.uuids,
        )
    })
}

pub fn announce(run: &mut Run, news: News) {
    match news {
        Ok(event) => run.emit(event),
        Err(error) => run.fail(&error),
    }
}

/// No later worker is forked, since the plugin could not check it.
pub fn unforkable(run: &mut Run, unknown: &str) {
    let why = format!("forks rely on {unknown}, which is not as accelrun knows it");
    run.workers.forks.distrust();
    match run.options.launch.method {
        StartMethod::Spawn => {}
        StartMethod::Fork => run.fail(&refusal(&why, "use --accel-start spawn")),
        StartMethod::Auto => run.emit(RunEvent::Warning(format!(
            "{why}, so later workers were spawned; a newer accelrun may know it"
        ))),
    }
}

pub fn check_fork(run: &mut Run, id: WorkerId, seen: &Seen) {
    let worker = run.workers.get(id);
    let Some(why) = worker.and_then(|it| contradiction(seen, it, &run.context)) else {
        return;
    };
    run.workers.forks.distrust();
    if let Some(WorkerState::Running(running)) = run.scheduler.worker_state(id) {
        run.judge.discarded(running.attempt, why.clone());
    }
    run.schedule(Event::Discard(id));
    announce(run, wrong_fork(&why, run.options.launch.method));
}

/// A worker that has ended is not at fault if it was never forked, or if it had a head start:
/// its conftests may rely on what the controller's do.
pub fn excuse(run: &mut Run, id: WorkerId) {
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
    } else if worker.seen.is_ahead {
        run.workers.forks.forget(id);
        run.schedule(Event::CollectAgain);
    }
}
