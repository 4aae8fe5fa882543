//! What a run says of forks that cannot be made, or have turned out wrong.

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::snapshots::{Seen, StartMethod};
use accelrun_core::text::count;
use accelrun_lease::environment;
use accelrun_sys::Error;

use crate::context::Context;
use crate::worker::Handle;

pub const SNAPSHOT_LOST: &str = "a snapshot was lost, so its imports were made again";

/// Under `--accel-start fork` it ends the run.
pub fn refusal(method: StartMethod, cause: &str, cure: &str) -> Option<Error> {
    let error = || Error::usage(format!("--accel-start fork: {cause}")).with_hint(cure);
    (method == StartMethod::Fork).then(error)
}

/// Why nothing that this fork has seen of its devices can be trusted.
pub fn contradiction(seen: &Seen, worker: &Handle, context: &Context) -> Option<String> {
    let leased = environment::ids(context.pool(), &worker.holder.devices);
    // A lease of CPUs says nothing about a framework's accelerators.
    let is_leased = seen.on_host || context.pool().vendor != Vendor::Cpu;
    (is_leased && seen.contradicts(&leased, context.settings.host_devices)).then(|| {
        format!(
            "{} in a forked worker did not see its lease, [{}], but {} {:?}",
            seen.framework,
            leased.join(", "),
            count(seen.count, "device"),
            seen.uuids,
        )
    })
}
