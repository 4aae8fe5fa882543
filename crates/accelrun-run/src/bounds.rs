//! How many workers the host takes, and what sets that number.

use std::num::NonZeroU16;
use std::path::Path;

use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_sys::resources::{self, FreeMemory, Memory};
use accelrun_sys::{Error, descriptors};

const CORES_VARIABLE: &str = "ACCELRUN_CORES";
/// What each worker costs: its channel, two pipes, its keeper's socket, two descriptors for its
/// lease, and its note for `status`.
const DESCRIPTORS_PER_WORKER: u64 = 7;
/// Descriptors kept for standbys, waiting requests and whatever is open for a moment.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct Bounds {
    pub cores: usize,
    /// What sets the number of cores, worded to follow "up to N workers".
    why_cores: &'static str,
    descriptors: u64,
    pub memory: Memory,
}

impl Bounds {
    pub fn find(env: &Env) -> Result<Self, Error> {
        let (cores, why_cores) = match (stated_cores(env)?, resources::cores()) {
            (Some(stated), _) => (stated, "by ACCELRUN_CORES"),
            (None, (cores, true)) => (cores, "by the cgroup's CPU limit"),
            (None, (cores, false)) => (cores, "one for each core"),
        };
        Ok(Self {
            cores,
            why_cores,
            descriptors: descriptors::limit(),
            memory: Memory::find(Path::new(env.non_empty("ACCELRUN_ROOT").unwrap_or("/"))),
        })
    }

    /// The number of workers if the user gives none, and the reason, worded to follow "up to N
    /// workers".
    pub fn default_workers(&self, devices: usize) -> (usize, &'static str) {
        match devices > self.cores {
            true => (devices, "one for each device"),
            false => (self.cores, self.why_cores),
        }
    }

    /// The number of workers that no option can exceed, and the reason.
    pub fn max_workers(&self) -> (usize, String) {
        let max = self.descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_WORKER;
        let why = format!("by the limit of {} open files", self.descriptors);
        (usize::try_from(max.max(1)).unwrap_or(usize::MAX), why)
    }
}

fn stated_cores(env: &Env) -> Result<Option<usize>, Error> {
    let parse = |text: &str| match text.trim().parse::<NonZeroU16>() {
        Ok(cores) => Ok(usize::from(cores.get())),
        Err(_) => Err(Error::usage(format!(
            "{CORES_VARIABLE}: {text:?} is not a whole number of cores from 1 to {}",
            u16::MAX
        ))),
    };
    env.non_empty(CORES_VARIABLE).map(parse).transpose()
}

/// Names what limits the memory, such as "the cgroup's memory limit of 4 GiB".
pub fn describe_memory(room: FreeMemory) -> String {
    match room.limit {
        Some(limit) => format!("the cgroup's memory limit of {}", Mib(limit)),
        None => "the host's free memory".to_owned(),
    }
}
