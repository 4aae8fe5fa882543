//! The current state of NVIDIA devices, from NVML: memory in use, the processes that hold it, and
//! faults.

use std::collections::BTreeMap;

use accelrun_core::model::device::Device;
use accelrun_core::model::fault::Fault;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{Device as Handle, Nvml};

use super::gpu::{NUMA_MEMORY, PARENT, PARENT_TOOL_INDEX, SLICE_NUMBER, TOOL_INDEX};
use crate::backend::{Details, MemoryByProcess};

const LOST: &str = "the driver has lost it";

pub fn used_memory(nvml: &Nvml, devices: &[Device]) -> BTreeMap<String, u64> {
    each(devices, |device| {
        let handle = handle(nvml, device).ok()?;
        match device.detail(NUMA_MEMORY) {
            // The kernel keeps pages in NUMA memory after their process has ended, and NVML counts
            // them as used.
            Some(_) => Some(processes(&handle)?.values().sum()),
            // The wrapper asks for version 2, whose `used` leaves out the driver's reserve.
            None => Some(handle.memory_info().ok()?.used >> 20),
        }
    })
}

pub fn memory_by_process(nvml: &Nvml, devices: &[Device]) -> MemoryByProcess {
    each(devices, |device| processes(&handle(nvml, device).ok()?))
}

pub fn faults(nvml: &Nvml, devices: &[Device]) -> BTreeMap<String, Fault> {
    each(devices, |device| {
        match whole_gpu(nvml, device) {
            Ok(gpu) => fault(nvml, &gpu),
            // Newer drivers report only "unknown" for a GPU that fell off the bus.
            Err(NvmlError::Unknown | NvmlError::NotFound) => Some(Fault::Unfit(LOST.into())),
            Err(error) => fault_in(&error),
        }
    })
}

/// Runs `query` on each device, and returns the answers by id. A device that gives none is left
/// out.
fn each<T>(devices: &[Device], query: impl Fn(&Device) -> Option<T>) -> BTreeMap<String, T> {
    let answer = |device: &Device| Some((device.id.clone(), query(device)?));
    devices.iter().filter_map(answer).collect()
}

/// The handle of the GPU that this device is, or is a slice of. Lookup by UUID is the last resort,
/// because it may fail for every GPU once one is lost.
fn whole_gpu<'a>(nvml: &'a Nvml, device: &Device) -> Result<Handle<'a>, NvmlError> {
    let uuid = device.detail(PARENT).unwrap_or(&device.id);
    let index = device.number(TOOL_INDEX);
    let Some(index) = index.or(device.number(PARENT_TOOL_INDEX)) else {
        return nvml.device_by_uuid(uuid);
    };
    // Indices shift if NVML is started again after a GPU has gone.
    match nvml.device_by_index(index) {
        Err(NvmlError::InvalidArg) => nvml.device_by_uuid(uuid),
        Ok(gpu) if uuid.starts_with("GPU-") && gpu.uuid().is_ok_and(|found| found != uuid) => {
            nvml.device_by_uuid(uuid)
        }
        found => found,
    }
}

fn handle<'a>(nvml: &'a Nvml, device: &Device) -> Result<Handle<'a>, NvmlError> {
    if device.detail(PARENT).is_none() {
        return whole_gpu(nvml, device);
    }
    let gpu = whole_gpu(nvml, device)?;
    let number = device.number(SLICE_NUMBER);
    let slice = number.and_then(|number| gpu.mig_device_by_index(number).ok());
    let slice = slice.filter(|slice| slice.uuid().is_ok_and(|uuid| uuid == device.id));
    slice.map_or_else(|| nvml.device_by_uuid(device.id.as_str()), Ok)
}

/// The MiB that each process holds on a device, by pid.
fn processes(handle: &Handle) -> Option<BTreeMap<u32, u64>> {
    let mut held = BTreeMap::new();
    for process in handle.running_compute_processes().ok()? {
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            *held.entry(process.pid).or_default() += bytes.div_ceil(1 << 20);
        }
    }
    Some(held)
}

/// The GPU's most serious fault. A check that the GPU or the driver does not support is skipped.
fn fault(nvml: &Nvml, gpu: &Handle) -> Option<Fault> {
    let ecc = || {
        let errors = gpu.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)?;
        Ok((errors > 0).then_some(Fault::EccErrors(errors)))
    };
    let pages = || {
        let pending = gpu.are_pages_pending_retired()?;
        Ok(pending.then(|| Fault::Pending("a page retirement is pending".into())))
    };
    let answers = || gpu.memory_info().map(|_| None);
    let checks: [&dyn Fn() -> Result<Option<Fault>, NvmlError>; 4] =
        [&answers, &ecc, &|| row_remap(nvml, gpu), &pages];
    let faults = (checks.iter()).filter_map(|check| check().unwrap_or_else(|it| fault_in(&it)));
    faults.min_by_key(|fault| !fault.is_unfit())
}

fn fault_in(error: &NvmlError) -> Option<Fault> {
    match error {
        NvmlError::GpuLost => Some(Fault::Unfit(LOST.into())),
        NvmlError::ResetRequired => {
            Some(Fault::Unfit("the driver says that it needs a reset".into()))
        }
        _ => None,
    }
}

/// A pending or failed remapping of memory rows. `nvml_wrapper` has no safe form of this call.
#[allow(unsafe_code)]
fn row_remap(nvml: &Nvml, gpu: &Handle) -> Result<Option<Fault>, NvmlError> {
    let Ok(call) = &nvml.lib().nvmlDeviceGetRemappedRows else {
        return Ok(None);
    };
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle comes from this running library, and the rest are integers that it fills.
    nvml_try(unsafe {
        call(
            gpu.handle(),
            &mut corrected,
            &mut uncorrected,
            &mut pending,
            &mut failed,
        )
    })?;
    Ok(match (failed, pending) {
        (0, 0) => None,
        (0, _) => Some(Fault::Pending("a row remap is pending".into())),
        _ => Some(Fault::Unfit("a row remap has failed".into())),
    })
}
