//! A GPU as any of NVIDIA's sources describes it, and the devices that it gives.

use accelrun_core::allocation::shape::RESERVED_MIB;
use accelrun_core::model::device::Device;
use serde::{Deserialize, Serialize};

use crate::backend::{Details, Inventory, device};

/// The detail that holds a whole GPU's index in NVML and `nvidia-smi`.
pub const TOOL_INDEX: &str = "tool_index";
/// The details that hold the UUID of a slice's GPU, and the selector that this GPU would have.
pub const PARENT: &str = "parent";
pub const PARENT_INDEX: &str = "parent_index";
/// The details by which NVML finds a slice.
pub const PARENT_TOOL_INDEX: &str = "parent_tool_index";
pub const SLICE_NUMBER: &str = "slice_number";
/// Marks a device whose memory the kernel manages, and not the driver.
pub const NUMA_MEMORY: &str = "numa_memory";
/// Marks every device of a host on which some GPU does not respond. CUDA may or may not count that
/// GPU, so indices are unreliable.
pub const UNRELIABLE_INDEX: &str = "unsure_index";
/// Marks a GPU that this process may not open. NVML counts it, and CUDA does not.
pub const DENIED: &str = "denied";
/// Marks a lost GPU whose UUID is unknown, though a mask may name it.
pub const UNKNOWN_UUID: &str = "nameless";

const PROHIBITED: &str = "its compute mode is Prohibited";
/// The models whose memory is a NUMA node, for sources that do not report that.
const NUMA_MODELS: [&str; 3] = ["GH200", "GB200", "GB300"];

#[derive(Debug, Default)]
pub struct Listing {
    pub gpus: Vec<Gpu>,
    /// Messages about lost GPUs whose index is unknown.
    pub faulty: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub name: String,
    pub uuid: Option<String>,
    pub address: Option<String>,
    pub memory_mib: Option<u64>,
    pub reserved_mib: u64,
    pub is_numa_node: bool,
    /// Whether the GPU has no memory of its own, as on a GB10.
    pub is_unified: bool,
    pub used_mib: Option<u64>,
    pub arch: Option<String>,
    pub exclusive: bool,
    /// Why the GPU cannot be used. It still takes up its index.
    pub fault: Option<String>,
    pub denied: bool,
    /// Whether MIG is on. `None` if the source does not say.
    pub mig: Option<bool>,
    pub slices: Vec<Slice>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Slice {
    /// The slice's index on its GPU, from 0.
    pub number: u32,
    pub uuid: String,
    pub name: String,
    pub memory_mib: Option<u64>,
    pub reserved_mib: u64,
    /// Slices of one GPU instance share its memory.
    pub gpu_instance: Option<u32>,
}

impl Gpu {
    pub fn new(index: u32, name: Option<&str>) -> Self {
        Self {
            index,
            name: name.unwrap_or("NVIDIA GPU").to_owned(),
            ..Self::default()
        }
    }

    pub fn faulty(index: u32, fault: String) -> Self {
        Self {
            fault: Some(fault),
            ..Self::new(index, None)
        }
    }

    pub fn prohibit(&mut self) {
        self.fault = Some(PROHIBITED.to_owned());
    }

    pub fn id(&self) -> String {
        match (&self.uuid, &self.address) {
            (Some(uuid), _) => uuid.clone(),
            (None, Some(address)) => format!("nvidia-{address}"),
            (None, None) => format!("nvidia-{}", self.index),
        }
    }

    fn whole(&self, selector: u32) -> Device {
        let mut whole = Device {
            memory_mib: self.memory_mib,
            arch: self.arch.clone(),
            exclusive: self.exclusive,
            ..device(self.id(), selector, &self.name)
        };
        whole.set_detail(TOOL_INDEX, self.index);
        self.describe_memory(&mut whole, self.reserved_mib);
        if self.denied {
            whole.set_detail(DENIED, true);
        } else if self.is_unresponsive() && self.uuid.is_none() {
            whole.set_detail(UNKNOWN_UUID, true);
        }
        if self.is_unified || self.name.contains("(nvgpu)") {
            whole.set_integrated();
        }
        whole
    }

    fn slice(&self, selector: u32, slice: &Slice) -> Device {
        let mut part = Device {
            memory_mib: slice.memory_mib,
            arch: self.arch.clone(),
            exclusive: self.exclusive,
            solitary: true,
            ..device(slice.uuid.clone(), &slice.uuid, &slice.name)
        };
        part.set_detail(PARENT, self.id());
        part.set_detail(PARENT_INDEX, selector);
        part.set_detail(PARENT_TOOL_INDEX, self.index);
        part.set_detail(SLICE_NUMBER, slice.number);
        let instance = |number| format!("{}-instance{number}", self.id());
        part.set_parts(slice.gpu_instance.map(instance));
        self.describe_memory(&mut part, slice.reserved_mib);
        part
    }

    fn describe_memory(&self, device: &mut Device, reserved_mib: u64) {
        if reserved_mib > 0 {
            device.set_detail(RESERVED_MIB, reserved_mib);
        }
        if self.is_numa_node || NUMA_MODELS.iter().any(|model| self.name.contains(model)) {
            device.set_detail(NUMA_MEMORY, true);
        }
    }

    fn is_unresponsive(&self) -> bool {
        self.fault.as_deref().is_some_and(|it| it != PROHIBITED)
    }
}

impl Listing {
    pub fn into_inventory(mut self) -> Inventory {
        self.gpus.sort_by_key(|gpu| gpu.index);
        self.gpus.dedup_by_key(|gpu| gpu.index);
        // Children are told to number GPUs by PCI address, which NVML does not promise to do.
        let selectors: Vec<u32> = self.gpus.iter().map(|gpu| gpu.index).collect();
        if self.gpus.iter().all(|gpu| gpu.address.is_some()) {
            self.gpus.sort_by_key(|gpu| gpu.address.clone());
        }
        let mut inventory = Inventory {
            faulty: self.faulty,
            problems: self.problems,
            notes: self.notes,
            ..Inventory::default()
        };
        for (gpu, selector) in self.gpus.iter().zip(selectors) {
            let unsliced = gpu.mig == Some(true) && gpu.slices.is_empty();
            let fault = gpu.fault.as_deref();
            if let Some(fault) = fault.or(unsliced.then_some("MIG is on, and it has no slices")) {
                let problem = format!("GPU {} is left out: {fault}", gpu.index);
                match gpu.is_unresponsive() && !gpu.denied {
                    true => inventory.faulty.push(problem),
                    false => inventory.problems.push(problem),
                }
                inventory.unusable.insert(gpu.id());
                inventory.devices.push(gpu.whole(selector));
            } else if gpu.slices.is_empty() {
                inventory.devices.push(gpu.whole(selector));
            } else {
                let slices = gpu.slices.iter().map(|slice| gpu.slice(selector, slice));
                inventory.devices.extend(slices);
            }
        }
        if self.gpus.iter().any(Gpu::is_unresponsive) {
            for device in &mut inventory.devices {
                device.set_detail(UNRELIABLE_INDEX, true);
            }
        }
        inventory
    }
}
