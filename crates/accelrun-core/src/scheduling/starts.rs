//! Which worker to start next. A start costs seconds, so each one must pay for itself.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::event::{Command, HostMemory, LeaseRequest};
use super::ids::{QueueId, WorkerId};
use super::kind::Turn;
use super::leases;
use super::limits::Limits;
use super::memory::MemoryBound;
use super::outlook::{Forecast, Outlook};
use super::sharing;
use super::situation::{Demand, Situation};
use super::worker::{Worker, WorkerState};
use super::workers::Workers;
use crate::allocation::allocator::Ask;

/// A postponed start is reconsidered after one start's time, and after at least this many seconds.
const SHORTEST_WAIT: f64 = 0.05;
/// How many workers in a row are replaced if a signal ends them as they start, which may be bad
/// luck.
const MAX_KILLED_STARTS: usize = 2;
/// Before a worker yields to another job, it works for this many times its start, and for at least
/// [`SHORTEST_TURN`] seconds. Two runs would otherwise spend their time starting workers.
const TURN_IN_STARTS: f64 = 3.0;
const SHORTEST_TURN: f64 = 1.0;
/// A starting worker keeps its first test if it is expected within this many seconds.
const NEARLY_READY: f64 = 0.2;

/// Where a queue stands with the host's ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Request {
    Open { adopt: Option<WorkerId> },
    Refused,
    MayRetry,
}

/// A number of workers to start for a queue before the suite is known, from a given time on.
#[derive(Debug, Clone, Copy)]
struct Expectation {
    queue: QueueId,
    workers: usize,
    from: f64,
}

#[derive(Debug, Default)]
pub struct Starts {
    /// How long a worker takes to become ready.
    seconds: f64,
    /// When the collector took its snapshot, which is where a forked worker begins.
    snapshot_at: Option<f64>,
    /// A queue that has at most one worker, and until when.
    single: Option<(QueueId, f64)>,
    killed_in_a_row: usize,
    /// Workers to start before the suite is known.
    expected: Option<Expectation>,
    requests: BTreeMap<QueueId, Request>,
    /// The limit on a queue's workers, after a start has failed while others worked.
    max_workers: BTreeMap<QueueId, usize>,
    /// Queues in which a worker has called `pytest.exit`.
    exits: BTreeSet<QueueId>,
    last_first_attempt: f64,
    memory: MemoryBound,
    /// Queues for which only a device that may be bad is free.
    may_use_suspects: BTreeSet<QueueId>,
    /// Queues with shared fixtures for which a start did not pay, and until when that decision
    /// stands.
    postponed: BTreeMap<QueueId, f64>,
    deadline: Option<f64>,
}

impl Starts {
    pub fn expect(&mut self, queue: QueueId, workers: usize, from: f64) {
        // A later guess never delays an earlier one's start.
        let earlier = self.expected.map(|expected| expected.from);
        self.expected = Some(Expectation {
            queue,
            workers,
            from: earlier.map_or(from, |earlier| earlier.min(from)),
        });
    }

    pub fn expect_nothing(&mut self) {
        self.expected = None;
    }

    pub fn snapshot_taken(&mut self, at: f64) {
        self.snapshot_at = Some(at);
    }

    pub fn limit_to_one(&mut self, queue: QueueId, until: f64) {
        self.single = Some((queue, until));
    }

    pub fn record_start(&mut self, seconds: f64, now: f64, is_collector: bool) {
        self.killed_in_a_row = 0;
        self.seconds = match is_collector {
            true => self.snapshot_at.map_or(seconds, |at| now - at),
            false => (self.seconds + seconds) / 2.0,
        };
    }

    /// Whether to try again after a worker was killed while it started.
    pub fn retry_killed_start(&mut self) -> bool {
        self.killed_in_a_row += 1;
        self.killed_in_a_row <= MAX_KILLED_STARTS
    }

    pub fn limit(&mut self, queue: QueueId, workers: usize) {
        let max = self.max_workers.entry(queue).or_insert(workers);
        *max = workers.min(*max);
    }

