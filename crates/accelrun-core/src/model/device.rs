//! What a machine has: vendors, devices, and the pool that inherited masks leave.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{Unknown, count};

/// The maker of a kind of device, or `cpu` for CPU sockets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Vendor {
    Nvidia,
    Amd,
    Neuron,
    Xpu,
    Gaudi,
    Ascend,
    Biren,
    Tpu,
    Cpu,
}

impl Vendor {
    pub const ALL: [Self; 9] = [
        Self::Nvidia,
        Self::Amd,
        Self::Neuron,
        Self::Xpu,
        Self::Gaudi,
        Self::Ascend,
        Self::Biren,
        Self::Tpu,
        Self::Cpu,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Neuron => "neuron",
            Self::Xpu => "xpu",
            Self::Gaudi => "gaudi",
            Self::Ascend => "ascend",
            Self::Biren => "biren",
            Self::Tpu => "tpu",
            Self::Cpu => "cpu",
        }
    }

    /// Whether the vendor's runtime numbers devices in the order in which its mask lists them.
    pub fn honours_order(self) -> bool {
        matches!(self, Self::Nvidia | Self::Amd | Self::Gaudi)
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Vendor {
    type Err = Unknown;

    fn from_str(text: &str) -> Result<Self, Unknown> {
        Self::ALL
            .into_iter()
            .find(|vendor| vendor.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| Unknown::new("vendor", text, Self::ALL.map(Self::name)))
    }
}

impl TryFrom<String> for Vendor {
    type Error = Unknown;

    fn try_from(text: String) -> Result<Self, Unknown> {
        text.parse()
    }
}

/// The key in [`Device::details`] that marks a GPU which shares the CPU's package and memory.
pub const INTEGRATED: &str = "integrated";
/// The key in [`Device::details`] that holds [`Device::parts`], joined by commas.
pub const PARTS: &str = "parts";
/// The key in [`Device::details`] under which JSON stores [`Device::withdrawn`].
const WITHDRAWN: &str = "withdrawn";

/// The smallest unit handed out: a GPU, a slice or partition of one, a core, a chip or a socket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Device {
    /// The name that locks use. It is stable on the host, whatever the masks and containers, and
    /// holds no comma.
    pub id: String,
    /// The name of the device in the vendor's mask variable.
    pub selector: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub memory_mib: Option<u64>,
    #[serde(default)]
    pub arch: Option<String>,
    /// Whether the device admits only one process at a time.
    #[serde(default)]
    pub exclusive: bool,
    #[serde(default)]
    pub capabilities: BTreeSet<String>,
    /// For a capability that joins devices, such as `nvlink`: devices with the same number reach
    /// each other. A capability that is not listed joins all the devices that have it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub islands: BTreeMap<String, u32>,
    /// A process that sees this device can see no other, as with a MIG slice.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub solitary: bool,
    /// Facts that the vendor's module keeps for itself, such as the CPUs of a socket.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    /// In a report: the evidence on which the run withdrew this device.
    #[serde(skip)]
    pub withdrawn: Option<String>,
}

impl Serialize for Device {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored = self.clone();
        if let Some(evidence) = stored.withdrawn.take() {
            stored.details.insert(WITHDRAWN.into(), evidence);
        }
        Self::serialize(&stored, serializer)
    }
}

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut device = Self::deserialize(deserializer)?;
        device.withdrawn = device.details.remove(WITHDRAWN);
        Ok(device)
    }
}

impl Device {
    /// The ids under which another job may know some of this device's hardware, such as a card's
    /// tiles. A lease of the device covers them too.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.details
            .get(PARTS)
            .into_iter()
            .flat_map(|ids| ids.split(','))
    }

    /// Whether two devices are of one model, so that a test can be expected to do the same on both.
    pub fn is_like(&self, other: &Self) -> bool {
        let gib = |it: &Self| it.memory_mib.map(|mib| mib.div_ceil(1024));
        (&self.name, &self.arch, gib(self)) == (&other.name, &other.arch, gib(other))
    }
}

/// Which sets of devices a vendor's runtime accepts. Devices are adjacent if their numeric
/// selectors are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Any,
    /// Adjacent devices, in rising order.
    Consecutive,
    /// A block of adjacent devices that has one of these sizes and starts at a multiple of its
    /// size. The whole pool is accepted too, since the caller's own process would get it.
    Aligned(Vec<usize>),
}

/// The devices of one vendor that are left after the inherited masks, in the order in which the
/// caller's own process would number them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub vendor: Vendor,
    pub simulated: bool,
    pub devices: Vec<Device>,
    /// What is wrong: a device that is broken, a mask that leaves nothing.
    pub problems: Vec<String>,
    /// What is left out for a good reason: devices behind a mask, other vendors on the host.
    pub notes: Vec<String>,
    /// The entries of `problems` that name a device which is left out because it is faulty.
    #[serde(skip)]
    pub faulty: Vec<String>,
    /// Whether a flag or a rig chose the vendor. Only then do CPUs count as devices.
    #[serde(skip)]
    pub chosen: bool,
    #[serde(skip)]
    pub grouping: Grouping,
    /// Inside a lease of shares: how much of each device, by id, there is to hand out.
    #[serde(skip)]
    pub allotted_mib: BTreeMap<String, u64>,
}

impl Pool {
    pub fn new(vendor: Vendor, devices: Vec<Device>) -> Self {
        Self {
            vendor,
            simulated: false,
            devices,
            problems: Vec::new(),
            notes: Vec::new(),
            faulty: Vec::new(),
            chosen: false,
            grouping: Grouping::Any,
            allotted_mib: BTreeMap::new(),
        }
    }

    /// Whether any of a holder's devices can be its first. CPU sockets can, since they have no
    /// order.
    pub fn can_rotate(&self) -> bool {
        self.vendor.honours_order() || self.vendor == Vendor::Cpu
    }

    /// Sorts device indices into the order in which a holder will number them: the pool's order,
    /// rotated so that `first` leads where the vendor allows that.
    pub fn arrange(&self, mut indices: Vec<usize>, first: Option<usize>) -> Vec<usize> {
        indices.sort_unstable();
        let at = indices.iter().position(|&index| Some(index) == first);
        indices.rotate_left(at.filter(|_| self.can_rotate()).unwrap_or(0));
        indices
    }

    /// Whether the pool is `cpu` only because the host has no accelerator.
    pub fn is_fallback(&self) -> bool {
        self.vendor == Vendor::Cpu && !self.chosen
    }

    pub fn has_exclusive(&self) -> bool {
        self.devices.iter().any(|device| device.exclusive)
    }

    /// How much of a device can be booked, where that is known.
    pub fn room_mib(&self, device: &Device) -> Option<u64> {
        self.allotted_mib
            .get(&device.id)
            .copied()
            .or(device.memory_mib)
    }

    pub fn index_of(&self, id: &str) -> Option<usize> {
        self.devices.iter().position(|device| device.id == id)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.simulated { "simulated " } else { "" };
        let noun = format!("{kind}{} device", self.vendor);
        f.write_str(&count(self.devices.len(), &noun))
    }
}
