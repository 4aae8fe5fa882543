//! The work that no worker has committed to, in one queue for each kind of worker.
//!
//! Related tests stay together, those that would end late go first, and the tail is shared.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use super::batches::{self, Batch, Pace, Take};
use super::fixtures::Costs;
use super::ids::{FileId, FixtureId, QueueId, TestId, WorkerId};
use super::kind::QueueKind;
use super::plan::Plan;
use super::retries::Reason;
use super::units::{Step, Unit};

/// Without history, this many attempts must end before their pace is trusted.
const MIN_ATTEMPTS_FOR_PACE: usize = 20;

#[derive(Debug)]
pub struct WorkQueue {
    kind: QueueKind,
    /// The files of all the tests that have been queued here.
    files: BTreeSet<FileId>,
    /// Whether workers rely on `files`, so that later work from other files needs a queue of its
    /// own.
    closed: bool,
    /// The batches that no worker has taken.
    waiting: VecDeque<Batch>,
    /// The batch that each worker is working through. Another worker may take over its end.
    lent: BTreeMap<WorkerId, Batch>,
    /// The number of units in `waiting` and `lent` together.
    units: usize,
    /// The expected duration of those units.
    seconds: f64,
    /// How many tests of those units use each shared fixture.
    fixtures: BTreeMap<FixtureId, usize>,
    /// First attempts that have not begun.
    first_attempts: usize,
    pace: Pace,
    has_history: bool,
    /// Whether batches may begin in another order than they wait in.
    may_reorder: bool,
    /// Whether the queue begins with tests that failed in the last run, and none of its attempts
    /// has ended yet.
    goes_first: bool,
}

impl WorkQueue {
    fn new(kind: QueueKind) -> Self {
        Self {
            kind,
            files: BTreeSet::new(),
            closed: false,
            waiting: VecDeque::new(),
            lent: BTreeMap::new(),
            units: 0,
            seconds: 0.0,
            first_attempts: 0,
            fixtures: BTreeMap::new(),
            pace: Pace::default(),
            has_history: false,
            may_reorder: false,
            goes_first: false,
        }
    }

    pub fn kind(&self) -> QueueKind {
        self.kind
    }

    pub fn is_empty(&self) -> bool {
        self.units == 0
    }

    pub fn has_first_attempts(&self) -> bool {
        self.first_attempts > 0
    }

    pub fn goes_first(&self) -> bool {
        self.goes_first && self.has_first_attempts()
    }

    pub fn set_goes_first(&mut self) {
        self.goes_first = true;
    }

    /// The test that follows in a worker's own batch.
    pub fn next_for(&self, worker: WorkerId) -> Option<TestId> {
        Some(self.lent.get(&worker)?.units().front()?.steps()[0].test)
    }

    pub fn has_urgent(&self) -> bool {
        self.waiting.front().is_some_and(Batch::is_urgent)
    }

    /// Real seconds per expected second, once there are enough attempts or a history to tell.
    pub fn pace(&self) -> Option<f64> {
        (self.pace.after(MIN_ATTEMPTS_FOR_PACE)).or(self.has_history.then_some(1.0))
    }

    /// The best guess at the pace of a worker's tests. Without history, files differ much in it.
    pub fn pace_of(&self, worker: WorkerId) -> f64 {
        let own = self.lent.get(&worker).filter(|_| !self.has_history);
        (own.and_then(|batch| batch.pace.after(1))).unwrap_or_else(|| self.likely_pace())
    }

    fn likely_pace(&self) -> f64 {
        self.pace().or(self.pace.after(1)).unwrap_or(1.0)
    }

    /// The seconds that the queue's tests are likely to take, without their shared fixtures.
    pub fn test_seconds(&self) -> f64 {
        self.likely_pace() * self.seconds
    }

    /// The shared fixtures that the queue's tests use.
    pub fn fixtures(&self) -> impl Iterator<Item = FixtureId> {
        self.fixtures.keys().copied()
    }

