//! The kernel's KFD files, which list GPUs in the runtime's own order and need no ROCm.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use accelrun_core::model::device::Device;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::gpu::Gpu;
use crate::backend::{Details, HostScan, Inventory};
use crate::error::{Error, quote};
use crate::files;
use crate::links::Links;
use crate::machine::Machine;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
const XGMI_LINK: u64 = 11;
const VRAM_HEAPS: [u64; 2] = [1, 2];

// Keys in a device's details.
const NODE: &str = "kfd_node";
pub const GPU_ID: &str = "kfd_gpu_id";
pub const RENDER_MINOR: &str = "render_minor";

/// A file of `name number` lines.
struct Properties(BTreeMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> io::Result<Self> {
        let text = files::read(&folder.join("properties"))?;
        let pairs = text.lines().filter_map(|line| {
            let (name, value) = line.trim().split_once(' ')?;
            Some((name.to_owned(), value.trim().parse().ok()?))
        });
        Ok(Self(pairs.collect()))
    }

    /// Reads the properties of each numbered subfolder of `folder`.
    fn read_each(folder: &Path) -> Vec<Self> {
        let numbers = files::numbered(folder, "").into_iter();
        let read = |number: u32| Self::read(&folder.join(number.to_string())).ok();
        numbers.filter_map(read).collect()
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    /// The value, unless it is 0, which the kernel writes for "unknown".
    fn non_zero(&self, name: &str) -> Option<u64> {
        self.get(name).filter(|value| *value != 0)
    }
}

struct Node {
    number: u32,
    folder: PathBuf,
    properties: Properties,
}

/// The GPU nodes of the whole host, as far as this process may read them.
#[derive(Default)]
struct Topology {
    nodes: Vec<Node>,
    denied: usize,
    problems: Vec<String>,
}

impl Topology {
    fn read(machine: &Machine) -> Option<Self> {
        let numbers = files::numbered(&machine.path(NODES), "");
        let mut topology = Self::default();
        for &number in &numbers {
            let folder = machine.path(NODES).join(number.to_string());
            let why = match Properties::read(&folder) {
                Ok(properties) if properties.get("simd_count") == Some(0) => continue,
                Ok(properties) if properties.get("simd_count").is_some() => {
                    topology.nodes.push(Node {
                        number,
                        folder,
                        properties,
                    });
                    continue;
                }
                // A device cgroup hides this GPU from the process, and the runtime skips it too.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    topology.denied += 1;
                    continue;
                }
                Ok(_) => "it has no simd_count".to_owned(),
                Err(error) => error.to_string(),
            };
            let file = folder.join("properties");
            let file = quote(&file.to_string_lossy());
            let problem = format!("KFD node {number} is left out: {file}: {why}");
            topology.problems.push(problem);
        }
        (!numbers.is_empty()).then_some(topology)
    }

    /// Pairs of GPUs in one xGMI hive.
    fn hives(&self) -> Links {
        let hive = |node: &Node| node.properties.non_zero("hive_id");
        let pairs = self.nodes.iter().flat_map(|a| {
            let peers = self.nodes.iter();
            let peers = peers.filter(move |b| hive(a).is_some() && hive(a) == hive(b));
            peers.map(|b| (a.number, b.number))
        });
        pairs.collect()
    }
}

impl Node {
    fn gpu(&self, machine: &Machine) -> Gpu {
        let properties = &self.properties;
        let address = properties.non_zero("location_id").map(|id| {
            let domain = properties.get("domain").unwrap_or(0);
            format!(
                "{domain:04x}:{:02x}:{:02x}.{}",
                id >> 8,
                (id >> 3) & 31,
                id & 7
            )
        });
        let arch = properties
            .non_zero("gfx_target_version")
            .map(|v| format!("gfx{}{:x}{:x}", v / 10000, v / 100 % 100, v % 100));
        let banks = Properties::read_each(&self.folder.join("mem_banks"));
        let bytes = banks
            .iter()
            .filter(|bank| {
                bank.get("heap_type")
                    .is_some_and(|heap| VRAM_HEAPS.contains(&heap))
            })
            .filter_map(|bank| bank.non_zero("size_in_bytes"))
            .reduce(u64::saturating_add)
            .or(properties.non_zero("local_mem_size"));
        let minor = properties.non_zero("drm_render_minor");
        Gpu {
            node: Some(self.number),
            address,
            unique_id: properties.get("unique_id"),
            name: minor.and_then(|minor| files::text(&drm(machine, minor).join("product_name"))),
            arch,
            memory_mib: bytes.map(|bytes| bytes >> 20),
        }
    }

