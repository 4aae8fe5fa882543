//! The scheduler: a state machine that takes events and gives commands.
//!
//! Workers pull. Each is told its next test as late as pytest allows, when it begins to tear the
//! current one down, so that no test waits behind a long one while another worker is idle.

mod attempts;
mod endings;
mod feed;
mod lane;
mod protocol;
pub mod simulate;
mod starts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::attempts::{Attempts, Retry};
use self::lane::{Asking, Batch, Lane, Step, Unit};
pub use self::protocol::*;
use crate::allocation::allocator::{Claim, Load};
use crate::scheduling::history::Escalation;
use crate::scheduling::plan::{self, ShapeId, Shapes, Test};

pub const COLLECTOR: WorkerId = WorkerId(0);
/// Every test takes some time, which also makes batches split evenly among very short ones.
const LEAST_SECONDS: f64 = 0.001;

#[derive(Debug, Clone, Copy)]
enum State {
    Starting,
    Idle,
    Running {
        step: Step,
        attempt: AttemptId,
        since: f64,
        told_last: bool,
    },
    Leaving,
}

#[derive(Debug)]
struct Worker {
    slot: usize,
    lane: LaneId,
    /// `None` for a collector that books nothing.
    claims: Option<Vec<Claim>>,
    state: State,
    started: f64,
    /// When it began its first test.
    working_since: Option<f64>,
    /// Steps that it has committed to: the rest of a group, and the test that it was told is next.
    steps: VecDeque<Step>,
    batch: Batch,
    in_the_way: bool,
    /// The last tests that it ran, the latest first.
    recent: VecDeque<usize>,
}