    /// Whether shared fixtures bear on which worker takes what.
    pub fn has_fixtures(&self) -> bool {
        !self.kind.fresh && !self.fixtures.is_empty()
    }

    pub fn waiting(&self) -> &VecDeque<Batch> {
        &self.waiting
    }

    pub fn lent(&self) -> &BTreeMap<WorkerId, Batch> {
        &self.lent
    }

    pub fn may_reorder(&self) -> bool {
        self.may_reorder && !self.goes_first && !self.has_urgent()
    }

    /// The only files whose tests will ever be here, once the queue is closed.
    pub fn files(&self) -> Option<&BTreeSet<FileId>> {
        self.closed.then_some(&self.files)
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    /// Notes that a worker has begun or dropped one of its steps.
    pub fn step_taken(&mut self, step: Step) {
        self.first_attempts -= usize::from(step.reason == Reason::First);
    }

    pub fn step_returned(&mut self, step: Step) {
        self.first_attempts += usize::from(step.reason == Reason::First);
    }

    pub fn attempt_took(&mut self, worker: WorkerId, expected: f64, real: f64) {
        self.goes_first = false;
        self.pace.add(expected, real);
        if let Some(batch) = self.lent.get_mut(&worker) {
            batch.pace.add(expected, real);
        }
    }

    /// Queues first attempts, given in collected order. `workers` may share them in any order.
    pub fn fill(&mut self, units: Vec<Unit>, workers: Option<usize>, plan: &Plan, costs: &Costs) {
        for unit in &units {
            self.count_in(unit, plan);
            self.first_attempts += unit.first_attempts();
        }
        self.may_reorder = workers.is_some();
        self.waiting
            .extend(batches::plan(units, workers, plan, costs));
    }

    /// Queues a retry, or work from another queue.
    pub fn push(&mut self, unit: Unit, plan: &Plan) {
        self.first_attempts += unit.first_attempts();
        self.count_in(&unit, plan);
        match self.waiting.back_mut() {
            _ if unit.is_urgent() => self.waiting.push_front(Batch::of(unit)),
            Some(batch) if !self.kind.fresh && !batch.is_urgent() => batch.push(unit),
            _ => self.waiting.push_back(Batch::of(unit)),
        }
    }

    /// Gives a worker its next batch.
    pub fn lend(&mut self, worker: WorkerId, take: Take) {
        let batch = match take {
            Take::Waiting(index) => self.waiting.remove(index),
            Take::Lent { from, kept } => self.lent.get_mut(&from).map(|it| it.split_off(kept)),
        };
        self.lent.extend(batch.map(|batch| (worker, batch)));
    }

    /// The next unit of the worker's own batch.
    pub fn take(&mut self, worker: WorkerId, plan: &Plan) -> Option<Vec<Step>> {
        let unit = self.lent.get_mut(&worker)?.pop()?;
        self.count_out(&unit, plan);
        Some(unit.into_steps())
    }

    pub fn take_urgent(&mut self, plan: &Plan) -> Option<Vec<Step>> {
        if !self.has_urgent() {
            return None;
        }
        let unit = self.waiting.pop_front()?.pop()?;
        self.count_out(&unit, plan);
        Some(unit.into_steps())
    }

    /// Takes out the units that are `wanted`, for another queue.
    pub fn extract(&mut self, wanted: impl Fn(&Unit) -> bool, plan: &Plan) -> Vec<Unit> {
        let batches = self.lent.values_mut().chain(&mut self.waiting);
        let units: Vec<Unit> = batches.flat_map(|it| it.extract(&wanted)).collect();
        self.waiting.retain(|batch| !batch.is_empty());
        for unit in &units {
            self.first_attempts -= unit.first_attempts();
            self.count_out(unit, plan);
        }
        units
    }

    /// Takes back a worker's batch, and the steps that it had committed to.
    pub fn put_back(&mut self, worker: WorkerId, committed: Option<Unit>, plan: &Plan) {
        let behind_urgent = self.waiting.iter().take_while(|b| b.is_urgent()).count();
        if let Some(batch) = self.lent.remove(&worker).filter(|b| !b.is_empty()) {
            self.waiting.insert(behind_urgent, batch);
        }
        if let Some(unit) = committed {
            self.count_in(&unit, plan);
            self.waiting.insert(behind_urgent, Batch::of(unit));
        }
    }

    /// Empties a queue that no worker serves.
    pub fn drain(&mut self) -> Vec<Unit> {
        (self.units, self.seconds, self.first_attempts) = (0, 0.0, 0);
        self.fixtures.clear();
        // A worker on its last test may still have a batch.
        let lent = std::mem::take(&mut self.lent).into_values();
        let batches = lent.chain(self.waiting.drain(..));
        batches.flat_map(|batch| batch.into_units()).collect()
    }

    fn count_in(&mut self, unit: &Unit, plan: &Plan) {
        self.units += 1;
        self.seconds += unit.seconds();
        let files = unit.steps().iter().map(|step| plan.file(step.test));
        self.files.extend(files);
        self.has_history = plan.has_history();
        for fixture in unit.fixtures(plan) {
            *self.fixtures.entry(fixture).or_default() += 1;
        }
    }

    fn count_out(&mut self, unit: &Unit, plan: &Plan) {
        for fixture in unit.fixtures(plan) {
            if let Entry::Occupied(mut users) = self.fixtures.entry(fixture) {
                *users.get_mut() -= 1;
                if *users.get() == 0 {
                    users.remove();
                }
            }
        }
        self.units -= 1;
        self.seconds = (self.seconds - unit.seconds()).max(0.0);
    }
}

#[derive(Debug, Default)]
pub struct Queues(Vec<WorkQueue>);

impl Queues {
    /// The open queue of this kind, which is made if there is none.
    pub fn open(&mut self, kind: QueueKind) -> QueueId {
        self.find(kind, |_| false)
    }

