//! Why a request must wait: who is in the way, and which event will end the wait.

use std::fmt;

use accelrun_core::allocation::allocator::{Ask, Load};
use accelrun_core::allocation::queue;
use accelrun_core::model::size::Mib;
use accelrun_core::text::{count, printable};

use crate::ledger::entry::{Entry, EntryState};

const MAX_NAMED: usize = 3;

#[derive(Debug, Clone)]
pub struct Blocked {
    causes: Vec<String>,
    /// The refused request's own slot.
    pub(crate) slot: u16,
    /// The slot of the waiter that must move before anything can change for this request. Watching
    /// only that slot makes a long queue wake one waiter at a time.
    pub(crate) behind: Option<u16>,
    /// The slots of the waiters that this request could pass if they were stopped. Stopping sends
    /// no event, so they are polled.
    pub(crate) watched: Vec<u16>,
    /// Whether no lease is in the way, only memory that outsiders use or that a killed process
    /// left.
    pub(crate) by_outsiders: bool,
    /// The ids of the devices on which outsiders hold memory.
    used_outside: Vec<String>,
    /// Whether some holder in the way could end without an inotify event.
    pub(crate) needs_polling: bool,
    /// Whether some holder in the way is [`EntryState::Settling`].
    pub(crate) settling: bool,
    is_folder_busy: bool,
}

impl Blocked {
    /// `holders` and `ahead` are the leases and the waiters in the way. `leased` is the load of all
    /// leases, and `taken` adds the memory that outsiders use.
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
            .take(MAX_NAMED)
            .map(|entry| entry.describe())
            .collect();
        causes.dedup();
        if holders.len() > MAX_NAMED {
            causes.push(count(holders.len() - MAX_NAMED, "more holder"));
        }
        let mut used_outside = Vec::new();
        for candidate in &ask.candidates {
            let (device, outside) = (
                &candidate.claim.device,
                taken.of(&candidate.claim.device).outside,
            );
            if outside > candidate.standing {
                used_outside.push(device.clone());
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
        let competing: Vec<_> = ahead
            .iter()
            .filter(|(_, theirs)| overlaps(theirs))
            .collect();
        if let Some((first, _)) = competing.first() {
            causes.push(format!(
                "{} ahead, first {}",
                count(competing.len(), "waiter"),
                first.describe()
            ));
        }
        let only_waiters = ask.allocate(&taken).is_some();
        let behind = ahead.split_last().and_then(|((entry, theirs), before)| {
            let covers = ask
                .candidates
                .iter()
                .all(|c| theirs.could_use(&c.claim.device));
            let left = queue::behind(taken, before.iter().map(|(_, ask)| *ask));
            (covers && theirs.allocate(&left).is_none()).then_some(entry.slot)
        });
        let watched = match behind {
            Some(slot) => vec![slot],
            None if only_waiters => ahead.iter().map(|(entry, _)| entry.slot).collect(),
            None => Vec::new(),
        };
        Self {
            causes,
            slot,
            behind,
            watched,
            used_outside,
            is_folder_busy: false,
            by_outsiders: ask
                .allocate(&queue::behind(leased, ahead.iter().map(|(_, ask)| *ask)))
                .is_some(),
            needs_polling: holders
                .iter()
                .any(|entry| entry.state != EntryState::Holding || entry.record.is_none()),
            settling: holders
                .iter()
                .any(|entry| entry.state == EntryState::Settling),
        }
    }

    /// The reason when another process has the folder's lock, so that the ledger could not be read.
    pub(crate) fn by_folder_lock() -> Self {
        Self {
            causes: vec!["another process that keeps the lock folder locked".into()],
            slot: u16::MAX,
            behind: None,
            watched: Vec::new(),
            by_outsiders: false,
            used_outside: Vec::new(),
            needs_polling: true,
            settling: false,
            is_folder_busy: true,
        }
    }

    /// Whether only the folder's lock was in the way. Its release sends no event, so ask again
    /// soon.
    pub fn is_folder_busy(&self) -> bool {
        self.is_folder_busy
    }

    /// The ids of the devices that other programs use, if nothing else is in the way.
    pub fn only_outsiders(&self) -> Option<&[String]> {
        self.by_outsiders.then_some(&self.used_outside)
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
