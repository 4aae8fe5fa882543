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
use super::fixtures::{FixtureTime, Holdings};
use super::ids::{AttemptId, QueueId, TestId, WorkerId};
use super::plan::Plan;
use super::trail::{Order, Trail};
use super::units::Step;
use crate::allocation::allocator::Claim;
use crate::model::timeout::Timeout;

#[derive(Debug, Clone, PartialEq)]
pub enum WorkerState {
    /// It lists the suite, and sees these places of the pool. Even once it is `ready` it runs no
    /// test, unless it gets a lease on all of them.
    Collecting {
        sees: Vec<usize>,
        ready: bool,
    },
    Starting,
    Idle,
    Running(Running),
    /// It was told that no test is left for it.
    Retiring,
    /// It is being ended, and nothing that it reports counts.
    Stopping {
        during: Activity,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Running {
    pub(super) step: Step,
    pub attempt: AttemptId,
    pub(super) since: f64,
    pub(super) order: Order,
    /// The worker was told that no test follows, so it is tearing its session down.
    pub(super) is_last: bool,
    /// How often a plugin has begun it again.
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
    /// What it is doing or, if it is stopping, what it was stopped in.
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
    /// `None` for a collector that books nothing.
    lease: Option<Vec<Claim>>,
    /// The places in the pool that it sees, in the order in which it numbers them.
    devices: Rc<[usize]>,
    state: WorkerState,
    started: f64,
    /// When it began its first test.
    working_since: Option<f64>,
    timer: Timer,
    /// It finishes the steps that it has committed to, and takes no others.
    is_spent: bool,
    /// The others may be in a collective that it has left, so nothing in the gang is sure to end.
    has_failed_rank: bool,
    /// Steps that it has committed to: the rest of a group, and the test that it was told is next.
    steps: VecDeque<Step>,
    trail: Trail,
    fixtures: Holdings,
    /// Another worker has been at work since its running test began.
    has_neighbours: bool,
    clean_up: Option<CleanUp>,
}

/// How far an exit handler has come that removes what other workers may use.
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
            is_spent: false,
            has_failed_rank: false,
            steps: VecDeque::new(),
            trail: Trail::default(),
            fixtures: Holdings::default(),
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

    pub fn fixtures(&self) -> &Holdings {
        &self.fixtures
    }

    pub fn record_fixture(&mut self, time: FixtureTime) {
        self.fixtures.record(time, self.trail.recent().is_empty());
    }

    pub fn begin_teardown(&mut self) {
        self.fixtures.end_setups();
    }

    /// How long its test has run, apart from the shared fixtures that have been timed.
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

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    pub fn spend(&mut self) {
        self.is_spent = true;
    }

    /// Whether it can still be given a test.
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

    /// One that starts before the suite is known has nothing to do yet either.
    pub fn holds_idle_lease(&self, is_collecting: bool) -> bool {
        let is_guess = is_collecting && self.state == WorkerState::Starting;
        self.lease.is_some() && (is_guess || self.state == WorkerState::Idle)
    }

    pub fn expect_start(&mut self, now: f64) {
        if self.state.activity() == Activity::Start && !self.state.is_stopping() {
            self.timer.expect(Overdue::Start, now);
        }
    }

    /// Gives how long its start took, unless it is being ended.
    pub fn become_ready(&mut self, now: f64) -> Option<f64> {
        match &mut self.state {
            WorkerState::Collecting { ready, .. } => *ready = true,
            WorkerState::Starting => self.state = WorkerState::Idle,
            _ => return None,
        }
        self.timer.pause();
        Some(now - self.started)
    }

    /// Whether it is a ready collector, and a lease of this many devices would cover what it sees.
    pub fn can_stay_with(&self, devices: usize) -> bool {
        matches!(&self.state, WorkerState::Collecting { sees, ready: true } if sees.len() == devices)
    }

    pub fn take_lease(&mut self, claims: Vec<Claim>) {
        self.lease = Some(claims);
        self.finish_collecting();
    }

    /// Makes a collector an ordinary worker, if it has leased all that it sees.
    pub fn finish_collecting(&mut self) {
        if self.lease().is_some_and(|l| self.can_stay_with(l.len())) {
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

    pub fn tell_last(&mut self) {
        if let WorkerState::Running(running) = &mut self.state {
            running.is_last = true;
        }
    }

    /// Its test has failed, and a plugin runs it again up to this many times.
    pub fn expect_rerun(&mut self, most: impl Fn(TestId) -> u8, now: f64) {
        if let WorkerState::Running(running) = &mut self.state
            && running.reruns < most(running.test())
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

    /// Gives the attempt that has ended, unless none counts.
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

    /// Ends it, unless it is running a test.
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

    /// Leaves it a few seconds to end. False if it was stopping already.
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

    /// What is to be done, if its deadline has come.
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
