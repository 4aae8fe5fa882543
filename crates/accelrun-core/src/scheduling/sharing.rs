//! What a worker takes when its own batch is done.
//!
//! It sets up a costly fixture that another worker has only if the run then ends sooner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::batches::{Batch, Take};
use super::fixtures::COSTLY_SECONDS;
use super::ids::{FixtureId, WorkerId};
use super::outlook::{Forecast, Outlook};
use super::queues::WorkQueue;

/// All times are estimates, so a second set-up must gain this fraction of its own time.
const GAIN_OF_SETUP: f64 = 0.1;
/// A quick second set-up must gain all of its own time, up to this many seconds.
const CLEAR_GAIN_SECONDS: f64 = 1.0;
/// How many waiting batches a worker chooses from.
const LOOK_AHEAD: usize = 256;

fn min_gain(repeated: f64) -> f64 {
    (repeated * GAIN_OF_SETUP).max(repeated.min(CLEAR_GAIN_SECONDS))
}

/// The choice where no fixture matters: the next batch, or else half of the largest that another
/// worker has.
pub fn in_order(queue: &WorkQueue) -> Option<Take> {
    if !queue.waiting().is_empty() {
        return Some(Take::Waiting(0));
    }
    let lent = queue.lent().iter().filter(|(_, it)| !it.is_empty());
    let (&from, batch) = lent.max_by(|a, b| a.1.seconds().total_cmp(&b.1.seconds()))?;
    let kept = batch.middle();
    Some(Take::Lent { from, kept })
}

/// The choice that takes the costs of shared fixtures into account.
pub fn by_cost(queue: &WorkQueue, outlook: &Outlook) -> Option<Take> {
    let waiting = best_waiting(queue.waiting(), queue.may_reorder(), outlook);
    let pays = |&(_, repeated): &(usize, f64)| {
        let ready = outlook.taker.free_in + repeated + min_gain(repeated);
        repeated < COSTLY_SECONDS || queue.has_urgent() || ready < end_without_taker(queue, outlook)
    };
    let waiting = waiting.filter(pays).map(|(index, _)| Take::Waiting(index));
    waiting.or_else(|| best_cut(queue, outlook))
}

/// The index of the first batch that makes the best use of the taker's fixtures and repeats least
/// of the others', with the seconds of set-up that it repeats.
fn best_waiting(
    waiting: &VecDeque<Batch>,
    may_reorder: bool,
    outlook: &Outlook,
) -> Option<(usize, f64)> {
    let score = |(index, batch): (usize, &Batch)| {
        let (mut repeated, mut loss) = (0.0, 0.0);
        let first = batch.units().front().into_iter();
        for fixture in first.flat_map(|unit| unit.fixtures(outlook.plan)) {
            let cost = outlook.cost(fixture);
            let weight = match outlook.is_untimed(fixture) {
                true => cost.max(COSTLY_SECONDS),
                false => cost * f64::from(cost >= COSTLY_SECONDS),
            };
            if outlook.taker.fixtures.contains(&fixture) {
                loss -= weight;
            } else if outlook.would_repeat(fixture) {
                (repeated, loss) = (repeated + cost, loss + weight);
            }
        }
        (index, repeated, loss)
    };
    let choices = waiting
        .iter()
        .take(if may_reorder { LOOK_AHEAD } else { 1 });
    let best = choices
        .enumerate()
        .map(score)
        .min_by(|a, b| a.2.total_cmp(&b.2));
    best.map(|(index, repeated, _)| (index, repeated))
}

/// In how many seconds the other workers would finish the queue by themselves.
fn end_without_taker(queue: &WorkQueue, outlook: &Outlook) -> f64 {
    let busy: f64 = outlook.others.values().map(|it| it.free_in).sum();
    (busy + outlook.work(queue)) / outlook.others.len() as f64
}

