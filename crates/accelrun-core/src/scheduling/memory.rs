//! How many workers the host's memory has room for, and which have grown too large to keep.
//!
//! What a worker reaches in its first tests is what it needs. What it gathers later is caches and
//! leaks as a rule, which a new worker does without. A fork counts with all that it shares, since it
//! copies most of that as it exits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::event::{Bound, HostMemory};
use super::ids::WorkerId;
use super::workers::Workers;

/// The tenths of the memory that workers may use. The rest is for page tables, the controller and
/// whatever was not measured.
const USABLE_TENTHS: u64 = 9;
/// A worker's peak within this many tests counts as its need.
const FIRST_TESTS: usize = 10;
/// Each worker has room to grow by the average need divided by this.
const GROWTH_DIVISOR: u64 = 4;
/// Memory is short when less than the budget divided by this is left.
const SHORTAGE_DIVISOR: u64 = 3;

#[derive(Debug, Default)]
pub struct MemoryBound {
    /// The most memory that has been available to workers, in MiB.
    budget: u64,
    /// The need of each slot's worker, since its successor is likely to need as much.
    needs: BTreeMap<usize, u64>,
    bound: Option<Bound>,
    /// The last bound that was reported to the user.
    reported: Option<usize>,
}

impl MemoryBound {
    /// Updates the bound, and returns the workers that have grown so much that they should be
    /// replaced.
    pub fn update(&mut self, memory: &HostMemory, workers: &Workers) -> Vec<WorkerId> {
        let mut old = Vec::new();
        for &(id, mib) in &memory.peaks {
            match workers.get(id) {
                Some(worker) if worker.trail().recent().len() <= FIRST_TESTS => {
                    let need = self.needs.entry(worker.slot()).or_default();
                    *need = mib.max(*need);
                }
                Some(_) => old.push((id, mib)),
                None => {}
            }
        }
        let Some(&largest) = self.needs.values().max() else {
            return Vec::new();
        };
        let usual = (self.needs.values().sum::<u64>() / self.needs.len() as u64).max(1);
        self.budget = self.budget.max(memory.available);
        // Other jobs may have grown since the budget was measured. A starting worker counts as an
        // average one.
        let starting = workers.len().saturating_sub(memory.peaks.len()) as u64;
        let taken = memory.peaks.iter().map(|it| it.1).sum::<u64>() + starting * usual;
        let budget = self.budget.min(memory.available + taken);
        let (usable, growth) = (budget * USABLE_TENTHS / 10, usual / GROWTH_DIVISOR);
        let others = usable.saturating_sub(largest + growth) / (usual + growth);
        self.bound = Some(Bound {
            workers: usize::try_from(others + 1).unwrap_or(usize::MAX),
            mib: usual,
        });
        let is_short = memory.available < budget / SHORTAGE_DIVISOR;
        let mut excess = taken.saturating_sub(usable);
        old.sort_by_key(|it| Reverse(it.1));
        old.retain(|&(_, mib)| {
            let grown = mib.saturating_sub(usual);
            let must_go = (excess > 0 && grown > growth) || (is_short && grown > usual / 2);
            excess = excess.saturating_sub(grown);
            must_go
        });
        old.into_iter().map(|(id, _)| id).collect()
    }

    pub fn workers(&self) -> usize {
        self.bound.map_or(usize::MAX, |bound| bound.workers)
    }

    /// Returns the bound if it is lower than any reported yet. Call it when the bound has held a
    /// worker back.
    pub fn take_unreported(&mut self) -> Option<Bound> {
        let unreported = self
            .bound
            .filter(|it| self.reported.is_none_or(|reported| it.workers < reported));
        self.reported = unreported.map(|it| it.workers).or(self.reported);
        unreported
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::deadlines::Timeouts;
    use crate::scheduling::ids::{QueueId, TestId};

    /// Updates the bound from each worker's peak and the number of tests that it has run.
    fn update(bound: &mut MemoryBound, available: u64, each: &[(u64, usize)]) -> Vec<usize> {
        let (mut workers, mut peaks) = (Workers::default(), Vec::new());
        for &(mib, tests) in each {
            let id = workers
                .start(QueueId(0), None, &[], Timeouts::NONE, 0.0)
                .id();
            (0..tests).for_each(|test| workers[id].remember(TestId(test)));
            peaks.push((id, mib));
        }
        let overgrown = bound.update(&HostMemory { available, peaks }, &workers);
        overgrown.into_iter().map(|id| id.0).collect()
    }

    #[test]
    fn the_bound_follows_what_workers_need_and_what_other_jobs_leave() {
        let mut bound = MemoryBound::default();
        update(&mut bound, 4000, &[(400, 0)]);
        assert_eq!(bound.workers(), 7);
        update(&mut bound, 400, &[(1200, 1); 3]);
        assert_eq!(bound.workers(), 2);
        // Another job has taken the rest.
        update(&mut bound, 0, &[(1200, 1); 2]);
        assert_eq!(bound.workers(), 1);
    }

    #[test]
    fn one_large_worker_costs_its_own_room_only() {
        let mut bound = MemoryBound::default();
        update(&mut bound, 64_000, &[(1000, 0); 29]);
        update(
            &mut bound,
            6000,
            &[[(30_000, 1)].as_slice(), &[(1000, 1); 28]].concat(),
        );
        assert_eq!(bound.workers(), 11);
    }

    #[test]
    fn a_worker_that_has_grown_over_many_tests_is_replaced_once_memory_is_short() {
        let mut bound = MemoryBound::default();
        update(&mut bound, 4000, &[(400, 0)]);
        assert_eq!(update(&mut bound, 2500, &[(1000, 30), (500, 30)]), [0; 0]);
        assert_eq!(update(&mut bound, 1000, &[(2500, 40), (500, 40)]), [0]);
        assert_eq!(bound.workers(), 7);
    }

    #[test]
    fn the_largest_forks_are_replaced_while_there_is_still_room_for_all_to_exit() {
        let mut bound = MemoryBound::default();
        update(&mut bound, 4000, &[(400, 0)]);
        // They share so much that memory does not look short.
        assert_eq!(update(&mut bound, 2000, &[(510, 30); 7]), [0; 0]);
        let mut grown = [(520, 30); 7];
        (grown[2].0, grown[5].0) = (560, 570);
        assert_eq!(update(&mut bound, 2000, &grown), [5]);
        assert_eq!(update(&mut bound, 2000, &[(560, 30); 7]), [0, 1]);
    }
}
