//! How many workers the host's memory has room for.

/// A tenth is left for page tables, the controller and whatever was not seen.
const USABLE_TENTHS: u64 = 9;

/// In MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostMemory {
    /// What is free now, under the host's size and any cgroup's limit.
    pub available: u64,
    /// What the usual worker has been seen to use at its peak, and the largest.
    pub usual: u64,
    pub largest: u64,
}

#[derive(Debug, Default)]
pub struct MemoryBound {
    /// The most that workers have had room in.
    budget: u64,
    workers: Option<usize>,
    /// The bound that the user was last told of.
    told: Option<usize>,
}

impl MemoryBound {
    /// `live` workers have taken their part of the memory already, or some of it.
    pub fn update(&mut self, memory: HostMemory, live: usize) {
        self.budget = self.budget.max(memory.available);
        // Other jobs may have grown since.
        let budget = (self.budget).min(memory.available + live as u64 * memory.usual);
        let beside_largest = (budget * USABLE_TENTHS / 10).saturating_sub(memory.largest);
        let others = beside_largest / memory.usual.max(1);
        self.workers = Some(usize::try_from(others + 1).unwrap_or(usize::MAX));
    }

    pub fn workers(&self) -> usize {
        self.workers.unwrap_or(usize::MAX)
    }

    /// Call when it has kept a worker from starting. Gives the bound, if that is the lowest yet.
    pub fn has_applied(&mut self) -> Option<usize> {
        let is_lowest = |&workers: &usize| self.told.is_none_or(|told| workers < told);
        let news = self.workers.filter(is_lowest);
        self.told = news.or(self.told);
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(available: u64, usual: u64, largest: u64) -> HostMemory {
        HostMemory {
            available,
            usual,
            largest,
        }
    }

    #[test]
    fn the_bound_follows_what_workers_use_and_what_other_jobs_leave() {
        let mut bound = MemoryBound::default();
        bound.update(memory(4000, 400, 400), 1);
        assert_eq!(bound.workers(), 9);
        // The run's own workers have started, and take less than was feared.
        bound.update(memory(3000, 400, 400), 9);
        assert_eq!(bound.workers(), 9);
        bound.update(memory(200, 1200, 1200), 4);
        assert_eq!(bound.workers(), 3);
        // Another job has taken the rest.
        bound.update(memory(0, 400, 400), 3);
        assert_eq!(bound.workers(), 2);
    }

    #[test]
    fn one_large_worker_costs_its_own_room_only_and_one_worker_always_runs() {
        let mut bound = MemoryBound::default();
        bound.update(memory(64_000, 1000, 30_000), 0);
        assert_eq!(bound.workers(), 28);
        bound.update(memory(10, 1000, 30_000), 1);
        assert_eq!(bound.workers(), 1);
    }
}
