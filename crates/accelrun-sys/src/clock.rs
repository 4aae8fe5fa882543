//! Clocks that can be compared with those of other processes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::time::ClockId;
use procfs::{FromRead, LoadAverage};

use crate::tree::Process;

/// The clock of Python's `time.monotonic`.
pub fn monotonic_seconds() -> f64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0.0, |now| Duration::from(now).as_secs_f64())
}

/// A point in time that can be compared with the start of a process. Within one clock tick, the
/// most recently allocated pid decides the order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    tick: u64,
    last_pid: u32,
}

impl Moment {
    pub fn start_of(process: &Process) -> Self {
        Self {
            tick: process.started,
            last_pid: process.pid,
        }
    }
}

pub struct ProcessClock {
    /// `/proc/loadavg`, which has the latest pid. It is kept open, since the clock is read before
    /// every test.
    loadavg: Option<File>,
    ticks_per_second: u64,
}

impl Default for ProcessClock {
    fn default() -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            ticks_per_second: procfs::ticks_per_second(),
        }
    }
}

impl ProcessClock {
    pub fn now(&self) -> Moment {
        let uptime = ClockId::CLOCK_BOOTTIME
            .now()
            .map_or(Duration::ZERO, Duration::from);
        let tick = uptime.as_nanos() * u128::from(self.ticks_per_second) / 1_000_000_000;
        Moment {
            tick: tick as u64,
            last_pid: self.last_pid().unwrap_or(0),
        }
    }

    fn last_pid(&self) -> Option<u32> {
        let mut text = [0; 128];
        let read = self.loadavg.as_ref()?.read_at(&mut text, 0).ok()?;
        Some(LoadAverage::from_read(&text[..read]).ok()?.latest_pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree;

    #[test]
    fn a_process_starts_between_the_moments_around_its_start() {
        let clock = ProcessClock::default();
        let before = clock.now();
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let after = clock.now();
        let found = tree::all().into_iter().find(|it| it.pid == child.id());
        child.kill().and_then(|()| child.wait()).unwrap();
        let start = Moment::start_of(&found.unwrap());
        assert!(
            before < start && start <= after,
            "{before:?} {start:?} {after:?}"
        );
    }
}
