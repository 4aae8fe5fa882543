//! Turns what the controller and the workers do into the scheduler's events, and carries out its
//! commands. It decides nothing itself.

use std::time::{Duration, Instant};

use accelrun_core::scheduling::history::{Entries, NarrowErrors};
use accelrun_core::scheduling::snapshots::Seen;
use accelrun_core::scheduling::{
    AbortMeans, Activity, Command, EarlyStart, Ending, Event, LeaseRequest, Limits, Outcome,
    Scheduler, Start, WorkerId, WorkerState,
};
use accelrun_lease::environment;
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::{Error, files};
use nix::poll::PollFd;
use nix::sys::signal::Signal;

use super::collection::{self, Collection};
use super::forking::{self, News};
use super::judge::Judge;
use super::leases::{LeaseReply, Leases};
use super::sources::{self, Source};
use crate::channel::Channel;
use crate::context::Context;
use crate::protocol::controller::{FromController, RunOptions};
use crate::protocol::worker::{FromWorker, Listing, Snapshot, ToWorker};
use crate::protocol::{Abort, AbortKind};
use crate::reporter::{Reporters, RunEvent};
use crate::worker::{WorkerSet, uncapped};

pub struct Dispatcher<'a> {
    context: Context,
    options: &'a RunOptions,
    scheduler: Scheduler,
    leases: Leases,
    workers: WorkerSet,
    judge: Judge,
    reporters: Reporters<'a>,
    collection: Collection,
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
            keep_order: options.keep_order,
            ..options.launch.limits(context.default_workers())
        };
        let mut dispatcher = Self {
            scheduler: Scheduler::new(context.pool().clone(), limits),
            leases: Leases::new(&context.client)?,
            reporters: Reporters::begin(options, began, controller, &context)?,
            judge: Judge::default(),
            collection: Collection::default(),
            context,
            options,
            workers,
        };
        let devices = dispatcher.context.pool().devices.len();
        dispatcher.execute_all();
        dispatcher.expect(EarlyStart::before_collection(devices, &limits));
        dispatcher.execute_all();
        dispatcher.reporters.controller().flush();
        Ok(dispatcher)
    }

    pub fn remember(&mut self, history: Entries, errors: NarrowErrors) {
        self.collection.history = history;
        self.emit(RunEvent::Remembered(errors));
    }

    pub fn is_done(&self) -> bool {
        self.scheduler.is_done()
    }

    pub fn end(mut self, history: Option<HistoryFile>) -> Result<(), Error> {
        let ended_early = self.scheduler.ended_early();
        self.workers.forks.end();
        self.judge.end(ended_early);
        self.emit_judged();
        self.reporters.end(history, ended_early, &self.context)
    }

    /// Sends what is queued, and gives all that is to be waited for.
    pub fn sources(&mut self) -> impl Iterator<Item = (Source, PollFd<'_>)> {
        self.workers.flush();
        let controller = self.reporters.controller();
        controller.flush();
        sources::all(controller, &self.leases, &self.workers)
    }

    /// When to call [`Self::on_time`] at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        let left = |time: f64| Duration::from_secs_f64((time - self.reporters.now()).max(0.0));
        let ledger = self.leases.deadline();
        let ledger = ledger.map(|time| time.saturating_duration_since(Instant::now()));
        self.scheduler
            .deadline()
            .map(left)
            .into_iter()
            .chain(ledger)
            .min()
    }

    pub fn on_ready(&mut self, source: Source) {
        match source {
            Source::Controller => self.read_controller(),
            Source::Ledger => {}
            Source::Output(id) => self.read_output(id),
            Source::Messages(id) => self.read_messages(id),
            Source::Exit(id) => self.exited(id),
        }
        self.execute_all();
    }

    pub fn on_signal(&mut self, signal: Signal) {
        self.emit(RunEvent::Aborted(Abort {
            kind: AbortKind::Interrupt,
            text: signal.to_string(),
            code: None,
        }));
        self.schedule(Event::Interrupt);
        self.execute_all();
    }

    /// Call after every wait.
    pub fn on_time(&mut self) {
        if self.leases.should_ask_again() {
            self.schedule(Event::LedgerChanged);
        }
        if self
            .scheduler
            .deadline()
            .is_some_and(|time| time <= self.reporters.now())
        {
            self.schedule(Event::Tick);
        }
        self.execute_all();
    }

    fn schedule(&mut self, event: Event) {
        self.scheduler.handle(self.reporters.now(), event);
    }

    fn emit(&mut self, event: RunEvent) {
        self.reporters.emit(event, &self.context);
    }

    fn emit_judged(&mut self) {
        for event in self.judge.events() {
            self.reporters.emit(event, &self.context);
        }
    }

    /// Ends the run in good order, with an error for the controller to raise.
    fn fail(&mut self, error: &Error) {
        self.emit(RunEvent::Fatal(error.into()));
        self.schedule(Event::Stop);
    }

    fn expect(&mut self, early: Option<EarlyStart>) {
        let collector = self
            .workers
            .iter()
            .find(|&(id, _)| self.scheduler.was_collector(id));
        let must_wait = collector.is_some_and(|(id, _)| self.workers.forks.is_pending(id));
        match early.filter(|_| !self.options.launch.selective) {
            Some(early) if must_wait => self.collection.held = Some(early),
            Some(early) => self.schedule(Event::ExpectUnmarked(early)),
            None => {}
        }
    }

    fn read_controller(&mut self) {
        self.reporters.controller().fill();
        while let Some(message) = self.reporters.controller().take() {
            match message {
                Ok(FromController::WorkerInput { worker, data }) => {
                    if let Some(worker) = self.workers.get(WorkerId(worker)) {
                        worker.begin(data);
                    }
                }
                Ok(FromController::HeadStart { .. } | FromController::Start(_)) => {}
                Ok(FromController::Stop {}) => self.schedule(Event::Stop),
                Ok(FromController::Interrupt {}) => self.schedule(Event::Interrupt),
                Ok(FromController::Kill {}) => self.schedule(Event::Kill),
                Err(error) => self.fail(&Error::io("understand the pytest plugin")(error)),
            }
        }
        if self.reporters.controller().is_closed() {
            self.schedule(Event::Kill);
        }
    }

    /// What a worker writes outside its tests is shown only under `-s`, since every worker repeats it.
    fn read_output(&mut self, id: WorkerId) {
        if let Some((worker, state)) = self.workers.get(id).zip(self.scheduler.worker_state(id)) {
            let is_cut_short = state.is_stopping() && state.activity() == Activity::Start;
            let is_testing = state.activity() == Activity::Test;
            worker
                .output
                .read(is_testing || (self.options.uncaptured && !is_cut_short));
        }
    }

    fn read_messages(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get(id) {
            worker.channel.fill();
        }
        while let Some(worker) = self.workers.get(id) {
            match worker.channel.take() {
                Some(Ok(message)) => self.on_message(id, message),
                // Something in the worker wrote to its socket. Its end fails the running test.
                Some(Err(_)) => worker.process.kill(),
                None => break,
            }
            self.execute_all();
        }
    }

    fn on_message(&mut self, id: WorkerId, message: FromWorker) {
        if matches!(message, FromWorker::Ready { .. } | FromWorker::Finished(_)) {
            self.read_output(id);
        }
        let Some((worker, state)) = self.workers.get(id).zip(self.scheduler.worker_state(id))
        else {
            return;
        };
        match message {
            FromWorker::Infer(question) => worker.channel.send(&ToWorker::Inferred {
                keywords: self.context.infer(&question),
            }),
            FromWorker::Collecting { many_unmarked } => {
                let devices = self.context.pool().devices.len();
                self.expect(Some(EarlyStart::during_collection(devices, many_unmarked)));
            }
            FromWorker::Collected(listing) => self.collection.listing = Some((id, listing)),
            FromWorker::Loaded {} => worker.seen.is_ahead = false,
            FromWorker::Settled { snapshot, is_ready } => self.settled(id, snapshot, is_ready),
            FromWorker::Forked { keeper } => worker.process.set_root_pid(keeper),
            FromWorker::Seen(seen) => self.check_fork(id, &seen),
            FromWorker::Ready { pid, missed } => {
                worker.seen.pid = Some(pid);
                self.judge.ready(worker);
                self.workers.ready(id);
                let method = self.options.launch.method;
                if let Some(news) = missed.and_then(|it| forking::missed_imports(&it, method)) {
                    self.announce(news);
                }
                self.emit(RunEvent::WorkerReady(id));
                self.schedule(Event::Ready(id));
                if let Some((_, listing)) = self.collection.listing.take_if(|it| it.0 == id) {
                    self.plan(id, listing)
                        .unwrap_or_else(|error| self.fail(&error));
                }
            }
            FromWorker::Next {} => {
                let (client, now) = (&self.context.client, self.reporters.now());
                if let Some(workers) = self.leases.in_the_way(client, &self.workers, now) {
                    self.schedule(Event::InTheWay(workers));
                }
                self.schedule(Event::AsksNext(id));
            }
            FromWorker::Finished(finished) => {
                if let Some(ending) = self.judge.finished(worker, state, finished, &self.context) {
                    self.check_room(ending);
                    self.schedule(Event::Finished(id, ending));
                }
            }
            FromWorker::Failing(failing) => _ = worker.seen.failing.get_or_insert(failing),
            FromWorker::MaskRewritten { text } if self.options.strict => {
                self.emit(RunEvent::Error(text))
            }
            FromWorker::LateReports { reports } => self.emit(RunEvent::LateReports {
                worker: id,
                reports,
            }),
            FromWorker::Warn { text } | FromWorker::MaskRewritten { text } => {
                self.emit(RunEvent::Warning(text))
            }
            FromWorker::Abort(abort) => self.on_abort(id, abort),
            FromWorker::Exiting { output, error } => {
                (worker.seen.plugin_output, worker.seen.session_error) = (Some(output), error);
                self.schedule(Event::Exiting(id));
            }
        }
    }

    fn settled(&mut self, id: WorkerId, snapshot: Option<Snapshot>, is_ready: bool) {
        let age = snapshot.as_ref().map(|it| it.age);
        self.workers.settled(id, snapshot);
        if self.scheduler.was_collector(id) {
            age.into_iter().for_each(|age| {
                self.schedule(Event::Snapshot {
                    age,
                    is_complete: is_ready,
                })
            });
            let held = self.collection.held.take();
            self.expect(held.filter(|_| !is_ready));
        }
    }

    fn announce(&mut self, news: News) {
        match news {
            Ok(event) => self.emit(event),
            Err(error) => self.fail(&error),
        }
    }

    fn check_fork(&mut self, id: WorkerId, seen: &Seen) {
        let worker = self.workers.get(id);
        let Some(why) = worker.and_then(|it| forking::contradiction(seen, it, &self.context))
        else {
            return;
        };
        self.workers.forks.distrust();
        if let Some(WorkerState::Running(running)) = self.scheduler.worker_state(id) {
            self.judge.discarded(running.attempt, why.clone());
        }
        self.schedule(Event::Discard(id));
        self.announce(forking::wrong_fork(&why, self.options.launch.method));
    }

    fn on_abort(&mut self, id: WorkerId, abort: Abort) {
        let is_exit = matches!(abort.kind, AbortKind::Exit | AbortKind::Usage);
        match self.scheduler.weigh_abort(id, is_exit) {
            AbortMeans::EndRun => {
                let goes_on = matches!(abort.kind, AbortKind::ShouldStop | AbortKind::ShouldFail);
                self.emit(RunEvent::Aborted(abort));
                self.schedule(if goes_on {
                    Event::Stop
                } else {
                    Event::Aborted(id)
                });
            }
            AbortMeans::EndAttempt(attempt) => {
                let ending = self.judge.aborted(attempt, abort, &self.context);
                self.schedule(Event::Finished(id, ending));
            }
            AbortMeans::Nothing => {
                if let Some(worker) = self.workers.get(id) {
                    worker.seen.abort = Some(abort.text);
                }
            }
        }
    }

    /// With no room for reports and captured output, a failure says nothing about its test.
    fn check_room(&mut self, ending: Ending) {
        let folder = &self.options.launch.folder;
        if !ending.outcome.is_green() && !self.scheduler.was_stopped() && files::is_full(folder) {
            let error = Error::failure(format!(
                "no space is left in {:?}",
                folder.parent().unwrap_or(folder)
            ));
            self.emit(RunEvent::Fatal(
                (&error.with_hint("make room, or set TMPDIR to a larger folder")).into(),
            ));
            self.schedule(Event::Interrupt);
        }
    }

    fn plan(&mut self, collector: WorkerId, mut listing: Listing) -> Result<(), Error> {
        if self.scheduler.may_collect_again() && self.judge.lacked_memory(&listing, &self.context) {
            self.schedule(Event::CollectAgain);
            return Ok(());
        }
        if let Some(taken) = collection::take_shard(&mut listing, self.options, &self.context)? {
            self.emit(taken);
        }
        self.workers.set_inert(&listing.inert);
        let history = std::mem::take(&mut self.collection.history);
        let collected = self.judge.plan(
            (collector, listing),
            &history,
            self.options,
            &mut self.context,
        )?;
        drop(history);
        self.emit_judged();
        if collected.failures > 0 && !self.options.keep_going_after_collection_errors {
            self.schedule(Event::Stop);
        }
        self.schedule(Event::Collected(Box::new(collected)));
        if !self.scheduler.was_stopped() {
            let unmet = 0..self.judge.suite().unmet.len();
            unmet.for_each(|place| self.emit(RunEvent::TestUnmet(place)));
        }
        Ok(())
    }

    /// A worker that has ended is not at fault if it was never forked, or if it had a head start:
    /// its conftests may rely on what the controller's do.
    fn excuse(&mut self, id: WorkerId) {
        let is_stopping = self
            .scheduler
            .worker_state(id)
            .is_none_or(WorkerState::is_stopping);
        let Some(worker) = self.workers.get(id).filter(|_| !is_stopping) else {
            return;
        };
        if let Some(template) = worker.awaited_from() {
            self.workers.forks.forget(template);
            self.emit(forking::snapshot_lost());
            self.schedule(Event::Discard(id));
        } else if worker.seen.is_ahead {
            self.workers.forks.forget(id);
            self.schedule(Event::CollectAgain);
        }
    }

    fn exited(&mut self, id: WorkerId) {
        self.read_messages(id);
        self.read_output(id);
        self.excuse(id);
        if let Some((worker, state)) = self.workers.remove(id).zip(self.scheduler.worker_state(id))
        {
            let (killed, is_idle) = (worker.was_killed(), state.activity() == Activity::Nothing);
            let ending = self.judge.exited(id, worker, state, &self.context);
            if !is_idle {
                self.check_room(ending);
            }
            self.schedule(Event::Exited {
                worker: id,
                killed,
                ending,
            });
        }
    }

    fn execute_all(&mut self) {
        self.emit_judged();
        while let Some(command) = self.scheduler.next_command() {
            self.execute(command);
            self.emit_judged();
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::RequestLease(request) => self.request_lease(&request),
            Command::CancelRequest(queue) => {
                self.leases.cancel(queue);
                self.emit(RunEvent::WaitEnded(queue));
            }
            Command::Start(start) => {
                if let Err(error) = self.start_worker(&start) {
                    self.fail(&error);
                    self.schedule(Event::Exited {
                        worker: start.worker,
                        killed: false,
                        ending: Ending::of(Outcome::NotStarted),
                    });
                }
            }
            Command::Next { worker, test } => {
                let test = test.map(|test| self.judge.suite().name(test));
                self.workers.send(worker, &ToWorker::Next { test });
            }
            Command::Run {
                worker,
                test,
                attempt,
                reason,
            } => {
                self.workers
                    .run_test(worker, test, self.judge.suite(), &self.context);
                self.emit(RunEvent::AttemptBegan {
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
                self.emit(RunEvent::AttemptBegan {
                    attempt,
                    test,
                    worker,
                    reason,
                });
                self.judge.not_started(attempt, worker);
            }
            Command::Retire(id) => self.workers.retire(id, self.judge.suite()),
            Command::Interrupt(id) => self
                .workers
                .get(id)
                .into_iter()
                .for_each(|w| w.process.interrupt()),
            Command::Kill(id) => self.workers.kill(id),
            Command::CannotStart(id) => self
                .judge
                .cannot_start(id, self.scheduler.was_collector(id)),
            Command::Verdict(verdict) => self.judge.verdict(verdict),
            Command::LateFailure(attempt) => self.emit(RunEvent::LateFailure(attempt)),
            Command::Exit(attempt) => self.judge.exit_at(attempt),
            Command::Shortfall(busy) => self.emit(RunEvent::Warning(format!(
                "programs outside accelrun use {}, so retries made do with what was left",
                environment::ids(self.context.pool(), &busy).join(", ")
            ))),
        }
    }

    fn request_lease(&mut self, request: &LeaseRequest) {
        let queue = request.queue;
        match self
            .leases
            .request(&self.context.client, request, &mut self.workers)
        {
            Ok(LeaseReply::Granted(claims)) => {
                self.emit(RunEvent::WaitEnded(queue));
                return self.schedule(Event::LeaseGranted { queue, claims });
            }
            Ok(LeaseReply::Refused(news)) => {
                if request.wait {
                    self.emit(RunEvent::WaitBegan(queue));
                }
                if let Some(blocked) = news {
                    self.emit(RunEvent::Notice(format!("waiting for devices: {blocked}")));
                }
            }
            Err(error) => self.fail(&error),
        }
        let outsiders = self.leases.outsiders(&self.context.client, queue);
        self.schedule(Event::LeaseRefused { queue, outsiders });
    }

    fn start_worker(&mut self, start: &Start) -> Result<(), Error> {
        if let Some(warning) = uncapped(start, &self.options.launch) {
            self.emit(RunEvent::Warning(warning));
        }
        // A collector with a head start is there already.
        if self.workers.get(start.worker).is_none() {
            let ticket = self.leases.take(&self.context.client, start.lease)?;
            let variant = self.judge.variant(start.shape.variant.as_deref());
            self.workers.start(start, ticket, variant, &self.context)?;
        }
        let started = self
            .workers
            .get(start.worker)
            .map(|worker| RunEvent::WorkerStarted {
                worker: start.worker,
                slot: start.slot,
                devices: worker.holder.devices.as_slice().into(),
                is_share: start.shape.is_share(),
                is_fork: worker.forked_from.is_some(),
                age: worker.started.elapsed().as_secs_f64(),
            });
        started.into_iter().for_each(|event| self.emit(event));
        Ok(())
    }
}
