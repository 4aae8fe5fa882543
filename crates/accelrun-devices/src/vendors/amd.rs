//! AMD: GPUs and their partitions, from the kernel's KFD topology, else `amd-smi` or `rocm-smi`.

mod gpu;
mod kfd;
mod mask;
mod smi;
mod state;

use std::collections::BTreeMap;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::{Env, Placement};
use accelrun_core::model::fault::Fault;

use crate::Error;
use crate::backend::{Backend, Details, HostScan, Inventory, MemoryByProcess};
use crate::machine::Machine;
use crate::mask::{MaskConflict, MaskReader, is_index, is_name};

pub struct Amd;

impl Backend for Amd {
    fn vendor(&self) -> Vendor {
        Vendor::Amd
    }

    fn variables(&self) -> &'static [&'static str] {
        &[mask::ROCR, mask::HIP, mask::CUDA, mask::OPENCL]
    }

    fn container_options(&self) -> &'static [&'static str] {
        &[
            "--device /dev/kfd",
            "--device /dev/dri",
            "--group-add video",
        ]
    }

    fn accepts_selector(&self, selector: &str) -> bool {
        is_index(selector) || is_name(selector)
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        kfd::discover(scan).unwrap_or_else(|| {
            let has_nodes = scan.has("kfd");
            Inventory::unless_absent(smi::discover(scan, has_nodes), has_nodes)
        })
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        mask::read(reader, devices)
    }

    fn write_mask(&self, machine: &Machine, pool: &Pool, chosen: &[&Device]) -> Placement {
        let has_nvidia = !pool.simulated && machine.path("dev/nvidiactl").exists();
        mask::write(machine.env(), has_nvidia, chosen)
    }

    fn mask_conflict(&self, env: &Env, pool: &Pool) -> Option<MaskConflict> {
        mask::conflict(env, pool.devices.len())
    }

    fn uuid<'a>(&self, device: &'a Device) -> Option<&'a str> {
        device.detail(gpu::UUID)
    }

    fn used_memory(&self, machine: &Machine, pool: &Pool) -> BTreeMap<String, u64> {
        state::used_memory(machine, &pool.devices)
    }

    fn memory_by_process(&self, machine: &Machine, pool: &Pool) -> MemoryByProcess {
        state::memory_by_process(machine, &pool.devices)
    }

    fn reports_faults(&self) -> bool {
        true
    }

    fn faults(&self, machine: &Machine, pool: &Pool) -> BTreeMap<String, Fault> {
        state::faults(machine, &pool.devices)
    }

    fn probe_capabilities(&self, machine: &Machine, pool: &mut Pool) {
        kfd::mark_links(machine, &mut pool.devices);
    }
}
