//! The current state of AMD devices, from sysfs: memory in use, the processes that hold it, and
//! faults.

use std::collections::BTreeMap;

use accelrun_core::model::device::Device;
use accelrun_core::model::fault::Fault;

use super::kfd::{GPU_ID, RENDER_MINOR, drm};
use crate::backend::{Details, MemoryByProcess};
use crate::machine::Machine;
use crate::{files, parse};

const PROCESSES: &str = "sys/class/kfd/kfd/proc";
/// The memory controller's error counts, under their older and their newer name.
const MEMORY_ERRORS: [&str; 2] = ["ras/umc_err_count", "ras/aca_umc"];

/// The bytes that each process holds on a device, by pid.
fn process_bytes(machine: &Machine, device: &Device) -> Option<BTreeMap<u32, u64>> {
    let (folder, id) = (machine.path(PROCESSES), device.number(GPU_ID)?);
    let held = |pid| {
        let bytes = files::number(&folder.join(format!("{pid}/vram_{id}")))?;
        // The file is there for every GPU that the process can see.
        (bytes > 0).then_some((pid, bytes))
    };
    let pids = files::numbered(&folder, "").into_iter();
    folder.exists().then(|| pids.filter_map(held).collect())
}

pub fn memory_by_process(machine: &Machine, devices: &[Device]) -> MemoryByProcess {
    let listed = |device: &Device| {
        let held = process_bytes(machine, device)?.into_iter();
        let held = held.map(|(pid, bytes)| (pid, bytes.div_ceil(1 << 20)));
        Some((device.id.clone(), held.collect()))
    };
    devices.iter().filter_map(listed).collect()
}

pub fn used_memory(machine: &Machine, devices: &[Device]) -> BTreeMap<String, u64> {
    let by_processes = |device: &Device| {
        let held = process_bytes(machine, device)?;
        Some(held.into_values().fold(0, u64::saturating_add))
    };
    // DRM's figure includes graphics, but covers the whole board, so it is useless for a partition.
    let by_driver = |device: &Device| {
        let folder = drm(machine, device.number(RENDER_MINOR)?.into());
        let board = files::number(&folder.join("mem_info_vram_total")).map(|bytes| bytes >> 20);
        let is_part = board
            .zip(device.memory_mib)
            .is_some_and(|(all, own)| own < all / 4 * 3);
        files::number(&folder.join("mem_info_vram_used")).filter(|_| !is_part)
    };
    devices
        .iter()
        .filter(|device| !device.is_integrated())
        .filter_map(|device| {
            let bytes = by_driver(device).or_else(|| by_processes(device))?;
            Some((device.id.clone(), bytes >> 20))
        })
        .collect()
}

/// Reports uncorrectable memory errors. The kernel's file has lines such as `ue: 2` and `ce: 5`,
/// for uncorrectable and corrected errors.
pub fn faults(machine: &Machine, devices: &[Device]) -> BTreeMap<String, Fault> {
    let fault = |device: &Device| {
        let folder = drm(machine, device.number(RENDER_MINOR)?.into());
        let read = |name| files::text(&folder.join(name));
        let counts = MEMORY_ERRORS.into_iter().find_map(read)?;
        let errors = counts.lines().find_map(|line| line.strip_prefix("ue:"))?;
        let errors = parse::integer(errors.trim()).filter(|&it| it > 0)?;
        Some((device.id.clone(), Fault::EccErrors(errors)))
    };
    devices.iter().filter_map(fault).collect()
}
