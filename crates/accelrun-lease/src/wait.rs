//! Waiting for a lease: for whom, and what will end the wait.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::{Ask, Load};
use accelrun_core::allocation::queue;
use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_core::text::{count, printable};
use accelrun_sys::{duration, poll};
use nix::poll::{PollFd, PollFlags};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use crate::ledger::{Entry, Ledger, SETTLE_MILLIS, Standing};
use crate::{Answer, Error, Site, Ticket, folder};

/// The kernel tells of nothing that outsiders or orphans do, so they are looked at this often.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const LOOK_AGAIN_AT_MOST: Duration = Duration::from_secs(2);
/// In case the waiter ahead has been stopped, and so never moves.
const BEHIND_ANOTHER: Duration = Duration::from_secs(5);
/// A dying holder's file closes a moment before or after its locks go.
const AFTER_A_DEATH: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_millis(50),
    Duration::from_millis(3),
];
const BUSY_VARIABLE: &str = "ACCELRUN_BUSY_TIMEOUT";
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);
const NAMED_AT_MOST: usize = 3;

/// Why a request must wait.
#[derive(Debug, Clone)]
pub struct Blocked {
    causes: Vec<String>,
    slot: u16,
    /// Nothing can change before the waiter in this slot has moved, so a long queue wakes one by one.
    behind: Option<u16>,
    /// No lease is in the way, only memory that outsiders use or that a killed process left.
    by_outsiders: bool,
    /// A holder's end would send no event.
    silent: bool,
    settling: bool,
}

impl Blocked {
    pub(crate) fn new(
        ask: &Ask,
        slot: u16,
        holders: &[&Entry],
        ahead: &[(&Entry, &Ask)],
        leased: Load,
        taken: Load,
    ) -> Self {
        let mut causes: Vec<String> = holders
            .iter()
            .take(NAMED_AT_MOST)
            .map(|entry| entry.describe())
            .collect();
        causes.dedup();
        if holders.len() > NAMED_AT_MOST {
            causes.push(count(holders.len() - NAMED_AT_MOST, "more holder"));
        }
        for candidate in &ask.candidates {
            let (device, outside) = (
                &candidate.claim.device,
                taken.of(&candidate.claim.device).outside,
            );
            if outside > candidate.standing {
                causes.push(format!(
                    "{} in use outside accelrun on {}",
                    Mib(outside),
                    printable(device)
                ));
            }
        }
        let overlaps = |theirs: &Ask| {
            ask.candidates
                .iter()
                .any(|c| theirs.could_use(&c.claim.device))
        };
        let rivals: Vec<_> = ahead
            .iter()
            .filter(|(_, theirs)| overlaps(theirs))
            .collect();
        if let Some((first, _)) = rivals.first() {
            causes.push(format!(
                "{} ahead, first {}",
                count(rivals.len(), "waiter"),
                first.describe()
            ));
        }
        let behind = ahead.split_last().and_then(|((entry, theirs), before)| {
            let covers = ask
                .candidates
                .iter()
                .all(|c| theirs.could_use(&c.claim.device));
            let left = queue::behind(taken, before.iter().map(|(_, ask)| *ask));
            (covers && theirs.allocate(&left).is_none()).then_some(entry.slot)
        });
        Self {
            causes,
            slot,
            behind,
            by_outsiders: ask
                .allocate(&queue::behind(leased, ahead.iter().map(|(_, ask)| *ask)))
                .is_some(),
            silent: holders
                .iter()
                .any(|entry| entry.standing != Standing::Holding || entry.record.is_none()),
            settling: holders
                .iter()
                .any(|entry| entry.standing == Standing::Settling),
        }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.causes.is_empty() {
            true => f.write_str("memory in use outside accelrun"),
            false => f.write_str(&self.causes.join("; ")),
        }
    }
}

/// How long one request has waited, and how long it may.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    began: Instant,
    limit: Option<Duration>,
    /// A holder is sure to end; an outsider may stay for good. This applies without a `limit`.
    busy_limit: Duration,
    busy_since: Option<Instant>,
}

impl Patience {
    pub fn new(limit: Option<Duration>, env: &Env) -> Result<Self, Error> {
        let busy_limit = match env.non_empty(BUSY_VARIABLE) {
            Some(text) => Self::parse(text).map_err(|_| Error::BadDuration {
                name: BUSY_VARIABLE,
                value: text.into(),
            })?,
            None => BUSY_TIMEOUT,
        };
        Ok(Self {
            began: Instant::now(),
            limit,
            busy_limit,
            busy_since: None,
        })
    }

    /// `10m`, `1h 30m`, or a number of seconds.
    pub fn parse(text: &str) -> Result<Duration, String> {
        duration::parse(text)
    }

