//! Follows the host's memory: how much is left, what workers use, and whom the kernel has killed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::model::size::Mib;
use accelrun_core::scheduling::HostMemory;
use accelrun_core::text::count;
use accelrun_sys::resources::{self, Memory};

use crate::bounds::describe_memory;
use crate::worker::WorkerSet;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub struct MemoryWatch {
    /// In MiB, by slot: a worker's successor is likely to grow as large.
    peaks: BTreeMap<usize, u64>,
    /// `None` until a worker is ready.
    next_look: Option<Instant>,
    /// The kernel's kills that are accounted for.
    kills: u64,
}

impl MemoryWatch {
    pub fn new(memory: &Memory) -> Self {
        Self {
            peaks: BTreeMap::new(),
            next_look: None,
            kills: memory.kills(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// Gives nothing if it has looked a moment ago.
    pub fn look(&mut self, workers: &WorkerSet, memory: &Memory) -> Option<HostMemory> {
        let now = Instant::now();
        if self.next_look.is_some_and(|time| time > now) {
            return None;
        }
        for (_, worker) in workers.iter() {
            if let Some(mib) = worker.local_pid().and_then(resources::peak_mib) {
                let peak = self.peaks.entry(worker.slot).or_default();
                *peak = mib.max(*peak);
            }
        }
        let largest = *self.peaks.values().max()?;
        self.next_look = Some(now + BETWEEN_LOOKS);
        Some(HostMemory {
            available: memory.room()?.mib,
            usual: self.usual(),
            largest,
        })
    }

    /// For a process that SIGKILL has ended: whether a kill of the kernel's is left to account for it.
    pub fn claim_kill(&mut self, memory: &Memory) -> bool {
        let is_left = memory.kills() > self.kills;
        self.kills += u64::from(is_left);
        is_left
    }

    pub fn describe_bound(&self, workers: usize, memory: &Memory) -> String {
        let source = memory.room().map(describe_memory).unwrap_or_default();
        let (workers, each) = (count(workers, "worker"), Mib(self.usual()));
        format!("up to {workers}, by {source}: each was seen to use {each}")
    }

    fn usual(&self) -> u64 {
        self.peaks.values().sum::<u64>() / self.peaks.len().max(1) as u64
    }
}
