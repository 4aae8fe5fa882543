//! NVML, loaded at run time. It opens no CUDA context, and ignores every mask.

use std::collections::BTreeMap;

use accelrun_core::model::device::Device;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{Device as Handle, Nvml};

use super::gpu::{Gpu, Listing, Slice, TOOL_INDEX};
use crate::backend::Details;
use crate::links::Links;
use crate::machine::Machine;
use crate::{Error, parse};

fn library(machine: &Machine) -> Option<&Nvml> {
    machine.nvml()?.as_ref().ok()
}

/// None where the library is not installed or must not be used.
pub fn list(machine: &Machine) -> Option<Result<Listing, Error>> {
    let broken = |why: &dyn std::fmt::Display| {
        Error::broken(
            format!("NVML failed: {why}"),
            "run nvidia-smi, and check that the driver and its libraries match",
        )
    };
    let nvml = match machine.nvml()? {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) => return None,
        Err(error) => return Some(Err(broken(error))),
    };
    Some(match gpus(nvml) {
        Err(error) => Err(broken(&error)),
        Ok(gpus) if gpus.is_empty() => Err(broken(&"No devices were found").with_no_devices(true)),
        Ok(gpus) if gpus.iter().all(|gpu| gpu.uuid.is_none()) => {
            Err(broken(&gpus[0].fault.as_deref().unwrap_or_default()))
        }
        Ok(gpus) => Ok(Listing {
            gpus,
            ..Listing::default()
        }),
    })
}

fn gpus(nvml: &Nvml) -> Result<Vec<Gpu>, NvmlError> {
    let describe = |index| match gpu(nvml, index) {
        // A driver too old for these calls is not at fault: its own tool can describe it.
        Err(old @ NvmlError::FailedToLoadSymbol(_)) => Err(old),
        Err(error) => Ok(Gpu::faulty(index, error.to_string())),
        described => described,
    };
    (0..nvml.device_count()?).map(describe).collect()
}

fn gpu(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let handle = nvml.device_by_index(index)?;
    let (arch, pci) = (handle.cuda_compute_capability(), handle.pci_info());
    let mut gpu = Gpu {
        uuid: Some(handle.uuid()?),
        address: pci.ok().and_then(|pci| parse::pci_address(&pci.bus_id)),
        memory_mib: total_mib(&handle)?,
        arch: arch
            .ok()
            .map(|arch| format!("{}.{}", arch.major, arch.minor)),
        mig: Some(handle.mig_mode().is_ok_and(|mode| mode.current == 1)),
        ..Gpu::new(index, handle.name().ok().as_deref())
    };
    match handle.compute_mode() {
        Ok(ComputeMode::Prohibited) => gpu.prohibit(),
        Ok(ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread) => gpu.exclusive = true,
        Ok(ComputeMode::Default) | Err(_) => {}
    }
    if gpu.mig == Some(true) {
        for number in 0..handle.mig_device_count()? {
            let handle = match handle.mig_device_by_index(number) {
                Err(NvmlError::NotFound) => continue,
                found => found?,
            };
            gpu.slices.push(Slice {
                number,
                uuid: handle.uuid()?,
                name: handle.name().unwrap_or_else(|_| gpu.name.clone()),
                memory_mib: total_mib(&handle)?,
                gpu_instance: gpu_instance(nvml, &handle),
            });
        }
    }
    Ok(gpu)
}

/// None for unified memory, and for a sliced GPU that only root may ask.
fn total_mib(handle: &Handle) -> Result<Option<u64>, NvmlError> {
    match handle.memory_info() {
        Ok(memory) => Ok(Some(memory.total >> 20)),
        Err(NvmlError::NotSupported | NvmlError::NoPermission) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The wrapper has no safe form of this call.
#[allow(unsafe_code)]
fn gpu_instance(nvml: &Nvml, slice: &Handle) -> Option<u32> {
    let call = nvml.lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle comes from this running library, and `id` is the integer that it fills.
    nvml_try(unsafe { call(slice.handle(), &mut id) }).ok()?;
    Some(id)
}

fn handle<'a>(nvml: &'a Nvml, device: &Device) -> Option<Handle<'a>> {
    match device.number(TOOL_INDEX) {
        Some(index) => nvml.device_by_index(index).ok(),
        None => nvml.device_by_uuid(device.id.as_str()).ok(),
    }
}

/// The wrapper asks for version 2 of the figures, whose `used` leaves out the driver's reserve.
pub fn used_memory(machine: &Machine, devices: &[&Device]) -> BTreeMap<String, u64> {
    let used = |device: &&Device| {
        let memory = handle(library(machine)?, device)?.memory_info().ok()?;
        Some((device.id.clone(), memory.used >> 20))
    };
    devices.iter().filter_map(used).collect()
}

pub fn process_memory(machine: &Machine, devices: &[Device]) -> Vec<(u32, u64)> {
    devices
        .iter()
        .filter_map(|device| handle(library(machine)?, device))
        .flat_map(|handle| handle.running_compute_processes().unwrap_or_default())
        .filter_map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some((process.pid, bytes.div_ceil(1 << 20))),
            UsedGpuMemory::Unavailable => None,
        })
        .collect()
}

/// The pairs of GPUs that can reach each other in this way. None where NVML does not say.
pub fn links(machine: &Machine, way: P2pCapabilitiesIndex) -> Option<Links> {
    let nvml = library(machine)?;
    let handles: Vec<(u32, Handle)> = (0..nvml.device_count().ok()?)
        .filter_map(|index| Some((index, nvml.device_by_index(index).ok()?)))
        .collect();
    let (mut links, mut answered) = (Links::default(), handles.len() < 2);
    for (at, (a, first)) in handles.iter().enumerate() {
        for (b, second) in &handles[at + 1..] {
            let status = first.p2p_status(second, way);
            answered |= status.is_ok();
            if matches!(status, Ok(P2pStatus::Ok)) {
                links.add(*a, *b);
            }
        }
    }
    answered.then_some(links)
}
