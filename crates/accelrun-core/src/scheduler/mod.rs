//! The scheduler: a state machine that takes events and gives commands.
//!
//! Workers pull. Each is told its next test as late as pytest allows, when it begins to tear the
//! current one down, so that no test waits behind a long one while another worker is idle.

mod attempts;
mod feed;
mod lane;
mod protocol;
pub mod simulate;
mod starts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::attempts::{Attempts, Ended, Judgement, Retry};
use self::lane::{Asking, Batch, Lane, Step, Unit};
pub use self::protocol::*;
use crate::allocator::{Claim, Load};
use crate::history::Width;
use crate::plan::{self, ShapeId, Shapes, Test};

pub const COLLECTOR: WorkerId = WorkerId(0);
/// A worker that a signal ends while it starts may have met bad luck. This many are replaced.
const KILLED_STARTS: usize = 2;
/// How far back the test is sought that poisoned a context unnoticed.
const PRELUDE_TESTS: usize = 20;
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
                remembered.map_or(Width::Own, |entry| entry.width),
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

    fn exited(&mut self, id: WorkerId, killed: bool, failures: usize) {
        let Some(worker) = self.workers.get(&id) else {
            return;
        };
        let collecting = id == COLLECTOR && self.phase == Phase::Collecting;
        match worker.state {
            State::Running { .. } => {
                self.end_attempt(
                    id,
                    Ending {
                        outcome: Outcome::Failed,
                        failures,
                        spoiled: true,
                    },
                );
            }
            // It was started on a guess, and the suite may not need its kind at all.
            State::Starting if self.is_collecting() && !collecting => self.expected = None,
            State::Starting if killed && !collecting && self.killed_starts < KILLED_STARTS => {
                self.killed_starts += 1
            }
            State::Idle if !collecting => {}
            State::Starting | State::Idle => {
                if self.phase != Phase::Stopping {
                    self.commands.push_back(Command::CannotStart(id));
                }
                self.release_work(id);
                self.stop();
            }
            State::Leaving => {}
        }
        self.release_work(id);
        if let Some(claims) = self.workers.remove(&id).and_then(|worker| worker.claims) {
            self.load.remove(&claims);
        }
        // Failures that can no longer be checked are reported, unless enough have been already.
        if self.was_stopped() && self.workers.is_empty() && !self.has_failed_enough() {
            self.give_up(true);
        }
        self.review = true;
    }

    /// Judges the attempt that a worker was running, and leaves the worker with none.
    fn end_attempt(&mut self, id: WorkerId, ending: Ending) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        let State::Running {
            step,
            attempt,
            since,
            ..
        } = worker.state
        else {
            return;
        };
        worker.state = State::Idle;
        let mut outcome = ending.outcome;
        if outcome == Outcome::Poisoned {
            if worker.recent.is_empty() || self.group_of[step.test].is_some() {
                outcome = Outcome::Failed;
            } else if step.counts {
                self.preludes
                    .entry(step.test)
                    .or_insert_with(|| worker.recent.clone().into());
            }
        }
        if self.group_of[step.test].is_none() {
            worker.recent.truncate(PRELUDE_TESTS - 1);
            worker.recent.push_front(step.test);
        }
        let lane = &mut self.lanes[worker.lane.0];
        lane.pace.attempts += 1;
        lane.pace.real += self.now - since;
        lane.pace.estimated += self.estimates[step.test];
        let shape = lane.shape;
        if step.counts && !self.attempts.is_settled(step.test) {
            let was_hopeless = self.attempts.is_hopeless();

            let ended = Ended {
                attempt,
                failures: ending.failures,
            };
            let judgement = self
                .attempts
                .judge(step.test, shape, outcome, ended, &mut self.shapes);

            self.carry_out(step.test, judgement);
            if self.attempts.is_hopeless() && !was_hopeless {
                self.give_up(false);
            }
        }
        self.step_ended(step);
    }

    fn carry_out(&mut self, test: usize, judgement: Judgement) {
        // With the answer in, work that was held up may go on.
        self.review |= self.undecided.remove(&test);
        match (judgement, self.group_of[test]) {
            (Judgement::Final(verdict, failures), _) => {
                self.commands.push_back(Command::Verdict(verdict));
                self.count_failures(failures);
            }
            (Judgement::Again(retry), Some(group)) => {
                self.groups[group].retries.push((retry, test))
            }
            (Judgement::Again(retry), None) => {
                let prelude = self
                    .preludes
                    .get(&test)
                    .filter(|_| self.attempts.needs_prelude(test));
                let before = prelude.into_iter().flatten().rev().map(|&test| Step {
                    test,
                    counts: false,
                });
                self.enqueue(retry, before.chain([Step { test, counts: true }]).collect());
            }
        }
    }

    fn give_up(&mut self, interrupted: bool) {
        for judgement in self.attempts.give_up(interrupted) {
            if let Judgement::Final(verdict, _) = &judgement
                && (interrupted || self.phase != Phase::Stopping)
            {
                self.carry_out(verdict.test, judgement);
            }
        }
    }

    fn step_ended(&mut self, step: Step) {
        let Some(index) = self.group_of[step.test] else {
            return;
        };
        let group = &mut self.groups[index];
        group.steps_left -= 1;
        if group.steps_left > 0 {
            return;
        }
        let mut retries = std::mem::take(&mut group.retries);
        retries.sort_unstable();
        for alike in retries.chunk_by(|a, b| a.0 == b.0) {
            let group = &mut self.groups[index];
            let counts = |test| alike.binary_search_by_key(&test, |retry| retry.1).is_ok();
            let steps = group.tests.iter().map(|&test| Step {
                test,
                counts: counts(test),
            });
            let steps: Vec<Step> = steps.collect();
            group.steps_left += steps.len();
            self.enqueue(alike[0].0, steps);
        }
    }

    fn enqueue(&mut self, retry: Retry, steps: Vec<Step>) {
        let unit = self.unit(steps, retry.decisive && self.limits.max_failures > 0);
        if unit.urgent {
            let checked = unit
                .steps
                .iter()
                .filter(|step| step.counts && !self.attempts.is_settled(step.test));
            self.undecided.extend(checked.map(|step| step.test));
        }
        let lane = self.lane(retry.shape, retry.fresh);
        let lane = &mut self.lanes[lane.0];
        lane.count_in(&unit);
        lane.families
            .extend(unit.steps.iter().map(|step| self.family_of[step.test]));
        self.review |= unit.urgent || lane.units <= self.limits.workers;
        match lane.queue.back_mut() {
            _ if unit.urgent => lane.queue.push_front(Batch::of(unit)),
            Some(batch) if !lane.fresh && batch.front().is_some_and(|front| !front.urgent) => {
                batch.push(unit)
            }
            _ => lane.queue.push_back(Batch::of(unit)),
        }
    }

    fn count_failures(&mut self, failures: usize) {
        self.failures += failures;
        if self.has_failed_enough() {
            self.stop();
        }
    }

    fn has_failed_enough(&self) -> bool {
        (1..=self.failures).contains(&self.limits.max_failures)
    }

    fn stop(&mut self) {
        self.phase = Phase::Stopping;
        self.review = true;
    }

    fn interrupt(&mut self) {
        self.give_up(true);
        self.stop();
        for (&id, worker) in &mut self.workers {
            if matches!(worker.state, State::Running { .. }) {
                worker.state = State::Leaving;
                self.commands.push_back(Command::Cancel(id));
            }
        }
    }
}
