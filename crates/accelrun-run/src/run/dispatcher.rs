//! Turns what the controller, the workers and the host do into the scheduler's events. It decides
//! nothing itself.

use std::time::{Duration, Instant};

use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::{EarlyStart, Event, Limits, Scheduler, WorkerId, WorkerState};
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;
use accelrun_sys::channel::Channel;
use nix::poll::PollFd;
use nix::sys::signal::Signal;

use super::awaited::Awaited;
use super::collection::Collection;
use super::host::HostWatch;
use super::judge::Judge;
use super::leases::Leases;
use super::sources::{self, Source};
use super::state::Run;
use super::{checks, commands, endings, forking, messages, ranks};
use crate::context::Context;
use crate::protocol::controller::{FromController, RunOptions};
use crate::protocol::{Abort, AbortKind};
use crate::reporter::{Reporters, RunEvent};
use crate::suite;
use crate::worker::{EndCause, WorkerSet};

pub struct Dispatcher<'a> {
    run: Run<'a>,
    leases: Leases,
    collection: Collection,
    awaited: Awaited,
}

impl<'a> Dispatcher<'a> {
    /// Starts the collector.
    pub fn start(
        context: Context,
        options: &'a RunOptions,
        workers: WorkerSet,
        began: Instant,
        controller: &'a mut Channel,
    ) -> Result<Self, Error> {
        let limits = Limits {
            max_failures: options.max_failures,
            max_restarts: options.max_restarts,
            keep_order: options.keep_order,
            is_stepwise: options.stepwise,
            ..context.limits(&options.launch)
        };
        suite::run_timeout(options, &context)?;
        let early = EarlyStart::before_collection(context.pool().devices.len(), &limits);
        let mut dispatcher = Self {
            leases: Leases::new(&context.client)?,
            collection: Collection::default(),
            awaited: Awaited::default(),
            run: Run {
                scheduler: Scheduler::new(context.pool().clone(), limits),
                host: HostWatch::start(&context)?,
                reporters: Reporters::begin(options, began, controller, &context)?,
                judge: Judge::default(),
                context,
                options,
                workers,
            },
        };
        dispatcher.execute_all();
        dispatcher.collection.expect(&mut dispatcher.run, early);
        dispatcher.execute_all();
        dispatcher.run.reporters.controller().flush();
        Ok(dispatcher)
    }

    pub fn remember(&mut self, history: Entries) {
        self.collection.history = history;
    }

    pub fn is_done(&self) -> bool {
        self.run.scheduler.is_done()
    }

    pub fn end(mut self, history: Option<HistoryFile>) -> Result<(), Error> {
        let ended_early = self.run.scheduler.ended_early();
        self.run.workers.forks.end();
        self.run.workers.console.finish();
        self.run.judge.end(ended_early);
        self.run.emit_judged();
        self.run
            .reporters
            .end(history, ended_early, &self.run.context)
    }

    /// Sends what is queued, and gives all that is to be waited for.
    pub fn sources(&mut self) -> impl Iterator<Item = (Source, PollFd<'_>)> {
        self.run.workers.flush();
        let controller = self.run.reporters.controller();
        controller.flush();
        sources::all(
            controller,
            &self.leases,
            &self.run.host.driver,
            &self.run.context.hosts,
            &self.run.workers,
            &self.awaited,
        )
    }

