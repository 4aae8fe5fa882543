//! Has the end of an attempt or of a worker judged, and tells the scheduler.

use accelrun_core::model::timeout::Timeout;
use accelrun_core::scheduling::deadlines::Deadline;
use accelrun_core::scheduling::{AbortEffect, Activity, Event, Evidence, WorkerId};
use accelrun_sys::{Error, files};

use super::state::Run;
use crate::protocol::worker::Finished;
use crate::protocol::{Abort, AbortKind};
use crate::reporter::RunEvent;
use crate::worker::Exited;

pub fn finished(run: &mut Run, id: WorkerId, finished: Finished) {
    let Some((worker, state)) = run.workers.get(id).zip(run.scheduler.worker_state(id)) else {
        return;
    };
    let keeps_mask = (finished.answers.as_ref()).is_some_and(|it| !it.lost_mask);
    if let Some(mut ending) =
        run.judge
            .finished(worker, state, finished, &mut run.host, &run.context)
    {
        ending.replace_worker |= !keeps_mask;
        if !ending.outcome.is_green() && files::is_full(&run.options.launch.folder) {
            stop_for_room(run);
        }
        run.schedule(Event::Finished(id, ending));
    }
}

/// Ends an attempt whose evidence did not come in time. The test keeps its verdict, and the worker
/// goes on if only the driver was late.
pub fn unanswered(run: &mut Run, id: WorkerId, attempt: Finished, deadline: Deadline) {
    let test = run.workers.get(id).and_then(|it| it.last_test());
    let hung_after = test.filter(|_| attempt.answers.is_none());
    finished(run, id, attempt);
    if let Some(test) = hung_after {
        run.emit(RunEvent::Warning(format!(
                "{} left work pending on its device, which did not end in {}, so its worker was replaced",
                run.judge.suite().id(test),
                Timeout::from_seconds(deadline.seconds)
            )));
        run.schedule(Event::Discard(id));
    }
}

pub fn aborted(run: &mut Run, id: WorkerId, abort: Abort) {
    let is_exit = matches!(abort.kind, AbortKind::Exit | AbortKind::Usage);
    match run.scheduler.classify_abort(id, is_exit) {
        AbortEffect::EndRun => {
            let goes_on = matches!(abort.kind, AbortKind::ShouldStop | AbortKind::ShouldFail);
            run.emit(RunEvent::Aborted(abort));
            run.schedule(if goes_on {
                Event::Stop
            } else {
                Event::Aborted(id)
            });
        }
        AbortEffect::EndAttempt(attempt) => {
            let ending = run.judge.aborted(attempt, abort, &run.context);
            run.schedule(Event::Finished(id, ending));
        }
        AbortEffect::Nothing => {
            if let Some(worker) = run.workers.get(id) {
                worker.observed.abort = Some(abort.text);
            }
        }
    }
}

pub fn waits_to_clean_up(run: &mut Run, id: WorkerId, location: &str) {
    if run.scheduler.has_queued_tests() {
        run.emit(RunEvent::Warning(format!(
            "the exit handler of {location} removes files or runs a program, so whenever one worker \
             ended, all were replaced; to save that time, clean up in a fixture"
        )));
    }
    run.schedule(Event::WaitsToCleanUp(id));
}

pub fn exited(run: &mut Run, id: WorkerId, mut worker: Exited) {
    worker.was_killed_for_memory =
        worker.met_sigkill() && run.host.memory.claim_kill(&run.context.bounds.memory);
    let Some(state) = run.scheduler.worker_state(id) else {
        return;
    };
    let (killed, is_idle) = (worker.was_killed(), state.activity() == Activity::Nothing);
    let kept = if worker.is_stuck() {
        worker.leased.clone()
    } else {
        Vec::new()
    };
    let lacked_room = worker.was_disk_full && !is_idle;
    let ending = run.judge.exited(id, worker, state, &run.host, &run.context);
    if lacked_room {
        stop_for_room(run);
    }
    run.schedule(Event::Exited {
        worker: id,
        killed,
        ending,
    });
    for device in kept {
        let evidence = Evidence::StuckProcess;
        run.schedule(Event::Withdraw { device, evidence });
    }
}

/// Stops a run whose disk is full. With no room for reports and captured output, a failure says
/// nothing about its test.
fn stop_for_room(run: &mut Run) {
    let folder = &run.options.launch.folder;
    if !run.scheduler.was_stopped() {
        let error = Error::failure(format!(
            "no space is left in {:?}",
            folder.parent().unwrap_or(folder)
        ));
        run.emit(RunEvent::Fatal(
            (&error.with_hint("make room, or set TMPDIR to a larger folder")).into(),
        ));
        run.schedule(Event::Interrupt);
    }
}
