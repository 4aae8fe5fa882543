//! AWS Neuron: logical NeuronCores, from `neuron-ls`, else sysfs.

use std::path::PathBuf;

use accelrun_core::model::device::{Device, Grouping, Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange, Placement};
use serde_json::Value;

use crate::backend::{Backend, Details, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{self, BySelector, MaskReader};
use crate::parse::{self, Record};
use crate::{Error, files};

const VISIBLE: &str = "NEURON_RT_VISIBLE_CORES";
const COUNT: &str = "NEURON_RT_NUM_CORES";
const LOGICAL: &str = "NEURON_LOGICAL_NC_CONFIG";
const ROOT: &str = "NEURON_RT_ROOT_COMM_ID";

const SYSFS: &str = "sys/devices/virtual/neuron_device";
/// The detail that holds how many physical cores make this logical one.
const WIDTH: &str = "lnc";
/// A chip with this many physical cores joins them in pairs unless told otherwise.
const PAIRED_CORES: u32 = 8;
const MAX_CORES: u32 = 64;

pub struct Neuron;

impl Backend for Neuron {
    fn vendor(&self) -> Vendor {
        Vendor::Neuron
    }

    fn variables(&self) -> &'static [&'static str] {
        &[VISIBLE, COUNT, LOGICAL]
    }

    fn numbering_variables(&self) -> &'static [&'static str] {
        &[LOGICAL]
    }

    fn exclusive(&self) -> bool {
        true
    }

    fn grouping(&self) -> Grouping {
        Grouping::Consecutive
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let (machine, mut nodes) = (scan.machine, scan.nodes("neuron"));
        if nodes.is_empty() && machine.is_rooted() {
            nodes = files::numbered(&machine.path(SYSFS), "neuron");
        }
        let has_nodes = !nodes.is_empty();
        let chips = match scan.tool("neuron-ls", &["opt/aws/neuron/bin"], has_nodes) {
            Some(tool) => tool.ask(&["--json-output", ""], |_, output| {
                parse::json(&output.stdout, from_json).or_else(|| from_table(&output.stdout))
            }),
            None => from_sysfs(machine, &nodes),
        };
        Inventory::unless_absent(chips.map(|chips| inventory(machine, chips)), has_nodes)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        let Some(value) = reader.mask(VISIBLE) else {
            return devices.to_vec();
        };
        let rises = |cores: &Vec<u32>| cores.windows(2).all(|w| w[0].checked_add(1) == Some(w[1]));
        let Some(cores) = parse::ranges(value).filter(rises) else {
            reader.remark("the runtime takes only core ids that rise with no gap, such as 2-5");
            return Vec::new();
        };
        let selector_index = BySelector::new(devices);
        if let Some(core) = cores
            .iter()
            .find(|core| selector_index.get(**core).is_none())
        {
            reader.remark(format!("{VISIBLE} names core {core}, which is not here"));
        }
        mask::pick(
            devices,
            cores
                .into_iter()
                .filter_map(|core| selector_index.get(core)),
        )
    }

    /// Writes a plain list, since Ray miscounts ranges.
    fn write_mask(&self, _machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        let mut placement = mask::listing(VISIBLE, chosen);
        // `NEURON_RT_NUM_CORES` would take any free cores, whoever has leased them.
        placement.env.unset(COUNT);
        if let Some(width) = chosen.first().and_then(|core| core.number(WIDTH)) {
            placement.env.set(LOGICAL, width.to_string());
        }
        placement
    }

    /// Collectives meet at an address, which two jobs on one host must not share.
    fn lease_variables(&self, env: &Env, ports: &[u16]) -> EnvChange {
        let mut change = EnvChange::default();
        if let (Some(port), None) = (ports.last(), env.get(ROOT)) {
            change.set(ROOT, format!("localhost:{port}"));
        }
        change
    }
}

#[derive(Debug, Default)]
struct Chip {
    number: u32,
    /// The number of logical cores, if the chip reports it.
    cores: Option<u32>,
    core_ids: Option<Vec<u32>>,
    width: Option<u32>,
    address: Option<String>,
    memory_mib: Option<u64>,
}

fn sysfs(machine: &Machine, number: u32) -> PathBuf {
    machine.path(format!("{SYSFS}/neuron{number}"))
}

