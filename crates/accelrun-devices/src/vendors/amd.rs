//! AMD: GPUs and their partitions, from the kernel's KFD topology, else `amd-smi` or `rocm-smi`.

mod kfd;
mod mask;
mod smi;

use std::collections::BTreeMap;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::Placement;

use crate::backend::{Backend, Details, Inventory, Scan, device};
use crate::mask::{Reading, is_index, is_name};
use crate::{Error, Host};

/// The detail that holds a GPU's UUID as the runtime spells it.
const UUID: &str = "uuid";

/// Targets that exist only as the graphics of a CPU.
const INTEGRATED_TARGETS: [&str; 12] = [
    "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx1150",
    "gfx1151", "gfx1152", "gfx1153",
];
/// No card that ROCm supports has this little memory of its own.
const CARVE_OUT_MIB: u64 = 512;

pub struct Amd;

impl Backend for Amd {
    fn vendor(&self) -> Vendor {
        Vendor::Amd
    }

    fn variables(&self) -> &'static [&'static str] {
        &[mask::ROCR, mask::HIP, mask::CUDA, mask::OPENCL]
    }

    fn honours_order(&self) -> bool {
        true
    }

    fn accepts_selector(&self, selector: &str) -> bool {
        is_index(selector) || is_name(selector)
    }

    fn discover(&self, scan: &Scan) -> Result<Inventory, Error> {
        kfd::discover(scan).unwrap_or_else(|| {
            let has_nodes = scan.has("kfd");
            Inventory::unless_absent(smi::discover(scan, has_nodes), has_nodes)
        })
    }

    fn read_mask(&self, reading: &mut Reading, devices: &[Device]) -> Vec<Device> {
        mask::read(reading, devices)
    }

    fn write_mask(&self, _host: &Host, _pool: &Pool, chosen: &[&Device]) -> Placement {
        mask::write(chosen)
    }

    fn used_memory(&self, host: &Host, pool: &Pool) -> BTreeMap<String, u64> {
        kfd::used_memory(host, &pool.devices)
    }

    fn process_memory(&self, host: &Host, pool: &Pool) -> Vec<(u32, u64)> {
        let uses = kfd::process_bytes(host, &pool.devices).into_iter();
        uses.map(|(pid, _, bytes)| (pid, bytes.div_ceil(1 << 20)))
            .collect()
    }

    fn probe_capabilities(&self, host: &Host, pool: &mut Pool) {
        kfd::mark_links(host, &mut pool.devices);
    }
}

/// A GPU or a partition, as any source describes it.
#[derive(Debug, Default)]
struct Gpu {
    node: Option<u32>,
    address: Option<String>,
    unique_id: Option<u64>,
    name: Option<String>,
    arch: Option<String>,
    memory_mib: Option<u64>,
}

impl Gpu {
    fn uuid(&self) -> Option<String> {
        let id = self.unique_id.filter(|id| *id != 0)?;
        Some(format!("GPU-{id:016x}"))
    }

    fn is_integrated(&self) -> bool {
        let target = self.arch.as_deref().unwrap_or_default();
        let carved_out = self.memory_mib.is_some_and(|mib| mib <= CARVE_OUT_MIB);
        INTEGRATED_TARGETS.contains(&target) || carved_out
    }

    /// The id is the PCI address, which every source gives and which tells partitions apart. The
    /// UUID does neither: a board's partitions may share one.
    fn device(&self, index: usize) -> Device {
        let identity = self.address.clone().or_else(|| {
            let node = self.node.map(|node| format!("node{node}"));
            node.or_else(|| self.uuid())
        });
        let id = format!("amd-{}", identity.unwrap_or_else(|| index.to_string()));
        let generic = format!("AMD {}", self.arch.as_deref().unwrap_or("GPU"));
        let mut device = Device {
            memory_mib: self.memory_mib,
            arch: self.arch.clone(),
            ..device(id, index, self.name.as_ref().unwrap_or(&generic))
        };
        if let Some(uuid) = self.uuid() {
            device.set_detail(UUID, uuid);
        }
        if self.is_integrated() {
            device.set_integrated();
        }
        device
    }
}
