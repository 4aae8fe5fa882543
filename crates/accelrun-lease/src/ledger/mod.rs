//! Reads the ledger: the kernel's locks say who holds what, and the files describe them.

pub mod carriers;
pub mod entry;
pub mod folder;
pub mod locks;
pub mod marks;
pub mod record;
pub mod test_notes;

use std::collections::BTreeMap;
use std::path::Path;

use accelrun_core::model::env::Env;

use self::carriers::carriers;
use self::entry::{Entry, EntryState};
use self::folder::{Folder, FolderLock};
use self::locks::{DeviceKey, Lock};
use self::record::{Record, now_millis};
use self::test_notes::RunningTest;
use crate::Error;

pub const FOLDER_VARIABLE: &str = "ACCELRUN_LOCK_DIR";
/// How long the devices of a killed keeper are withheld after its processes have gone. A dying
/// process drops its locks about 100 ms before its device memory is free.
pub const SETTLE_MILLIS: u64 = 300;

pub struct Ledger {
    pub(crate) folder: Folder,
}

impl Ledger {
    pub fn open(env: &Env) -> Result<Self, Error> {
        let path = Path::new(env.non_empty(FOLDER_VARIABLE).unwrap_or(folder::DEFAULT));
        let path = std::path::absolute(path).map_err(Error::system("find the current folder"))?;
        Ok(Self {
            folder: Folder::open(&path)?,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        self.read_and_sweep(&self.folder.lock()?)
    }

    /// The test that a holder is running, if it is a worker of a test run.
    pub fn running_test(&self, entry: &Entry) -> Option<RunningTest> {
        let record = entry.record.as_ref();
        let record = record.filter(|_| entry.state == EntryState::Holding)?;
        test_notes::read(self.folder.fd(), entry.slot, &record.id)
    }

    /// Whether this is a waiter that could not take its turn, as after Ctrl-Z or `docker pause`.
    pub fn is_stopped(&self, entry: &Entry) -> bool {
        entry.state == EntryState::Waiting
            && self
                .folder
                .open_to_read(entry.slot)
                .is_some_and(|file| marks::is_stopped(&file))
    }

    pub fn anyone_waits(&self) -> bool {
        locks::anyone_waits(self.folder.fd()).unwrap_or(false)
    }

    /// Reads all entries, and removes the files that dead holders and waiters have left.
    pub(crate) fn read_and_sweep(&self, _: &FolderLock) -> Result<Vec<Entry>, Error> {
        let mut entries: BTreeMap<u16, Entry> = BTreeMap::new();
        for lock in locks::all(self.folder.fd()).map_err(self.folder.failed("read the locks on"))? {
            let (Lock::Slot(slot) | Lock::Waiting(slot) | Lock::Claim { slot, .. }) = lock else {
                continue;
            };
            let fresh = || Entry {
                slot,
                state: EntryState::Holding,
                record: self.record(slot),
                locked: Vec::new(),
            };
            let entry = entries.entry(slot).or_insert_with(fresh);
            match lock {
                Lock::Waiting(_) => entry.state = EntryState::Waiting,
                Lock::Claim { device, mib, .. } => entry.locked.push((device, mib)),
                Lock::Slot(_) | Lock::Ports(_) => {}
            }
        }
        let mut dead = self.folder.slots()?;
        dead.retain(|slot| !entries.contains_key(slot));
        Ok(entries
            .into_values()
            .chain(dead.into_iter().filter_map(|slot| self.sweep(slot)))
            .collect())
    }

    fn record(&self, slot: u16) -> Option<Record> {
        Record::parse(&self.folder.read(slot)?)
    }

    /// Handles a file that has no locks. A keeper removes its own file, so this lease's keeper was
    /// killed. The file remains an entry while its devices may be in use, and is then removed.
    fn sweep(&self, slot: u16) -> Option<Entry> {
        let record = self.record(slot);
        let was_record = record.is_some();
        if let Some(mut record) = record.filter(|record| !record.ports.is_empty()) {
            let orphaned = !carriers(&record.id).is_empty();
            let now = now_millis();
            if !orphaned && record.gone.is_none() {
                record.gone = Some(now);
                // If the time cannot be saved, skip the settling, which would otherwise never end.
                let noted = self
                    .folder
                    .open_to_write(slot)
                    .is_some_and(|file| record.write(&file).is_ok());
                record.gone = Some(if noted { now } else { 0 });
            }
            if orphaned
                || record
                    .gone
                    .is_some_and(|gone| now.abs_diff(gone) < SETTLE_MILLIS)
            {
                let state = if orphaned {
                    EntryState::Orphaned
                } else {
                    EntryState::Settling
                };
                let locked = record
                    .locked_claims()
                    .map(|c| (DeviceKey::new(&record.scope, &c.device), c.mib));
                return Some(Entry {
                    slot,
                    state,
                    locked: locked.collect(),
                    record: Some(record),
                });
            }
        }
        test_notes::remove(self.folder.fd(), slot);
        // In a sticky folder another user's file cannot be removed, only emptied.
        if !self.folder.remove(slot)
            && was_record
            && let Some(file) = self.folder.open_to_write(slot)
        {
            let _ = file.set_len(0);
        }
        None
    }
}
