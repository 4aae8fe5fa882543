//! Process trees, read from `/proc`. Only a job's own processes are ever signalled.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use accelrun_core::text::printable;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;
use serde::{Deserialize, Serialize};

use crate::{CallError, Error};

/// The time from SIGTERM to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(3);
/// A process that survives SIGKILL for this long counts as stuck, usually in a driver.
pub const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// The start time, in clock ticks since boot. Together with the pid, it is unique.
    pub started: u64,
    is_zombie: bool,
}

impl Process {
    fn of(stat: Stat) -> Self {
        Self {
            pid: stat.pid.cast_unsigned(),
            parent: stat.ppid.cast_unsigned(),
            name: stat.comm,
            started: stat.starttime,
            // A process whose first thread has ended looks like a zombie, and runs on.
            is_zombie: stat.state == 'Z' && stat.num_threads == 1,
        }
    }

    /// Reads the process that has this pid in `/proc`.
    pub fn read(pid: u32) -> Option<Self> {
        Stat::from_file(format!("/proc/{pid}/stat"))
            .ok()
            .map(Self::of)
    }

    pub fn own() -> Option<Self> {
        Stat::from_file("/proc/self/stat").ok().map(Self::of)
    }

    pub fn signal(&self, signal: Signal) -> Option<()> {
        self.signal_by_number(signal as i32)
    }

    /// Signals the process through its folder in `/proc`, so that a reused pid is never hit.
    #[allow(unsafe_code)]
    pub(crate) fn signal_by_number(&self, signal: i32) -> Option<()> {
        let folder = File::open(format!("/proc/{}", self.pid)).ok()?;
        let stat = openat(&folder, "stat", OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let now = Stat::from_read(File::from(stat)).ok()?;
        if now.starttime != self.started {
            return None;
        }
        // Old kernels and some sandboxes lack that call. `kill` will do if /proc belongs to this
        // pid namespace.
        if pidfd_send_signal(&folder, signal).is_err() && own_pid() == std::process::id() {
            // SAFETY: the call touches no memory. nix's `kill` cannot send a real-time signal.
            Errno::result(unsafe { libc::kill(now.pid, signal) }).ok()?;
        }
        Some(())
    }

    /// The process's name and pid, safe for a terminal.
    pub fn describe(&self) -> String {
        format!("{} (pid {})", printable(&self.name), self.pid)
    }

    pub fn is_running(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started == self.started && !now.is_zombie)
    }

    /// The process's current state letter, as `ps` shows it.
    pub fn state(&self) -> Option<char> {
        let now = Stat::from_file(format!("/proc/{}/stat", self.pid)).ok()?;
        (now.starttime == self.started).then_some(now.state)
    }

    /// An environment variable's value at the start of the process.
    pub fn variable(&self, name: &str) -> Option<String> {
        let process = procfs::process::Process::new(self.pid.cast_signed()).ok()?;
        let value = process.environ().ok()?.remove(OsStr::new(name))?;
        Some(value.to_string_lossy().into_owned())
    }
}

/// Sends a signal through a process's open `/proc` folder. nix has no wrapper for this call.
#[allow(unsafe_code)]
fn pidfd_send_signal(process: &File, signal: i32) -> nix::Result<()> {
    let (fd, no_info) = (process.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
    // SAFETY: the descriptor is open, and with a null pointer the kernel reads no memory.
    let sent = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, no_info, 0) };
    Errno::result(sent).map(drop)
}

/// This process as `/proc` numbers it, which may be mounted from an outer pid namespace.
pub fn own_pid() -> u32 {
    let own = procfs::process::Process::myself();
    own.map_or_else(|_| std::process::id(), |own| own.pid.cast_unsigned())
}

pub fn own_binary() -> PathBuf {
    // The link in /proc still works if the binary's file was replaced during a long run.
    let binary = std::env::current_exe().ok().filter(|path| path.exists());
    binary.unwrap_or_else(|| format!("/proc/{}/exe", own_pid()).into())
}

pub fn parent_pid() -> u32 {
    Process::read(own_pid()).map_or(u32::MAX, |process| process.parent)
}

