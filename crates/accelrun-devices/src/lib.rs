//! Finds accelerators, and reads and writes each vendor's device mask.
//!
//! [`discover`] gives the pool that a [`Host`]'s environment leaves, and [`place`] gives the
//! environment that confines a child to part of it. No vendor's library is loaded into the
//! calling process: the program runs itself again for that, so its `main` begins with [`helper_main`].

mod backend;
mod discovery;
mod error;
mod files;
mod helper;
mod host;
mod links;
mod machine;
mod mask;
mod nvml_process;
mod parse;
mod rdma;
mod rig;
mod tool;
mod vendors;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::fault::Fault;

pub use discovery::discover;
pub use error::Error;
pub use host::Host;

use backend::{Details, SPILLS};
use vendors::backend;
use vendors::nvidia::{cuda, questions};

/// Does a helper's work, if the program's `arguments`, without its name, are those of one.
pub fn helper_main(arguments: &[OsString]) -> Option<ExitCode> {
    match arguments {
        [command] if command == cuda::PROBE_COMMAND => Some(cuda::probe_main()),
        [command, library] if command == nvml_process::NVML_COMMAND => {
            Some(questions::nvml_main(library))
        }
        _ => None,
    }
}

/// What confines a child to `pool.devices[i]` for each `i` in `devices`.
///
/// The first device leads where the vendor [honours order](Vendor::honours_order). No devices hides them
/// all, except for CPUs, which no process can do without. A position that repeats or that the pool
/// lacks is ignored. Keeping to [`Pool::grouping`] is the caller's part.
pub fn place(host: &Host, pool: &Pool, devices: &[usize]) -> Placement {
    let backend = backend(pool.vendor);
    let positions = mask::distinct(devices.iter().copied());
    let mut chosen: Vec<&Device> = positions
        .into_iter()
        .filter_map(|position| pool.devices.get(position))
        .collect();
    if !pool.vendor.honours_order() {
        chosen.sort_by_key(|device| mask::selector_order(device));
    }
    backend.write_mask(&host.machine, pool, &chosen)
}

/// The number by which the host's own tools know a device, or the card that it is a part of,
/// whatever the masks.
pub fn host_number(device: &Device) -> Option<u32> {
    let card = device.selector.split('.').next().and_then(parse::digits);
    card.or_else(|| parse::digits(device.details.get(vendors::nvidia::gpu::PARENT_INDEX)?))
}

/// Whether a runtime may tell one UUID for two devices, as for the partitions of one board.
pub fn may_share_uuid(vendor: Vendor, a: &Device, b: &Device) -> bool {
    backend(vendor).uuid(a) == backend(vendor).uuid(b)
}

/// Whether what a process allocates on a device can come out of the host's memory.
pub fn draws_on_host_memory(device: &Device) -> bool {
    device.is_integrated() || device.detail(SPILLS).is_some()
}

/// The vendor's own variables for the holder of a lease with these ports.
pub fn lease_variables(host: &Host, pool: &Pool, ports: &[u16]) -> EnvChange {
    backend(pool.vendor).lease_variables(host.env(), ports)
}

/// Every variable that decides which devices the vendor's runtime sees, the main one first.
pub fn mask_variables(vendor: Vendor) -> &'static [&'static str] {
    backend(vendor).variables()
}

/// The [`mask_variables`] of every vendor.
pub fn all_mask_variables() -> Vec<&'static str> {
    Vendor::ALL
        .into_iter()
        .flat_map(mask_variables)
        .copied()
        .collect()
}

/// The MiB that anyone is using now, by device id. A device whose use is unknown is left out.
pub fn used_memory(host: &Host, pool: &Pool) -> BTreeMap<String, u64> {
    if pool.simulated || pool.devices.is_empty() {
        return BTreeMap::new();
    }
    backend(pool.vendor).used_memory(&host.machine, pool)
}

/// By device id, the MiB that each process holds. It never runs a tool, and leaves out a device
/// whose driver cannot list processes.
///
/// The process ids are the host's, which name nothing inside a pid namespace.
pub fn memory_by_process(host: &Host, pool: &Pool) -> BTreeMap<String, BTreeMap<u32, u64>> {
    if pool.simulated || pool.devices.is_empty() {
        return BTreeMap::new();
    }
    backend(pool.vendor).memory_by_process(&host.machine, pool)
}

/// By device id, the driver's word that a device is unfit now, such as "the driver has lost it".
///
/// A device that is left out is healthy as far as anyone says. A slice has its GPU's health.
pub fn faults(host: &Host, pool: &Pool) -> BTreeMap<String, Fault> {
    if pool.simulated || pool.devices.is_empty() {
        return BTreeMap::new();
    }
    backend(pool.vendor).faults(&host.machine, pool)
}

/// The error of a driver that has crashed, or has missed its deadline and still not answered.
///
/// Meanwhile [`faults`] and the questions about memory return at once, and know nothing: silence
/// does not say which device is at fault.
pub fn driver_failure(host: &Host) -> Option<Error> {
    Some(host.machine.nvml()?.failure()?.of(Vendor::Nvidia))
}

/// Adds the capabilities that are too slow for [`discover`] to look for.
pub fn probe_capabilities(host: &Host, pool: &mut Pool) {
    if !pool.simulated && !pool.devices.is_empty() {
        backend(pool.vendor).probe_capabilities(&host.machine, pool);
    }
}
