//! Turns what the controller and the workers do into the scheduler's events, and carries out its
//! commands. It decides nothing itself.

use std::time::{Duration, Instant};

use accelrun_core::model::timeout::Timeout;
use accelrun_core::scheduling::deadlines::Deadline;
use accelrun_core::scheduling::history::{Entries, NarrowErrors};
use accelrun_core::scheduling::snapshots::Seen;
use accelrun_core::scheduling::{
    AbortMeans, Activity, Command, EarlyStart, Ending, Event, Evidence, LeaseRequest, Limits,
    Outcome, Scheduler, Start, WorkerId, WorkerState,
};
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::{Error, files, resources};
use nix::poll::PollFd;
use nix::sys::signal::Signal;

use super::awaited::Awaited;
use super::collection::{self, Collection};
use super::forking::{self, News};
use super::host::HostWatch;
use super::judge::Judge;
use super::leases::{LeaseReply, Leases};
use super::notices;
use super::sources::{self, Source};
use crate::channel::Channel;
use crate::context::Context;
use crate::driver::Question;
use crate::protocol::controller::{FromController, RunOptions};
use crate::protocol::worker::{Finished, FromWorker, Listing, Snapshot, ToWorker};
use crate::protocol::{Abort, AbortKind};
use crate::reporter::{Reporters, RunEvent};
use crate::suite;
use crate::worker::{Cause, Exited, WorkerSet, uncapped};

