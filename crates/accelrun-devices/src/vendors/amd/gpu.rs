//! A GPU or a partition as any of AMD's sources describes it, and the device that it gives.

use accelrun_core::model::device::Device;

use crate::backend::{Details, device};

/// The detail that holds a GPU's UUID as the runtime spells it.
pub const UUID: &str = "uuid";

/// The architectures that exist only as a CPU's integrated graphics.
const INTEGRATED_TARGETS: [&str; 12] = [
    "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx1150",
    "gfx1151", "gfx1152", "gfx1153",
];
/// A GPU with at most this much memory is integrated: no card that ROCm supports has so little.
const CARVE_OUT_MIB: u64 = 512;

#[derive(Debug, Default)]
pub struct Gpu {
    pub node: Option<u32>,
    pub address: Option<String>,
    pub unique_id: Option<u64>,
    pub name: Option<String>,
    pub arch: Option<String>,
    pub memory_mib: Option<u64>,
}

impl Gpu {
    pub fn uuid(&self) -> Option<String> {
        let id = self.unique_id.filter(|id| *id != 0)?;
        Some(format!("GPU-{id:016x}"))
    }

    pub fn is_integrated(&self) -> bool {
        let target = self.arch.as_deref().unwrap_or_default();
        let carved_out = self.memory_mib.is_some_and(|mib| mib <= CARVE_OUT_MIB);
        INTEGRATED_TARGETS.contains(&target) || carved_out
    }

    /// Builds the device. Its id is the PCI address, which every source gives and which tells
    /// partitions apart. The UUID does neither: a board's partitions may share one.
    pub fn device(&self, index: usize) -> Device {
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
