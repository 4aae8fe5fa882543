//! NVIDIA: whole GPUs and MIG slices, from NVML, else `nvidia-smi`, else the driver's own files.

pub(crate) mod cuda;
pub mod gpu;
mod mask;
mod nvml;
pub(crate) mod queries;
mod smi;
mod state;
mod topology;

use std::collections::BTreeMap;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::Placement;
use accelrun_core::model::fault::Fault;

use self::gpu::{Gpu, Listing, NUMA_MEMORY};
use self::queries::Query;
use crate::backend::{Backend, Details, HostScan, Inventory, MemoryByProcess, SPILLS};
use crate::machine::Machine;
use crate::mask::{MaskReader, is_index, is_name};
use crate::{Error, files, parse};

pub struct Nvidia;

impl Backend for Nvidia {
    fn vendor(&self) -> Vendor {
        Vendor::Nvidia
    }

    fn variables(&self) -> &'static [&'static str] {
        &[cuda::VISIBLE, mask::ORDER]
    }

    fn numbering_variables(&self) -> &'static [&'static str] {
        &[mask::ORDER]
    }

    fn container_options(&self) -> &'static [&'static str] {
        &["--gpus all"]
    }

    fn accepts_selector(&self, selector: &str) -> bool {
        is_index(selector) || is_name(selector)
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let has_gpu_nodes = !scan.nodes("nvidia").is_empty() || is_jetson(scan.machine);
        // WSL's node serves every vendor; only NVIDIA's driver puts its tool in that folder.
        let is_wsl = scan.is_wsl() && scan.machine.path(smi::WSL).join(smi::NAME).exists();
        let has_nodes = has_gpu_nodes || is_wsl || scan.has("nvidiactl");
        let mut inventory = match list(scan, has_nodes) {
            Ok(listing) => listing.into_inventory(),
            // A container may be given the driver and its control node, but no GPU.
            Err(error) if !has_gpu_nodes && error.found_no_devices() => {
                return Inventory::unless_absent(Err(error), false);
            }
            Err(error) => return Inventory::unless_absent(Err(error), has_nodes),
        };
        if scan.is_wsl() {
            for device in &mut inventory.devices {
                device.set_detail(SPILLS, true);
            }
        }
        mask::learn_cuda_order(scan.machine, &mut inventory);
        Ok(inventory)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        mask::read(reader, devices)
    }

    fn write_mask(&self, machine: &Machine, pool: &Pool, chosen: &[&Device]) -> Placement {
        mask::write(machine.env(), pool, chosen)
    }

    /// For a MIG slice, the older form of CUDA's call reports the UUID of the whole GPU.
    fn uuid<'a>(&self, device: &'a Device) -> Option<&'a str> {
        device.detail(gpu::PARENT).or(Some(&device.id))
    }

    fn used_memory(&self, machine: &Machine, pool: &Pool) -> BTreeMap<String, u64> {
        let own_memory = |device: &&Device| device.memory_mib.is_some() && !device.is_integrated();
        let devices: Vec<&Device> = pool.devices.iter().filter(own_memory).collect();
        if devices.is_empty() {
            return BTreeMap::new();
        }
        let query = Query::UsedMemory(devices.iter().copied().cloned().collect());
        let mut used = queries::each(machine, &query);
        if used.is_empty() && !queries::has_failed(machine) {
            let is_reliable = |device: &&&Device| device.detail(NUMA_MEMORY).is_none();
            used = smi::used_memory(machine);
            used.retain(|id, _| devices.iter().filter(is_reliable).any(|it| it.id == *id));
        }
        used
    }

    fn memory_by_process(&self, machine: &Machine, pool: &Pool) -> MemoryByProcess {
        queries::each(machine, &Query::MemoryByProcess(pool.devices.clone()))
    }

    fn reports_faults(&self) -> bool {
        true
    }

    fn faults(&self, machine: &Machine, pool: &Pool) -> BTreeMap<String, Fault> {
        queries::each(machine, &Query::Faults(pool.devices.clone()))
    }

    fn probe_capabilities(&self, machine: &Machine, pool: &mut Pool) {
        topology::probe(machine, pool);
    }
}

fn is_jetson(machine: &Machine) -> bool {
    machine.path("etc/nv_tegra_release").exists()
}

fn list(scan: &HostScan, has_nodes: bool) -> Result<Listing, Error> {
    let tool = scan.tool(smi::NAME, &[smi::WSL], has_nodes);
    // A failed search for NVML costs scores of system calls, so skip it without a sign of NVIDIA.
    let has_own_libraries = scan.machine.env().non_empty("LD_LIBRARY_PATH").is_some();
    if !(has_nodes || scan.is_wsl() || tool.is_some() || scan.asked || has_own_libraries) {
        return Ok(Listing::default());
    }
    let library_failure = match queries::list(scan.machine) {
        Some(Ok(listing)) => return Ok(listing),
        Some(Err(error)) if error.is_fatal() => return Err(error),
        Some(Err(error)) => Some(error),
        None => None,
    };
    match (tool, library_failure) {
        (Some(tool), Some(failure)) => smi::list(&tool).map_err(|error| error.and(&failure)),
        (Some(tool), None) => smi::list(&tool),
        (None, Some(failure)) => Err(failure),
        (None, None) if has_nodes => from_driver_files(scan),
        (None, None) => Ok(Listing::default()),
    }
}

/// Lists GPUs from `/proc/driver/nvidia`. A container with only the `compute` part of the driver
/// can run CUDA, though it has neither NVML nor the tool. So can an older Jetson.
fn from_driver_files(scan: &HostScan) -> Result<Listing, Error> {
    let (folder, nodes) = (
        scan.machine.path("proc/driver/nvidia/gpus"),
        scan.nodes("nvidia"),
    );
    let reports = files::names(&folder)
        .into_iter()
        .filter_map(|address| files::text(&folder.join(address).join("information")))
        .flat_map(|text| parse::blocks(&text, |line| line.starts_with("Model:")))
        .filter(|report| {
            report
                .index("device minor")
                .is_some_and(|n| nodes.contains(&n))
        });
    let mut gpus: Vec<Gpu> = (0..)
        .zip(reports)
        .map(|(index, report)| Gpu {
            uuid: report.text("gpu uuid").map(str::to_owned),
            address: report.address("bus location"),
            ..Gpu::new(index, report.text("model"))
        })
        .collect();
    if gpus.is_empty() && is_jetson(scan.machine) {
        gpus.push(Gpu::new(0, Some("Jetson (nvgpu)")));
    }
    if gpus.is_empty() {
        return Err(Error::broken(
            "the device nodes are there, but neither libnvidia-ml.so.1 nor nvidia-smi is",
            "install the driver's utilities, or start the container with --gpus",
        ));
    }
    let note = "neither NVML nor nvidia-smi is installed, so memory, arch and MIG are unknown";
    Ok(Listing {
        gpus,
        notes: vec![note.to_owned()],
        ..Listing::default()
    })
}
