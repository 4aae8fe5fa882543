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
use accelrun_core::model::env::{Env, EnvChange, Placement};
use accelrun_core::model::fault::Fault;

pub use discovery::discover;
pub use error::Error;
pub use host::Host;
pub use mask::MaskConflict;

use backend::{Details, SPILLS};
use vendors::backend;
use vendors::nvidia::{cuda, queries};

/// Runs a helper process if `arguments`, which exclude the program's name, ask for one. Returns
/// `None` otherwise.
pub fn helper_main(arguments: &[OsString]) -> Option<ExitCode> {
    match arguments {
        [command] if command == cuda::PROBE_COMMAND => Some(cuda::probe_main()),
        [command, library] if command == nvml_process::NVML_COMMAND => {
            Some(queries::nvml_main(library))
        }
        _ => None,
    }
}

/// The environment and affinity that confine a child to `pool.devices[i]` for each `i` in
/// `devices`.
///
/// The first index becomes the child's device 0 if the vendor [honours
/// order](Vendor::honours_order). An empty list hides all devices, except CPUs. Repeated and
/// unknown indices are ignored. The caller must respect [`Pool::grouping`].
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

/// The index that the host's own tools use for a device, or for its card, regardless of masks.
pub fn host_number(device: &Device) -> Option<u32> {
    let card = device.selector.split('.').next().and_then(parse::digits);
    card.or_else(|| parse::digits(device.details.get(vendors::nvidia::gpu::PARENT_INDEX)?))
}

/// Whether a runtime may report the same UUID for two devices, as for the partitions of one board.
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

/// Whether a mask variable only says how devices are numbered, and hides none.
pub fn is_numbering_variable(name: &str) -> bool {
    let has_it = |vendor| backend(vendor).numbering_variables().contains(&name);
    Vendor::ALL.into_iter().any(has_it)
}

/// How the masks in `env`, from which `pool` was discovered, contradict each other.
pub fn mask_conflict(env: &Env, pool: &Pool) -> Option<MaskConflict> {
    backend(pool.vendor).mask_conflict(env, pool)
}

/// The options of `docker run` that give a container the vendor's devices, where they are known.
pub fn container_options(vendor: Vendor) -> &'static [&'static str] {
    backend(vendor).container_options()
}

/// The MiB in use now by all processes, by device id. A device whose use is unknown is left out.
pub fn used_memory(host: &Host, pool: &Pool) -> BTreeMap<String, u64> {
    if !is_hardware(pool) {
        return BTreeMap::new();
    }
    backend(pool.vendor).used_memory(&host.machine, pool)
}

/// The MiB that each process holds, by device id and then by pid. This never runs a tool, and
/// leaves out a device whose driver cannot list processes.
///
/// The pids are the host's, and mean nothing inside a pid namespace.
pub fn memory_by_process(host: &Host, pool: &Pool) -> BTreeMap<String, BTreeMap<u32, u64>> {
    if !is_hardware(pool) {
        return BTreeMap::new();
    }
    backend(pool.vendor).memory_by_process(&host.machine, pool)
}

/// Whether [`faults`] asks a driver about this pool, so that an empty answer is a sign of health.
pub fn reports_faults(pool: &Pool) -> bool {
    is_hardware(pool) && backend(pool.vendor).reports_faults()
}

/// The faults that the driver reports now, by device id, such as "the driver has lost it".
///
/// A device that is left out has no known fault. A MIG slice has the faults of its GPU.
pub fn faults(host: &Host, pool: &Pool) -> BTreeMap<String, Fault> {
    if !is_hardware(pool) {
        return BTreeMap::new();
    }
    backend(pool.vendor).faults(&host.machine, pool)
}

/// The error of a driver that has crashed, or has timed out and still not answered.
///
/// While that lasts, [`faults`] and the memory queries return at once with nothing, since a hang
/// does not show which device is at fault.
pub fn driver_failure(host: &Host) -> Option<Error> {
    Some(host.machine.nvml()?.failure()?.of(Vendor::Nvidia))
}

/// Adds the capabilities that are too slow for [`discover`] to look for.
pub fn probe_capabilities(host: &Host, pool: &mut Pool) {
    if is_hardware(pool) {
        backend(pool.vendor).probe_capabilities(&host.machine, pool);
    }
}

/// Whether the pool has real devices, about which a driver can be asked.
fn is_hardware(pool: &Pool) -> bool {
    !pool.simulated && !pool.devices.is_empty()
}