    fn device(&self, machine: &Machine, index: usize) -> Device {
        let mut device = self.gpu(machine).device(index);
        device.set_detail(NODE, self.number);
        if let Some(id) = files::number(&self.folder.join("gpu_id")) {
            device.set_detail(GPU_ID, id);
        }
        if let Some(minor) = self.properties.non_zero("drm_render_minor") {
            device.set_detail(RENDER_MINOR, minor);
        }
        if self.properties.non_zero("num_sdma_engines").is_some() {
            device.capabilities.insert("sdma".to_owned());
        }
        device
    }

    /// Whether the runtime counts this GPU. It skips one whose render node is missing or kept by
    /// a cgroup, but does not start at all where the user lacks the node's group.
    fn is_accessible(&self, scan: &HostScan) -> Result<bool, Error> {
        if scan.machine.is_rooted() && !scan.has("dri") {
            return Ok(true);
        }
        let minor = self.properties.get("drm_render_minor").unwrap_or(0);
        let node = scan.machine.path(format!("dev/dri/renderD{minor}"));
        match files::try_open(&node) {
            Err(error) if error.raw_os_error() == Some(Errno::EACCES as i32) => Err(denied(&node)),
            opened => Ok(opened.is_ok()),
        }
    }
}

pub fn drm(machine: &Machine, minor: u64) -> PathBuf {
    machine.path(format!("sys/class/drm/renderD{minor}/device"))
}

fn denied(node: &Path) -> Error {
    Error::unreadable(
        format!("{} cannot be opened: permission denied", node.display()),
        "add this user to the group that owns it, usually render or video",
    )
}

/// Discovers the GPUs from KFD. `None` if there is no topology to read.
pub fn discover(scan: &HostScan) -> Option<Result<Inventory, Error>> {
    let machine = scan.machine;
    if !scan.has("kfd") && !machine.is_rooted() {
        // A container shows the host's topology, and so do the tools, with no GPU to use.
        return machine
            .path(NODES)
            .exists()
            .then(|| Ok(Inventory::default()));
    }
    let topology = Topology::read(machine)?;
    let only_graphics = || {
        let mut gpus = topology.nodes.iter().map(|node| node.gpu(machine));
        !topology.nodes.is_empty() && gpus.all(|gpu| gpu.is_integrated())
    };
    Some(match inventory(scan, &topology) {
        // Most laptops have an integrated GPU that was never set up for computing.
        Err(error) if !scan.asked && only_graphics() => {
            Ok(Inventory::absent(error.cause().to_owned()))
        }
        found => found,
    })
}

fn inventory(scan: &HostScan, topology: &Topology) -> Result<Inventory, Error> {
    let mut inventory = Inventory::default();
    for node in &topology.nodes {
        if node.is_accessible(scan)? {
            let device = node.device(scan.machine, inventory.devices.len());
            inventory.devices.push(device);
        }
    }
    let total = topology.nodes.len() + topology.denied;
    let hidden = total - inventory.devices.len();
    let closed = format!("{hidden} of the host's {total} AMD GPUs cannot be opened from here");
    if inventory.devices.is_empty() {
        return match topology.problems.first() {
            Some(problem) => Err(Error::unreadable(problem, "check the amdgpu driver")),
            None if hidden > 0 => Err(Error::unreadable(
                closed,
                "give the container their /dev/dri/renderD* nodes as well as /dev/kfd",
            )),
            None => Ok(inventory),
        };
    }
    let kfd = scan.machine.path("dev/kfd");
    if access(&kfd, AccessFlags::R_OK | AccessFlags::W_OK) == Err(Errno::EACCES) {
        return Err(denied(&kfd));
    }
    inventory.notes.extend((hidden > 0).then_some(closed));
    inventory.faulty.clone_from(&topology.problems);
    topology.hives().mark("xgmi", NODE, &mut inventory.devices);
    Ok(inventory)
}

/// Sets the capabilities `xgmi` and `p2p`. This is too slow for discovery: a partitioned host has
/// thousands of link files.
pub fn mark_links(machine: &Machine, devices: &mut [Device]) {
    let Some(topology) = Topology::read(machine) else {
        return;
    };
    let gpus: BTreeSet<u32> = topology.nodes.iter().map(|node| node.number).collect();
    let (mut xgmi, mut p2p) = (topology.hives(), topology.hives());
    for node in &topology.nodes {
        let kinds = ["io_links", "p2p_links"].map(|kind| node.folder.join(kind));
        for link in kinds.iter().flat_map(|kind| Properties::read_each(kind)) {
            let peer = link.get("node_to").and_then(|to| u32::try_from(to).ok());
            let Some(peer) = peer.filter(|peer| gpus.contains(peer)) else {
                continue;
            };
            p2p.add(node.number, peer);
            if link.get("type") == Some(XGMI_LINK) {
                xgmi.add(node.number, peer);
            }
        }
    }
    xgmi.mark("xgmi", NODE, devices);
    p2p.mark("p2p", NODE, devices);
}
