//! One worker's life. Only the methods here change its state.
//!
//! ```text
//! Collecting ─┐
//!             ├─▶ Idle ◀─▶ Running
//! Starting ───┘    │
//!                  └─▶ Retiring         any state ─▶ Stopping
//! ```

use std::collections::VecDeque;
use std::rc::Rc;

use super::deadlines::{Due, Overdue, Timer};
use super::event::Command;
use super::fixtures::{FixtureTime, HeldFixtures};
use super::ids::{AttemptId, QueueId, TestId, WorkerId};
use super::plan::Plan;
use super::trail::{Order, Trail};
use super::units::Step;
use crate::allocation::allocator::Claim;
use crate::model::timeout::Timeout;

#[derive(Debug, Clone, PartialEq)]
pub enum WorkerState {
    /// The worker lists the suite, and `sees` these pool indices. Even once it is `ready` it runs
    /// no test, unless it gets a lease on all of them.
    Collecting {
        sees: Vec<usize>,
        ready: bool,
    },
    Starting,
    Idle,
    Running(Running),
    /// The worker was told that no test is left for it.
    Retiring,
    /// The worker is being ended, and nothing that it reports counts.
    Stopping {
        during: Activity,
    },
}

/// The attempt that a worker is running.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Running {
    pub(super) step: Step,
    pub attempt: AttemptId,
    pub(super) since: f64,
    pub(super) order: Order,
    /// Whether the worker was told that no test follows, and so tears its session down.
    pub(super) is_last: bool,
    /// How often a plugin has begun the test again.
    reruns: u8,
}

impl Running {
    pub fn test(&self) -> TestId {
        self.step.test
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Start,
    Test,
    Nothing,
}

impl WorkerState {
    /// What the worker is doing or, if it is stopping, what it was stopped in.
    pub fn activity(&self) -> Activity {
        match self {
            Self::Collecting { ready: false, .. } | Self::Starting => Activity::Start,
            Self::Running(_) => Activity::Test,
            Self::Collecting { ready: true, .. } | Self::Idle | Self::Retiring => Activity::Nothing,
            Self::Stopping { during } => *during,
        }
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self, Self::Stopping { .. })
    }
}

#[derive(Debug)]
pub struct Worker {
    id: WorkerId,
    slot: usize,
    queue: QueueId,
    /// The worker's claims. `None` for a collector that books nothing.
    lease: Option<Vec<Claim>>,
    /// The pool indices of the worker's devices, in the order in which it numbers them.
    devices: Rc<[usize]>,
    state: WorkerState,
    started: f64,
    /// When the worker began its first test.
    working_since: Option<f64>,
    timer: Timer,
    /// Whether the worker finishes the steps that it has committed to, and takes no others.
    must_retire: bool,
    /// Whether a rank has failed. The others may be in a collective that it has left, so nothing in
    /// the gang is sure to end.
    has_failed_rank: bool,
    /// The steps that the worker has committed to: the rest of a group, and the test that it was
    /// told is next.
    steps: VecDeque<Step>,
    trail: Trail,
    fixtures: HeldFixtures,
    /// Whether another worker has been at work since the running test began.
    has_neighbours: bool,
    clean_up: Option<CleanUp>,
}

/// The progress of an exit handler that removes something which other workers may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CleanUp {
    Waiting,
    Running,
}

impl Worker {
    pub fn new(
        id: WorkerId,
        slot: usize,
        queue: QueueId,
        lease: Option<Vec<Claim>>,
        (devices, state): (&[usize], WorkerState),
        timer: Timer,
        now: f64,
    ) -> Self {
        Self {
            id,
            slot,
            queue,
            lease,
            devices: devices.into(),
            state,
            started: now,
            working_since: None,
            timer,
            must_retire: false,
            has_failed_rank: false,
            steps: VecDeque::new(),
            trail: Trail::default(),
            fixtures: HeldFixtures::default(),
            has_neighbours: false,
            clean_up: None,
        }
    }

    pub fn id(&self) -> WorkerId {
        self.id
    }

