//! The scheduler: it passes each event to the components that it concerns, and gathers commands.

use std::collections::{BTreeSet, VecDeque};

use super::aborts::AbortEffect;
use super::attempt_end::AttemptEnd;
use super::backlog::Backlog;
use super::event::{Collected, Command, EarlyStart, Event, Start};
use super::failed_starts::FailedStarts;
use super::feeder::Feeder;
use super::follow_up;
use super::ids::{COLLECTOR, QueueId, TestId, WorkerId};
use super::leases;
use super::limits::Limits;
use super::phase::Phase;
use super::plan::SMALL_SECONDS;
use super::situation::Demand;
use super::starts::Starts;
use super::withdrawals::Withdrawals;
use super::worker::{Activity, Worker, WorkerState};
use super::workers::Workers;
use crate::allocation::allocator::Claim;
use crate::model::device::Pool;
use crate::model::need::Count;

pub struct Scheduler {
    limits: Limits,
    phase: Phase,
    now: f64,
    commands: VecDeque<Command>,
    /// Whether the scheduler has looked for workers to start or end since the last event.
    reviewed: bool,
    backlog: Backlog,
    workers: Workers,
    starts: Starts,
    failed_starts: FailedStarts,
    crashed: BTreeSet<TestId>,
}

impl Scheduler {
    /// Begins a run by starting the collector, which sees the whole pool.
    pub fn new(pool: Pool, limits: Limits) -> Self {
        let mut scheduler = Self {
            limits: Limits {
                workers: limits.workers.max(1),
                ..limits
            },
            phase: Phase::Collecting,
            now: 0.0,
            commands: VecDeque::new(),
            reviewed: false,
            backlog: Backlog::new(pool, limits.max_failures),
            workers: Workers::default(),
            starts: Starts::default(),
            failed_starts: FailedStarts::default(),
            crashed: BTreeSet::new(),
        };
        scheduler.start_collector();
        scheduler
    }

    /// Handles an event. `now` is in seconds since the run began.
    pub fn handle(&mut self, now: f64, event: Event) {
        (self.now, self.reviewed) = (now, false);
        let is_stale = event
            .worker()
            .is_some_and(|id| self.workers.get(id).is_none());
        match event {
            _ if is_stale => {}
            Event::ExpectUnmarked(early) => self.expect_unmarked(early),
            Event::Collected(suite) => self.queue_suite(*suite),
            Event::LeaseGranted { queue, claims } => self.granted(queue, claims),
            Event::LeaseRefused { queue, outsiders } => self.refused(queue, outsiders),
            Event::CollectAgain => self.collect_again(),
            Event::LedgerChanged => self.starts.ledger_changed(),
            Event::InTheWay(ids) => self.yield_to_other_job(ids),
            Event::Snapshot { age, is_complete } => {
                self.starts.snapshot_taken(now - age);
                self.workers.set_collector_clean(is_complete);
            }
            Event::Discard(id) => {
                (self.backlog).discard(&mut self.workers[id], now, &mut self.commands)
            }
            Event::Ready(id) => {
                if let Some(seconds) = self.workers[id].become_ready(now) {
                    self.starts
                        .record_start(seconds, now, self.workers.collector() == Some(id));
                    self.failed_starts.ready(&self.workers[id]);
                    self.feeder().feed(id);
                }
            }
            Event::AsksNext(id) => self.feeder().answer_next(id),
            Event::Fixture(id, time) => {
                self.workers[id].record_fixture(time);
                self.backlog.record_fixture(time);
            }
            Event::Failing(id) => {
                let plan = self.backlog.plan();
                self.workers[id].expect_rerun(|test| plan.traits(test).reruns, now);
            }
            Event::RankFailed(id) => self.workers[id].note_failed_rank(now),
            Event::InputSent(id) => self.workers[id].expect_start(now),
            Event::Asking(id) => self.workers[id].expect_answers(now),
            Event::Finished(id, ending) => follow_up::attempt(&mut self.feeder(), id, ending),
            Event::Aborted(id) => {
                self.workers[id].stop(now);
                self.interrupt();
            }
            Event::Exiting(id) => self.workers[id].expect_exit(now),
            Event::WaitsToCleanUp(id) => self.workers[id].wait_to_clean_up(),
            Event::Exited {
                worker,
                killed,
                ending,
            } => self.exited(worker, killed, ending),
            Event::Withdraw { device, evidence } => self.withdrawals().withdraw(device, evidence),
            Event::Memory(memory) => {
                let bound = self
                    .starts
                    .update_memory(&memory, &mut self.workers, &self.limits);
                self.commands.extend(bound);
            }
            Event::Stop => self.phase = Phase::Stopping,
            Event::Interrupt => self.interrupt(),
            Event::Kill => {
                self.interrupt();
                for id in self.workers.ids(|_| true) {
                    self.workers[id].stop(now);
                    self.commands.push_back(self.workers[id].kill(now));
                }
            }
            Event::Tick => self.commands.extend(self.workers.tick(now)),
        }
        let was_stopped = self.was_stopped();
        self.withdrawals().follow_up(was_stopped);
    }

