//! What every part of a run works on: the scheduler, the workers, the judge and the reporters.

use accelrun_core::scheduling::{Event, Scheduler};
use accelrun_sys::Error;

use super::host::HostWatch;
use super::judge::Judge;
use crate::context::Context;
use crate::protocol::controller::RunOptions;
use crate::reporter::{Reporters, RunEvent};
use crate::worker::WorkerSet;

pub struct Run<'a> {
    pub context: Context,
    pub options: &'a RunOptions,
    pub scheduler: Scheduler,
    pub workers: WorkerSet,
    pub host: HostWatch,
    pub judge: Judge,
    pub reporters: Reporters<'a>,
}

impl Run<'_> {
    pub fn schedule(&mut self, event: Event) {
        self.scheduler.handle(self.reporters.now(), event);
    }

    pub fn emit(&mut self, event: RunEvent) {
        self.reporters.emit(event, &self.context);
    }

    pub fn emit_judged(&mut self) {
        for event in self.judge.events() {
            self.reporters.emit(event, &self.context);
        }
    }

    /// Ends the run in good order, with an error for the controller to raise.
    pub fn fail(&mut self, error: &Error) {
        self.emit(RunEvent::Fatal(error.into()));
        self.schedule(Event::Stop);
    }
}