    pub fn slot(&self) -> usize {
        self.slot
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    pub fn lease(&self) -> Option<&[Claim]> {
        self.lease.as_deref()
    }

    pub fn state(&self) -> &WorkerState {
        &self.state
    }

    pub fn started(&self) -> f64 {
        self.started
    }

    pub fn working_since(&self) -> Option<f64> {
        self.working_since
    }

    pub fn devices(&self) -> &Rc<[usize]> {
        &self.devices
    }

    pub fn deadline(&self) -> Option<f64> {
        self.timer.next()
    }

    pub fn steps(&self) -> &VecDeque<Step> {
        &self.steps
    }

    pub fn trail(&self) -> &Trail {
        &self.trail
    }

    pub fn fixtures(&self) -> &HeldFixtures {
        &self.fixtures
    }

    pub fn record_fixture(&mut self, time: FixtureTime) {
        self.fixtures.record(time, self.trail.recent().is_empty());
    }

    pub fn begin_teardown(&mut self) {
        self.fixtures.end_setups();
    }

    /// How long the worker's test has run, apart from the shared fixtures that have been timed.
    pub fn untimed_seconds(&self, now: f64) -> f64 {
        match self.state {
            WorkerState::Running(running) => {
                (now - running.since - self.fixtures.seconds()).max(0.0)
            }
            _ => 0.0,
        }
    }

    pub fn has_neighbours(&self) -> bool {
        self.has_neighbours
    }

    pub fn set_has_neighbours(&mut self, has_neighbours: bool) {
        self.has_neighbours = has_neighbours;
    }

    pub fn must_retire(&self) -> bool {
        self.must_retire
    }

    pub fn retire_after_steps(&mut self) {
        self.must_retire = true;
    }

    /// Whether the worker can still be given a test.
    pub fn is_serving(&self) -> bool {
        match self.state {
            WorkerState::Running(running) => !running.is_last,
            WorkerState::Collecting { .. } | WorkerState::Starting | WorkerState::Idle => true,
            WorkerState::Retiring | WorkerState::Stopping { .. } => false,
        }
    }

    pub fn is_at_work(&self) -> bool {
        matches!(
            self.state,
            WorkerState::Running(_) | WorkerState::Collecting { ready: false, .. }
        )
    }

    /// Whether the worker has a lease and nothing to do, as does one that starts before the suite
    /// is known.
    pub fn holds_idle_lease(&self, is_collecting: bool) -> bool {
        let is_guess = is_collecting && self.state == WorkerState::Starting;
        self.lease.is_some() && (is_guess || self.state == WorkerState::Idle)
    }

    pub fn expect_start(&mut self, now: f64) {
        if self.state.activity() == Activity::Start && !self.state.is_stopping() {
            self.timer.expect(Overdue::Start, now);
        }
    }

    /// Marks the worker ready, and returns how long its start took, unless it is being ended.
    pub fn become_ready(&mut self, now: f64) -> Option<f64> {
        match &mut self.state {
            WorkerState::Collecting { ready, .. } => *ready = true,
            WorkerState::Starting => self.state = WorkerState::Idle,
            _ => return None,
        }
        self.timer.pause();
        Some(now - self.started)
    }

    /// Whether the worker is a ready collector, and a lease of this many devices would cover what
    /// it sees.
    pub fn can_adopt_lease_of(&self, devices: usize) -> bool {
        matches!(&self.state, WorkerState::Collecting { sees, ready: true } if sees.len() == devices)
    }

    pub fn take_lease(&mut self, claims: Vec<Claim>) {
        self.lease = Some(claims);
        self.finish_collecting();
    }

    /// Makes a collector an ordinary worker, if it has leased all that it sees.
    pub fn finish_collecting(&mut self) {
        if self
            .lease()
            .is_some_and(|l| self.can_adopt_lease_of(l.len()))
        {
            self.state = WorkerState::Idle;
        }
    }

    pub fn commit(&mut self, steps: Vec<Step>) {
        self.steps.extend(steps);
    }

    pub fn pop_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    pub fn take_steps(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.steps).into()
    }

    pub fn begin(&mut self, step: Step, attempt: AttemptId, plan: &Plan, now: f64) {
        let timeout = plan.traits(step.test).timeout;
        debug_assert_eq!(self.state, WorkerState::Idle);
        self.working_since.get_or_insert(now);
        self.fixtures.begin_test(plan.fixtures(step.test));
        self.timer
            .expect_test(timeout.map_or(f64::INFINITY, Timeout::seconds), now);
        self.state = WorkerState::Running(Running {
            step,
            attempt,
            since: now,
            order: self.trail.begin(step.test, plan),
            is_last: false,
            reruns: 0,
        });
    }

