//! GPUs and their links as NVML describes them. It opens no CUDA context, and ignores every mask.

use nvml_wrapper::enum_wrappers::device::{ComputeMode, P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{Device as Handle, Nvml};

use super::gpu::{Gpu, Slice};
use crate::links::Links;
use crate::parse;

pub fn gpus(nvml: &Nvml) -> Result<Vec<Gpu>, NvmlError> {
    let describe = |index| match gpu(nvml, index) {
        // A driver too old for these calls is not at fault: its own tool can describe it.
        Err(old @ NvmlError::FailedToLoadSymbol(_)) => Err(old),
        Err(error) => Ok(Gpu {
            denied: matches!(error, NvmlError::NoPermission | NvmlError::OperatingSystem),
            ..Gpu::faulty(index, error.to_string())
        }),
        described => described,
    };
    (0..nvml.device_count()?).map(describe).collect()
}

fn gpu(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let handle = nvml.device_by_index(index)?;
    let (arch, pci) = (handle.cuda_compute_capability(), handle.pci_info());
    let (memory_mib, reserved_mib) = memory(&handle)?;
    let mut gpu = Gpu {
        uuid: Some(handle.uuid()?),
        address: pci.ok().and_then(|pci| parse::pci_address(&pci.bus_id)),
        memory_mib,
        reserved_mib,
        is_numa_node: is_numa_node(nvml, &handle),
        is_unified: memory_mib.is_none()
            && matches!(handle.memory_info(), Err(NvmlError::NotSupported)),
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
                // Drivers differ in what they call an index that has no slice.
                Err(NvmlError::NotFound | NvmlError::InvalidArg) => continue,
                found => found?,
            };
            let (memory_mib, reserved_mib) = memory(&handle)?;
            gpu.slices.push(Slice {
                number,
                uuid: handle.uuid()?,
                name: handle.name().unwrap_or_else(|_| gpu.name.clone()),
                memory_mib,
                reserved_mib,
                gpu_instance: gpu_instance(nvml, &handle),
            });
        }
    }
    Ok(gpu)
}

/// The total MiB, and the MiB that the driver reserves. The total is unknown for unified memory,
/// and for a GPU with MIG that only root may query.
fn memory(handle: &Handle) -> Result<(Option<u64>, u64), NvmlError> {
    match handle.memory_info() {
        Ok(memory) => Ok((Some(memory.total >> 20), memory.reserved.div_ceil(1 << 20))),
        Err(NvmlError::NotSupported | NvmlError::NoPermission) => Ok((None, 0)),
        Err(error) => Err(error),
    }
}

/// The id of a slice's GPU instance. `nvml_wrapper` has no safe form of this call.
#[allow(unsafe_code)]
fn gpu_instance(nvml: &Nvml, slice: &Handle) -> Option<u32> {
    let call = nvml.lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle comes from this running library, and `id` is the integer that it fills.
    nvml_try(unsafe { call(slice.handle(), &mut id) }).ok()?;
    Some(id)
}

/// Whether the GPU's memory is a NUMA node, in which case alone this call succeeds. `nvml_wrapper`
/// has no safe form of it.
#[allow(unsafe_code)]
fn is_numa_node(nvml: &Nvml, gpu: &Handle) -> bool {
    let Ok(call) = &nvml.lib().nvmlDeviceGetNumaNodeId else {
        return false;
    };
    let mut node = 0;
    // SAFETY: the handle comes from this running library, and `node` is the integer that it fills.
    nvml_try(unsafe { call(gpu.handle(), &mut node) }).is_ok() && i32::try_from(node).is_ok()
}

/// The pairs of GPUs that have this peer-to-peer capability. `None` if NVML does not say.
pub fn links(nvml: &Nvml, kind: P2pCapabilitiesIndex) -> Option<Links> {
    let handles: Vec<(u32, Handle)> = (0..nvml.device_count().ok()?)
        .filter_map(|index| Some((index, nvml.device_by_index(index).ok()?)))
        .collect();
    let (mut links, mut answered) = (Links::default(), handles.len() < 2);
    for (at, (a, first)) in handles.iter().enumerate() {
        for (b, second) in &handles[at + 1..] {
            let status = first.p2p_status(second, kind);
            answered |= status.is_ok();
            if matches!(status, Ok(P2pStatus::Ok)) {
                links.add(*a, *b);
            }
        }
    }
    answered.then_some(links)
}