/// This process's parent, that one's parent, and so on.
pub fn ancestors() -> Vec<Process> {
    // A pid that is reused during the walk could make a cycle.
    const MAX_DEPTH: usize = 1000;
    let parent = Process::read(parent_pid());
    let line = std::iter::successors(parent, |child| Process::read(child.parent));
    line.take(MAX_DEPTH).collect()
}

/// Every process that this one can see, and that has not ended.
pub fn all() -> Vec<Process> {
    let listed = procfs::process::all_processes().into_iter().flatten();
    let processes = listed.filter_map(|process| process.ok()?.stat().ok().map(Process::of));
    processes.filter(|process| !process.is_zombie).collect()
}

/// Every descendant of `root`, except the trees of `spared`.
pub fn descendants(root: u32, spared: &[u32]) -> Vec<Process> {
    let mut children: BTreeMap<u32, Vec<Process>> = BTreeMap::new();
    for process in all()
        .into_iter()
        .filter(|process| !spared.contains(&process.pid))
    {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Ends processes: SIGTERM, a grace period, SIGKILL. `left` returns the remaining processes, or
/// `None` once all are gone. Returns false if some outlast `limit`, as in a stuck driver.
pub fn end(
    grace: Duration,
    limit: Option<Duration>,
    mut left: impl FnMut() -> Option<Vec<Process>>,
) -> bool {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    let mut warned = BTreeSet::new();
    while let Some(processes) = left() {
        if limit.is_some_and(|limit| began.elapsed() > limit) {
            return false;
        }
        for process in processes {
            if began.elapsed() >= grace {
                process.signal(Signal::SIGKILL);
            } else if warned.insert((process.pid, process.started)) {
                process.signal(Signal::SIGTERM);
                process.signal(Signal::SIGCONT);
            }
        }
        std::thread::sleep(pause);
        let max_pause = (began.elapsed() / 50).clamp(Duration::from_millis(25), GRACE);
        pause = (pause * 2).min(max_pause);
    }
    true
}

/// Reaps one child that has ended, if there is one.
#[allow(unsafe_code)]
pub fn reap_child() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // nix's `waitpid` loses the status of a child that a real-time signal ended.
    // SAFETY: the pointer is to a local of the type that the call writes.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

/// Whether this process still has a child, after reaping those that have ended.
pub fn has_children() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Ok(WaitStatus::StillAlive) => return true,
            Err(Errno::ECHILD) => return false,
            _ => {}
        }
    }
}

/// Ends every descendant of this process, which must be a subreaper, and waits until all are reaped.
pub fn end_descendants(grace: Duration) {
    end(grace, None, || {
        has_children().then(|| descendants(own_pid(), &[]))
    });
}

/// Like [`end_descendants`], but gives up on processes that survive SIGKILL, and returns them.
pub fn try_end_descendants(grace: Duration) -> Result<(), Vec<Process>> {
    let left = || descendants(own_pid(), &[]);
    let limit = Some(grace + UNKILLABLE_AFTER);
    match end(grace, limit, || has_children().then(left)) {
        true => Ok(()),
        false => Err(left()),
    }
}

/// Makes this process a subreaper, so that no descendant escapes by a double fork or a new session.
pub fn adopt_orphans() -> Result<(), CallError> {
    crate::signals::keep_exit_statuses();
    let set = nix::sys::prctl::set_child_subreaper(true).map_err(|errno| match errno {
        Errno::EINVAL | Errno::ENOSYS => Error::kernel_lacks(
            "child subreapers (PR_SET_CHILD_SUBREAPER), which came with Linux 3.4",
        ),
        errno => errno.into(),
    });
    set.map_err(CallError::of("keep track of child processes"))
}

/// Pauses or resumes [`adopt_orphans`]. While it is paused, orphans go to the next subreaper above.
pub fn pause_adoption(paused: bool) {
    let _ = nix::sys::prctl::set_child_subreaper(!paused);
}

/// Waits, for a second at most, until a process that is exiting has done so.
pub fn wait_for_exit(pid: u32) {
    let is_there = || Process::read(pid).is_some_and(|it| !it.is_zombie);
    end(GRACE, Some(Duration::from_secs(1)), || {
        is_there().then(Vec::new)
    });
}
