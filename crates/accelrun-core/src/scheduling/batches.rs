//! Batches of related tests, and the order in which they are queued.

use std::collections::{BTreeSet, VecDeque};

use super::fixtures::{COSTLY_SECONDS, Costs};
use super::ids::{FixtureId, WorkerId};
use super::plan::Plan;
use super::units::Unit;

/// A batch holds at most this fraction of a worker's even load, so that the last batches end
/// together.
const BATCH_OF_EVEN_LOAD: f64 = 0.25;
/// A run may end later by this fraction of a worker's even load, to keep the collected order.
const DELAY_OF_EVEN_LOAD: f64 = 0.005;
/// A batch whose own fixtures take this fraction of a worker's even load is planned as a whole.
const SETUP_OF_EVEN_LOAD: f64 = 0.05;
/// A test is not late if the other workers have work for this many times its duration.
const COVER: f64 = 2.0;

/// How real durations compare with the expected ones, over the attempts that have ended.
/// Shared fixtures count in neither.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    attempts: usize,
    expected: f64,
    real: f64,
}

impl Pace {
    pub fn add(&mut self, expected: f64, real: f64) {
        self.attempts += 1;
        self.expected += expected;
        self.real += real;
    }

    /// Real seconds per expected second, once `attempts` attempts have ended.
    pub fn after(self, attempts: usize) -> Option<f64> {
        (self.attempts >= attempts).then(|| self.real / self.expected)
    }
}

/// Where a worker's next batch comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Take {
    /// The waiting batch with this index.
    Waiting(usize),
    /// All but the first `kept` units of another worker's batch.
    Lent { from: WorkerId, kept: usize },
}

/// Units that stay with one worker until another has nothing to do.
#[derive(Debug, Default)]
pub struct Batch {
    units: VecDeque<Unit>,
    seconds: f64,
    pub pace: Pace,
}

impl Batch {
    pub fn of(unit: Unit) -> Self {
        let mut batch = Self::default();
        batch.push(unit);
        batch
    }

    pub fn units(&self) -> &VecDeque<Unit> {
        &self.units
    }

