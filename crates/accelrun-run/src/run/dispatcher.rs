//! Turns what the controller, the workers and the host do into the scheduler's events. It decides
//! nothing itself.

use std::time::{Duration, Instant};

use accelrun_core::scheduling::fixtures::FixtureTime;
use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::{
    Activity, EarlyStart, Event, Limits, Scheduler, WorkerId, WorkerState,
};
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::{Error, resources};
use nix::poll::PollFd;
use nix::sys::signal::Signal;

use super::awaited::Awaited;
use super::collection::Collection;
use super::host::HostWatch;
use super::judge::Judge;
use super::leases::Leases;
use super::sources::{self, Source};
use super::state::Run;
use super::{commands, endings, fallback, forking, ranks};
use crate::context::Context;
use crate::protocol::controller::{FromController, RunOptions};
use crate::protocol::worker::{FromWorker, ToWorker};
use crate::protocol::{Abort, AbortKind};
use crate::reporter::{Reporters, RunEvent};
use crate::suite;
use crate::worker::{Cause, Handle, WorkerSet};
use accelrun_sys::channel::Channel;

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
        if !self.run.workers.with_news().is_empty() {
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
            Source::Driver if self.run.host.driver.read() => self.take_reading(),
            Source::Driver => {}
            Source::Hosts => self.read_agents(),
            Source::Console => self.run.workers.console.flush(),
            Source::Output(id) => self.read_output(id),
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
        for id in self.run.workers.with_news() {
            self.read_messages(id);
        }
        if self.leases.should_ask_again() {
            self.run.schedule(Event::LedgerChanged);
        }
        if self.run.scheduler.has_idle_leases() {
            self.look_at_waiters();
        }
        if self.run.host.driver.on_time() {
            self.take_reading();
        }
        self.look_at_memory();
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
            self.run
                .workers
                .get(id)
                .into_iter()
                .for_each(|it| it.take_stacks(Cause::Cancelled));
        }
        self.run.schedule(event);
    }

    fn take_reading(&mut self) {
        if let Some(why) = self.run.host.driver.reading().stuck.clone() {
            self.run.emit(RunEvent::Warning(format!(
                "{why}; meanwhile nothing was known of the devices' memory and health"
            )));
        }
        let (events, warnings) = self.run.host.take_reading(&mut self.run.context);
        for (device, warning) in warnings {
            self.run.emit(RunEvent::DeviceWarning(device, warning));
        }
        for event in events {
            self.run.schedule(event);
        }
    }

    fn look_at_waiters(&mut self) {
        if let Some(workers) = self
            .leases
            .in_the_way(&self.run.context.client, &self.run.workers)
        {
            self.run.schedule(Event::InTheWay(workers));
        }
    }

    fn look_at_memory(&mut self) {
        if let Some(memory) = self
            .run
            .host
            .memory
            .look(&self.run.workers, &self.run.context.bounds.memory)
        {
            self.run.schedule(Event::Memory(memory));
        }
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
        for id in self.run.workers.with_news() {
            self.read_messages(id);
        }
        self.leases.note_agents_news();
    }

    /// What a worker writes outside its tests is shown only under `-s`, since every worker repeats it.
    fn read_output(&mut self, id: WorkerId) {
        if let Some(state) = self.run.scheduler.worker_state(id) {
            let is_cut_short = state.is_stopping() && state.activity() == Activity::Start;
            let is_testing = state.activity() == Activity::Test;
            let show = is_testing || (self.run.options.uncaptured && !is_cut_short);
            self.run.workers.read_output(id, show);
        }
    }

    fn read_messages(&mut self, id: WorkerId) {
        if (self.run.workers.get(id)).is_some_and(|it| !it.other_hosts.0.is_empty()) {
            self.read_output(id);
            forking::check_other_hosts(&mut self.run, id);
        }
        if let Some(worker) = self.run.workers.get(id) {
            worker.link.fill();
        }
        while let Some(worker) = self.run.workers.get(id) {
            match worker.link.take() {
                Some(_) if worker.is_silenced() => {}
                Some(Ok(message)) => self.on_message(id, message),
                Some(Err(_)) => {
                    worker.take_stacks(Cause::Garbled);
                    worker.kill();
                }
                None => break,
            }
            self.execute_all();
        }
        ranks::end_if_hopeless(&mut self.run, id);
        (self.run.workers.get(id).into_iter()).for_each(Handle::check_other_hosts);
    }

    fn on_message(&mut self, id: WorkerId, message: FromWorker) {
        if matches!(message, FromWorker::Ready { .. } | FromWorker::Finished(_)) {
            self.read_output(id);
        }
        let Some(worker) = self.run.workers.get(id) else {
            return;
        };
        match message {
            FromWorker::Infer(question) => {
                let (rank, keywords) = (worker.link.speaker(), self.run.context.infer(&question));
                (worker.link).send_to(rank.unwrap_or(0), &ToWorker::Inferred { keywords });
            }
            FromWorker::Collecting { many_unmarked } => {
                let early = EarlyStart::during_collection(many_unmarked);
                self.collection.expect(&mut self.run, Some(early));
            }
            FromWorker::Collected(listing) => self.collection.listing = Some((id, listing)),
            FromWorker::Loaded {} => worker.seen.is_ahead = false,
            FromWorker::Settled { snapshot, is_ready } => {
                self.collection
                    .settled(&mut self.run, id, snapshot, is_ready)
            }
            FromWorker::Forked { keeper } => worker.process.set_root_pid(keeper),
            FromWorker::Unforkable { unknown } => forking::unforkable(&mut self.run, &unknown),
            FromWorker::Seen(seen) => {
                let event = fallback::of(&seen, worker, &self.run.context);
                // An agent checks its own forks.
                let rank = worker.link.speaker().unwrap_or(0);
                let is_own = worker.own_ranks.numbers.contains(&rank);
                event.into_iter().for_each(|event| self.run.emit(event));
                if is_own {
                    forking::check_fork(&mut self.run, id, &seen)
                }
            }
            FromWorker::Ready { pid, missed, .. } => {
                worker.seen.pid = Some(pid);
                worker
                    .local_pids()
                    .into_iter()
                    .for_each(resources::offer_to_oom_killer);
                self.run.judge.ready(worker);
                self.run.workers.ready(id);
                let method = self.run.options.launch.method;
                if let Some(news) = missed.and_then(|it| forking::missed_imports(&it, method)) {
                    forking::announce(&mut self.run, news);
                }
                self.run.emit(RunEvent::WorkerReady(id));
                self.run.schedule(Event::Ready(id));
                self.look_at_memory();
                self.collection.worker_ready(&mut self.run, id);
            }
            FromWorker::Fixture {
                key,
                phase,
                seconds,
                has_teardown,
            } => {
                let fixture = self.run.judge.suite().fixture(&key);
                let time = FixtureTime {
                    fixture,
                    phase,
                    seconds,
                };
                self.run.schedule(Event::Fixture(id, time));
                self.run.emit(RunEvent::Fixture {
                    worker: id,
                    key,
                    time,
                    has_teardown,
                });
            }
            FromWorker::Imported { files } => self.run.emit(RunEvent::Imported(files)),
            FromWorker::Next {} => {
                self.look_at_waiters();
                self.run.schedule(Event::AsksNext(id));
            }
            FromWorker::Finished(finished) => {
                self.awaited
                    .add_attempt(id, worker, finished, &self.run.host.driver);
                self.run.schedule(Event::Asking(id));
            }
            FromWorker::Answers(answers) => self.awaited.add_answers(id, answers),
            FromWorker::Failing(failing) => {
                worker.seen.failing.get_or_insert(failing);
                self.run.schedule(Event::Failing(id));
            }
            FromWorker::RankFailed(_) | FromWorker::RankExited { .. } => {
                self.run.schedule(Event::RankFailed(id))
            }
            FromWorker::Joined { .. } => {}
            FromWorker::MaskRewritten { text } if self.run.options.strict => {
                self.run.emit(RunEvent::Error(text))
            }
            FromWorker::LateReports { reports } => {
                let (rank, worker) = (worker.link.speaker(), id);
                self.run.emit(RunEvent::LateReports {
                    worker,
                    rank,
                    reports,
                })
            }
            FromWorker::Warn { text } | FromWorker::MaskRewritten { text } => {
                self.run.emit(RunEvent::Warning(text))
            }
            FromWorker::Abort(abort) => endings::aborted(&mut self.run, id, abort),
            FromWorker::Exiting { output, error } => {
                (worker.seen.plugin_output, worker.seen.session_error) = (Some(output), error);
                self.run.schedule(Event::Exiting(id));
            }
            FromWorker::WaitsToCleanUp { place } => {
                endings::waits_to_clean_up(&mut self.run, id, &place)
            }
        }
    }

    fn exited(&mut self, id: WorkerId) {
        self.read_messages(id);
        self.read_output(id);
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
