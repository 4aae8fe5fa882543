//! What a vendor's module provides, and what it is given to work with.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::{Device, Grouping, INTEGRATED, PARTS, Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange, Placement};
use accelrun_core::model::fault::Fault;
use accelrun_core::text::printable;

use crate::machine::Machine;
use crate::mask::{self, Reading};
use crate::tool::Tool;
use crate::{Error, files};

/// The detail that marks a device whose driver takes the host's memory once its own is full.
pub(crate) const SPILLS: &str = "spills";

/// By device id, MiB by process id.
pub(crate) type MemoryByProcess = BTreeMap<String, BTreeMap<u32, u64>>;

pub(crate) trait Backend: Sync {
    fn vendor(&self) -> Vendor;

    /// The variables that decide what the runtime sees, the main one first.
    fn variables(&self) -> &'static [&'static str];

    /// Every device that the runtime could see with no mask set, in its order.
    fn discover(&self, scan: &Scan) -> Result<Inventory, Error>;

    /// The devices that the runtime is left with. They may come from a rig, so this goes by
    /// their selectors, which need not start at 0, and never by the machine.
    fn read_mask(&self, reading: &mut Reading, devices: &[Device]) -> Vec<Device>;

    /// `chosen` has no repeats, and is sorted unless the vendor honours order.
    fn write_mask(&self, machine: &Machine, pool: &Pool, chosen: &[&Device]) -> Placement;

    /// What the runtime needs to keep apart from other holders, given a lease's ports.
    fn lease_variables(&self, _env: &Env, _ports: &[u16]) -> EnvChange {
        EnvChange::default()
    }

    /// Every device of this vendor admits one process at a time.
    fn exclusive(&self) -> bool {
        false
    }

    fn grouping(&self) -> Grouping {
        Grouping::Any
    }

    /// Whether a rig's selector is one that the vendor's variable can carry.
    fn accepts_selector(&self, selector: &str) -> bool {
        mask::is_index(selector)
    }

    /// The UUID that a runtime may tell for this device. None where the device has none.
    fn uuid<'a>(&self, device: &'a Device) -> Option<&'a str> {
        Some(&device.id)
    }

    fn used_memory(&self, _machine: &Machine, _pool: &Pool) -> BTreeMap<String, u64> {
        BTreeMap::new()
    }

    fn memory_by_process(&self, _machine: &Machine, _pool: &Pool) -> MemoryByProcess {
        BTreeMap::new()
    }

    /// By device id, why it is unfit now.
    fn faults(&self, _machine: &Machine, _pool: &Pool) -> BTreeMap<String, Fault> {
        BTreeMap::new()
    }

    fn probe_capabilities(&self, _machine: &Machine, _pool: &mut Pool) {}
}

/// One vendor's devices before any mask. With no devices, the vendor is absent.
#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub devices: Vec<Device>,
    /// Ids of devices that a mask may name but that are never handed out.
    pub unusable: BTreeSet<String>,
    /// A sentence for each device that does not answer. The pool has them as problems too.
    pub faulty: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl Inventory {
    pub fn of(devices: Vec<Device>) -> Self {
        Self {
            devices,
            ..Self::default()
        }
    }

    pub fn absent(why: String) -> Self {
        Self {
            notes: vec![why],
            ..Self::default()
        }
    }

    /// Tools are often installed on machines without the hardware, so only device nodes make a
    /// failure an error. A hang or a library's crash is another matter: it took a driver.
    pub fn unless_absent(found: Result<Self, Error>, has_nodes: bool) -> Result<Self, Error> {
        match found {
            Err(error) if !has_nodes && !error.is_fatal() => Ok(Self::absent(format!(
                "{}; there is no device node either",
                error.cause()
            ))),
            found => found,
        }
    }
}

/// One look at a host, which lists `/dev` once for all vendors.
pub(crate) struct Scan<'a> {
    pub machine: &'a Machine,
    /// The caller named this vendor.
    pub asked: bool,
    dev: Vec<String>,
}

impl<'a> Scan<'a> {
    pub fn new(machine: &'a Machine, asked: bool) -> Self {
        let dev = files::names(&machine.path("dev"));
        Self {
            machine,
            asked,
            dev,
        }
    }

    /// Whether `/dev/<name>` exists.
    pub fn has(&self, name: &str) -> bool {
        self.dev.iter().any(|entry| entry == name)
    }

    /// Whether Windows lends this host its GPUs, which then have one node among them.
    pub fn is_wsl(&self) -> bool {
        self.has("dxg")
    }

    /// The numbers `n` of `/dev/<prefix><n>`, rising.
    pub fn nodes(&self, prefix: &str) -> Vec<u32> {
        files::numbers_after(prefix, &self.dev)
    }

    /// The numbers `n` of `/dev/<folder>/<prefix><n>`, rising.
    pub fn nodes_in(&self, folder: &str, prefix: &str) -> Vec<u32> {
        if !self.has(folder) {
            return Vec::new();
        }
        files::numbered(&self.machine.path("dev").join(folder), prefix)
    }

    /// A vendor's tool, if it is worth asking. A root describes a machine by its nodes, so the
    /// real machine's tools say nothing about vendors that have none there.
    pub fn tool(&self, name: &str, folders: &[&str], has_nodes: bool) -> Option<Tool<'a>> {
        match (has_nodes, self.machine.is_rooted()) {
            (true, _) => Tool::find(self.machine, name, folders),
            (false, false) => Tool::find(self.machine, name, &[]),
            (false, true) => None,
        }
    }
}

/// Reading and writing [`Device::details`].
pub(crate) trait Details {
    fn detail(&self, key: &str) -> Option<&str>;

    fn set_detail(&mut self, key: &str, value: impl ToString);

    fn number(&self, key: &str) -> Option<u32> {
        self.detail(key)?.parse().ok()
    }

    fn is_integrated(&self) -> bool {
        self.detail(INTEGRATED).is_some()
    }

    fn set_integrated(&mut self) {
        self.set_detail(INTEGRATED, true);
    }

    fn set_parts(&mut self, ids: impl IntoIterator<Item = String>) {
        let ids = mask::join(ids.into_iter().map(|id| clean_id(&id)));
        if !ids.is_empty() {
            self.set_detail(PARTS, ids);
        }
    }
}

impl Details for Device {
    fn detail(&self, key: &str) -> Option<&str> {
        self.details.get(key).map(String::as_str)
    }

    fn set_detail(&mut self, key: &str, value: impl ToString) {
        self.details.insert(key.to_owned(), value.to_string());
    }
}

/// Ids go into comma lists and locks, and onto terminals, whatever a tool printed.
pub(crate) fn clean_id(id: &str) -> String {
    printable(id).replace(',', "_")
}

/// A device with the three things that every one has.
pub(crate) fn device(id: String, selector: impl ToString, name: &str) -> Device {
    Device {
        id,
        selector: selector.to_string(),
        name: name.to_owned(),
        ..Device::default()
    }
}