fn inventory(machine: &Machine, chips: Vec<Chip>) -> Inventory {
    let mut inventory = Inventory::default();
    for chip in chips {
        let Some(count) = chip.cores.filter(|count| (1..=MAX_CORES).contains(count)) else {
            let problem = format!(
                "Neuron device {} is left out: it gives no cores",
                chip.number
            );
            inventory.problems.push(problem);
            continue;
        };
        let info = sysfs(machine, chip.number).join("info");
        let name = files::text(&info.join("architecture/device_name"));
        let name = format!("{} core", name.as_deref().unwrap_or("Neuron"));
        let identity = files::text(&info.join("serial_number"))
            .or(chip.address)
            .unwrap_or_else(|| chip.number.to_string());
        let first = chip.number.saturating_mul(count);
        let ids = chip.core_ids.filter(|ids| ids.len() == count as usize);
        let ids = ids.unwrap_or_else(|| (first..first.saturating_add(count)).collect());
        let width = chip.width.filter(|width| matches!(width, 1 | 2));
        for (within, selector) in (0..).zip(ids) {
            // A logical core is named for its first physical core, since logical ids depend on the
            // width.
            let span = width.unwrap_or(1);
            let physical = |at| format!("neuron-{identity}-core{}", within * span + at);
            let mut core = device(physical(0), selector, &name);
            core.set_parts((1..span).map(physical));
            core.memory_mib = chip.memory_mib.map(|mib| mib / u64::from(count));
            if let Some(width) = width {
                core.set_detail(WIDTH, width);
            }
            inventory.devices.push(core);
        }
    }
    inventory.devices.sort_by_key(mask::index);
    inventory.devices.dedup_by_key(|core| mask::index(core));
    inventory
}

/// The chips, or `None` if none of them has a core.
fn usable(chips: Vec<Chip>) -> Option<Vec<Chip>> {
    let has_cores = |chip: &Chip| chip.cores.is_some_and(|n| (1..=MAX_CORES).contains(&n));
    chips.iter().any(has_cores).then_some(chips)
}

fn from_json(json: &Value) -> Option<Vec<Chip>> {
    let chip = |entry: &Value| {
        let record = Record::from_json(entry);
        let ids = entry.get("neuroncore_ids").cloned();
        Some(Chip {
            number: record.index("neuron_device")?,
            cores: record.index("nc_count"),
            core_ids: ids.and_then(|ids| serde_json::from_value(ids).ok()),
            width: record.index("logical_neuroncore_config"),
            address: record.address("bdf"),
            memory_mib: record.integer("memory_size").map(|bytes| bytes >> 20),
        })
    };
    usable(json.as_array()?.iter().filter_map(chip).collect())
}

/// Parses `neuron-ls`'s table. Its columns differ between releases, and each heading spans two
/// lines.
fn from_table(text: &str) -> Option<Vec<Chip>> {
    let mut rows = text.lines().filter_map(parse::boxed);
    let (upper, lower) = (rows.next()?, rows.next()?);
    let halves = upper.iter().zip(lower);
    let names: Vec<String> = halves.map(|(a, b)| format!("{a} {b}")).collect();
    let width = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("logical-neuroncore-config:"))
        .and_then(|width| parse::digits(width.trim()));
    let chip = |cells: Vec<&str>| {
        let record = Record::zip(&names, &cells);
        Some(Chip {
            number: record.index("neuron device")?,
            cores: record.index("neuron cores"),
            core_ids: record.text("neuron core ids").and_then(parse::ranges),
            width,
            address: record.address("pci bdf"),
            memory_mib: record.mib("neuron memory"),
        })
    };
    usable(rows.filter_map(chip).collect())
}

/// Counts the cores' folders in sysfs, since only root may read `core_count`.
fn from_sysfs(machine: &Machine, nodes: &[u32]) -> Result<Vec<Chip>, Error> {
    let asked = machine.env().get(LOGICAL).and_then(parse::digits);
    let chip = |&number: &u32| {
        let physical = files::numbered(&sysfs(machine, number), "neuron_core").len() as u32;
        let width = (physical == PAIRED_CORES).then_some(if asked == Some(1) { 1 } else { 2 });
        Chip {
            number,
            cores: Some(physical / width.unwrap_or(1)),
            width,
            ..Chip::default()
        }
    };
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    usable(nodes.iter().map(chip).collect()).ok_or_else(|| {
        Error::broken(
            "the device nodes are there, but neuron-ls is not, and sysfs lists no cores",
            "install aws-neuronx-tools",
        )
    })
}
