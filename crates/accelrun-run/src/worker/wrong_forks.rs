//! Compares the devices that a fork's frameworks have found with its lease.

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::snapshots::{DevicesSeen, WRONG_FORK};
use accelrun_core::text::count;
use accelrun_lease::environment;

use super::handle::Handle;
use crate::context::Context;

/// Describes the mismatch, if this fork has found other devices than it leased.
pub fn contradiction(seen: &DevicesSeen, worker: &Handle, context: &Context) -> Option<String> {
    let leased = environment::ids(context.pool(), &worker.holder.devices);
    // A lease of CPUs says nothing about a framework's accelerators.
    let is_leased = seen.on_host || context.pool().vendor != Vendor::Cpu;
    let is_fork = worker.forked_from.is_some();
    (is_fork && is_leased && seen.contradicts(&leased, context.settings.host_devices)).then(|| {
        format!(
            "{} {WRONG_FORK}, [{}], but {} {:?}",
            seen.framework,
            leased.join(", "),
            count(seen.count.unwrap_or(0), "device"),
            seen.uuids,
        )
    })
}
