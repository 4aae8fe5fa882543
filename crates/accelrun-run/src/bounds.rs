//! How many workers the host takes, and what sets that number.

use std::path::Path;

use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_sys::descriptors;
use accelrun_sys::resources::{self, Memory, Room};

/// A worker's channel, two pipes, keeper's socket, two of its lease and its note for `status`.
const DESCRIPTORS_A_WORKER: u64 = 7;
/// For standbys, waiting requests and whatever is open for a moment.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct Bounds {
    pub cores: usize,
    has_cpu_limit: bool,
    descriptors: u64,
    pub memory: Memory,
}

impl Bounds {
    pub fn find(env: &Env) -> Self {
        let (cores, has_cpu_limit) = resources::cores();
        Self {
            cores,
            has_cpu_limit,
            descriptors: descriptors::limit(),
            memory: Memory::find(Path::new(env.non_empty("ACCELRUN_ROOT").unwrap_or("/"))),
        }
    }

    /// Where the user gives no number. The reason completes "up to N workers".
    pub fn default_workers(&self, devices: usize) -> (usize, &'static str) {
        match self.has_cpu_limit {
            _ if devices > self.cores => (devices, "one for each device"),
            true => (self.cores, "by the cgroup's CPU limit"),
            false => (self.cores, "one for each core"),
        }
    }

    /// Whatever number the user gives.
    pub fn most_workers(&self) -> (usize, String) {
        let most = self.descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_A_WORKER;
        let why = format!("by the limit of {} open files", self.descriptors);
        (usize::try_from(most.max(1)).unwrap_or(usize::MAX), why)
    }
}

/// Such as "the cgroup's memory limit of 4 GiB".
pub fn describe_memory(room: Room) -> String {
    match room.limit {
        Some(limit) => format!("the cgroup's memory limit of {}", Mib(limit)),
        None => "the host's free memory".to_owned(),
    }
}
