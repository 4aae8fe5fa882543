//! Turns the scheduler's commands that only inform the user into events to report.

use accelrun_core::model::size::Mib;
use accelrun_core::model::timeout::Timeout;
use accelrun_core::scheduling::{Bound, Command, Evidence};
use accelrun_core::text::count;
use accelrun_lease::environment;

use super::judge::Judge;
use super::state::Run;
use crate::bounds::describe_memory;
use crate::reporter::RunEvent;

pub fn of(command: Command, run: &Run) -> Option<RunEvent> {
    let Run {
        workers,
        judge,
        context,
        ..
    } = run;
    Some(match command {
        Command::Held(attempt) => RunEvent::Held(attempt),
        Command::LateFailure(attempt) => RunEvent::LateFailure(attempt),
        Command::Shortfall(busy) => RunEvent::Warning(format!(
            "programs outside accelrun use {}, so retries ran on the other devices only",
            environment::ids(context.pool(), &busy).join(", ")
        )),
        Command::Slow(id, seconds) => {
            let (_, worker) = workers.iter().find(|(other, _)| *other == id)?;
            let (test, time) = (
                judge.suite().id(worker.last_test()?),
                Timeout::from_seconds(seconds),
            );
            RunEvent::Notice(format!(
                "{test} has been running for {time}, in worker gw{}",
                worker.slot
            ))
        }
        Command::Withdrawn { device, evidence } => RunEvent::Withdrawn {
            device,
            attempt: match evidence {
                Evidence::HardwareError(attempt) => Some(attempt),
                _ => None,
            },
            evidence: describe(evidence, judge),
        },
        Command::KeptLast { device, evidence } => RunEvent::Warning(format!(
            "{} stayed in use, since no other device was left, although {}",
            context.pool().devices[device].id,
            describe(evidence, judge)
        )),
        Command::TooManyCrashes(max) => RunEvent::Error(format!(
            "the run was stopped by --max-worker-restart={max}, since {} crashed",
            count(max + 1, "test")
        )),
        Command::Bounded(Bound { workers, mib }) => RunEvent::Bounded(format!(
            "up to {}, by {}: each was seen to use {}",
            count(workers, "worker"),
            describe_memory(context.bounds.memory.room()?),
            Mib(mib)
        )),
        _ => return None,
    })
}

fn describe(evidence: Evidence, judge: &Judge) -> String {
    match evidence {
        Evidence::Driver(word) => word,
        Evidence::HardwareError(_) => {
            "a test hit a hardware error on it, but not on another device".into()
        }
        Evidence::FailedStart(worker) => judge.failed_start(worker).unwrap_or_default(),
        Evidence::StuckProcess => "a process that cannot be killed keeps its lease".into(),
    }
}