    /// The next command to carry out. After each event, call this until it returns `None`.
    pub fn next_command(&mut self) -> Option<Command> {
        if self.commands.is_empty() && !self.reviewed && !self.starts.awaits_answer() {
            self.review();
        }
        self.commands.pop_front()
    }

    /// When to send [`Event::Tick`], if nothing else happens.
    pub fn deadline(&self) -> Option<f64> {
        let deadlines = [self.starts.deadline(), self.workers.deadline()];
        deadlines.into_iter().flatten().reduce(f64::min)
    }

    pub fn worker_state(&self, id: WorkerId) -> Option<&WorkerState> {
        self.workers.get(id).map(Worker::state)
    }

    /// What a worker's request to end the run leads to. `is_exit` is true for `pytest.exit` and
    /// usage errors, which a suite may raise for too few devices.
    pub fn classify_abort(&self, id: WorkerId, is_exit: bool) -> AbortEffect {
        AbortEffect::of(self.worker_state(id), is_exit, self.is_collecting())
    }

    pub fn was_collector(&self, id: WorkerId) -> bool {
        self.workers.collector() == Some(id)
    }

    /// Whether other workers may have taken the memory that the collector lacked.
    pub fn may_collect_again(&self) -> bool {
        self.is_collecting() && self.workers.started_early()
    }

    pub fn is_done(&self) -> bool {
        let has_work = self.is_collecting() || !self.backlog.queues().are_empty();
        let is_quiet = self.commands.is_empty() && !self.starts.awaits_answer();
        self.workers.is_empty() && is_quiet && (self.was_stopped() || !has_work)
    }

    /// The workers that run a test, or that list the suite.
    pub fn at_work(&self) -> Vec<WorkerId> {
        self.workers.ids(Worker::is_at_work)
    }

    /// Whether a worker holds a lease and has nothing to do, so that [`Event::InTheWay`] matters now.
    pub fn has_idle_leases(&self) -> bool {
        self.workers
            .iter()
            .any(|worker| worker.holds_idle_lease(self.is_collecting()))
    }

    pub fn has_queued_tests(&self) -> bool {
        !self.was_stopped() && !self.backlog.queues().are_empty()
    }

    pub fn is_collecting(&self) -> bool {
        self.phase == Phase::Collecting
    }

    /// Whether some tests may have been left without a verdict.
    pub fn ended_early(&self) -> bool {
        self.was_stopped() || self.backlog.retries().is_cut_off()
    }

    pub fn was_stopped(&self) -> bool {
        self.phase.is_stopped(self.backlog.failure_limit())
    }

    fn suspect_devices(&self) -> Vec<usize> {
        let by_tests = self.backlog.retries().suspect_devices();
        by_tests
            .chain(self.failed_starts.suspect_devices())
            .collect()
    }

    fn is_restarting(&self) -> bool {
        self.workers.collector().is_none() && !self.backlog.shapes().pool().has_exclusive()
    }

    fn start_collector(&mut self) {
        if self.backlog.shapes().pool().has_exclusive() {
            // Importing a test module may open a device, and these admit one process.
            let queue = self.backlog.open_early(&self.limits, Count::All, true);
            self.starts.expect(queue, 1, self.now);
        } else {
            let queue = self.backlog.open_early(&self.limits, Count::All, false);
            self.start(queue, None);
        }
    }

    /// Ends every worker. The next collector starts once all have gone.
    fn collect_again(&mut self) {
        self.starts.expect_nothing();
        self.workers.forget_collector();
        for id in self.workers.ids(|_| true) {
            self.feeder().dismiss(id);
        }
    }

    fn expect_unmarked(&mut self, early: EarlyStart) {
        let is_first_try = self.workers.collector() == Some(COLLECTOR);
        if self.is_collecting() && is_first_try && !self.backlog.shapes().pool().has_exclusive() {
            let devices = self.limits.default_devices;
            let queue = self.backlog.open_early(&self.limits, devices, false);
            self.starts
                .expect(queue, early.workers, self.now + early.after_seconds);
        }
    }