    /// Updates the memory bound, and retires the workers that have grown too large. Returns the
    /// bound to report, if the run has more workers than it allows.
    pub fn update_memory(
        &mut self,
        memory: &HostMemory,
        workers: &mut Workers,
        limits: &Limits,
    ) -> Option<Command> {
        for id in self.memory.update(memory, workers) {
            workers[id].retire_after_steps();
        }
        let are_too_many = workers.serving_count() > self.room_in_memory(limits);
        are_too_many.then(|| self.memory.take_unreported().map(Command::Bounded))?
    }

    /// How many workers the host's memory has room for. A number that the user chose stands.
    pub fn room_in_memory(&self, limits: &Limits) -> usize {
        match limits.exact {
            true => usize::MAX,
            false => self.memory.workers(),
        }
    }

    /// Whether a queue has asked the ledger for a lease, so that this run's workers are not in its way.
    pub fn has_asked(&self, queue: QueueId) -> bool {
        self.requests.contains_key(&queue)
    }

    /// Notes a `pytest.exit` in a queue's worker. Returns false from the second on, since each test
    /// would cost a start.
    pub fn is_first_exit(&mut self, queue: QueueId) -> bool {
        self.exits.insert(queue)
    }

    pub fn first_attempt_began(&mut self, now: f64) {
        self.last_first_attempt = now;
    }

    /// How long a worker takes to become ready.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// How long a worker works before it yields to another job. Its successor would repeat its
    /// start, and the set-ups of its shared fixtures.
    pub fn turn_seconds(&self, setup_seconds: f64) -> f64 {
        (TURN_IN_STARTS * (self.seconds + setup_seconds)).max(SHORTEST_TURN)
    }

    pub fn is_far_from_ready(&self, worker: &Worker, now: f64) -> bool {
        *worker.state() == WorkerState::Starting
            && worker.started() + self.seconds - now > NEARLY_READY
    }

    /// When a postponed start is to be reconsidered.
    pub fn deadline(&self) -> Option<f64> {
        self.deadline
    }

    pub fn awaits_answer(&self) -> bool {
        let is_open = |request| matches!(request, &Request::Open { .. });
        self.requests.values().any(is_open)
    }

    /// Closes a granted request. Returns the worker that is to adopt the lease, if there is one.
    pub fn granted(&mut self, queue: QueueId) -> Option<WorkerId> {
        match self.requests.remove(&queue)? {
            Request::Open { adopt } => adopt,
            Request::Refused | Request::MayRetry => None,
        }
    }

    /// Closes a refused request. Returns the worker that was to adopt the lease, if there is one.
    /// That worker is dismissed, and a lease is then asked for in the usual way.
    pub fn refused(&mut self, queue: QueueId) -> Option<WorkerId> {
        let adopt = self.granted(queue);
        let next = adopt.map_or(Request::Refused, |_| Request::MayRetry);
        self.requests.insert(queue, next);
        adopt
    }

    /// Lets a refused queue ask again, now for suspect devices too. Returns false if it already
    /// has.
    pub fn allow_suspect_devices(&mut self, queue: QueueId) -> bool {
        let is_new = self.may_use_suspects.insert(queue);
        if is_new {
            self.requests.insert(queue, Request::MayRetry);
        }
        is_new
    }

    pub fn ledger_changed(&mut self) {
        for request in self.requests.values_mut() {
            if *request == Request::Refused {
                *request = Request::MayRetry;
            }
        }
    }

