//! Follows the host's memory: how much is left, what workers use, and how many processes the kernel
//! has killed.

use std::time::{Duration, Instant};

use accelrun_core::scheduling::HostMemory;
use accelrun_sys::resources::{self, Descendants, Memory};

use crate::worker::{Handle, WorkerSet};

/// How fast one worker is assumed to fill memory. The pause between checks follows from the time in
/// which all workers could fill what is left.
const GROWTH_MIB_PER_SECOND: f64 = 2000.0;
const PAUSE: (f64, f64) = (0.05, 0.5);
/// On a host with thousands of processes a check takes long, so the pause is at least this many
/// times as long.
const MIN_PAUSE_FACTOR: u32 = 20;

pub struct MemoryWatch {
    /// `None` until a worker is ready.
    next_check: Option<Instant>,
    /// How many of the kernel's kills for lack of memory have been matched to a process.
    kills: u64,
}

impl MemoryWatch {
    pub fn new(memory: &Memory) -> Self {
        Self {
            next_check: None,
            kills: memory.kills(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_check
    }

    /// Measures the memory. Returns `None` if the next check is not due yet.
    pub fn measure(&mut self, workers: &WorkerSet, memory: &Memory) -> Option<HostMemory> {
        let now = Instant::now();
        if self.next_check.is_some_and(|time| time > now) {
            return None;
        }
        let mut descendants = None;
        let peak = |(id, worker): (_, &Handle)| {
            let pids = worker.local_pids();
            let each = pids.iter().filter_map(|&pid| resources::peak_mib(pid));
            let own = each.reduce(|sum, mib| sum + mib)?;
            // A fork's keeper has made itself known before the fork is ready.
            let descendants = descendants.get_or_insert_with(Descendants::of_all);
            Some((
                id,
                own + descendants.take_mib(worker.process.root_pid(), &pids),
            ))
        };
        let peaks: Vec<_> = workers.iter().filter_map(peak).collect();
        if peaks.is_empty() && self.next_check.is_none() {
            return None;
        }
        let available = memory.room().map(|room| room.mib);
        let left = available.unwrap_or(u64::MAX) as f64;
        let pause = left / GROWTH_MIB_PER_SECOND / peaks.len().max(1) as f64;
        let pause = Duration::from_secs_f64(pause.clamp(PAUSE.0, PAUSE.1));
        self.next_check = Some(now + pause.max(now.elapsed() * MIN_PAUSE_FACTOR));
        available.map(|available| HostMemory { available, peaks })
    }

    /// Call for a process that SIGKILL has ended. Returns whether the kernel has made a kill for
    /// lack of memory that is not matched yet, and matches it.
    pub fn claim_kill(&mut self, memory: &Memory) -> bool {
        let is_left = memory.kills() > self.kills;
        self.kills += u64::from(is_left);
        is_left
    }
}
