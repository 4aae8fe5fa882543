//! The work that no worker has committed to, in one queue for each kind of worker.
//!
//! Related tests stay together, those that would end late go first, and the tail is shared.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use super::ids::{FileId, QueueId, TestId, WorkerId};
use super::kind::Kind;
use super::plan::Plan;
use super::retries::Reason;

/// A batch holds at most this part of a worker's even load, so that the last ones end together.
const BATCH_OF_EVEN_LOAD: f64 = 0.25;
/// A run may end this part of a worker's even load later, for the sake of the collected order.
const DELAY_OF_EVEN_LOAD: f64 = 0.005;
/// A test is not late if the other workers have work for this many times its duration.
const COVER: f64 = 2.0;
/// Without history, this many attempts must end before their pace is trusted.
const ENOUGH_FOR_A_PACE: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub test: TestId,
    pub reason: Reason,
    /// How often its test had been queued again when this step was made.
    pub queued: u16,
    /// It runs ahead of another test as it would in plain pytest, so its failure fails the run.
    pub can_fail_run: bool,
}

impl Step {
    pub fn new(test: TestId, reason: Reason) -> Self {
        Self {
            test,
            reason,
            queued: 0,
            can_fail_run: false,
        }
    }

    pub fn ahead(test: TestId, can_fail_run: bool) -> Self {
        Self {
            can_fail_run,
            ..Self::new(test, Reason::ForAnother)
        }
    }

    pub fn is_judged(self) -> bool {
        self.reason != Reason::ForAnother
    }
}

/// Steps that one worker must run in order.
#[derive(Debug)]
pub struct Unit {
    steps: Vec<Step>,
    seconds: f64,
    /// Under `--maxfail`, everything else waits for it.
    urgent: bool,
}