    pub fn mark_last_test(&mut self) {
        if let WorkerState::Running(running) = &mut self.state {
            running.is_last = true;
        }
    }

    /// Restarts the timeout of a failed test, if a plugin is to rerun it. `max` gives a test's
    /// number of reruns.
    pub fn expect_rerun(&mut self, max: impl Fn(TestId) -> u8, now: f64) {
        if let WorkerState::Running(running) = &mut self.state
            && running.reruns < max(running.test())
        {
            running.reruns += 1;
            self.timer.restart_test(now);
        }
    }

    pub fn note_failed_rank(&mut self, now: f64) {
        self.has_failed_rank = true;
        self.timer.expect(Overdue::Ranks, now);
    }

    pub fn has_failed_rank(&self) -> bool {
        self.has_failed_rank
    }

    pub fn expect_answers(&mut self, now: f64) {
        if matches!(self.state, WorkerState::Running(_)) {
            self.timer.expect(Overdue::Questions, now);
        }
    }

    /// Makes the worker idle, and returns the attempt that has ended, unless none counts.
    pub fn finish(&mut self) -> Option<Running> {
        let WorkerState::Running(running) = self.state else {
            return None;
        };
        self.state = WorkerState::Idle;
        self.timer.pause();
        self.fixtures.end_setups();
        Some(running)
    }

    pub fn remember(&mut self, test: TestId) {
        self.trail.remember(test);
    }

    /// Ends the worker, unless it is running a test.
    pub fn dismiss(&mut self, now: f64) -> Option<Command> {
        match self.state.activity() {
            Activity::Start => self.interrupt(now),
            Activity::Nothing if self.is_serving() => {
                self.state = WorkerState::Retiring;
                self.timer.expect(Overdue::Session, now);
                if self.has_failed_rank {
                    self.stop(now);
                }
                Some(Command::Retire(self.id))
            }
            Activity::Nothing | Activity::Test => None,
        }
    }

    pub fn interrupt(&mut self, now: f64) -> Option<Command> {
        self.stop(now).then_some(Command::Interrupt(self.id))
    }

    /// Leaves the worker a few seconds to end. Returns false if it was stopping already.
    pub fn stop(&mut self, now: f64) -> bool {
        if self.state.is_stopping() {
            return false;
        }
        let during = self.state.activity();
        self.state = WorkerState::Stopping { during };
        self.timer.expect(Overdue::Teardown, now);
        true
    }

    pub fn expect_exit(&mut self, now: f64) {
        self.timer.expect(Overdue::Exit, now);
    }

    pub fn clean_up(&self) -> Option<CleanUp> {
        self.clean_up
    }

    pub fn wait_to_clean_up(&mut self) {
        if self.clean_up.is_none() {
            self.clean_up = Some(CleanUp::Waiting);
            self.timer.pause();
        }
    }

    pub fn begin_clean_up(&mut self, now: f64) -> Option<Command> {
        (self.clean_up == Some(CleanUp::Waiting)).then(|| {
            self.clean_up = Some(CleanUp::Running);
            self.expect_exit(now);
            Command::CleanUp(self.id)
        })
    }

    pub fn kill(&mut self, now: f64) -> Command {
        self.timer.expect(Overdue::Kill, now);
        Command::Kill(self.id)
    }

    /// The command that is due, if the worker's deadline has come.
    pub fn tick(&mut self, now: f64) -> Option<Command> {
        let deadline = match self.timer.take_due(now)? {
            Due::Slow(seconds) => return Some(Command::Slow(self.id, seconds)),
            Due::Deadline(deadline) => deadline,
        };
        Some(match deadline.what {
            Overdue::Kill => Command::Abandon(self.id),
            Overdue::Questions => Command::Unanswered(self.id, deadline),
            _ if self.state.is_stopping() => self.kill(now),
            _ => {
                self.kill(now);
                Command::TimedOut(self.id, deadline)
            }
        })
    }
}