    fn queue_suite(&mut self, suite: Collected) {
        if !self.is_collecting() {
            return;
        }
        self.phase = Phase::Running {
            names_files: suite.wants_files,
        };
        if let Some(queue) = self.backlog.fill(suite, &self.limits, &mut self.commands) {
            self.starts.limit_to_one(queue, self.now + SMALL_SECONDS);
        }
        // Workers that were started on a guess get work now, or are ended.
        for id in self.workers.ids(|w| w.lease().is_some() && w.is_serving()) {
            self.workers[id].finish_collecting();
            let queues = self.backlog.queues();
            let is_in_the_way = !queues[self.workers[id].queue()].goes_first()
                && queues.iter().any(|(_, queue)| queue.goes_first());
            match is_in_the_way {
                true => self.feeder().dismiss(id),
                false => self.feeder().commit_or_dismiss(id),
            }
        }
        self.starts.ledger_changed();
    }

    /// Asks for one lease, if one is called for. Otherwise finds work for idle workers, or ends them.
    fn review(&mut self) {
        let demand = match self.workers.are_draining() {
            true => Demand::Nothing,
            false => self.phase.demand(self.backlog.failure_limit()),
        };
        self.drain();
        if self.is_collecting() && self.is_restarting() && self.workers.is_empty() {
            self.start_collector();
        }
        let suspects = self.suspect_devices();
        let run = self
            .backlog
            .situation(self.now, demand, &self.limits, &self.workers);
        let request = self.starts.next(&run, &suspects);
        self.commands.extend(request);
        if self.commands.is_empty() && !self.is_collecting() {
            let has_no_test = |w: &Worker| {
                w.is_serving() && w.state().activity() != Activity::Test && w.clean_up().is_none()
            };
            for id in self.workers.ids(has_no_test) {
                match self.workers[id].state() {
                    _ if self.was_stopped() => self.feeder().dismiss(id),
                    WorkerState::Collecting { .. } => self.feeder().dismiss(id),
                    _ => self.feeder().feed(id),
                }
            }
        }
        self.reviewed = self.commands.is_empty();
    }

    /// While an exit handler waits, ends each worker that is neither in a test nor collecting.
    fn drain(&mut self) {
        if self.workers.are_draining() {
            let may_end = |it: &Worker| {
                it.clean_up().is_none() && !(self.is_collecting() && self.was_collector(it.id()))
            };
            for id in self
                .workers
                .ids(|it| it.state().activity() != Activity::Test && may_end(it))
            {
                self.feeder().dismiss(id);
            }
            self.commands.extend(self.workers.begin_clean_up(self.now));
        }
    }

    /// Frees devices for another job. An idle worker ends at once, and a busy one after its test.
    fn yield_to_other_job(&mut self, ids: Vec<WorkerId>) {
        let is_idle = |worker: &Worker| {
            ids.contains(&worker.id()) && worker.holds_idle_lease(self.is_collecting())
        };
        for id in self.workers.ids(is_idle) {
            self.starts.expect_nothing();
            self.feeder().dismiss(id);
        }
        self.workers.set_in_the_way(ids);
    }

