//! Reads the ledger: the kernel's locks say who holds what, and the files describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use accelrun_core::allocation::allocator::{Ask, Claim};
use accelrun_core::model::env::Env;

use crate::folder::{self, Folder, Turn};
use crate::locks::{self, DeviceKey, Lock};
use crate::record::{Record, now_millis};
use crate::{Error, nesting};

/// A dying process drops its locks about 100 ms before its device memory is free. With no keeper
/// left to see it reaped, its devices rest for this long.
pub const SETTLE_MILLIS: u64 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Holding,
    Waiting,
    /// Its keeper was killed, and processes that carry the lease are still there.
    Orphaned,
    /// Its keeper was killed, and its processes have only just gone.
    Settling,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub slot: u16,
    pub standing: Standing,
    /// `None` if the file is damaged or gone. The holder's claims are known all the same.
    pub record: Option<Record>,
    locked: Vec<(DeviceKey, Option<u64>)>,
}

/// Turns the keys in locks back into the ids of the devices that the caller knows.
pub(crate) struct Names<'a>(BTreeMap<DeviceKey, Vec<&'a str>>);

impl<'a> Names<'a> {
    pub fn new(scope: &str, devices: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for device in devices.into_iter().collect::<BTreeSet<_>>() {
            names
                .entry(DeviceKey::new(scope, device))
                .or_default()
                .push(device);
        }
        Self(names)
    }
}

impl Entry {
    pub(crate) fn claims(&self, names: &Names) -> Vec<Claim> {
        let named = self.locked.iter().flat_map(|&(key, mib)| {
            let devices = names.0.get(&key).into_iter().flatten();
            devices.map(move |&device| Claim {
                device: device.into(),
                mib,
            })
        });
        named.collect()
    }

    pub(crate) fn holds_devices(&self) -> bool {
        !self.locked.is_empty()
    }

    /// What it holds, by its record or, without one, among the given devices.
    pub fn described_claims<'a>(&self, devices: impl IntoIterator<Item = &'a str>) -> Vec<Claim> {
        match &self.record {
            Some(record) => record.claims.clone(),
            None => self.claims(&Names::new("", devices)),
        }
    }

    /// A waiter's place in the queue, and its request.
    pub fn queued(&self) -> Option<(u64, &Ask)> {
        let (order, ask) = self.record.as_ref()?.queued.as_ref()?;
        (self.standing == Standing::Waiting).then_some((*order, ask))
    }

    /// One phrase for a terminal.
    pub fn describe(&self) -> String {
        let Some(record) = &self.record else {
            return "a holder whose record is damaged".into();
        };
        let age =
            humantime::format_duration(std::time::Duration::from_secs(record.age().as_secs()));
        let who = format!(
            "{} (pid {}, user {}, {age})",
            record.command_name(),
            record.pid,
            record.user
        );
        match self.standing {
            Standing::Holding | Standing::Waiting => who,
            Standing::Orphaned | Standing::Settling => format!("the processes left by {who}"),
        }
    }
}

pub struct Ledger {
    pub(crate) folder: Folder,
}

impl Ledger {
    pub fn open(env: &Env) -> Result<Self, Error> {
        let path = Path::new(
            env.non_empty("ACCELRUN_LOCK_DIR")
                .unwrap_or(folder::DEFAULT),
        );
        let path = std::path::absolute(path).map_err(Error::system("find the current folder"))?;
        Ok(Self {
            folder: Folder::open(&path)?,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        self.read(&self.folder.turn()?)
    }

    pub fn anyone_waits(&self) -> bool {
        locks::anyone_waits(self.folder.fd()).unwrap_or(false)
    }

    /// Also clears what dead holders and waiters have left.
    pub(crate) fn read(&self, _: &Turn) -> Result<Vec<Entry>, Error> {
        let mut entries: BTreeMap<u16, Entry> = BTreeMap::new();
        for lock in locks::all(self.folder.fd()).map_err(self.folder.failed("read the locks on"))? {
            let (Lock::Present(slot) | Lock::Waiting(slot) | Lock::Claim { slot, .. }) = lock
            else {
                continue;
            };
            let fresh = || Entry {
                slot,
                standing: Standing::Holding,
                record: self.record(slot),
                locked: Vec::new(),
            };
            let entry = entries.entry(slot).or_insert_with(fresh);
            match lock {
                Lock::Waiting(_) => entry.standing = Standing::Waiting,
                Lock::Claim { device, mib, .. } => entry.locked.push((device, mib)),
                Lock::Present(_) | Lock::Ports(_) => {}
            }
        }
        let mut dead = self.folder.slots()?;
        dead.retain(|slot| !entries.contains_key(slot));
        Ok(entries
            .into_values()
            .chain(dead.into_iter().filter_map(|slot| self.remains(slot)))
            .collect())
    }

    fn record(&self, slot: u16) -> Option<Record> {
        Record::parse(&self.folder.read(slot)?)
    }

    /// A file without locks. A keeper removes its own, so this one's was killed.
    fn remains(&self, slot: u16) -> Option<Entry> {
        let record = self.record(slot);
        let was_record = record.is_some();
        if let Some(mut record) = record.filter(|record| !record.ports.is_empty()) {
            let orphaned = !nesting::carriers(&record.id).is_empty();
            let now = now_millis();
            if !orphaned && record.gone.is_none() {
                record.gone = Some(now);
                // If the time cannot be noted, the rest would never end.
                let noted = self
                    .folder
                    .edit(slot)
                    .is_some_and(|file| record.write(&file).is_ok());
                record.gone = Some(if noted { now } else { 0 });
            }
            if orphaned
                || record
                    .gone
                    .is_some_and(|gone| now.abs_diff(gone) < SETTLE_MILLIS)
            {
                let standing = if orphaned {
                    Standing::Orphaned
                } else {
                    Standing::Settling
                };
                let locked = record
                    .claims
                    .iter()
                    .map(|c| (DeviceKey::new(&record.scope, &c.device), c.mib));
                return Some(Entry {
                    slot,
                    standing,
                    locked: locked.collect(),
                    record: Some(record),
                });
            }
        }
        // In a sticky folder another user's file cannot be removed, only emptied.
        if !self.folder.remove(slot) && was_record {
            self.folder.edit(slot).map(|file| file.set_len(0));
        }
        None
    }
}
