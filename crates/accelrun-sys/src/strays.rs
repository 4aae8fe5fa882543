//! Kills and reaps leftover descendants without blocking, for use in an event loop.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::tree::{self, Process, UNKILLABLE_AFTER};

/// Descendants that nobody waits for any longer. The list is global because children belong to the
/// whole process.
static LEFT_BEHIND: Mutex<Vec<Process>> = Mutex::new(Vec::new());

/// Whether `pid` is a child that is still running. A child that has ended is reaped.
pub fn is_live_child(pid: u32) -> bool {
    let pid = Pid::from_raw(pid.cast_signed());
    waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
}

/// Whether the process still exists. If it is a child that has ended, it is reaped.
fn still_exists(process: &Process) -> bool {
    process.is_running() || (process.state().is_some() && is_live_child(process.pid))
}

fn left_behind() -> MutexGuard<'static, Vec<Process>> {
    let mut processes = LEFT_BEHIND.lock().unwrap_or_else(PoisonError::into_inner);
    processes.retain(still_exists);
    processes
}

/// Stops waiting for a descendant. [`Strays`] spares its tree, and a later call into this module
/// reaps it.
pub fn leave_behind(pid: u32) {
    left_behind().extend(Process::read(pid));
}

/// Waits up to a second for the processes that were left behind, so that exiting leaves no zombie.
pub fn wait_for_left_behind() {
    let is_there = || (!left_behind().is_empty()).then(Vec::new);
    tree::end(Duration::ZERO, Some(Duration::from_secs(1)), is_there);
}

/// The orphans of a killed keeper, which this process has adopted as their subreaper.
pub struct Strays {
    since: Instant,
    killed: Vec<Process>,
}

pub enum Progress {
    Dying,
    Gone,
    /// The processes that survived SIGKILL. The list is empty if `/proc` cannot identify them.
    Stuck(Vec<Process>),
}

impl Default for Strays {
    fn default() -> Self {
        Self {
            since: Instant::now(),
            killed: Vec::new(),
        }
    }
}

impl Strays {
    /// Sends SIGKILL to every descendant outside the trees of `spared`. Call it until they are gone.
    pub fn kill(&mut self, spared: &[u32]) -> Progress {
        let own = tree::own_pid();
        // If /proc belongs to another pid namespace, the spared trees cannot be identified.
        if own != std::process::id() {
            return Progress::Stuck(Vec::new());
        }
        // Reap before searching, so that the search finds the children of a process that just
        // ended.
        self.killed.retain(still_exists);
        let mut spared = spared.to_vec();
        spared.extend(left_behind().iter().map(|process| process.pid));
        for process in tree::descendants(own, &spared) {
            process.signal(Signal::SIGKILL);
            self.killed.retain(|known| known.pid != process.pid);
            self.killed.push(process);
        }
        if self.killed.is_empty() {
            Progress::Gone
        } else if self.since.elapsed() < UNKILLABLE_AFTER {
            Progress::Dying
        } else {
            self.killed.iter().for_each(|it| leave_behind(it.pid));
            Progress::Stuck(std::mem::take(&mut self.killed))
        }
    }
}
