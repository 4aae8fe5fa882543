//! Process trees, read from `/proc`. Only descendants are ever signalled.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::wait::{WaitPidFlag, waitpid};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::LEASE_VARIABLE;

/// From SIGTERM to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// In clock ticks since boot. With the pid, it names one process for good.
    pub started: u64,
    is_zombie: bool,
}

impl Process {
    fn parse(stat: &[u8]) -> Option<Self> {
        let stat = String::from_utf8_lossy(stat);
        let (pid, rest) = stat.split_once(" (")?;
        let (name, fields) = rest.rsplit_once(") ")?;
        let fields: Vec<&str> = fields.split(' ').collect();
        Some(Self {
            pid: pid.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            name: name.to_owned(),
            started: fields.get(19)?.parse().ok()?,
            // A process whose first thread has ended looks like a zombie, and runs on.
            is_zombie: fields[0] == "Z" && *fields.get(17)? == "1",
        })
    }

    /// Through its folder in `/proc`, so that a process which has reused the number is never hit.
    fn signal(&self, signal: Signal) -> Option<()> {
        let flags = OFlags::CLOEXEC;
        let folder = rustix::fs::open(
            format!("/proc/{}", self.pid),
            flags | OFlags::DIRECTORY,
            Mode::empty(),
        )
        .ok()?;
        let mut stat = Vec::new();
        fs::File::from(rustix::fs::openat(&folder, "stat", flags, Mode::empty()).ok()?)
            .read_to_end(&mut stat)
            .ok()?;
        Self::parse(&stat).filter(|now| now.started == self.started)?;
        let sent = rustix::process::pidfd_send_signal(&folder, signal);
        // Old kernels and some sandboxes lack that call. A number will do where /proc is our own.
        if sent.is_err() && own_pid() == std::process::id() {
            rustix::process::kill_process(rustix::process::Pid::from_raw(self.pid as i32)?, signal)
                .ok()?;
        }
        Some(())
    }

    fn read(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn is_running(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.started == self.started && !now.is_zombie)
    }

    /// A variable as the process was started with it.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environ = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut pairs = environ.split(|&byte| byte == 0);
        let value =
            pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    pub fn carries(&self, lease: &str) -> bool {
        self.variable(LEASE_VARIABLE)
            .is_some_and(|path| path.split('/').any(|id| id == lease))
    }
}

/// This process as `/proc` numbers it, which may be mounted from an outer pid namespace.
pub fn own_pid() -> u32 {
    let link = fs::read_link("/proc/self").ok();
    link.and_then(|link| link.to_str()?.parse().ok())
        .unwrap_or_else(std::process::id)
}

pub fn parent_pid() -> u32 {
    Process::read(own_pid()).map_or(u32::MAX, |process| process.parent)
}

fn all() -> Vec<Process> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes =
        folders.filter_map(|folder| Process::read(folder.file_name().to_str()?.parse().ok()?));
    processes.filter(|process| !process.is_zombie).collect()
}

/// The processes that were started under a lease, as far as this one can see them.
pub fn carriers(lease: &str) -> Vec<Process> {
    all()
        .into_iter()
        .filter(|process| process.carries(lease))
        .collect()
}

/// Everything below `root`, except the trees of `spared`.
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

/// Ends processes: SIGTERM, a grace period, SIGKILL. `left` gives those that are still there, or
/// `None` once all are gone. False if some outlast `limit`, as in a stuck driver.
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
                process.signal(Signal::KILL);
            } else if warned.insert((process.pid, process.started)) {
                process.signal(Signal::TERM);
                process.signal(Signal::CONT);
            }
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25).max(began.elapsed() / 50));
    }
    true
}

/// Reaps what has ended, and says whether this process has any child left.
pub fn has_children() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Ok(nix::sys::wait::WaitStatus::StillAlive) => return true,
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

/// Kills what a dead keeper left to this process, and spares the trees of the live `keepers`.
pub fn end_strays(keepers: &[u32], limit: Duration) -> bool {
    // Where /proc numbers processes differently, the live keepers' trees could not be told apart.
    let mut seen = BTreeSet::new();
    let gone = own_pid() == std::process::id()
        && end(Duration::ZERO, Some(limit), || {
            let strays = descendants(own_pid(), keepers);
            seen.extend(strays.iter().map(|process| process.pid));
            (!strays.is_empty()).then_some(strays)
        });
    for pid in seen {
        let _ = waitpid(
            nix::unistd::Pid::from_raw(pid as i32),
            Some(WaitPidFlag::WNOHANG),
        );
    }
    gone
}

/// Orphans below this process become its children, so no double fork or new session escapes it.
pub fn adopt_orphans() -> Result<(), crate::Error> {
    crate::signals::keep_exit_statuses();
    nix::sys::prctl::set_child_subreaper(true).map_err(crate::Error::system("become a subreaper"))
}
