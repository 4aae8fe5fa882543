//! The live workers, and what they hold together.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use super::deadlines::{Timeouts, Timer};
use super::event::Command;
use super::ids::{COLLECTOR, QueueId, WorkerId};
use super::retries::Reason;
use super::worker::{Activity, Worker, WorkerState};
use crate::allocation::allocator::{Claim, Load};

#[derive(Debug, Default)]
pub struct Workers {
    live: BTreeMap<WorkerId, Worker>,
    started: usize,
    /// The worker that lists the suite, once it has been started.
    collector: Option<WorkerId>,
    /// Whether the collector is known to have opened no device.
    collector_is_clean: bool,
    /// The load of this run's own leases. Only the ledger knows other jobs'.
    load: Load,
    /// The workers that keep another job waiting.
    in_the_way: Vec<WorkerId>,
}

impl Workers {
    /// Adds a worker. The first becomes the collector, and so does the first after
    /// [`Self::forget_collector`].
    pub fn start(
        &mut self,
        queue: QueueId,
        lease: Option<Vec<Claim>>,
        sees: &[usize],
        timeouts: Timeouts,
        now: f64,
    ) -> &Worker {
        let id = WorkerId(self.started);
        self.started += 1;
        let state = match *self.collector.get_or_insert(id) == id {
            true => WorkerState::Collecting {
                sees: sees.to_vec(),
                ready: false,
            },
            false => WorkerState::Starting,
        };
        self.load.add(lease.as_deref().unwrap_or_default());
        let (slot, timer) = (self.free_slot(), Timer::new(timeouts));
        let worker = Worker::new(id, slot, queue, lease, (sees, state), timer, now);
        self.live.entry(id).or_insert(worker)
    }

    /// The slot that the next worker gets.
    pub fn free_slot(&self) -> usize {
        let taken: BTreeSet<usize> = self.iter().map(Worker::slot).collect();
        let slot = (0..taken.len()).find(|slot| !taken.contains(slot));
        slot.unwrap_or(taken.len())
    }

    /// Records who has neighbours, as worker `id` begins a test. A worker that has run tests may
    /// hold what those took, such as a port, until it has gone.
    pub fn note_neighbours(&mut self, id: WorkerId) {
        let mut has_neighbours = false;
        for other in self.live.values_mut().filter(|it| it.id() != id) {
            has_neighbours |= other.working_since().is_some();
            other.set_has_neighbours(true);
        }
        self[id].set_has_neighbours(has_neighbours);
    }

    pub fn collector(&self) -> Option<WorkerId> {
        self.collector
    }

    pub fn forget_collector(&mut self) {
        (self.collector, self.collector_is_clean) = (None, false);
    }

    pub fn set_collector_clean(&mut self, is_clean: bool) {
        self.collector_is_clean = is_clean;
    }

    pub fn may_use_unleased_devices(&self) -> bool {
        self.unleased().is_some() && !self.collector_is_clean
    }

    /// Whether other workers were started beside the first collector.
    pub fn started_early(&self) -> bool {
        self.collector == Some(COLLECTOR) && self.started > 1
    }

    /// Gives a worker that booked nothing its lease.
    pub fn adopt(&mut self, id: WorkerId, claims: Vec<Claim>) {
        self.load.add(&claims);
        self[id].take_lease(claims);
    }

    pub fn remove(&mut self, id: WorkerId) {
        if let Some(worker) = self.live.remove(&id) {
            self.load.remove(worker.lease().unwrap_or_default());
        }
    }

    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.live.get(&id)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Worker> {
        self.live.values()
    }

    pub fn ids(&self, wanted: impl Fn(&Worker) -> bool) -> Vec<WorkerId> {
        self.iter().filter(|w| wanted(w)).map(Worker::id).collect()
    }

    pub fn serving(&self, queue: QueueId) -> impl DoubleEndedIterator<Item = &Worker> {
        self.iter()
            .filter(move |worker| worker.queue() == queue && worker.is_serving())
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    /// The collector, for as long as it sees devices that it has not leased.
    pub fn unleased(&self) -> Option<&Worker> {
        self.get(self.collector?).filter(|w| w.lease().is_none())
    }

    pub fn any_runs_first_attempt(&self) -> bool {
        self.iter()
            .any(|w| matches!(w.state(), WorkerState::Running(r) if r.step.reason == Reason::First))
    }

    /// How many workers can still be given a test.
    pub fn serving_count(&self) -> usize {
        self.iter().filter(|worker| worker.is_serving()).count()
    }

    pub fn set_in_the_way(&mut self, ids: Vec<WorkerId>) {
        self.in_the_way = ids;
    }

    pub fn is_in_the_way(&self, id: WorkerId) -> bool {
        self.in_the_way.contains(&id)
    }

    /// Whether all workers are to end, and none to start, because an exit handler waits.
    pub fn are_draining(&self) -> bool {
        self.iter().any(|worker| worker.clean_up().is_some())
    }

    /// Lets the exit handlers go on, once no worker does anything else.
    pub fn begin_clean_up(&mut self, now: f64) -> impl Iterator<Item = Command> {
        let is_due = self.iter().all(|worker| worker.clean_up().is_some());
        let due = self.live.values_mut().filter(move |_| is_due);
        due.filter_map(move |worker| worker.begin_clean_up(now))
    }

    pub fn deadline(&self) -> Option<f64> {
        self.iter().filter_map(Worker::deadline).reduce(f64::min)
    }

    /// Stops every worker. One that may be saving its coverage gets no signal, but no more time
    /// than the others.
    pub fn interrupt(&mut self, now: f64) -> impl Iterator<Item = Command> {
        self.live.values_mut().filter_map(move |worker| {
            let command = match worker.state().activity() {
                Activity::Test => worker.interrupt(now),
                _ => worker.dismiss(now),
            };
            worker.stop(now);
            command
        })
    }

    pub fn tick(&mut self, now: f64) -> impl Iterator<Item = Command> {
        self.live
            .values_mut()
            .filter_map(move |worker| worker.tick(now))
    }
}

impl Index<WorkerId> for Workers {
    type Output = Worker;

    fn index(&self, id: WorkerId) -> &Worker {
        &self.live[&id]
    }
}

impl IndexMut<WorkerId> for Workers {
    fn index_mut(&mut self, id: WorkerId) -> &mut Worker {
        self.live.get_mut(&id).expect("a live worker")
    }
}
