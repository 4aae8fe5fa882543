//! The trait that each vendor's module implements, and the types that it works with.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::{Device, Grouping, INTEGRATED, PARTS, Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange, Placement};
use accelrun_core::model::fault::Fault;
use accelrun_core::text::printable;

use crate::machine::Machine;
use crate::mask::{self, MaskConflict, MaskReader};
use crate::tool::Tool;
use crate::{Error, files};

/// The detail that marks a device whose driver takes the host's memory once its own is full.
pub(crate) const SPILLS: &str = "spills";

/// The MiB that each process holds, by device id and then by pid.
pub(crate) type MemoryByProcess = BTreeMap<String, BTreeMap<u32, u64>>;

/// Everything that accelrun knows about one vendor. Only the methods without a default are needed
/// for leases to work.
pub(crate) trait Backend: Sync {
    fn vendor(&self) -> Vendor;

    /// The variables that decide what the runtime sees, the main one first.
    fn variables(&self) -> &'static [&'static str];

    /// Those of [`Self::variables`] that say how devices are numbered, and hide none.
    fn numbering_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Every device that the runtime could see with no mask set, in its order.
    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error>;

    /// The devices that the inherited mask leaves visible. `devices` may come from a rig, so this
    /// must go by their selectors, which need not start at 0, and never look at the machine.
    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device>;

    /// The mask that confines a child to `chosen`, which has no repeats, and is sorted unless the
    /// vendor honours order.
    fn write_mask(&self, machine: &Machine, pool: &Pool, chosen: &[&Device]) -> Placement;

    /// How the inherited masks contradict each other, for a vendor that has several.
    fn mask_conflict(&self, _env: &Env, _pool: &Pool) -> Option<MaskConflict> {
        None
    }

    /// The options of `docker run` that give a container this vendor's devices.
    fn container_options(&self) -> &'static [&'static str] {
        &[]
    }

    /// The variables that keep this holder's runtime apart from others', given its lease's ports.
    fn lease_variables(&self, _env: &Env, _ports: &[u16]) -> EnvChange {
        EnvChange::default()
    }

    /// Whether every device of this vendor admits only one process at a time.
    fn exclusive(&self) -> bool {
        false
    }

    /// Which sets of devices one process may be given.
    fn grouping(&self) -> Grouping {
        Grouping::Any
    }

    /// Whether the vendor's mask can hold this selector, which comes from a rig file.
    fn accepts_selector(&self, selector: &str) -> bool {
        mask::is_index(selector)
    }

    /// The UUID that a runtime may report for this device, if it has one.
    fn uuid<'a>(&self, device: &'a Device) -> Option<&'a str> {
        Some(&device.id)
    }

    /// The MiB in use now, by device id.
    fn used_memory(&self, _machine: &Machine, _pool: &Pool) -> BTreeMap<String, u64> {
        BTreeMap::new()
    }

    fn memory_by_process(&self, _machine: &Machine, _pool: &Pool) -> MemoryByProcess {
        BTreeMap::new()
    }

    /// Whether [`Self::faults`] asks the driver, so that an empty answer is a sign of health.
    fn reports_faults(&self) -> bool {
        false
    }

    /// The faults that the driver reports now, by device id.
    fn faults(&self, _machine: &Machine, _pool: &Pool) -> BTreeMap<String, Fault> {
        BTreeMap::new()
    }

    /// Adds the capabilities that are too slow for [`Self::discover`] to look for.
    fn probe_capabilities(&self, _machine: &Machine, _pool: &mut Pool) {}
}

/// One vendor's devices before any mask. With no devices, the vendor is absent.
#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub devices: Vec<Device>,
    /// Ids of devices that a mask may name but that are never handed out.
    pub unusable: BTreeSet<String>,
    /// A message for each device that does not respond. The pool lists these among its problems
    /// too.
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

    /// Turns a failure into "absent" if the host has none of the vendor's device nodes, since tools
    /// are often installed without the hardware. A hang or a crash stays an error: it shows that a
    /// driver is there.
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

/// The context of one discovery. It lists `/dev` once for all vendors.
pub(crate) struct HostScan<'a> {
    pub machine: &'a Machine,
    /// Whether the caller asked for this vendor by name.
    pub asked: bool,
    dev: Vec<String>,
}

impl<'a> HostScan<'a> {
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

    /// Whether this is WSL, where the GPUs of all vendors share one device node.
    pub fn is_wsl(&self) -> bool {
        self.has("dxg")
    }

    /// The numbers `n` of `/dev/<prefix><n>`, in ascending order.
    pub fn nodes(&self, prefix: &str) -> Vec<u32> {
        files::numbers_after(prefix, &self.dev)
    }

    /// The numbers `n` of `/dev/<folder>/<prefix><n>`, in ascending order.
    pub fn nodes_in(&self, folder: &str, prefix: &str) -> Vec<u32> {
        if !self.has(folder) {
            return Vec::new();
        }
        files::numbered(&self.machine.path("dev").join(folder), prefix)
    }

    /// Finds a vendor's tool. If the vendor has no device nodes, only `PATH` is searched, and under
    /// `ACCELRUN_ROOT` nothing is, since the tool would describe the real machine.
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

/// Makes an id that a tool printed safe for comma-separated lists, locks and terminals.
pub(crate) fn clean_id(id: &str) -> String {
    printable(id).replace(',', "_")
}

/// A device with only the fields that every device has.
pub(crate) fn device(id: String, selector: impl ToString, name: &str) -> Device {
    Device {
        id,
        selector: selector.to_string(),
        name: name.to_owned(),
        ..Device::default()
    }
}
