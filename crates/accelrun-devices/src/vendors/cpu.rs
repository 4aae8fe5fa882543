//! CPU sockets, from sysfs. Their mask is the process's affinity.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::Placement;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::backend::{Backend, Details, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{self, MaskReader};
use crate::{Error, files, parse};

/// The variable that replaces the CPU affinity on a rig, whose sockets have no CPUs.
const SIMULATED_MASK: &str = "ACCELRUN_RIG_SOCKETS";
/// The detail that lists the CPUs of a socket which this process may use.
const CPUS: &str = "cpus";
const CPU_FOLDER: &str = "sys/devices/system/cpu";

type Cpus = BTreeSet<u32>;
type Units = BTreeMap<u32, Cpus>;

pub struct Cpu;

impl Backend for Cpu {
    fn vendor(&self) -> Vendor {
        Vendor::Cpu
    }

    fn variables(&self) -> &'static [&'static str] {
        &[SIMULATED_MASK]
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let (machine, affinity) = (scan.machine, affinity());
        let (kind, mut units) = match sockets(machine) {
            Some(sockets) => ("socket", sockets),
            None => ("node", numa_nodes(machine)),
        };
        let (total, hidden) = (units.len(), hidden_by(machine, &affinity, &units));
        for cpus in units.values_mut() {
            cpus.retain(|cpu| !hidden.contains(cpu));
        }
        let devices: Vec<Device> = (0..)
            .zip(&units)
            .filter(|(_, (_, cpus))| !cpus.is_empty())
            .map(|(selector, (number, cpus))| unit(kind, *number, selector, cpus))
            .collect();
        if devices.is_empty() {
            return Ok(Inventory::of(vec![unit("socket", 0, 0, &affinity)]));
        }
        let mut inventory = Inventory::of(devices);
        if let left_out @ 1.. = total - inventory.devices.len() {
            let note = format!("the CPU affinity hides {left_out} of the {total} {kind}s");
            inventory.notes.push(note);
        }
        Ok(inventory)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        let on_rig = reader.env.non_empty("ACCELRUN_RIG").is_some();
        match on_rig
            .then(|| reader.filter(SIMULATED_MASK, devices))
            .flatten()
        {
            Some(named) => mask::pick(devices, named),
            None => devices.to_vec(),
        }
    }

    fn write_mask(&self, machine: &Machine, pool: &Pool, chosen: &[&Device]) -> Placement {
        if pool.simulated && !chosen.is_empty() {
            return mask::listing(SIMULATED_MASK, chosen);
        }
        let lists = chosen
            .iter()
            .filter_map(|unit| parse::ranges(unit.detail(CPUS)?));
        let mut cpus: Cpus = lists.flatten().collect();
        if machine.is_rooted() {
            // `ACCELRUN_ROOT` may describe CPUs that this machine lacks, which the kernel would
            // refuse.
            cpus = &cpus & &affinity();
        }
        Placement {
            cpus: parse::non_empty(cpus.into_iter().map(|cpu| cpu as usize).collect()),
            ..Placement::default()
        }
    }
}

fn unit(kind: &str, number: u32, selector: u32, cpus: &Cpus) -> Device {
    let name = format!("CPU {kind} {number}");
    let mut unit = device(format!("cpu-{kind}-{number}"), selector, &name);
    unit.set_detail(CPUS, mask::join(cpus));
    unit
}

fn cpu_list(path: &Path) -> Option<Cpus> {
    Some(parse::ranges(&files::text(path)?)?.into_iter().collect())
}

fn affinity() -> Cpus {
    if let Ok(set) = sched_getaffinity(Pid::from_raw(0)) {
        let cpus = (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true));
        return cpus.map(|cpu| cpu as u32).collect();
    }
    // The call's fixed set is too small for a host with more than 1024 CPUs.
    let status = files::text(Path::new("/proc/self/status")).unwrap_or_default();
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.and_then(parse::ranges).into_iter().flatten().collect()
}

/// The CPUs that the affinity forbids. Under `ACCELRUN_ROOT`, the affinity applies only if all the
/// described CPUs exist on the real machine, and it allows some of them.
fn hidden_by(machine: &Machine, affinity: &Cpus, units: &Units) -> Cpus {
    let described: Cpus = units.values().flatten().copied().collect();
    let fits = || {
        let online = cpu_list(&Path::new("/").join(CPU_FOLDER).join("online"));
        described.is_subset(online.as_ref().unwrap_or(affinity)) && !described.is_disjoint(affinity)
    };
    if machine.is_rooted() && !fits() {
        return Cpus::new();
    }
    &described - affinity
}

/// The CPUs of each socket. `None` if the package ids cannot be trusted: POWER reports -1, and an
/// ARM chip reports one for each cluster of cores.
fn sockets(machine: &Machine) -> Option<Units> {
    let (mut sockets, mut placed) = (Units::new(), Cpus::new());
    for cpu in files::numbered(&machine.path(CPU_FOLDER), "cpu") {
        if placed.contains(&cpu) {
            continue;
        }
        let topology = machine.path(format!("{CPU_FOLDER}/cpu{cpu}/topology"));
        // A CPU that is offline has no topology.
        let Some(id) = files::text(&topology.join("physical_package_id")) else {
            continue;
        };
        // One list spares reading a file for each of hundreds of CPUs.
        let mut cpus = cpu_list(&topology.join("core_siblings_list")).unwrap_or_default();
        cpus.insert(cpu);
        placed.extend(&cpus);
        sockets.entry(parse::digits(&id)?).or_default().extend(cpus);
    }
    let is_x86 = || {
        let info = || files::text(&machine.path("proc/cpuinfo"));
        (cfg!(target_arch = "x86_64") && !machine.is_rooted())
            || info().is_none_or(|info| info.contains("physical id"))
    };
    (sockets.len() == 1 || (sockets.len() > 1 && is_x86())).then_some(sockets)
}

/// The CPUs of each NUMA node. Nodes that hold only memory are left out.
fn numa_nodes(machine: &Machine) -> Units {
    let folder = machine.path("sys/devices/system/node");
    let cpus = |node| Some((node, cpu_list(&folder.join(format!("node{node}/cpulist")))?));
    files::numbered(&folder, "node")
        .into_iter()
        .filter_map(cpus)
        .collect()
}