/// A `--dist` group. Its second attempts wait until it has run to its end, and then run it again.
#[derive(Debug)]
struct Group {
    tests: Vec<usize>,
    steps_left: usize,
    retries: Vec<(Retry, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Collecting,
    Running,
    Stopping,
}

pub struct Scheduler {
    shapes: Shapes,
    limits: Limits,
    phase: Phase,
    now: f64,
    commands: VecDeque<Command>,
    lanes: Vec<Lane>,
    workers: BTreeMap<WorkerId, Worker>,
    workers_started: usize,
    /// This run's own leases. Other jobs' are the ledger's business.
    load: Load,
    /// The lease that was asked for and not yet answered.
    asked: Option<(LaneId, Option<WorkerId>)>,
    /// Something happened that may call for another worker.
    review: bool,
    deadline: Option<f64>,
    /// Workers to start for this lane before the suite is known.
    expected: Option<(LaneId, usize)>,
    /// How long a worker takes to become ready.
    start_seconds: f64,
    killed_starts: usize,
    attempts: Attempts,
    attempts_begun: usize,
    estimates: Vec<f64>,
    /// Whether the estimates come from history.
    informed: bool,
    family_of: Vec<usize>,
    /// Workers can start sooner if they know which families they need.
    names_families: bool,
    group_of: Vec<Option<usize>>,
    groups: Vec<Group>,
    /// For a test that met a poisoned context: those that ran before it in that worker.
    preludes: BTreeMap<usize, Vec<usize>>,
    /// When the last first attempt began.
    firsts_begun: f64,
    /// Tests whose failure is being checked while `--maxfail` waits for the answer.
    undecided: BTreeSet<usize>,
    failures: usize,
}

impl Scheduler {
    /// Begins a run by starting the collector, which sees the whole pool.
    pub fn new(shapes: Shapes, limits: Limits) -> Self {
        let mut scheduler = Self {
            shapes,
            limits: Limits {
                workers: limits.workers.max(1),
                ..limits
            },
            phase: Phase::Collecting,
            now: 0.0,
            commands: VecDeque::new(),
            lanes: Vec::new(),
            workers: BTreeMap::new(),
            workers_started: 0,
            load: Load::default(),
            asked: None,
            review: true,
            deadline: None,
            expected: None,
            start_seconds: 0.0,
            killed_starts: 0,
            attempts: Attempts::default(),
            attempts_begun: 0,
            estimates: Vec::new(),
            informed: false,
            family_of: Vec::new(),
            names_families: false,
            group_of: Vec::new(),
            groups: Vec::new(),
            preludes: BTreeMap::new(),
            firsts_begun: 0.0,
            undecided: BTreeSet::new(),
            failures: 0,
        };
        scheduler.start_collector();
        scheduler
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub fn shapes_mut(&mut self) -> &mut Shapes {
        &mut self.shapes
    }

    /// Takes the suite, once the collector is ready. `failures` have been counted already.
    pub fn load(&mut self, now: f64, tests: &[Test], failures: usize) {
        if self.phase != Phase::Collecting {
            return;
        }
        (self.now, self.phase, self.expected) = (now, Phase::Running, None);
        let known = |test: &Test| Some(test.history?.seconds).filter(|s| (0.0..1e7).contains(s));
        let (count, sum) = tests
            .iter()
            .filter_map(known)
            .fold((0, 0.0), |(n, sum), s| (n + 1, sum + s));
        self.informed = 2 * count > tests.len();
        let usual = if count > 0 { sum / count as f64 } else { 1.0 };
        for test in tests {
            let remembered = test.history.filter(|_| test.guessed);
            self.attempts.add(
                test.guessed,
                remembered.map_or(Escalation::Own, |entry| entry.width),
            );
            self.estimates
                .push(known(test).unwrap_or(usual).max(LEAST_SECONDS));
        }
        self.group_of = vec![None; tests.len()];
        self.family_of = tests.iter().map(|test| test.family).collect();
        let mut units: BTreeMap<LaneId, Vec<(usize, Unit)>> = BTreeMap::new();
        for job in plan::jobs(tests, &mut self.shapes) {
            let lane = self.lane(job.shape, false);
            self.lanes[lane.0].firsts += job.tests.len();
            self.lanes[lane.0]
                .families
                .extend(job.tests.iter().map(|&test| tests[test].family));
            let steps = job.tests.iter().map(|&test| Step { test, counts: true });
            let unit = self.unit(steps.collect(), false);
            units
                .entry(lane)
                .or_default()
                .push((tests[job.tests[0]].family, unit));
            if job.tests.len() > 1 {
                for &test in &job.tests {
                    self.group_of[test] = Some(self.groups.len());
                }
                self.groups.push(Group {
                    steps_left: job.tests.len(),
                    tests: job.tests,
                    retries: Vec::new(),
                });
            }
        }
        for (lane, units) in units {
            let workers = self.room_for(lane);
            let reorder = self.informed && workers > 1 && !self.limits.keep_order;
            self.lanes[lane.0].fill(units, reorder.then_some(workers));
        }
        self.count_failures(failures);
        self.assign_early_workers();
        self.handle(now, Event::HostChanged);
        self.review = true;
    }

    pub fn handle(&mut self, now: f64, event: Event) {
        self.now = now;
        match event {
            Event::Granted(claims) => self.granted(claims),
            Event::Refused => self.refused(),
            Event::HostChanged => {
                for lane in self
                    .lanes
                    .iter_mut()
                    .filter(|lane| lane.asking == Asking::Refused)
                {
                    lane.asking = Asking::MayRetry;
                    self.review = true;
                }
            }
            Event::InTheWay(ids) => {
                for (id, worker) in &mut self.workers {
                    worker.in_the_way = ids.contains(id);
                }
            }
            Event::Ready(id) => self.ready(id),
            Event::AsksNext(id) => self.answer_next(id),
            Event::Finished(id, ending) => self.finished(id, ending),
            Event::Exited {
                worker,
                killed,
                failures,
            } => self.exited(worker, killed, failures),
            Event::Stop => self.stop(),
            Event::Interrupt => self.interrupt(),
            Event::Tick => self.review = true,
        }
    }

    /// Call until it gives `None` after each event.
    pub fn next_command(&mut self) -> Option<Command> {
        if self.commands.is_empty() && self.review && self.asked.is_none() {
            self.review_starts();
        }
        self.commands.pop_front()
    }

    /// When to send [`Event::Tick`], if nothing else happens.
    pub fn deadline(&self) -> Option<f64> {
        self.deadline
    }

    pub fn is_done(&self) -> bool {
        let idle = self.phase == Phase::Running && self.lanes.iter().all(|lane| lane.units == 0);
        self.workers.is_empty()
            && self.commands.is_empty()
            && (idle || self.phase == Phase::Stopping)
    }

    pub fn is_collecting(&self) -> bool {
        self.phase == Phase::Collecting
    }

    /// The run was stopped, so tests without a verdict are to be expected.
    pub fn was_stopped(&self) -> bool {
        self.phase == Phase::Stopping
    }

    fn lane(&mut self, shape: ShapeId, fresh: bool) -> LaneId {
        let found = self
            .lanes
            .iter()
            .position(|lane| lane.shape == shape && lane.fresh == fresh && !lane.sealed);
        LaneId(found.unwrap_or_else(|| {
            self.lanes.push(Lane::new(shape, fresh));
            self.lanes.len() - 1
        }))
    }

    fn unit(&self, steps: Vec<Step>, urgent: bool) -> Unit {
        let seconds = steps.iter().map(|step| self.estimates[step.test]).sum();
        Unit {
            steps,
            seconds,
            urgent,
        }
    }
}
