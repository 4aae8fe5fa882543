//! Watches the ledger for changes, with inotify.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use crate::ledger::folder;
use crate::{Blocked, Ledger};

/// The polling interval when inotify is unavailable.
const POLL_WITHOUT_INOTIFY: Duration = Duration::from_millis(100);
/// The pauses between extra checks after a holder dies, whose file closes a moment before or after
/// its locks go.
const POLLS_AFTER_DEATH: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_millis(50),
    Duration::from_millis(3),
];

#[derive(Default)]
pub struct LedgerWatch {
    inotify: Option<Inotify>,
    /// The current watch. `None` if the user's inotify instances or watches are used up, and the
    /// ledger is then polled.
    target: Option<WatchDescriptor>,
    /// What is left of [`POLLS_AFTER_DEATH`], with the next pause last.
    extra_polls: Vec<Duration>,
}

impl LedgerWatch {
    /// Starts watching. Check the ledger again afterwards, or a change just before would be missed.
    pub fn new(ledger: &Ledger) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let mut watch = Self {
            inotify,
            ..Self::default()
        };
        watch.set_target(ledger, None);
        watch
    }

    /// Watches one slot's file, so that a change wakes only one waiter of a long queue, or else the
    /// whole folder. Returns true if the target has changed; the caller must then ask again.
    pub(super) fn set_target(&mut self, ledger: &Ledger, slot: Option<u16>) -> bool {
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

    /// The time after which to ask again without an event. Call this once for each refusal.
    pub fn timeout(&mut self) -> Option<Duration> {
        if self.target.is_none() {
            Some(POLL_WITHOUT_INOTIFY)
        } else {
            self.extra_polls.pop()
        }
    }

    /// Consumes pending events, and returns whether any of them matters to one of these requests.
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
                        self.extra_polls = POLLS_AFTER_DEATH.to_vec();
                    }
                }
            }
        }
        changed
    }
}
