//! One holder or waiter, as a reader of the ledger sees it.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::allocation::allocator::{Ask, Claim};
use accelrun_core::model::device::Pool;

use super::locks::DeviceKey;
use super::record::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryState {
    Holding,
    Waiting,
    /// The lease's keeper was killed, and processes that carry the lease are still running.
    Orphaned,
    /// The lease's keeper was killed, and its processes ended so recently that their device memory
    /// may not be free yet.
    Settling,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub slot: u16,
    pub state: EntryState,
    /// The slot's record. `None` if the file is damaged or gone; the locks still give the claims.
    pub record: Option<Record>,
    pub(super) locked: Vec<(DeviceKey, Option<u64>)>,
}

/// Turns the keys in locks back into the ids of the devices that the caller knows.
pub(crate) struct DeviceNames<'a> {
    devices: BTreeMap<DeviceKey, Vec<&'a str>>,
    /// The key and the id of the device that each part belongs to, by the part's key.
    parts: BTreeMap<DeviceKey, (DeviceKey, &'a str)>,
}

impl<'a> DeviceNames<'a> {
    pub fn new(scope: &str, devices: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for device in devices.into_iter().collect::<BTreeSet<_>>() {
            names
                .entry(DeviceKey::new(scope, device))
                .or_default()
                .push(device);
        }
        Self {
            devices: names,
            parts: BTreeMap::new(),
        }
    }

    /// Makes a claim on a part of one of the pool's devices count against that device.
    pub fn with_parts(mut self, scope: &str, pool: &'a Pool) -> Self {
        let key = |id| DeviceKey::new(scope, id);
        for device in &pool.devices {
            let whole = |part| (key(part), (key(&device.id), device.id.as_str()));
            self.parts.extend(device.parts().map(whole));
        }
        self
    }
}

impl Entry {
    pub(crate) fn claims(&self, names: &DeviceNames) -> Vec<Claim> {
        // The holder of a device has locked its parts too, which must not count again.
        let is_held = |device| self.locked.iter().any(|&(key, _)| key == device);
        let named = self.locked.iter().flat_map(|&(key, mib)| {
            let around = names.parts.get(&key).filter(|(whole, _)| !is_held(*whole));
            let devices = names.devices.get(&key).into_iter().flatten();
            let devices = devices.chain(around.map(|(_, id)| id));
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

    /// The entry's claims, from its record. Without a record, its locks are matched against
    /// `devices`.
    pub fn described_claims<'a>(&self, devices: impl IntoIterator<Item = &'a str>) -> Vec<Claim> {
        match &self.record {
            Some(record) => record.claims.clone(),
            None => self.claims(&DeviceNames::new("", devices)),
        }
    }

    /// A waiter's position in the queue, and its request.
    pub fn queued(&self) -> Option<(u64, &Ask)> {
        let (order, ask) = self.record.as_ref()?.queued.as_ref()?;
        (self.state == EntryState::Waiting).then_some((*order, ask))
    }

    /// A phrase that identifies the holder or waiter, safe for a terminal.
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
        match self.state {
            EntryState::Holding | EntryState::Waiting => who,
            EntryState::Orphaned | EntryState::Settling => format!("the processes left by {who}"),
        }
    }
}