    fn feeder(&mut self) -> Feeder<'_> {
        Feeder {
            now: self.now,
            phase: self.phase,
            limits: &self.limits,
            backlog: &mut self.backlog,
            workers: &mut self.workers,
            starts: &mut self.starts,
            out: &mut self.commands,
        }
    }

    fn withdrawals(&mut self) -> Withdrawals<'_> {
        Withdrawals {
            now: self.now,
            backlog: &mut self.backlog,
            workers: &mut self.workers,
            failed_starts: &mut self.failed_starts,
            out: &mut self.commands,
        }
    }

    fn refused(&mut self, queue: QueueId, outsiders: Option<Vec<usize>>) {
        let collector = self.starts.refused(queue);
        if let Some(id) = collector.filter(|&id| self.workers.get(id).is_some()) {
            self.feeder().dismiss(id);
        }
        // While a worker lives, memory that it has not booked looks like an outsider's.
        if let Some(busy) = outsiders.filter(|_| self.workers.is_empty())
            && (self.suspect_devices().is_empty() || !self.starts.allow_suspect_devices(queue))
        {
            (self.backlog).shrink_lease(queue, busy, self.limits.min_devices, &mut self.commands);
        }
    }

    fn granted(&mut self, queue: QueueId, claims: Vec<Claim>) {
        let id = match self.starts.granted(queue) {
            // The lease has gone with the worker.
            Some(collector) if self.workers.get(collector).is_none() => return,
            Some(collector) => {
                self.workers.adopt(collector, claims);
                collector
            }
            None if self.was_stopped() || self.is_restarting() || self.workers.are_draining() => {
                return self.commands.push_back(Command::CancelRequest(queue));
            }
            None => self.start(queue, Some(claims)),
        };
        if !self.is_collecting() && self.workers[id].is_serving() {
            self.feeder().commit_or_dismiss(id);
        }
    }

    fn start(&mut self, queue: QueueId, lease: Option<Vec<Claim>>) -> WorkerId {
        let kind = self.backlog.queues()[queue].kind();
        // Closing a queue that further retries may come to would cost further starts.
        let is_complete = self.backlog.queues()[queue].has_first_attempts()
            || !(self.backlog.queues().have_first_attempts_before(kind)
                || self.workers.any_runs_first_attempt());
        if self.phase == (Phase::Running { names_files: true }) && is_complete {
            self.backlog.close(queue);
        }
        let (slot, shapes) = (self.workers.free_slot(), self.backlog.shapes());
        let devices = leases::device_order(kind.shape, lease.as_deref(), slot, shapes);
        let (peers, leased) = (
            self.backlog.room_for(queue, &self.limits),
            lease.as_ref().map(|_| queue),
        );
        let worker = self
            .workers
            .start(queue, lease, &devices, self.limits.timeouts, self.now);
        self.commands.push_back(Command::Start(Start {
            worker: worker.id(),
            is_collector: matches!(worker.state(), WorkerState::Collecting { .. }),
            slot: worker.slot(),
            shape: self.backlog.shapes().shape(kind.shape).clone(),
            is_widest: self.backlog.is_widest(queue, devices.len()),
            lease: leased,
            devices,
            peers,
            files: self.backlog.queues()[queue].files().cloned(),
        }));
        worker.id()
    }

    fn exited(&mut self, id: WorkerId, killed: bool, ending: AttemptEnd) {
        let worker = &mut self.workers[id];
        let attempt = (self.backlog).end_attempt(worker, ending, self.now, &mut self.commands);
        self.backlog.put_back(worker);
        if let Some(crashed) = attempt.filter(|_| ending.signs.crashed) {
            self.count_crash(crashed.test());
        }
        let (state, queue) = (self.workers[id].state().clone(), self.workers[id].queue());
        let may_be_its_device = state == WorkerState::Starting
            && ending.signs.hardware
            && self.failed_starts.failed(&self.workers[id]);
        let devices = self.workers[id].devices().clone();
        self.workers.remove(id);
        // A refused request now holds up the whole run, which the next refusal tells the user.
        if self.workers.is_empty() {
            self.starts.ledger_changed();
        }
        if ending.signs.killed_for_memory {
            // Workers that are exiting have held memory too, so they count.
            let others = self.workers.iter().filter(|it| it.queue() == queue);
            self.starts.limit(queue, others.count().max(1));
        }
        match state {
            _ if self.was_stopped() => {}
            _ if self.is_collecting() && self.is_restarting() => {}
            WorkerState::Collecting { .. }
                if ending.signs.device_memory && self.may_collect_again() =>
            {
                self.collect_again()
            }
            WorkerState::Collecting { .. } if self.is_collecting() => {
                self.commands.push_back(Command::CannotStart(id));
                self.phase = Phase::Stopping;
            }
            // The worker was started on a guess, and the suite may not need its kind at all.
            WorkerState::Starting if self.is_collecting() => self.starts.expect_nothing(),
            WorkerState::Starting if may_be_its_device => {}
            WorkerState::Starting if killed && self.starts.retry_killed_start() => {}
            WorkerState::Starting => {
                self.commands.push_back(Command::CannotStart(id));
                follow_up::failed_start(&mut self.feeder(), (id, devices), queue, ending);
            }
            _ => {}
        }
        // Failures that can no longer be checked are reported, unless enough have been already.
        let is_over = self.was_stopped()
            || (self.backlog.retries().is_cut_off() && self.backlog.queues().are_empty());
        if is_over && self.workers.is_empty() && !self.backlog.failure_limit().is_reached() {
            self.backlog.abandon_checks(&mut self.commands);
        }
    }

    /// Counts a crash towards the limit of restarts. A test counts once, however often its retries
    /// crash.
    fn count_crash(&mut self, test: TestId) {
        if self.crashed.insert(test) && Some(self.crashed.len() - 1) == self.limits.max_restarts {
            self.commands
                .push_back(Command::TooManyCrashes(self.crashed.len() - 1));
            self.phase = Phase::Stopping;
        }
    }

    fn interrupt(&mut self) {
        self.backlog.abandon_checks(&mut self.commands);
        self.phase = Phase::Stopping;
        self.commands.extend(self.workers.interrupt(self.now));
    }
}
