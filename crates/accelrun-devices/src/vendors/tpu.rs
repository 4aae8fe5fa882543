//! Google TPU: chips, from their PCI ids. It needs no tool and no metadata server.

use std::collections::BTreeSet;
use std::path::Path;

use accelrun_core::model::device::{Device, Grouping, Pool, Vendor};
use accelrun_core::model::env::{EnvChange, Placement};

use crate::backend::{Backend, Details, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{self, MaskReader};
use crate::{Error, files, parse};

const VISIBLE: &str = "TPU_VISIBLE_CHIPS";
const OLD_VISIBLE: &str = "TPU_VISIBLE_DEVICES";
// Each variable has an older name too, which machine images preset for the whole host.
const PROCESS_BOUNDS: [&str; 2] = ["TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"];
const CHIP_BOUNDS: [&str; 2] = ["TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"];

/// Without this variable, libtpu takes a lock on the whole host.
const NO_HOST_LOCK: &str = "ALLOW_MULTIPLE_LIBTPU_LOAD";
/// The detail that holds how many chips there are before any mask.
const HOST_CHIPS: &str = "host_chips";

const GOOGLE: u64 = 0x1ae0;
const PCI: &str = "sys/bus/pci/devices";

pub struct Tpu;

impl Backend for Tpu {
    fn vendor(&self) -> Vendor {
        Vendor::Tpu
    }

    fn variables(&self) -> &'static [&'static str] {
        &[VISIBLE, OLD_VISIBLE]
    }

    fn exclusive(&self) -> bool {
        true
    }

    fn grouping(&self) -> Grouping {
        Grouping::Aligned(vec![1, 2, 4, 8])
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let machine = scan.machine;
        let (accel, vfio) = (scan.nodes("accel"), scan.nodes_in("vfio", ""));
        let has_nodes = !accel.is_empty() || !vfio.is_empty();
        if !has_nodes && !machine.is_rooted() {
            return Ok(Inventory::default());
        }
        let addresses = files::names(&machine.path(PCI));
        if addresses.is_empty() && machine.is_rooted() {
            // Unlike a VFIO group, a `/dev/accel<n>` node is made only by the TPU driver.
            let chip = |(at, node)| device(format!("tpu-accel{node}"), at, "TPU");
            return Ok(Inventory::of(accel.iter().enumerate().map(chip).collect()));
        }
        let (mut devices, mut slots) = (Vec::new(), BTreeSet::new());
        for address in addresses {
            let folder = machine.path(PCI).join(&address);
            let Some((model, gib)) = model(&folder) else {
                continue;
            };
            let slot = address.split('.').next().unwrap_or_default().to_owned();
            // Only this model has two PCI functions on one chip.
            if !slots.insert(if model == "7x" { slot } else { address.clone() }) {
                continue;
            }
            // A container sees the whole bus, and the nodes of its own chips.
            let group = files::link_name(&folder.join("iommu_group"));
            let has_node = match group.as_deref().and_then(parse::digits) {
                _ if !accel.is_empty() => accel.contains(&(slots.len() as u32 - 1)),
                Some(group) => vfio.contains(&group) || !has_nodes,
                None => machine.is_rooted(),
            };
            if has_node {
                devices.push(Device {
                    memory_mib: gib.map(|gib| gib << 10),
                    arch: Some(model.to_owned()),
                    ..device(
                        format!("tpu-{address}"),
                        devices.len(),
                        &format!("TPU {model}"),
                    )
                });
            }
        }
        Ok(Inventory::of(devices))
    }

    /// It is not documented which of the two variables wins, so a chip must be in both.
    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        let lists = [VISIBLE, OLD_VISIBLE].map(|name| reader.filter(name, devices));
        let named = |at: &usize| lists.iter().flatten().all(|list| list.contains(at));
        let mut left = mask::pick(devices, (0..devices.len()).filter(named));
        // A rig that was saved under a mask has its host's count already.
        for chip in left.iter_mut().filter(|it| it.detail(HOST_CHIPS).is_none()) {
            chip.set_detail(HOST_CHIPS, devices.len());
        }
        left
    }

    fn write_mask(&self, machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        let mut placement = mask::listing(VISIBLE, chosen);
        if machine.env().get(OLD_VISIBLE).is_some() {
            placement.env.extend(mask::listing(OLD_VISIBLE, chosen).env);
        }
        let Some(first) = chosen.first() else {
            return placement;
        };
        placement.env.set(NO_HOST_LOCK, "true");
        let is_whole_host = first.number(HOST_CHIPS) == Some(chosen.len() as u32);
        if !is_whole_host || is_in_pod(machine) {
            placement.env.extend(standalone_env(machine, chosen));
        } else if machine.env().get(VISIBLE).is_none() {
            // torch_xla gives each of its processes a chip and the bounds, but only where unset.
            placement.env.unset(VISIBLE);
        }
        placement
    }
}

/// The variables that make a process a job of its own, on part of one host.
fn standalone_env(machine: &Machine, chosen: &[&Device]) -> EnvChange {
    let mut env = EnvChange::default();
    let layout = match chosen.len() {
        1 => Some("1,1,1"),
        2 => Some("1,2,1"),
        4 => Some("2,2,1"),
        8 if chosen[0].arch.as_deref() == Some("v5e") => Some("4,2,1"),
        8 => Some("2,4,1"),
        _ => None,
    };
    for (processes, chips) in PROCESS_BOUNDS.into_iter().zip(CHIP_BOUNDS) {
        env.set(processes, "1,1,1");
        match layout {
            Some(layout) => env.set(chips, layout),
            None => env.unset(chips),
        }
    }
    if is_in_pod(machine) {
        // On one host of a pod, libtpu would wait for the others.
        env.set("TPU_SKIP_MDS_QUERY", "1");
        env.set("TPU_WORKER_HOSTNAMES", "localhost");
        env.set("TPU_WORKER_ID", "0");
    }
    env
}

fn is_in_pod(machine: &Machine) -> bool {
    let peers = machine.env().get("TPU_WORKER_HOSTNAMES");
    peers.is_some_and(|hosts| hosts.contains(','))
}

/// The TPU model of a PCI device, and its memory in GiB. The device id decides, since Google's
/// network and disk controllers have the same vendor id.
fn model(folder: &Path) -> Option<(&'static str, Option<u64>)> {
    let id = |name| files::number(&folder.join(name));
    id("vendor").filter(|vendor| *vendor == GOOGLE)?;
    Some(match (id("device")?, id("subsystem_device")) {
        (0x0027, Some(0x004e)) => ("v2", Some(8)),
        (0x0027, Some(0x004f)) => ("v3", Some(16)),
        (0x005e, _) => ("v4", Some(32)),
        (0x0062, _) => ("v5p", Some(95)),
        (0x0063, _) => ("v5e", Some(16)),
        (0x006f, _) => ("v6e", Some(32)),
        (0x0076, _) => ("7x", Some(192)),
        (0x0083, _) => ("8i", None),
        (0x007c, _) => ("8t", None),
        (0x0056, _) => ("unnamed", None),
        _ => return None,
    })
}
