//! One slot in the ledger, from joining the queue to the end of the lease.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};

use accelrun_core::allocation::allocator::{Ask, Claim};
use accelrun_core::model::device::Pool;
use accelrun_core::model::env::EnvChange;

use crate::ledger::folder::{Folder, FolderLock};
use crate::ledger::locks::{self, Lock};
use crate::ledger::marks;
use crate::ledger::record::{Record, now_millis};
use crate::ledger::test_notes::{self, TestNote};
use crate::{Error, ports};

pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// The descriptors whose locks make up a lease. A keeper and its command inherit them.
#[derive(Debug)]
pub(crate) struct LeaseDescriptors {
    pub slot: u16,
    pub locks: OwnedFd,
    /// The record's file. It stays open for writing, so that the last holder's death closes it and
    /// wakes the waiters.
    pub file: File,
}

impl LeaseDescriptors {
    /// Ends the lease for every process that shares these descriptors. A second call is harmless.
    ///
    /// This does not take the folder's lock, so the order matters. A waiter that wakes at the
    /// file's removal must find the devices free, and nobody may take the slot before its files are
    /// gone.
    pub fn release(&self) {
        let _ = locks::drop_all_but_slot(self.locks.as_fd());
        if let Ok(folder) = Folder::from_fd(self.locks.as_fd())
            && folder.is_same_file(self.slot, &self.file)
        {
            test_notes::remove(folder.fd(), self.slot);
            folder.remove(self.slot);
        }
        let _ = locks::drop_all(self.locks.as_fd());
    }
}

/// A slot in the ledger. Dropping it leaves the queue or releases the devices, unless processes may
/// still use them.
#[derive(Debug)]
pub struct Ticket {
    pub(crate) descriptors: LeaseDescriptors,
    pub(crate) record: Record,
    pub(crate) in_use: bool,
    note: TestNote,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.in_use {
            self.descriptors.release();
        }
    }
}

impl Ticket {
    pub(crate) fn new(folder: &Folder, _: &FolderLock, mut record: Record) -> Result<Self, Error> {
        let locks = folder.reopen()?;
        let taken = folder.slots()?;
        for slot in (0..=u16::MAX).filter(|slot| !taken.contains(slot)) {
            if !Lock::Slot(slot)
                .is_taken(folder.fd())
                .map_err(folder.failed("lock"))?
                && let Some(file) = folder.create(slot)?
            {
                Lock::Slot(slot)
                    .take(locks.as_fd())
                    .map_err(folder.failed("lock"))?;
                record.id = format!("{slot}-{:016x}", random());
                return Ok(Self {
                    descriptors: LeaseDescriptors { slot, locks, file },
                    record,
                    in_use: false,
                    note: TestNote::default(),
                });
            }
        }
        Err(folder.failed("find a free slot in")(
            std::io::ErrorKind::StorageFull,
        ))
    }

    pub fn id(&self) -> &str {
        &self.record.id
    }

    pub fn claims(&self) -> &[Claim] {
        &self.record.claims
    }

    pub fn ports(&self) -> &[u16] {
        &self.record.ports
    }

    pub fn port_variables(&self) -> EnvChange {
        let ports: Vec<String> = self.ports().iter().map(u16::to_string).collect();
        let mut env = EnvChange::default();
        env.set("MASTER_PORT", ports.first().cloned().unwrap_or_default());
        env.set("ACCELRUN_PORTS", ports.join(","));
        env
    }

    /// Records for `accelrun status` that the holder begins a test now, or is between tests. After
    /// the first call this is one write and wakes no waiter, so call it for every test.
    pub fn note_test(&self, test: Option<&str>) {
        let LeaseDescriptors { slot, locks, .. } = &self.descriptors;
        self.note.write(locks.as_fd(), *slot, self.id(), test);
    }

    /// Drops the ticket without marking its devices free. The next job then waits for the processes
    /// that carry this lease.
    pub fn abandon(mut self) {
        self.in_use = true;
    }

    /// Sends a waiter's heartbeat. After the first, one is due every [`marks::HEARTBEAT`].
    pub(crate) fn beat(&self) {
        if self.order().is_some() {
            marks::beat(&self.descriptors.file);
        }
    }

    /// Whether the waiter in any of these slots is stopped. This avoids reading the whole ledger,
    /// with which a long queue would keep the folder locked most of the time.
    pub(crate) fn finds_stopped(&self, slots: &[u16]) -> bool {
        Folder::from_fd(self.descriptors.locks.as_fd()).is_ok_and(|folder| {
            let mut files = slots.iter().filter_map(|&slot| folder.open_to_read(slot));
            files.any(|file| marks::is_stopped(&file))
        })
    }

    pub(crate) fn order(&self) -> Option<u64> {
        self.record.queued.as_ref().map(|(order, _)| *order)
    }

    /// Joins the queue at position `order`. `intact` says whether the ledger still shows this
    /// ticket's record as it was written.
    pub(crate) fn enqueue(
        &mut self,
        folder: &Folder,
        _: &FolderLock,
        order: u64,
        ask: &Ask,
        intact: bool,
    ) -> Result<(), Error> {
        if intact
            && self
                .record
                .queued
                .as_ref()
                .is_some_and(|(_, queued)| queued == ask)
        {
            return Ok(());
        }
        self.record.queued = Some((order, ask.clone()));
        self.save(folder)?;
        Lock::Waiting(self.descriptors.slot)
            .take(self.descriptors.locks.as_fd())
            .map_err(folder.failed("lock"))
    }

    pub(crate) fn grant(
        &mut self,
        folder: &Folder,
        _: &FolderLock,
        claims: Vec<Claim>,
        pool: &Pool,
    ) -> Result<(), Error> {
        if self.record.ports.is_empty() {
            self.record.ports = ports::take(self.descriptors.locks.as_fd(), random())?;
        }
        self.record.parts = claims.iter().flat_map(|it| on_parts(it, pool)).collect();
        (self.record.claims, self.record.queued, self.record.since) = (claims, None, now_millis());
        self.save(folder)?;
        let (slot, fd) = (self.descriptors.slot, self.descriptors.locks.as_fd());
        for claim in self.record.locked_claims() {
            Lock::claim(slot, &self.record.scope, claim)
                .take(fd)
                .map_err(folder.failed("lock"))?;
        }
        Lock::Waiting(slot)
            .drop_from(fd)
            .map_err(folder.failed("lock"))
    }

    /// Writes the record, and recreates its file if someone removed or replaced it.
    fn save(&mut self, folder: &Folder) -> Result<(), Error> {
        let slot = self.descriptors.slot;
        if !folder.is_same_file(slot, &self.descriptors.file) && !self.in_use {
            folder.remove(slot);
            if let Some(file) = folder.create(slot)? {
                self.descriptors.file = file;
            }
        }
        self.record
            .write(&self.descriptors.file)
            .map_err(folder.failed("write to"))
    }
}

fn on_parts<'a>(claim: &'a Claim, pool: &'a Pool) -> impl Iterator<Item = Claim> {
    let device = pool.devices.iter().find(|device| device.id == claim.device);
    let parts = device.into_iter().flat_map(|device| device.parts());
    parts.map(|part| Claim {
        device: part.to_owned(),
        mib: claim.mib,
    })
}
