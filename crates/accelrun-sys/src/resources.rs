//! The cores and the memory that this process may use, under the limits of its cgroups.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::process::{Stat, StatFlags};

/// The number of usable cores, and whether a cgroup's CPU quota makes that fewer than the CPU
/// affinity allows.
pub fn cores() -> (usize, bool) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let count = |set: CpuSet| {
        (0..CpuSet::count())
            .filter(|&cpu| set.is_set(cpu) == Ok(true))
            .count()
    };
    let allowed = sched_getaffinity(Pid::from_raw(0)).map(count);
    (cores, allowed.is_ok_and(|allowed| cores < allowed))
}

/// The file and field names that differ between cgroups v1 and v2.
#[derive(Debug)]
struct CgroupFiles {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The fields of `memory.stat` that count the page cache, which the kernel drops before it
    /// kills.
    caches: [&'static str; 2],
    events: &'static str,
}

const V1: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    caches: ["total_active_file", "total_inactive_file"],
    events: "memory.oom_control",
};
const V2: CgroupFiles = CgroupFiles {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    caches: ["active_file", "inactive_file"],
    events: "memory.events",
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FreeMemory {
    pub mib: u64,
    /// The cgroup's limit in MiB, if that limit leaves less free memory than the host has.
    pub limit: Option<u64>,
}

#[derive(Debug)]
pub struct Memory {
    proc: PathBuf,
    version: &'static CgroupFiles,
    /// The folders of this process's cgroup and of its ancestors, innermost first.
    cgroups: Vec<PathBuf>,
}

impl Memory {
    /// Reads `proc` and `sys` below `root`.
    pub fn find(root: &Path) -> Self {
        let list = read(&root.join("proc/self/cgroup"));
        let path_for = |controller: &str| {
            list.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                (controllers.split(',').any(|it| it == controller))
                    .then(|| path.trim_start_matches('/'))
            })
        };
        let (version, path) = path_for("memory").map_or((&V2, path_for("")), |it| (&V1, Some(it)));
        // A container may have its own cgroup mounted at the top while `/proc/self/cgroup` gives
        // the host's path for it, so every ancestor is tried.
        let folders = Path::new(path.unwrap_or_default()).ancestors();
        let folders = folders.map(|folder| root.join(version.mount).join(folder));
        Self {
            proc: root.join("proc"),
            version,
            cgroups: folders
                .filter(|it| it.join(version.usage).exists())
                .collect(),
        }
    }

    /// The memory that could be allocated now without waking the OOM killer.
    pub fn room(&self) -> Option<FreeMemory> {
        let host =
            field(&read(&self.proc.join("meminfo")), "MemAvailable:").map(|kib| FreeMemory {
                mib: kib >> 10,
                limit: None,
            });
        let limited = self.cgroups.iter().filter_map(|it| self.room_in(it));
        host.into_iter().chain(limited).min_by_key(|room| room.mib)
    }

    fn room_in(&self, cgroup: &Path) -> Option<FreeMemory> {
        let number = |name: &&str| read(&cgroup.join(name)).trim().parse::<u64>().ok();
        let limit = self.version.limits.iter().filter_map(number).min()?;
        let stat = read(&cgroup.join("memory.stat"));
        let cached = self.version.caches.iter().filter_map(|it| field(&stat, it));
        let used = number(&self.version.usage)?.saturating_sub(cached.sum());
        Some(FreeMemory {
            mib: limit.saturating_sub(used) >> 20,
            limit: Some(limit >> 20),
        })
    }

    /// How many processes the kernel has killed for lack of memory: in this cgroup, or else on the host.
    pub fn kills(&self) -> u64 {
        let own = self.cgroups.first().map(|it| it.join(self.version.events));
        let mut files = own.into_iter().chain([self.proc.join("vmstat")]);
        files
            .find_map(|it| field(&read(&it), "oom_kill"))
            .unwrap_or(0)
    }
}