/// A way to split one lent batch.
#[derive(Debug, Clone, Copy)]
struct Cut {
    kept: usize,
    /// How many untimed fixtures both workers would need.
    untimed: usize,
    /// In how many seconds both workers would be done.
    end: f64,
}

/// A lent batch, and its owner.
struct Loan<'a> {
    worker: WorkerId,
    batch: &'a Batch,
    owner: &'a Forecast,
    pace: f64,
    /// When the owner would be done, for each number of units that it might keep.
    ends: Vec<f64>,
}

impl Loan<'_> {
    /// When the owner would be done with the whole batch.
    fn end(&self) -> f64 {
        self.ends[self.batch.units().len()]
    }
}

fn best_cut(queue: &WorkQueue, outlook: &Outlook) -> Option<Take> {
    let gone = Forecast::default();
    let lent = queue.lent().iter().filter(|(_, it)| !it.is_empty());
    let loans = lent.map(|(&worker, batch)| {
        let (owner, pace) = (
            outlook.others.get(&worker).unwrap_or(&gone),
            queue.pace_of(worker),
        );
        let ends = ends(batch, owner, pace, outlook);
        Loan {
            worker,
            batch,
            owner,
            pace,
            ends,
        }
    });
    let mut loans: Vec<Loan> = loans.collect();
    loans.sort_by(|a, b| b.end().total_cmp(&a.end()));
    let cuts = loans.iter().enumerate();
    let cuts = cuts.filter_map(|(rank, loan)| Some((loan.worker, cut(loan, rank == 0, outlook)?)));
    let (from, Cut { kept, .. }) = cuts.min_by_key(|(_, cut)| cut.untimed)?;
    Some(Take::Lent { from, kept })
}

/// When a batch's owner would be done, for each number of units that it might keep.
fn ends(batch: &Batch, owner: &Forecast, pace: f64, outlook: &Outlook) -> Vec<f64> {
    let (mut has, mut end) = (owner.fixtures.clone(), owner.free_in);
    let later = batch.units().iter().map(|unit| {
        let new = unit.fixtures(outlook.plan).filter(|&it| has.insert(it));
        end += new.map(|it| outlook.cost(it)).sum::<f64>() + pace * unit.seconds();
        end
    });
    [owner.free_in].into_iter().chain(later).collect()
}

/// The best cut that pays. A cut that repeats a set-up can pay only in the batch that `ends_last`.
fn cut(loan: &Loan, ends_last: bool, outlook: &Outlook) -> Option<Cut> {
    let units = loan.batch.units();
    let mut first_use: BTreeMap<FixtureId, usize> = BTreeMap::new();
    for (index, unit) in units.iter().enumerate() {
        for fixture in unit.fixtures(outlook.plan) {
            first_use.entry(fixture).or_insert(index);
        }
    }
    let (mut has, mut takers_end) = (outlook.taker.fixtures.clone(), outlook.taker.free_in);
    // The fixtures that both would set up.
    let mut both: BTreeSet<FixtureId> = BTreeSet::new();
    let mut best: Option<Cut> = None;
    for (kept, unit) in units.iter().enumerate().rev() {
        takers_end += loan.pace * unit.seconds();
        for fixture in unit.fixtures(outlook.plan) {
            if has.insert(fixture) {
                takers_end += outlook.cost(fixture);
                both.insert(fixture);
            }
            if first_use[&fixture] == kept && !loan.owner.fixtures.contains(&fixture) {
                both.remove(&fixture);
            }
        }
        let repeated: f64 = both.iter().map(|&it| outlook.cost(it)).sum();
        let this = Cut {
            kept,
            untimed: both.iter().filter(|&&it| outlook.is_untimed(it)).count(),
            end: loan.ends[kept].max(takers_end),
        };
        let gain = loan.end() - this.end;
        let pays = repeated < COSTLY_SECONDS || (ends_last && gain > min_gain(repeated));
        if pays && best.is_none_or(|it| (this.untimed, this.end) < (it.untimed, it.end)) {
            best = Some(this);
        }
    }
    best
}