    pub fn into_units(self) -> VecDeque<Unit> {
        self.units
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub fn is_urgent(&self) -> bool {
        self.units.front().is_some_and(Unit::is_urgent)
    }

    pub fn push(&mut self, unit: Unit) {
        self.seconds += unit.seconds();
        self.units.push_back(unit);
    }

    pub fn pop(&mut self) -> Option<Unit> {
        let unit = self.units.pop_front()?;
        self.seconds = (self.seconds - unit.seconds()).max(0.0);
        Some(unit)
    }

    /// How many units to keep so as to give away the later half of the work, and at least one unit.
    pub fn middle(&self) -> usize {
        let (mut kept, mut later) = (self.units.len(), 0.0);
        for unit in self.units.iter().rev() {
            if kept < self.units.len() && 2.0 * later + unit.seconds() > self.seconds {
                break;
            }
            (kept, later) = (kept - 1, later + unit.seconds());
        }
        kept
    }

    /// Removes and returns all but the first `kept` units.
    pub fn split_off(&mut self, kept: usize) -> Self {
        let units = self.units.split_off(kept);
        let seconds: f64 = units.iter().map(Unit::seconds).sum();
        self.seconds = (self.seconds - seconds).max(0.0);
        Self {
            units,
            seconds,
            pace: self.pace,
        }
    }

    /// Takes out the units that are `wanted`.
    pub fn extract(&mut self, wanted: impl Fn(&Unit) -> bool) -> VecDeque<Unit> {
        let (taken, kept) = self.units.drain(..).partition(wanted);
        self.units = kept;
        self.seconds = self.units.iter().map(Unit::seconds).sum();
        taken
    }

    fn longest_unit(&self) -> f64 {
        self.units.iter().map(Unit::seconds).fold(0.0, f64::max)
    }

    /// The cost of the fixtures that only the batch's file uses. Untimed ones are taken to cost as
    /// much as the batch's tests.
    fn setup_seconds(&self, plan: &Plan, costs: &Costs) -> f64 {
        let used = self.units.iter().flat_map(|unit| unit.fixtures(plan));
        let own: BTreeSet<FixtureId> = used.filter(|&it| plan.is_of_one_file(it)).collect();
        let timed: f64 = own.iter().filter_map(|&it| costs.seconds(it)).sum();
        match own.iter().any(|&it| costs.seconds(it).is_none()) {
            true => timed.max(self.seconds),
            false => timed,
        }
    }
}

/// Makes one batch of each stretch of a file. If the number of `workers` is known, a long stretch
/// is cut where that repeats no costly fixture of the file, and batches that would end late go
/// first.
pub fn plan(units: Vec<Unit>, workers: Option<usize>, plan: &Plan, costs: &Costs) -> Vec<Batch> {
    let tests: f64 = units.iter().map(Unit::seconds).sum();
    let max_seconds = match workers.filter(|_| plan.has_history()) {
        Some(workers) => tests / workers as f64 * BATCH_OF_EVEN_LOAD,
        None => f64::INFINITY,
    };
    let binds = |&it: &FixtureId| {
        plan.is_of_one_file(it) && costs.seconds(it).is_none_or(|it| it >= COSTLY_SECONDS)
    };
    let mut batches: Vec<Batch> = Vec::new();
    // The file of the last batch, and the fixtures that a cut would set up again.
    let (mut last_file, mut bound) = (None, BTreeSet::new());
    for unit in units {
        let file = Some(plan.file(unit.steps()[0].test));
        let own: Vec<FixtureId> = unit.fixtures(plan).filter(binds).collect();
        let is_bound = own.iter().any(|it| bound.contains(it));
        let brings_setup = plan.has_history() && workers.is_some() && !own.is_empty();
        let fits = |batch: &Batch| batch.seconds + unit.seconds() <= max_seconds && !brings_setup;
        match batches.last_mut() {
            Some(batch) if last_file == file && (is_bound || fits(batch)) => batch.push(unit),
            _ => {
                bound.clear();
                batches.push(Batch::of(unit));
            }
        }
        bound.extend(own);
        last_file = file;
    }
    match workers {
        Some(workers) => late_ones_first(batches, workers, plan, costs),
        None => batches,
    }
}

/// Puts first, by length, the batches with a part that cannot be split and would end late. The
/// others keep the collected order, since a failure out of that order costs a recheck.
fn late_ones_first(batches: Vec<Batch>, workers: usize, plan: &Plan, costs: &Costs) -> Vec<Batch> {
    let with_setup = |batch: Batch| (batch.setup_seconds(plan, costs), batch);
    let batches: Vec<(f64, Batch)> = batches.into_iter().map(with_setup).collect();
    let total: f64 = batches.iter().map(|(setup, it)| setup + it.seconds).sum();
    let even_load = total / workers as f64;
    let (mut late, mut kept, mut behind) = (Vec::new(), Vec::new(), 0.0);
    for (setup, batch) in batches.into_iter().rev() {
        let (indivisible, length) = if setup > even_load * SETUP_OF_EVEN_LOAD {
            (setup + batch.seconds, setup + batch.seconds)
        } else if plan.has_history() {
            let longest = batch.longest_unit();
            let max_seconds = longest.max(even_load * BATCH_OF_EVEN_LOAD);
            (setup + longest, setup + batch.seconds.min(max_seconds))
        } else {
            (0.0, 0.0)
        };
        if indivisible > behind / workers as f64 / COVER + even_load * DELAY_OF_EVEN_LOAD {
            late.push((length, batch));
        } else {
            behind += setup + batch.seconds;
            kept.push(batch);
        }
    }
    late.reverse();
    late.sort_by(|a, b| b.0.total_cmp(&a.0));
    let late = late.into_iter().map(|(_, batch)| batch);
    late.chain(kept.into_iter().rev()).collect()
}