    /// When to ask again if no event comes first, or the error that ends the wait.
    pub fn endure(&mut self, blocked: &Blocked) -> Result<Option<Duration>, Error> {
        self.busy_since = blocked
            .by_outsiders
            .then(|| self.busy_since.unwrap_or_else(Instant::now));
        let waited = self.began.elapsed();
        // Devices that are only resting are as good as free, even for a caller who will not wait.
        let rest = Duration::from_millis(if blocked.settling {
            2 * SETTLE_MILLIS
        } else {
            0
        });
        let left = match (self.limit, self.busy_since) {
            (Some(limit), _) => Some(limit.saturating_add(rest).saturating_sub(waited)),
            (None, Some(since)) => Some(self.busy_limit.saturating_sub(since.elapsed())),
            (None, None) => None,
        };
        if left == Some(Duration::ZERO) {
            let waited = humantime::format_duration(Duration::from_millis(
                waited.as_millis() as u64 / 100 * 100,
            ));
            return Err(Error::TimedOut {
                waited: waited.to_string(),
                blocked: blocked.to_string(),
            });
        }
        let look = match blocked {
            Blocked {
                behind: Some(_), ..
            } => Some(BEHIND_ANOTHER),
            Blocked { settling: true, .. } => Some(LOOK_AGAIN),
            Blocked {
                by_outsiders: true, ..
            }
            | Blocked { silent: true, .. } => {
                Some((waited / 10).clamp(LOOK_AGAIN, LOOK_AGAIN_AT_MOST))
            }
            _ => None,
        };
        Ok(left.into_iter().chain(look).min())
    }
}

/// Tells when the ledger has changed.
#[derive(Default)]
pub struct Watch {
    inotify: Option<Inotify>,
    /// `None` where the user's inotify instances or watches are used up; then only time passes.
    target: Option<WatchDescriptor>,
    echoes: Vec<Duration>,
}

impl Watch {
    /// Ask once more after making it, or a change just before would be missed.
    pub fn new(ledger: &Ledger) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let mut watch = Self {
            inotify,
            ..Self::default()
        };
        watch.aim(ledger, None);
        watch
    }

    /// Watches one slot's file, or else the folder, so that a change wakes one waiter of a long
    /// queue and not all. True if that is a new target; then ask once more.
    fn aim(&mut self, ledger: &Ledger, slot: Option<u16>) -> bool {
        use AddWatchFlags as On;
        let Some(inotify) = &self.inotify else {
            return false;
        };
        let changes = On::IN_MODIFY | On::IN_CLOSE_WRITE;
        let on_file = |slot| {
            let path = ledger.path().join(folder::name(slot));
            inotify
                .add_watch(&path, changes | On::IN_ATTRIB | On::IN_DONT_FOLLOW)
                .ok()
        };
        let on_folder = || {
            let removals =
                On::IN_DELETE | On::IN_MOVED_FROM | On::from_bits_retain(nix::libc::IN_EXCL_UNLINK);
            inotify.add_watch(ledger.path(), changes | removals).ok()
        };
        let target = slot.and_then(on_file).or_else(on_folder);
        let old = std::mem::replace(&mut self.target, target);
        if let Some(old) = old.filter(|&old| Some(old) != target) {
            let _ = inotify.rm_watch(old);
        }
        old != target
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(Inotify::as_fd)
    }

    /// When to look again without an event. Call once for each refusal.
    pub fn timeout(&mut self) -> Option<Duration> {
        if self.target.is_none() {
            Some(LOOK_AGAIN)
        } else {
            self.echoes.pop()
        }
    }

    /// Takes the events that have come, and says whether any matters to one of these requests.
    pub fn changed<'a>(&mut self, requests: impl Iterator<Item = &'a Blocked> + Clone) -> bool {
        let mut changed = false;
        while let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events) {
            for event in events {
                let slot = event
                    .name
                    .as_ref()
                    .and_then(|name| folder::slot_of(name.to_str()?));
                let matters = |blocked: &Blocked| match (slot, blocked.behind) {
                    (None, _) => true,
                    (Some(slot), Some(behind)) => slot == behind,
                    (Some(slot), None) => slot != blocked.slot,
                };
                if requests.clone().any(matters) {
                    changed = true;
                    if event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE) {
                        self.echoes = AFTER_A_DEATH.to_vec();
                    }
                }
            }
        }
        changed
    }
}

impl Site {
    /// Waits for `ask`, and tells `waiting` once for whom. `None` if `cancel` became readable.
    ///
    /// The watch is returned because closing one takes milliseconds, which the next command
    /// should not wait for.
    pub fn acquire(
        &self,
        ticket: &mut Ticket,
        ask: &Ask,
        mut patience: Patience,
        cancel: Option<BorrowedFd>,
        waiting: impl FnOnce(&Blocked),
    ) -> Result<Option<Watch>, Error> {
        let mut waiting = Some(waiting);
        let mut watch: Option<Watch> = None;
        loop {
            let Answer::Wait(blocked) = self.ask(ticket, ask, true)? else {
                return Ok(Some(watch.unwrap_or_default()));
            };
            let look = patience.endure(&blocked)?;
            let Some(watch) = &mut watch else {
                watch = Some(Watch::new(&self.ledger));
                continue;
            };
            if watch.aim(&self.ledger, blocked.behind) {
                continue;
            }
            if let Some(waiting) = waiting.take() {
                waiting(&blocked);
            }
            let until = look
                .into_iter()
                .chain(watch.timeout())
                .min()
                .and_then(|time| Instant::now().checked_add(time));
            loop {
                let left = until.map(|until| until.saturating_duration_since(Instant::now()));
                let fds = cancel.into_iter().chain(watch.fd());
                let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
                if poll(&mut fds, left)?.first() == Some(&true) && cancel.is_some() {
                    return Ok(None);
                }
                if watch.changed([&blocked].into_iter()) || left == Some(Duration::ZERO) {
                    break;
                }
            }
        }
    }
}