    /// When to call [`Self::on_time`] at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        if !self.run.workers.with_pending().is_empty() {
            return Some(Duration::ZERO);
        }
        let left = |time: f64| {
            Duration::try_from_secs_f64((time - self.run.reporters.now()).max(0.0)).ok()
        };
        let ledger = self.leases.deadline(self.run.scheduler.has_idle_leases());
        let others = [ledger, self.run.host.deadline(), self.awaited.deadline()]
            .into_iter()
            .flatten();
        let others = others.map(|time| time.saturating_duration_since(Instant::now()));
        others
            .chain(self.run.scheduler.deadline().and_then(left))
            .min()
    }

    pub fn on_ready(&mut self, source: Source) {
        match source {
            Source::Controller => self.read_controller(),
            Source::Ledger => {}
            Source::Driver if self.run.host.driver.read() => checks::devices(&mut self.run),
            Source::Driver => {}
            Source::Hosts => self.read_agents(),
            Source::Console => self.run.workers.console.flush(),
            Source::Output(id) => messages::read_output(&mut self.run, id),
            Source::Messages(id) => self.read_messages(id),
            Source::Exit(id) => self.exited(id),
        }
        self.execute_all();
    }

    pub fn on_signal(&mut self, signal: Signal) {
        self.run.emit(RunEvent::Aborted(Abort {
            kind: AbortKind::Interrupt,
            text: signal.to_string(),
            code: None,
        }));
        self.cancel(Event::Interrupt);
        self.execute_all();
    }

    /// Call after every wait.
    pub fn on_time(&mut self) {
        for id in self.run.workers.with_pending() {
            self.read_messages(id);
        }
        if self.leases.should_ask_again() {
            self.run.schedule(Event::LedgerChanged);
        }
        if self.run.scheduler.has_idle_leases() {
            checks::waiters(&mut self.run, &mut self.leases);
        }
        if self.run.host.driver.on_time() {
            checks::devices(&mut self.run);
        }
        checks::memory(&mut self.run);
        self.execute_all();
        for id in self.awaited.exits(&mut self.run.host.driver) {
            if let Some(worker) = self
                .run
                .workers
                .try_remove(id, self.run.host.driver.pid().as_slice())
            {
                self.awaited.forget(id);
                endings::exited(&mut self.run, id, worker);
                self.execute_all();
            }
        }
        if (self.run.scheduler.deadline()).is_some_and(|time| time <= self.run.reporters.now()) {
            self.run.schedule(Event::Tick);
            self.execute_all();
        }
    }

    /// Takes the stacks of every running worker, and then gives the scheduler the event.
    fn cancel(&mut self, event: Event) {
        self.run.reporters.note_interruption();
        for id in self.run.scheduler.at_work() {
            if let Some(worker) = self.run.workers.get(id) {
                worker.take_stacks(EndCause::Cancelled);
            }
        }
        self.run.schedule(event);
    }

    fn read_controller(&mut self) {
        self.run.reporters.controller().fill();
        while let Some(message) = self.run.reporters.controller().take() {
            match message {
                Ok(FromController::WorkerInput { worker, data }) => {
                    if let Some(handle) = self.run.workers.get(WorkerId(worker)) {
                        handle.begin(data);
                        self.run.schedule(Event::InputSent(WorkerId(worker)));
                    }
                }
                Ok(
                    FromController::HeadStart { .. }
                    | FromController::LoadingConftests { .. }
                    | FromController::ConftestsLoaded {}
                    | FromController::SessionEnded { .. }
                    | FromController::Start(_),
                ) => {}
                Ok(FromController::Stop {}) => self.run.schedule(Event::Stop),
                Ok(FromController::Interrupt {}) => self.cancel(Event::Interrupt),
                Ok(FromController::Kill {}) => self.cancel(Event::Kill),
                Err(error) => self
                    .run
                    .fail(&Error::io("understand the pytest plugin")(error)),
            }
        }
        if self.run.reporters.controller().is_closed() {
            self.run.reporters.note_interruption();
            self.run.schedule(Event::Kill);
        }
    }

    fn read_agents(&mut self) {
        for loss in self.run.context.hosts.read() {
            self.run.emit(RunEvent::Warning(loss));
        }
        for id in self.run.workers.with_pending() {
            self.read_messages(id);
        }
        self.leases.note_agent_message();
    }

    fn read_messages(&mut self, id: WorkerId) {
        if (self.run.workers.get(id)).is_some_and(|it| !it.other_hosts.0.is_empty()) {
            messages::read_output(&mut self.run, id);
            forking::check_other_hosts(&mut self.run, id);
        }
        if let Some(worker) = self.run.workers.get(id) {
            worker.link.fill();
        }
        while let Some(worker) = self.run.workers.get(id) {
            match worker.link.take() {
                Some(_) if worker.is_silenced() => {}
                Some(Ok(message)) => messages::handle(
                    &mut self.run,
                    &mut self.leases,
                    &mut self.collection,
                    &mut self.awaited,
                    id,
                    message,
                ),
                Some(Err(_)) => {
                    worker.take_stacks(EndCause::Garbled);
                    worker.kill();
                }
                None => break,
            }
            self.execute_all();
        }
        ranks::kill_if_broken(&mut self.run, id);
        if let Some(worker) = self.run.workers.get(id) {
            worker.check_other_hosts();
        }
    }

    fn exited(&mut self, id: WorkerId) {
        self.read_messages(id);
        messages::read_output(&mut self.run, id);
        forking::restart_if_blameless(&mut self.run, id);
        // A worker that died while its frameworks were being asked has crashed in its test.
        if let Some(finished) = self.awaited.take(id).filter(|it| it.answers.is_some()) {
            endings::finished(&mut self.run, id, finished);
        }
        let state = self.run.scheduler.worker_state(id);
        let was_at_work = matches!(state, Some(WorkerState::Starting | WorkerState::Running(_)));
        self.awaited.add_exit(id, was_at_work);
    }

    /// Carries out the scheduler's commands, and resumes whatever was waiting for the driver.
    fn execute_all(&mut self) {
        loop {
            self.run.emit_judged();
            let (run, leases) = (&mut self.run, &mut self.leases);
            if let Some(command) = run.scheduler.next_command() {
                commands::execute(run, leases, &mut self.awaited, command);
            } else if let Some((id, finished)) = self.awaited.take_ready(&mut run.host.driver) {
                endings::finished(run, id, finished);
            } else if let Some(request) =
                leases.take_ready(&run.context.client, &mut run.host.driver)
            {
                commands::request_lease(run, leases, &request);
            } else if !self.collection.plan_if_probed(run) {
                return;
            }
        }
    }
}
