//! What a slot's processes say of themselves, through one-byte locks on the slot's own file.
//!
//! Such a lock needs no turn at the folder's lock, wakes no waiter, can be read by every user and
//! from every container, and is never seen by a release that does not know it. The top bits of the
//! offset tell the kind, so another layout would take new kinds.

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
const SILENT_FOR_MILLIS: u64 = 5000;

const VALUES: i64 = 1 << 60;
const PID_BITS: u32 = 22;

#[derive(Clone, Copy)]
enum Mark {
    /// The waiter's last, in milliseconds since 1970.
    Heartbeat = 1,
    /// Its process, by [`identity`].
    Waiter = 2,
}

/// The keeper's byte. Its lock is the kind that belongs to a process, so the kernel tells whose it
/// is, and the start of a command pays for no look into `/proc`.
const KEEPER: i64 = 3 * VALUES;

impl Mark {
    /// A mark that is missing only loses its use, so no failure here is an error.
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

/// With its start, a number from another pid namespace is not taken for one of this.
fn identity(process: &Process) -> u64 {
    (process.started << PID_BITS | u64::from(process.pid)) % VALUES as u64
}

pub fn beat(file: &File) {
    Mark::Heartbeat.put(file, now_millis());
    if let Some(own) = Process::own() {
        Mark::Waiter.put(file, identity(&own));
    }
}

/// `/proc` tells at once. For a waiter in another container or a frozen one, its silence does.
pub fn is_stopped(file: &File) -> bool {
    let is_silent = |beat: u64| now_millis().abs_diff(beat) > SILENT_FOR_MILLIS;
    let is_seen_stopped = |waiter: u64| {
        let process = Process::read((waiter % (1 << PID_BITS)) as u32);
        process.is_some_and(|it| identity(&it) == waiter && it.state() == Some('T'))
    };
    Mark::Heartbeat.get(file).is_some_and(is_silent)
        || Mark::Waiter.get(file).is_some_and(is_seen_stopped)
}

/// It lasts until this process closes any descriptor of the file.
pub fn sign_as_keeper(file: &File) {
    let _ = fcntl(file, FcntlArg::F_SETLK(&range(F_WRLCK, KEEPER, 1)));
}

/// The ids of the processes above this one.
pub struct Ancestors(Vec<u32>);

impl Ancestors {
    pub fn find() -> Self {
        // Where /proc numbers processes differently, a stranger could be taken for one.
        match tree::own_pid() == std::process::id() {
            true => Self(tree::ancestors().iter().map(|it| it.pid).collect()),
            false => Self(Vec::new()),
        }
    }

    pub fn include_keeper_of(&self, file: &File) -> bool {
        // The id stays 0 if there is no keeper, or it is in another pid namespace.
        let mut probe = range(F_WRLCK, KEEPER, 1);
        fcntl(file, FcntlArg::F_GETLK(&mut probe)).is_ok()
            && self.0.contains(&probe.l_pid.cast_unsigned())
    }
}
