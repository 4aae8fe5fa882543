//! The order of work in a lane: related tests together, long ones first, and a shared tail.

use std::collections::{BTreeSet, VecDeque};

use crate::scheduling::plan::ShapeId;

/// A batch holds at most this part of a worker's even load, so that the last ones end together.
const BATCH_OF_EVEN_LOAD: f64 = 0.25;

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub test: usize,
    /// False for a test that runs again only for the sake of another.
    pub counts: bool,
}

/// Steps that one worker must run in order.
#[derive(Debug)]
pub struct Unit {
    pub steps: Vec<Step>,
    /// From history, or else from the tests that have one.
    pub seconds: f64,
    /// Under `--maxfail`, everything else waits for it.
    pub urgent: bool,
}

/// Units that stay in one worker until another has nothing to do.
#[derive(Debug, Default)]
pub struct Batch {
    units: VecDeque<Unit>,
    seconds: f64,
}

impl Batch {
    pub fn of(unit: Unit) -> Self {
        let mut batch = Self::default();
        batch.push(unit);
        batch
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub fn front(&self) -> Option<&Unit> {
        self.units.front()
    }

    pub fn push(&mut self, unit: Unit) {
        self.seconds += unit.seconds;
        self.units.push_back(unit);
    }

    pub fn pop(&mut self) -> Option<Unit> {
        let unit = self.units.pop_front()?;
        self.seconds = (self.seconds - unit.seconds).max(0.0);
        Some(unit)
    }

    /// Gives away the later half of the work, and at least one unit.
    pub fn split(&mut self) -> Self {
        let mut later = Self::default();
        while let Some(last) = self.units.back() {
            if !later.is_empty() && later.seconds + last.seconds > self.seconds {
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

#[derive(Debug)]
pub struct Lane {
    pub shape: ShapeId,
    /// Each unit needs a worker that has run nothing else.
    pub fresh: bool,
    /// The families of all the tests that have been queued here.
    pub families: BTreeSet<usize>,
    /// Workers rely on that set, so later work of this shape gets a lane of its own.
    pub sealed: bool,
    pub queue: VecDeque<Batch>,
    /// Units that no worker has committed to, here and in the workers' batches, and their time.
    pub units: usize,
    pub seconds: f64,
    /// Steps of first attempts that have not begun.
    pub firsts: usize,
    pub asking: Asking,
    pub pace: Pace,
}

/// Where a lane stands in the host's queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    No,
    Refused,
    MayRetry,
}

/// How real durations compare with the estimates, over the attempts that have ended.
#[derive(Debug, Default)]
pub struct Pace {
    pub attempts: usize,
    pub estimated: f64,
    pub real: f64,
}

impl Lane {
    pub fn new(shape: ShapeId, fresh: bool) -> Self {
        Self {
            shape,
            fresh,
            families: BTreeSet::new(),
            sealed: false,
            queue: VecDeque::new(),
            units: 0,
            seconds: 0.0,
            firsts: 0,
            asking: Asking::No,
            pace: Pace::default(),
        }
    }

    pub fn count_in(&mut self, unit: &Unit) {
        self.units += 1;
        self.seconds += unit.seconds;
    }

    pub fn count_out(&mut self, unit: &Unit) {
        self.units -= 1;
        self.seconds = (self.seconds - unit.seconds).max(0.0);
    }

    /// Queues units, given in collected order with their families. With `workers` known to share
    /// them, and durations to go by, the longest batches go first.
    pub fn fill(&mut self, units: Vec<(usize, Unit)>, workers: Option<usize>) {
        let total: f64 = units.iter().map(|(_, unit)| unit.seconds).sum();
        let most = workers.map_or(f64::INFINITY, |n| total / n as f64 * BATCH_OF_EVEN_LOAD);
        let mut batches: Vec<Batch> = Vec::new();
        let mut last_family = None;
        for (family, unit) in units {
            self.count_in(&unit);
            match batches.last_mut() {
                Some(batch)
                    if last_family == Some(family) && batch.seconds + unit.seconds <= most =>
                {
                    batch.push(unit)
                }
                _ => batches.push(Batch::of(unit)),
            }
            last_family = Some(family);
        }
        if workers.is_some() {
            batches.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        }
        self.queue.extend(batches);
    }
}