/// A process's peak resident memory, without mapped files. A fork's figure includes the pages that
/// it shares, since the exact figure needs a lock that a stuck driver may hold.
pub fn peak_mib(pid: u32) -> Option<u64> {
    let status = read(Path::new(&format!("/proc/{pid}/status")));
    let files = field(&status, "RssFile:").unwrap_or(0);
    Some(field(&status, "VmHWM:")?.saturating_sub(files) >> 10)
}

/// A snapshot of all processes by parent, for adding up the memory of a process's descendants.
pub struct Descendants(BTreeMap<u32, Vec<Stat>>);

impl Descendants {
    pub fn of_all() -> Self {
        let listed = procfs::process::all_processes().into_iter().flatten();
        let mut children: BTreeMap<u32, Vec<Stat>> = BTreeMap::new();
        for stat in listed.filter_map(|process| process.ok()?.stat().ok()) {
            children
                .entry(stat.ppid.cast_unsigned())
                .or_default()
                .push(stat);
        }
        Self(children)
    }

    /// The MiB that the descendants of `root` hold. Processes in `counted` are left out, but their
    /// own descendants are not. Visited processes are removed, so that none counts in two calls.
    pub fn take_mib(&mut self, root: u32, counted: &[u32]) -> u64 {
        let (mut below, mut kib) = (self.0.remove(&root).unwrap_or_default(), 0);
        while let Some(stat) = below.pop() {
            let pid = stat.pid.cast_unsigned();
            below.extend(self.0.remove(&pid).unwrap_or_default());
            if !counted.contains(&pid) {
                kib += own_kib(&stat);
            }
        }
        kib >> 10
    }
}

/// The private and shared-memory KiB of a process. A fork that has not called exec, such as a data
/// loader's, is charged at most a page for each page fault, since it shares the rest.
fn own_kib(stat: &Stat) -> u64 {
    let status = read(Path::new(&format!("/proc/{}/status", stat.pid)));
    let held = ["RssAnon:", "RssShmem:"].map(|name| field(&status, name).unwrap_or(0));
    let is_fork = stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0;
    match is_fork {
        true => (held[0] + held[1]).min(stat.minflt * procfs::page_size() / 1024),
        false => held[0] + held[1],
    }
}

/// Makes the OOM killer choose this process and its future children before others.
pub fn offer_to_oom_killer(pid: u32) {
    let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name`, in a file of `name number` lines.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(name)).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(files: &[(&str, &str)]) -> (Option<FreeMemory>, u64) {
        let root = tempfile::tempdir().unwrap();
        let common = [
            ("proc/meminfo", "MemAvailable: 67108864 kB\n"),
            ("proc/vmstat", "oom_kill 9\n"),
        ];
        for (name, text) in common.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let memory = Memory::find(root.path());
        (memory.room(), memory.kills())
    }

    fn room(mib: u64, limit: Option<u64>) -> Option<FreeMemory> {
        Some(FreeMemory { mib, limit })
    }

    #[test]
    fn the_tightest_of_the_cgroups_around_counts_and_its_page_cache_is_free() {
        let found = host(&[
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/job/memory.current", "1048576\n"),
            ("sys/fs/cgroup/pod/job/memory.events", "oom 5\noom_kill 2\n"),
            ("sys/fs/cgroup/pod/memory.max", "4294967296\n"),
            ("sys/fs/cgroup/pod/memory.current", "3221225472\n"),
            (
                "sys/fs/cgroup/pod/memory.stat",
                "anon 1\ninactive_file 2147483648\n",
            ),
        ]);
        assert_eq!(found, (room(3072, Some(4096)), 2));
    }

    #[test]
    fn a_container_of_version_one_finds_its_cgroup_at_the_top() {
        let found = host(&[
            ("proc/self/cgroup", "4:cpu,memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1073741824\n"),
            (
                "sys/fs/cgroup/memory/memory.oom_control",
                "oom_kill_disable 0\noom_kill 1\n",
            ),
        ]);
        assert_eq!(found, (room(1024, Some(2048)), 1));
    }

    #[test]
    fn without_a_limit_the_host_counts() {
        assert_eq!(host(&[]), (room(65536, None), 9));
    }
}
