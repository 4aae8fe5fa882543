//! What a run says of a framework that has quietly run on the CPU, under a lease of accelerators.

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::snapshots::DevicesSeen;

use crate::context::Context;
use crate::reporter::RunEvent;
use crate::worker::Handle;

pub fn of(seen: &DevicesSeen, worker: &Handle, context: &Context) -> Option<RunEvent> {
    let vendor = context.pool().vendor;
    let has_accelerators = vendor != Vendor::Cpu && !worker.holder.devices.is_empty();
    (seen.fell_back && has_accelerators && !context.settings.host_devices).then(|| {
        let text = format!(
            "{} ran on the CPU, although its worker had {vendor} devices; install its plugin for \
             those, or set JAX_PLATFORMS=cpu if that is what you want",
            seen.framework
        );
        match context.required {
            Some(_) => RunEvent::Error(format!("--accel-require: {text}")),
            None => RunEvent::Warning(text),
        }
    })
}