pub struct Dispatcher<'a> {
    context: Context,
    options: &'a RunOptions,
    scheduler: Scheduler,
    leases: Leases,
    workers: WorkerSet,
    judge: Judge,
    reporters: Reporters<'a>,
    collection: Collection,
    host: HostWatch,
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
            keep_order: options.keep_order,
            ..context.limits(&options.launch)
        };
        suite::run_timeout(options, &context)?;
        let timeouts = suite::timeouts(&context);
        let mut dispatcher = Self {
            scheduler: Scheduler::with_timeouts(context.pool().clone(), limits, timeouts),
            host: HostWatch::start(&context)?,
            awaited: Awaited::default(),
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
        self.workers.console.finish();
        self.judge.end(ended_early);
        self.emit_judged();
        self.reporters.end(history, ended_early, &self.context)
    }

    /// Sends what is queued, and gives all that is to be waited for.
    pub fn sources(&mut self) -> impl Iterator<Item = (Source, PollFd<'_>)> {
        self.workers.flush();
        let controller = self.reporters.controller();
        controller.flush();
        sources::all(
            controller,
            &self.leases,
            &self.host.driver,
            &self.workers,
            &self.awaited,
        )
    }

    /// When to call [`Self::on_time`] at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        let left =
            |time: f64| Duration::try_from_secs_f64((time - self.reporters.now()).max(0.0)).ok();
        let ledger = self.leases.deadline(self.scheduler.has_idle_leases());
        let others = [ledger, self.host.deadline(), self.awaited.deadline()]
            .into_iter()
            .flatten();
        let others = others.map(|time| time.saturating_duration_since(Instant::now()));
        others.chain(self.scheduler.deadline().and_then(left)).min()
    }

    pub fn on_ready(&mut self, source: Source) {
        match source {
            Source::Controller => self.read_controller(),
            Source::Ledger => {}
            Source::Driver if self.host.driver.read() => self.take_reading(),
            Source::Driver => {}
            Source::Console => self.workers.console.flush(),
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
        self.cancel(Event::Interrupt);
        self.execute_all();
    }

    /// Call after every wait.
    pub fn on_time(&mut self) {
        if self.leases.should_ask_again() {
            self.schedule(Event::LedgerChanged);
        }
        if self.scheduler.has_idle_leases() {
            self.look_at_waiters();
        }
        if self.host.driver.on_time() {
            self.take_reading();
        }
        self.look_at_memory();
        self.execute_all();
        for id in self.awaited.exits(&mut self.host.driver) {
            if let Some(worker) = self.workers.try_remove(id, self.host.driver.pid()) {
                self.removed(id, worker);
                self.execute_all();
            }
        }
        if (self.scheduler.deadline()).is_some_and(|time| time <= self.reporters.now()) {
            self.schedule(Event::Tick);
            self.execute_all();
        }
    }

    /// What is running has its stacks taken first.
    fn cancel(&mut self, event: Event) {
        for id in self.scheduler.at_work() {
            self.workers
                .get(id)
                .into_iter()
                .for_each(|it| it.take_stacks(Cause::Cancelled));
        }
        self.schedule(event);
    }

    fn take_reading(&mut self) {
        if let Some(why) = self.host.driver.reading().stuck.clone() {
            self.emit(RunEvent::Warning(format!(
                "{why}; meanwhile nothing was known of the devices' memory and health"
            )));
        }
        for event in self.host.take_reading(&mut self.context) {
            self.schedule(event);
        }
    }

    fn look_at_waiters(&mut self) {
        if let Some(workers) = self.leases.in_the_way(&self.context.client, &self.workers) {
            self.schedule(Event::InTheWay(workers));
        }
    }

    fn look_at_memory(&mut self) {
        if let Some(memory) = self
            .host
            .memory
            .look(&self.workers, &self.context.bounds.memory)
        {
            self.schedule(Event::Memory(memory));
        }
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
                Ok(FromController::Interrupt {}) => self.cancel(Event::Interrupt),
                Ok(FromController::Kill {}) => self.cancel(Event::Kill),
                Err(error) => self.fail(&Error::io("understand the pytest plugin")(error)),
            }
        }
        if self.reporters.controller().is_closed() {
            self.schedule(Event::Kill);
        }
    }

    /// What a worker writes outside its tests is shown only under `-s`, since every worker repeats it.
    fn read_output(&mut self, id: WorkerId) {
        if let Some(state) = self.scheduler.worker_state(id) {
            let is_cut_short = state.is_stopping() && state.activity() == Activity::Start;
            let is_testing = state.activity() == Activity::Test;
            let show = is_testing || (self.options.uncaptured && !is_cut_short);
            self.workers.read_output(id, show);
        }
    }

    fn read_messages(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get(id) {
            worker.channel.fill();
        }
        while let Some(worker) = self.workers.get(id) {
            match worker.channel.take() {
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
    }

    fn on_message(&mut self, id: WorkerId, message: FromWorker) {
        if matches!(message, FromWorker::Ready { .. } | FromWorker::Finished(_)) {
            self.read_output(id);
        }
        let Some(worker) = self.workers.get(id) else {
            return;
        };
        match message {
            FromWorker::Infer(question) => worker.channel.send(&ToWorker::Inferred {
                keywords: self.context.infer(&question),
            }),
            FromWorker::Collecting { many_unmarked } => {
                self.expect(Some(EarlyStart::during_collection(many_unmarked)));
            }
            FromWorker::Collected(listing) => self.collection.listing = Some((id, listing)),
            FromWorker::Loaded {} => worker.seen.is_ahead = false,
            FromWorker::Settled { snapshot, is_ready } => self.settled(id, snapshot, is_ready),
            FromWorker::Forked { keeper } => worker.process.set_root_pid(keeper),
            FromWorker::Seen(seen) => self.check_fork(id, &seen),
            FromWorker::Ready { pid, missed } => {
                worker.seen.pid = Some(pid);
                worker
                    .local_pid()
                    .into_iter()
                    .for_each(resources::offer_to_oom_killer);
                self.judge.ready(worker);
                self.workers.ready(id);
                let method = self.options.launch.method;
                if let Some(news) = missed.and_then(|it| forking::missed_imports(&it, method)) {
                    self.announce(news);
                }
                self.emit(RunEvent::WorkerReady(id));
                self.schedule(Event::Ready(id));
                self.look_at_memory();
                if let Some((_, listing)) = self.collection.listing.as_ref().filter(|it| it.0 == id)
                {
                    match suite::needs_capabilities(listing, &self.context) {
                        true => self.collection.probing_since = Some(Instant::now()),
                        false => self.plan(),
                    }
                }
            }
            FromWorker::Next {} => {
                self.look_at_waiters();
                self.schedule(Event::AsksNext(id));
            }
            FromWorker::Finished(finished) => {
                self.awaited
                    .add_attempt(id, worker, finished, &self.host.driver);
                self.schedule(Event::Asking(id));
            }
            FromWorker::Answers(answers) => self.awaited.add_answers(id, answers),
            FromWorker::Failing(failing) => {
                worker.seen.failing.get_or_insert(failing);
                self.schedule(Event::Failing(id));
            }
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

    fn finished(&mut self, id: WorkerId, finished: Finished) {
        let Some((worker, state)) = self.workers.get(id).zip(self.scheduler.worker_state(id))
        else {
            return;
        };
        let is_unanswered = finished.answers.is_none();
        if let Some(mut ending) =
            self.judge
                .finished(worker, state, finished, &mut self.host, &self.context)
        {
            ending.replace_worker |= is_unanswered;
            self.check_room(ending);
            self.schedule(Event::Finished(id, ending));
        }
    }

    /// The test keeps its verdict. A worker that only waited for the driver goes on.
    fn unanswered(&mut self, id: WorkerId, deadline: Deadline) {
        let Some(finished) = self.awaited.take(id) else {
            return;
        };
        let test = self.workers.get(id).and_then(|it| it.last_test());
        let hung_after = test.filter(|_| finished.answers.is_none());
        self.finished(id, finished);
        if let Some(test) = hung_after {
            self.emit(RunEvent::Warning(format!(
                "{} left work pending on its device, which did not end in {}, so its worker was replaced",
                self.judge.suite().id(test),
                Timeout::from_seconds(deadline.seconds)
            )));
            self.schedule(Event::Discard(id));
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

    fn plan(&mut self) {
        if let Some((collector, listing)) = self.collection.listing.take() {
            (self.queue_suite(collector, listing)).unwrap_or_else(|error| self.fail(&error));
        }
    }

    fn queue_suite(&mut self, collector: WorkerId, mut listing: Listing) -> Result<(), Error> {
        if self.scheduler.may_collect_again() && self.judge.lacked_memory(&listing, &self.context) {
            self.schedule(Event::CollectAgain);
            return Ok(());
        }
        if let Some(taken) = collection::take_shard(&mut listing, self.options, &self.context)? {
            self.emit(taken);
        }
        self.workers.set_inert(&listing.inert);
        let history = std::mem::take(&mut self.collection.history);
        let collected =
            self.judge
                .plan((collector, listing), &history, self.options, &self.context)?;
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
        // One that died while its frameworks were asked has crashed in its test.
        if let Some(finished) = self.awaited.take(id).filter(|it| it.answers.is_some()) {
            self.finished(id, finished);
        }
        let state = self.scheduler.worker_state(id);
        let was_at_work = matches!(state, Some(WorkerState::Starting | WorkerState::Running(_)));
        self.awaited.add_exit(id, was_at_work);
    }

    fn removed(&mut self, id: WorkerId, mut worker: Exited) {
        self.awaited.forget(id);
        worker.was_killed_for_memory =
            worker.met_sigkill() && self.host.memory.claim_kill(&self.context.bounds.memory);
        let Some(state) = self.scheduler.worker_state(id) else {
            return;
        };
        let (killed, is_idle) = (worker.was_killed(), state.activity() == Activity::Nothing);
        let kept = if worker.is_stuck() {
            worker.leased.clone()
        } else {
            Vec::new()
        };
        let ending = self.judge.exited(id, worker, state, &self.context);
        if !is_idle {
            self.check_room(ending);
        }
        self.schedule(Event::Exited {
            worker: id,
            killed,
            ending,
        });
        for device in kept {
            let evidence = Evidence::StuckProcess;
            self.schedule(Event::Withdraw { device, evidence });
        }
    }

    /// Also takes up what has waited for the driver.
    fn execute_all(&mut self) {
        loop {
            self.emit_judged();
            let driver = &mut self.host.driver;
            let is_probed =
                |since: &mut Instant| driver.has_answered(Question::Capabilities, *since);
            if let Some(command) = self.scheduler.next_command() {
                self.execute(command);
            } else if self.collection.probing_since.take_if(is_probed).is_some() {
                self.plan();
            } else if let Some((id, finished)) = self.awaited.take_ready(driver) {
                self.finished(id, finished);
            } else if let Some(request) = self.leases.take_ready(&self.context.client, driver) {
                self.request_lease(&request);
            } else {
                return;
            }
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::RequestLease(request) => self.leases.open(request),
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
            Command::Exit(attempt) => self.judge.exit_at(attempt),
            Command::Unfit(test) => self.judge.unfit(test),
            Command::CutShort(attempt) => self
                .judge
                .discarded(attempt, "its device was withdrawn".into()),
            Command::TimedOut(id, deadline) => {
                self.workers
                    .get(id)
                    .into_iter()
                    .for_each(|it| it.take_stacks(Cause::Overdue(deadline)));
                self.workers.kill(id);
            }
            Command::Unanswered(id, deadline) => self.unanswered(id, deadline),
            Command::Abandon(id) => {
                if let Some(worker) = self.workers.remove(id, None) {
                    self.removed(id, worker);
                }
            }
            other => {
                let run = (&self.workers, &self.judge, &self.host);
                notices::of(other, run, &self.context)
                    .into_iter()
                    .for_each(|it| self.emit(it));
            }
        }
    }

    fn request_lease(&mut self, request: &LeaseRequest) {
        let queue = request.queue;
        match self
            .leases
            .request(&self.context.client, request, &mut self.workers, &self.host)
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