    /// The next lease to ask for, or request to cancel. Leases are asked for one at a time, since
    /// each answer changes what fits.
    /// `suspects` are the indices of devices that may be bad. Only a lease that needs them gets them.
    pub fn next(&mut self, run: &Situation, suspects: &[usize]) -> Option<Command> {
        self.deadline = None;
        let mut queues: Vec<QueueId> = run.queues.iter().map(|(id, _)| id).collect();
        queues.sort_by_key(|&queue| priority(queue, run));
        let turn = current_turn(run);
        let is_waiting = |&queue: &QueueId| {
            let kind = run.queues[queue].kind();
            let is_served = run.workers.serving(queue).any(|it| it.lease().is_some());
            let is_due = kind.has_priority || turn.is_none_or(|turn| kind.turn <= turn);
            goes_ahead(queue, run) && is_due && !is_served && !self.has_asked(queue)
        };
        let must_yield = run.demand == Demand::Queued && queues.iter().any(is_waiting);
        for queue in queues {
            let adopt = adoptable(queue, run);
            let may_start = is_allowed_to_start(queue, turn, adopt, run)
                && (!must_yield || goes_ahead(queue, run));
            let ask = may_start
                .then(|| self.wanted_lease(queue, adopt.is_some(), suspects, run))
                .flatten();
            match (ask, self.requests.get(&queue)) {
                (None, None) | (Some(_), Some(Request::Refused)) => {}
                (None, Some(_)) => {
                    self.requests.remove(&queue);
                    return Some(Command::CancelRequest(queue));
                }
                (Some(_), _)
                    if adopt.is_none() && run.workers.len() >= self.room_in_memory(run.limits) =>
                {
                    let cancel = self
                        .requests
                        .remove(&queue)
                        .map(|_| Command::CancelRequest(queue));
                    if let Some(command) =
                        cancel.or_else(|| self.memory.take_unreported().map(Command::Bounded))
                    {
                        return Some(command);
                    }
                }
                (Some(ask), _) => {
                    self.requests.insert(queue, Request::Open { adopt });
                    let is_guess = run.demand == Demand::Expected && !run.workers.is_empty();
                    let is_served = run.workers.serving(queue).any(|w| w.lease().is_some());
                    return Some(Command::RequestLease(LeaseRequest {
                        queue,
                        ask,
                        shape: run.shapes.shape(run.queues[queue].kind().shape).clone(),
                        adopt,
                        wait: !is_guess && !is_served,
                    }));
                }
            }
        }
        None
    }

    fn wanted_lease(
        &mut self,
        queue: QueueId,
        adopting: bool,
        suspects: &[usize],
        run: &Situation,
    ) -> Option<Ask> {
        let max = match (run.demand, self.expected) {
            (Demand::Expected, Some(expected)) if expected.queue == queue => {
                if run.now < expected.from {
                    self.deadline = Some(expected.from);
                    return None;
                }
                Some(expected.workers)
            }
            (Demand::Urgent, _) if run.queues[queue].has_urgent() => None,
            (Demand::Queued, _) if !run.queues[queue].is_empty() => {
                self.max_workers.get(&queue).copied()
            }
            _ => return None,
        };
        if (!adopting && !has_room(queue, run))
            || max.is_some_and(|max| run.workers.serving(queue).count() >= max)
        {
            return None;
        }
        // A worker's imports may take memory, which the collector may still hold without a lease.
        let shape = run.shapes.shape(run.queues[queue].kind().shape);
        let is_whole = !shape.is_share() && shape.width() > 0 && run.demand != Demand::Expected;
        if is_whole && !adopting && run.workers.may_use_unleased_devices() {
            return None;
        }
        let avoided = match self.may_use_suspects.contains(&queue) {
            true => &[],
            false => suspects,
        };
        let ask = leases::ask_for(queue, adopting, avoided, run)?;
        if run.demand == Demand::Queued && !adopting {
            // Costing the fixtures of a long queue is too slow to do after every test.
            let is_served = run.workers.serving(queue).next().is_some();
            let is_recent = |&until: &f64| is_served && run.now < until;
            if self.postponed.get(&queue).is_some_and(is_recent) || !self.pays(queue, run) {
                let until = self.postponed.remove(&queue).filter(is_recent);
                if run.queues[queue].has_fixtures() {
                    self.postponed
                        .insert(queue, until.unwrap_or(run.now + SHORTEST_WAIT));
                }
                self.deadline = Some(run.now + self.seconds.max(SHORTEST_WAIT));
                return None;
            }
        }
        Some(ask)
    }

