//! Which test started a process that outlived its worker.

use std::fs::File;
use std::os::unix::fs::FileExt;

use accelrun_lease::keeper::Leak;
use nix::time::ClockId;

/// The kernel gives the start of a process in hundredths of a second.
const TICKS_A_SECOND: u64 = 100;

/// A moment in the life of the host. Within one tick, the last process id tells what came first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    tick: u64,
    last_pid: u32,
}

pub struct Moments(Option<File>);

impl Moments {
    pub fn new() -> Self {
        Self(File::open("/proc/loadavg").ok())
    }

    pub fn now(&self) -> Moment {
        let time = ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock");
        let tick = time.tv_sec() as u64 * TICKS_A_SECOND
            + time.tv_nsec() as u64 * TICKS_A_SECOND / 1_000_000_000;
        let mut text = [0; 128];
        let last_pid = self.0.as_ref().and_then(|file| {
            let read = file.read_at(&mut text, 0).ok()?;
            str::from_utf8(&text[..read])
                .ok()?
                .split_whitespace()
                .last()?
                .parse()
                .ok()
        });
        Moment {
            tick,
            last_pid: last_pid.unwrap_or(0),
        }
    }
}

/// Among a worker's tests, with the moments at which they began: the one that the process's own
/// environment names, or else the last that began before it.
pub fn culprit<'a>(
    leak: &Leak,
    tests: impl DoubleEndedIterator<Item = (&'a str, Moment)> + Clone,
) -> Option<&'a str> {
    let named = leak
        .test
        .as_deref()
        .and_then(|note| Some(note.rsplit_once(" (")?.0));
    let born = Moment {
        tick: leak.process.started,
        last_pid: leak.process.pid,
    };
    let found = tests.clone().find(|(id, _)| Some(*id) == named);
    found
        .or_else(|| tests.rev().find(|(_, began)| *began < born))
        .map(|(id, _)| id)
}