impl Unit {
    pub fn new(steps: Vec<Step>, urgent: bool, plan: &Plan) -> Self {
        Self {
            seconds: steps.iter().map(|step| plan.seconds(step.test)).sum(),
            steps,
            urgent,
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    fn first_attempts(&self) -> usize {
        let first = |step: &&Step| step.reason == Reason::First;
        self.steps.iter().filter(first).count()
    }
}

/// Units that stay with one worker until another has nothing to do.
#[derive(Debug, Default)]
struct Batch {
    units: VecDeque<Unit>,
    seconds: f64,
}

impl Batch {
    fn of(unit: Unit) -> Self {
        let mut batch = Self::default();
        batch.push(unit);
        batch
    }

    fn is_urgent(&self) -> bool {
        self.units.front().is_some_and(|unit| unit.urgent)
    }

    fn push(&mut self, unit: Unit) {
        self.seconds += unit.seconds;
        self.units.push_back(unit);
    }

    fn pop(&mut self) -> Option<Unit> {
        let unit = self.units.pop_front()?;
        self.seconds = (self.seconds - unit.seconds).max(0.0);
        Some(unit)
    }

    fn longest_unit(&self) -> f64 {
        self.units.iter().map(|it| it.seconds).fold(0.0, f64::max)
    }

    /// Gives away the later half of the work, and at least one unit.
    fn split(&mut self) -> Self {
        let mut later = Self::default();
        while let Some(last) = self.units.back() {
            if !later.units.is_empty() && later.seconds + last.seconds > self.seconds {
                break;
            }
            self.seconds = (self.seconds - last.seconds).max(0.0);
            later.seconds += last.seconds;
            later.units.extend(self.units.pop_back());
        }
        later.units.make_contiguous().reverse();
        later
    }
}

/// Puts first, by length, the batches that hold a test which would end late. The others keep the
/// collected order, since a failure out of that order costs a recheck.
fn late_ones_first(batches: Vec<Batch>, workers: usize, even_load: f64) -> Vec<Batch> {
    let (mut late, mut kept, mut behind) = (Vec::new(), Vec::new(), 0.0);
    for batch in batches.into_iter().rev() {
        let covered = behind / workers as f64 / COVER;
        if batch.longest_unit() > covered + even_load * DELAY_OF_EVEN_LOAD {
            late.push(batch);
        } else {
            behind += batch.seconds;
            kept.push(batch);
        }
    }
    late.reverse();
    late.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    late.extend(kept.into_iter().rev());
    late
}

/// How real durations compare with the expected ones, over the attempts that have ended.
#[derive(Debug, Default)]
struct Pace {
    attempts: usize,
    expected: f64,
    real: f64,
}

#[derive(Debug)]
pub struct WorkQueue {
    kind: Kind,
    /// The files of all the tests that have been queued here.
    files: BTreeSet<FileId>,
    /// Workers rely on that set, so later work of this kind gets a queue of its own.
    closed: bool,
    waiting: VecDeque<Batch>,
    lent: BTreeMap<WorkerId, Batch>,
    /// In `waiting` and `lent` together.
    units: usize,
    seconds: f64,
    /// First attempts that have not begun.
    first_attempts: usize,
    pace: Pace,
    /// It begins with tests that failed in the last run, and no attempt of it has ended yet.
    goes_first: bool,
}

impl WorkQueue {
    fn new(kind: Kind) -> Self {
        Self {
            kind,
            files: BTreeSet::new(),
            closed: false,
            waiting: VecDeque::new(),
            lent: BTreeMap::new(),
            units: 0,
            seconds: 0.0,
            first_attempts: 0,
            pace: Pace::default(),
            goes_first: false,
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn is_empty(&self) -> bool {
        self.units == 0
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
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
        Some(self.lent.get(&worker)?.units.front()?.steps[0].test)
    }

    pub fn has_urgent(&self) -> bool {
        self.waiting.front().is_some_and(Batch::is_urgent)
    }

    /// Real seconds for each expected one, once that can be told.
    pub fn pace(&self) -> Option<f64> {
        (self.pace.attempts >= ENOUGH_FOR_A_PACE).then(|| self.pace.real / self.pace.expected)
    }

    /// The only files whose tests will ever be here, once the queue is closed.
    pub fn files(&self) -> Option<&BTreeSet<FileId>> {
        self.closed.then_some(&self.files)
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    /// A worker has begun or dropped one of its steps.
    pub fn step_taken(&mut self, step: Step) {
        self.first_attempts -= usize::from(step.reason == Reason::First);
    }

    pub fn step_returned(&mut self, step: Step) {
        self.first_attempts += usize::from(step.reason == Reason::First);
    }

    pub fn attempt_took(&mut self, expected: f64, real: f64) {
        self.goes_first = false;
        self.pace.attempts += 1;
        self.pace.expected += expected;
        self.pace.real += real;
    }

    /// Queues first attempts, given in collected order. With `workers` known to share them, and
    /// durations to go by, the batches that would end late go first.
    pub fn fill(&mut self, units: Vec<Unit>, workers: Option<usize>, plan: &Plan) {
        let total: f64 = units.iter().map(|unit| unit.seconds).sum();
        let most = workers.map_or(f64::INFINITY, |n| total / n as f64 * BATCH_OF_EVEN_LOAD);
        let mut batches: Vec<Batch> = Vec::new();
        let mut last_file = None;
        for unit in units {
            self.count_in(&unit, plan);
            self.first_attempts += unit.first_attempts();
            let file = Some(plan.file(unit.steps[0].test));
            match batches.last_mut() {
                Some(batch) if last_file == file && batch.seconds + unit.seconds <= most => {
                    batch.push(unit)
                }
                _ => batches.push(Batch::of(unit)),
            }
            last_file = file;
        }
        if let Some(workers) = workers {
            batches = late_ones_first(batches, workers, total / workers as f64);
        }
        self.waiting.extend(batches);
    }

    /// Queues a retry, or work from another queue.
    pub fn push(&mut self, unit: Unit, plan: &Plan) {
        self.first_attempts += unit.first_attempts();
        self.count_in(&unit, plan);
        match self.waiting.back_mut() {
            _ if unit.urgent => self.waiting.push_front(Batch::of(unit)),
            Some(batch) if !self.kind.fresh && !batch.is_urgent() => batch.push(unit),
            _ => self.waiting.push_back(Batch::of(unit)),
        }
    }

    /// From the worker's own batch, or a new one, or else half of the largest that another has.
    pub fn take(&mut self, worker: WorkerId) -> Option<Vec<Step>> {
        if self
            .lent
            .get(&worker)
            .is_none_or(|own| own.units.is_empty())
        {
            let batch = self.waiting.pop_front().or_else(|| {
                let others = self.lent.values_mut().filter(|b| !b.units.is_empty());
                let largest = others.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
                largest.map(Batch::split)
            })?;
            self.lent.insert(worker, batch);
        }
        let unit = self.lent.get_mut(&worker)?.pop()?;
        Some(self.count_out(unit))
    }

    pub fn take_urgent(&mut self) -> Option<Vec<Step>> {
        if !self.has_urgent() {
            return None;
        }
        let unit = self.waiting.pop_front()?.pop()?;
        Some(self.count_out(unit))
    }

    /// Takes back a worker's batch, and the steps that it had committed to.
    pub fn put_back(&mut self, worker: WorkerId, committed: Option<Unit>, plan: &Plan) {
        let behind_urgent = self.waiting.iter().take_while(|b| b.is_urgent()).count();
        if let Some(batch) = self.lent.remove(&worker).filter(|b| !b.units.is_empty()) {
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
        // A worker on its last test may still have a batch.
        let lent = std::mem::take(&mut self.lent).into_values();
        let batches = lent.chain(self.waiting.drain(..));
        batches.flat_map(|batch| batch.units).collect()
    }

    fn count_in(&mut self, unit: &Unit, plan: &Plan) {
        self.units += 1;
        self.seconds += unit.seconds;
        let files = unit.steps.iter().map(|step| plan.file(step.test));
        self.files.extend(files);
    }

    fn count_out(&mut self, unit: Unit) -> Vec<Step> {
        self.units -= 1;
        self.seconds = (self.seconds - unit.seconds).max(0.0);
        unit.steps
    }
}

#[derive(Debug, Default)]
pub struct Queues(Vec<WorkQueue>);

impl Queues {
    /// The open queue of this kind, which is made if there is none.
    pub fn open(&mut self, kind: Kind) -> QueueId {
        self.find(kind, |_| false)
    }

    /// Queues a unit. A closed queue takes it too, if its workers have the unit's files.
    pub fn push(&mut self, kind: Kind, unit: Unit, plan: &Plan) {
        let has_files = |queue: &WorkQueue| {
            let mut files = unit.steps.iter().map(|step| plan.file(step.test));
            files.all(|file| queue.files.contains(&file))
        };
        let queue = self.find(kind, has_files);
        self[queue].push(unit, plan);
    }

    fn find(&mut self, kind: Kind, takes_it: impl Fn(&WorkQueue) -> bool) -> QueueId {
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

    /// The first queue from this number on that is not empty.
    pub fn next_with_work(&self, from: usize) -> Option<(QueueId, Kind)> {
        let mut rest = self.iter().skip(from);
        let (id, queue) = rest.find(|(_, queue)| !queue.is_empty())?;
        Some((id, queue.kind))
    }

    pub fn are_empty(&self) -> bool {
        self.0.iter().all(WorkQueue::is_empty)
    }

    /// Whether any first attempt is left that comes no later than work of this kind.
    pub fn have_first_attempts_before(&self, kind: Kind) -> bool {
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
