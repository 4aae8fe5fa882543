//! A waiter's heartbeat and a keeper's identity, stored as one-byte locks on the slot's own file.
//!
//! Such a lock does not need the folder's lock, wakes no waiter, can be read by every user and from
//! every container, and is invisible to older releases. The top bits of the offset give the kind of
//! mark, so a new layout must use new kinds.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use accelrun_sys::tree::{self, Process};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK};

use super::locks::{find, range, set};
use super::record::now_millis;

/// How often a waiter shows that it is not stopped.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
const HEARTBEAT_TIMEOUT_MILLIS: u64 = 5000;

const VALUES: i64 = 1 << 60;
const PID_BITS: u32 = 22;

#[derive(Clone, Copy)]
enum Mark {
    /// The time of the waiter's last heartbeat, in milliseconds since 1970.
    Heartbeat = 1,
    /// The waiter's process, encoded by [`identity`].
    Waiter = 2,
}

/// The offset of the keeper's mark. This is a process-owned POSIX lock, so the kernel reports the
/// keeper's pid, and starting a command needs no read of `/proc`.
const KEEPER: i64 = 3 * VALUES;

impl Mark {
    /// Sets the mark. Errors are ignored, since the ledger stays correct without marks.
    fn put(self, file: &File, value: u64) {
        let first = self as i64 * VALUES;
        let _ = set(file.as_fd(), F_UNLCK, first, VALUES);
        let _ = set(file.as_fd(), F_WRLCK, first + value as i64, 1);
    }

    fn get(self, file: &File) -> Option<u64> {
        let first = self as i64 * VALUES;
        let (offset, _) = find(file.as_fd(), first, first + VALUES).ok()??;
        Some((offset - first) as u64)
    }
}

/// Packs a process's start time and pid. The start time keeps a pid from another namespace from
/// matching a local process.
fn identity(process: &Process) -> u64 {
    (process.started << PID_BITS | u64::from(process.pid)) % VALUES as u64
}

pub fn beat(file: &File) {
    Mark::Heartbeat.put(file, now_millis());
    if let Some(own) = Process::own() {
        Mark::Waiter.put(file, identity(&own));
    }
}

/// Whether the slot's waiter is stopped. `/proc` shows that at once. A waiter that is frozen or in
/// another container is detected by its missed heartbeats.
pub fn is_stopped(file: &File) -> bool {
    let is_silent = |beat: u64| now_millis().abs_diff(beat) > HEARTBEAT_TIMEOUT_MILLIS;
    let is_seen_stopped = |waiter: u64| {
        let process = Process::read((waiter % (1 << PID_BITS)) as u32);
        process.is_some_and(|it| identity(&it) == waiter && it.state() == Some('T'))
    };
    Mark::Heartbeat.get(file).is_some_and(is_silent)
        || Mark::Waiter.get(file).is_some_and(is_seen_stopped)
}

/// Marks this process as the slot's keeper, until it closes any descriptor of the file.
pub fn mark_as_keeper(file: &File) {
    let _ = fcntl(file, FcntlArg::F_SETLK(&range(F_WRLCK, KEEPER, 1)));
}

/// The pids of this process's ancestors.
pub struct Ancestors(Vec<u32>);

impl Ancestors {
    pub fn find() -> Self {
        // If /proc belongs to another pid namespace, an unrelated process could pass for an
        // ancestor.
        match tree::own_pid() == std::process::id() {
            true => Self(tree::ancestors().iter().map(|it| it.pid).collect()),
            false => Self(Vec::new()),
        }
    }

    pub fn include_keeper_of(&self, file: &File) -> bool {
        // The pid stays 0 if there is no keeper, or if it is in another pid namespace.
        let mut probe = range(F_WRLCK, KEEPER, 1);
        fcntl(file, FcntlArg::F_GETLK(&mut probe)).is_ok()
            && self.0.contains(&probe.l_pid.cast_unsigned())
    }
}
