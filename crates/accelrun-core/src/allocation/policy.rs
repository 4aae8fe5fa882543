//! Placement with no lease, for runners that schedule by themselves; and what a lane requires.

use std::str::FromStr;

use serde::Deserialize;

use crate::model::device::{Pool, Vendor};
use crate::text::{Unknown, count};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Policy {
    /// Each worker gets one device.
    Pin,
    /// Each worker gets the pool, with its own device first.
    Rotate,
}

impl FromStr for Policy {
    type Err = Unknown;

    fn from_str(text: &str) -> Result<Self, Unknown> {
        match text {
            "pin" => Ok(Self::Pin),
            "rotate" => Ok(Self::Rotate),
            _ => Err(Unknown::new("policy", text, ["pin", "rotate"])),
        }
    }
}

impl TryFrom<String> for Policy {
    type Error = Unknown;

    fn try_from(text: String) -> Result<Self, Unknown> {
        text.parse()
    }
}

impl Policy {
    /// How many workers the pool takes, where its devices admit one process.
    pub fn max_workers(pool: &Pool) -> Option<usize> {
        pool.has_exclusive().then_some(pool.devices.len())
    }

    /// The pool indices of a worker's devices, or why it can have none.
    pub fn devices(
        self,
        pool: &Pool,
        worker: usize,
        honours_order: bool,
    ) -> Result<Vec<usize>, String> {
        let (vendor, total) = (pool.vendor, pool.devices.len());
        if Self::max_workers(pool).is_some_and(|max| worker >= max) {
            return Err(format!(
                "worker {worker} has no device: the pool has {pool}, and each admits one process; use at most {}",
                count(total, "worker")
            ));
        }
        let rotated = (0..total).map(|index| (worker % total + index) % total);
        let instead = "use the policy pin, or pytest --accel, which also runs the tests that need several devices";
        match self {
            Self::Pin => Ok(rotated.take(1).collect()),
            Self::Rotate if total > 1 && !honours_order => Err(format!(
                "cannot rotate: {vendor} does not take its devices in a given order; {instead}"
            )),
            Self::Rotate if total > 1 && pool.devices.iter().any(|device| device.solitary) => {
                Err(format!(
                    "cannot rotate: a process can see only one of the pool's slices; {instead}"
                ))
            }
            Self::Rotate => Ok(rotated.collect()),
        }
    }
}

/// `VENDOR[:COUNT]`: the pool that must be there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Requirement {
    pub vendor: Vendor,
    pub devices: usize,
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (vendor, devices) = text.split_once(':').unwrap_or((text, "1"));
        let vendor = vendor.parse().map_err(|error: Unknown| error.to_string())?;
        match devices.parse() {
            Ok(devices @ 1..) => Ok(Self { vendor, devices }),
            _ => Err(format!(
                "{devices:?} is not a number of devices from 1; write it like nvidia:2"
            )),
        }
    }
}

impl Requirement {
    pub fn check(self, pool: &Pool) -> Result<(), String> {
        if pool.vendor == self.vendor && pool.devices.len() >= self.devices {
            return Ok(());
        }
        let wanted = count(self.devices, &format!("{} device", self.vendor));
        let why: String = pool
            .problems
            .iter()
            .chain(&pool.notes)
            .map(|line| format!("\n  {line}"))
            .collect();
        Err(format!(
            "this run requires {wanted}, but the pool has {pool}{why}"
        ))
    }
}
