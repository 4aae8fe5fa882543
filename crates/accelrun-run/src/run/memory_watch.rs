//! Follows the host's memory: how much is left, what workers use, and whom the kernel has killed.

use std::time::{Duration, Instant};

use accelrun_core::scheduling::HostMemory;
use accelrun_sys::resources::{self, Descendants, Memory};

use crate::worker::{Handle, WorkerSet};

/// The pause between looks is a part of the time in which the workers could fill what is left.
const MIB_A_SECOND_EACH: f64 = 2000.0;
const PAUSE: (f64, f64) = (0.05, 0.5);
/// On a host with thousands of processes a look takes long, and the pause lasts this many of them.
const PAUSE_IN_LOOKS: u32 = 20;

pub struct MemoryWatch {
    /// `None` until a worker is ready.
    next_look: Option<Instant>,
    /// The kernel's kills that are accounted for.
    kills: u64,
}

impl MemoryWatch {
    pub fn new(memory: &Memory) -> Self {
        Self {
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
        if peaks.is_empty() && self.next_look.is_none() {
            return None;
        }
        let available = memory.room().map(|room| room.mib);
        let left = available.unwrap_or(u64::MAX) as f64;
        let pause = left / MIB_A_SECOND_EACH / peaks.len().max(1) as f64;
        let pause = Duration::from_secs_f64(pause.clamp(PAUSE.0, PAUSE.1));
        self.next_look = Some(now + pause.max(now.elapsed() * PAUSE_IN_LOOKS));
        available.map(|available| HostMemory { available, peaks })
    }

    /// For a process that SIGKILL has ended: whether a kill of the kernel's is left to account for it.
    pub fn claim_kill(&mut self, memory: &Memory) -> bool {
        let is_left = memory.kills() > self.kills;
        self.kills += u64::from(is_left);
        is_left
    }
}
