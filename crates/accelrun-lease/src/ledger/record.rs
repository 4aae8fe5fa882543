//! The file that describes a holder or a waiter. It names a command, never its arguments.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use accelrun_core::allocation::allocator::{Ask, Claim};
use accelrun_core::model::device::Vendor;
use accelrun_core::text::printable;
use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;
/// The most groups, and devices in a group, that a stored request may have. More than that is
/// damage, and would cost other jobs time and memory.
const MAX_GROUPS: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub schema: u32,
    /// The lease's id: the slot, and a random part that tells the slot's successive holders apart.
    pub id: String,
    /// The path of the outer lease that this one is carved out of. Empty if it is not nested.
    pub scope: String,
    /// The job's id, which is the same for all the leases of one process, such as a pytest run.
    pub job: String,
    pub command: String,
    pub user: u32,
    /// The owner's pid, for display only: it may belong to another pid namespace.
    pub pid: u32,
    /// When the lease was granted, or else queued, in milliseconds since 1970.
    pub since: u64,
    pub simulated: bool,
    /// The vendor, if the user chose one. Nested leases inherit the choice.
    pub vendor: Option<Vendor>,
    pub claims: Vec<Claim>,
    /// The same claims on the parts of those devices, for jobs that divide the hardware otherwise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Claim>,
    /// The lease's TCP ports. Empty until it is granted.
    pub ports: Vec<u16>,
    /// A waiter's position in the queue, and its request.
    pub queued: Option<(u64, Ask)>,
    /// For a lease whose keeper was killed: when its processes were first found to be gone.
    pub gone: Option<u64>,
}

pub fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_millis() as u64)
}

impl Record {
    /// Every claim that has a lock: those on devices, and those on their parts.
    pub fn locked_claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().chain(&self.parts)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let record: Self = serde_json::from_slice(bytes).ok()?;
        let small = |groups: &[usize]| {
            groups.len() <= MAX_GROUPS && groups.iter().all(|&n| n <= MAX_GROUPS)
        };
        let sane = record
            .queued
            .as_ref()
            .is_none_or(|(_, ask)| small(&ask.groups));
        (record.schema == SCHEMA && sane).then_some(record)
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let bytes = serde_json::to_vec(self)?;
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }

    pub fn age(&self) -> Duration {
        Duration::from_millis(now_millis().saturating_sub(self.since))
    }

    /// The command's name, safe for a terminal.
    pub fn command_name(&self) -> String {
        printable(&self.command.chars().take(64).collect::<String>())
    }
}