    /// A start pays if the other workers would still have tests to begin when it is ready, and if
    /// it would take some of those.
    fn pays(&self, id: QueueId, run: &Situation) -> bool {
        let queue = &run.queues[id];
        if !queue.has_first_attempts()
            && !queue.kind().has_priority
            && self.more_retries_may_come(id, run)
        {
            return false;
        }
        let is_served = run.workers.serving(id).next().is_some();
        let is_single = |(single, until)| single == id && run.now < until;
        if self.single.is_some_and(is_single) && run.workers.iter().any(|it| it.queue() == id) {
            return false;
        }
        if !is_served || queue.kind().fresh {
            return true;
        }
        let is_timed = queue.pace().is_some() && !run.limits.exact;
        if !is_timed && !queue.has_fixtures() {
            return true;
        }
        let outlook = Outlook::of(id, None, self.seconds, run);
        let spare = |worker: &Forecast| (self.seconds - worker.free_in).max(0.0);
        let is_enough = || outlook.work(queue) > outlook.others.values().map(spare).sum();
        (!is_timed || is_enough())
            && (!queue.has_fixtures() || sharing::by_cost(queue, &outlook).is_some())
    }

    /// Whether to wait for further retries. They are gathered into one round, and not served one by
    /// one as they turn up. The round does not wait for a long last test.
    fn more_retries_may_come(&self, id: QueueId, run: &Situation) -> bool {
        let recent = run.now - self.last_first_attempt < self.seconds;
        run.queues.have_first_attempts_before(run.queues[id].kind())
            || (recent && run.workers.any_runs_first_attempt())
    }
}

/// Whether the limit on workers allows one more. A limit that the user chose counts gangs, and the
/// host's own limit counts their ranks, which each need a core.
fn has_room(queue: QueueId, run: &Situation) -> bool {
    let processes = |queue: QueueId| match run.limits.exact {
        true => 1,
        false => run.shapes.processes(run.queues[queue].kind().shape),
    };
    let running: usize = run.workers.iter().map(|it| processes(it.queue())).sum();
    running == 0 || running + processes(queue) <= run.limits.workers
}

/// Whether no other queue may take the room that this one waits for.
fn goes_ahead(id: QueueId, run: &Situation) -> bool {
    let queue = &run.queues[id];
    (queue.kind().has_priority || queue.goes_first()) && !queue.is_empty()
}

/// The key by which queues are served. Wide and large work goes first, since it is the hardest to
/// fit in later.
fn priority(id: QueueId, run: &Situation) -> impl Ord + use<> {
    let queue = &run.queues[id];
    let shape = run.shapes.shape(queue.kind().shape);
    let size = (
        shape.width() > 0,
        shape.amount,
        shape.width(),
        Reverse(shape.eligible.len()),
    );
    let is_retries = !queue.has_first_attempts();
    (
        !queue.has_urgent(),
        !queue.kind().has_priority,
        !queue.goes_first(),
        is_retries,
        queue.kind().alone,
        Reverse(size),
        id,
    )
}

/// The earliest turn that still has work, or a worker.
fn current_turn(run: &Situation) -> Option<Turn> {
    let queued = run.queues.iter().filter(|(_, queue)| !queue.is_empty());
    let served = run.workers.iter().filter(|worker| worker.lease().is_some());
    let queues = queued.map(|(id, _)| id).chain(served.map(Worker::queue));
    queues.map(|id| run.queues[id].kind().turn).min()
}

/// Whether `last`, `alone` and the collected order let a worker of this queue start now.
fn is_allowed_to_start(
    id: QueueId,
    turn: Option<Turn>,
    adopt: Option<WorkerId>,
    run: &Situation,
) -> bool {
    let kind = run.queues[id].kind();
    let is_due = run.demand == Demand::Urgent
        || kind.has_priority
        || turn.is_none_or(|turn| kind.turn <= turn);
    let mut others = run.workers.iter().filter(|other| Some(other.id()) != adopt);
    is_due && others.all(|other| !kind.alone && !run.queues[other.queue()].kind().alone)
}

/// The collector, if it can stay as a warm worker of this queue. It can if the queue's lease covers
/// all that it sees.
fn adoptable(queue: QueueId, run: &Situation) -> Option<WorkerId> {
    let collector = run.workers.unleased()?;
    let width = run.shapes.shape(run.queues[queue].kind().shape).width();
    let fits = collector.queue() == queue && collector.can_adopt_lease_of(width);
    (fits && run.demand != Demand::Expected).then_some(collector.id())
}