    /// Queues a unit. A closed queue takes it too, if its workers have the unit's files.
    pub fn push(&mut self, kind: QueueKind, unit: Unit, plan: &Plan) {
        let has_files = |queue: &WorkQueue| {
            let mut files = unit.steps().iter().map(|step| plan.file(step.test));
            files.all(|file| queue.files.contains(&file))
        };
        let queue = self.find(kind, has_files);
        self[queue].push(unit, plan);
    }

    fn find(&mut self, kind: QueueKind, takes_it: impl Fn(&WorkQueue) -> bool) -> QueueId {
        let found = self
            .iter()
            .find(|(_, q)| q.kind == kind && (!q.closed || takes_it(q)));
        found.map(|(id, _)| id).unwrap_or_else(|| {
            self.0.push(WorkQueue::new(kind));
            QueueId(self.0.len() - 1)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &WorkQueue)> {
        (0..).map(QueueId).zip(&self.0)
    }

    /// The first queue with an index of at least `from` that is not empty.
    pub fn next_with_work(&self, from: usize) -> Option<(QueueId, QueueKind)> {
        let mut rest = self.iter().skip(from);
        let (id, queue) = rest.find(|(_, queue)| !queue.is_empty())?;
        Some((id, queue.kind))
    }

    pub fn are_empty(&self) -> bool {
        self.0.iter().all(WorkQueue::is_empty)
    }

    /// Whether any first attempt is left that comes no later than work of this kind.
    pub fn have_first_attempts_before(&self, kind: QueueKind) -> bool {
        let is_before = |queue: &WorkQueue| queue.kind.turn <= kind.turn;
        self.0
            .iter()
            .any(|it| it.has_first_attempts() && is_before(it))
    }
}

impl Index<QueueId> for Queues {
    type Output = WorkQueue;

    fn index(&self, id: QueueId) -> &WorkQueue {
        &self.0[id.0]
    }
}

impl IndexMut<QueueId> for Queues {
    fn index_mut(&mut self, id: QueueId) -> &mut WorkQueue {
        &mut self.0[id.0]
    }
}
