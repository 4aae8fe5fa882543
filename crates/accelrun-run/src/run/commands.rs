//! Carries out the scheduler's commands.

use accelrun_core::scheduling::{AttemptEnd, AttemptOutcome, Command, Event, LeaseRequest, Start};
use accelrun_sys::Error;

use super::awaited::Awaited;
use super::leases::{self, LeaseReply, Leases};
use super::state::Run;
use super::{endings, notices};
use crate::protocol::worker::ToWorker;
use crate::reporter::RunEvent;
use crate::worker::{EndCause, uncapped};

pub fn execute(run: &mut Run, leases: &mut Leases, awaited: &mut Awaited, command: Command) {
    match command {
        Command::RequestLease(request) => leases.open(request),
        Command::CancelRequest(queue) => {
            leases.cancel(queue);
            run.emit(RunEvent::WaitEnded(queue));
        }
        Command::Start(start) => {
            if let Err(error) = start_worker(run, leases, &start) {
                run.fail(&error);
                run.schedule(Event::Exited {
                    worker: start.worker,
                    killed: false,
                    ending: AttemptEnd::of(AttemptOutcome::NotStarted),
                });
            }
        }
        Command::Next { worker, test } => {
            let test = test.map(|test| run.judge.suite().name(test));
            run.workers.send(worker, &ToWorker::Next { test });
        }
        Command::Run {
            worker,
            test,
            attempt,
            reason,
        } => {
            run.workers
                .run_test(worker, test, run.judge.suite(), &run.context);
            run.emit(RunEvent::AttemptBegan {
                attempt,
                test,
                worker,
                reason,
            });
        }
        Command::NotStarted {
            worker,
            test,
            attempt,
            reason,
        } => {
            run.emit(RunEvent::AttemptBegan {
                attempt,
                test,
                worker,
                reason,
            });
            run.judge.not_started(attempt, worker);
        }
        Command::Retire(id) => run.workers.retire(id, run.judge.suite()),
        Command::CleanUp(id) => {
            // A snapshot may rely on what the handler removes.
            run.workers.forks.forget_all();
            run.workers.send(id, &ToWorker::CleanUp {});
        }
        Command::Interrupt(id) => {
            if let Some(worker) = run.workers.get(id) {
                worker.interrupt();
            }
        }
        Command::Kill(id) => run.workers.kill(id),
        Command::CannotStart(id) => run.judge.cannot_start(id, run.scheduler.was_collector(id)),
        Command::Verdict(verdict) => run.judge.verdict(verdict),
        Command::Reuse(test) => run.judge.reuse(test),
        Command::Exit(attempt) => run.judge.exit_at(attempt),
        Command::TooFewDevices(test) => run.judge.too_few_devices(test),
        Command::CutShort(attempt) => run
            .judge
            .discarded(attempt, "its device was withdrawn".into()),
        Command::TimedOut(id, deadline) => {
            if let Some(worker) = run.workers.get(id) {
                worker.take_stacks(EndCause::Overdue(deadline));
            }
            run.workers.kill(id);
        }
        Command::Unanswered(id, deadline) => {
            if let Some(attempt) = awaited.take(id) {
                endings::unanswered(run, id, attempt, deadline);
            }
        }
        Command::Abandon(id) => {
            if let Some(worker) = run.workers.remove(id) {
                awaited.forget(id);
                endings::exited(run, id, worker);
            }
        }
        other => {
            if let Some(event) = notices::of(other, run) {
                run.emit(event);
            }
        }
    }
}

pub fn request_lease(run: &mut Run, leases: &mut Leases, request: &LeaseRequest) {
    let queue = request.queue;
    let used = |also| run.host.used_by_others(also);
    match leases.request(&mut run.context, request, &mut run.workers, used) {
        Ok(LeaseReply::Pending) => return,
        Ok(LeaseReply::Granted(claims)) => {
            run.emit(RunEvent::WaitEnded(queue));
            return run.schedule(Event::LeaseGranted { queue, claims });
        }
        Ok(LeaseReply::Refused(reason)) => {
            if request.wait {
                run.emit(RunEvent::WaitBegan(queue));
            }
            if let Some(blocked) = reason {
                run.emit(RunEvent::Notice(format!("waiting for devices: {blocked}")));
            }
        }
        Err(error) => run.fail(&error),
    }
    let outsiders = leases.outsiders(&run.context.client, queue);
    run.schedule(Event::LeaseRefused { queue, outsiders });
}

fn start_worker(run: &mut Run, leases: &mut Leases, start: &Start) -> Result<(), Error> {
    if let Some(warning) = uncapped(start, &run.options.launch, &run.context) {
        run.emit(RunEvent::Warning(warning));
    }
    // A collector with a head start is running already.
    if run.workers.get(start.worker).is_none() {
        let granted = match start.lease {
            Some(queue) => leases.take(queue),
            None => leases::ports_only(&mut run.context, start.shape.hosts)?,
        };
        let variant = run.judge.variant(start.shape.variant.as_deref());
        run.workers.start(start, granted, variant, &run.context)?;
    }
    if let Some(worker) = run.workers.get(start.worker) {
        let started = RunEvent::WorkerStarted {
            worker: start.worker,
            slot: start.slot,
            devices: worker.holder.devices.as_slice().into(),
            is_rotated: worker.is_rotated,
            other_devices: worker.other_hosts.devices(start.lease.is_none()),
            conditions: worker.conditions.clone(),
            age: worker.started.elapsed().as_secs_f64(),
        };
        run.emit(started);
    }
    Ok(())
}
