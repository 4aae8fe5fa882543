//! Huawei Ascend: chips, of which a card has up to four, from `npu-smi`, else the device nodes.

use std::collections::BTreeMap;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange, Placement};

use crate::Error;
use crate::backend::{Backend, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{self, BySelector, MaskReader};
use crate::parse::{self, Record};
use crate::tool::Tool;

const VISIBLE: &str = "ASCEND_RT_VISIBLE_DEVICES";
/// HCCL listens on fixed ports unless these say otherwise, so two holders would collide.
const PORT_RANGES: [&str; 2] = ["HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_NPU_SOCKET_PORT_RANGE"];

const FOLDERS: [&str; 2] = ["usr/local/bin", "usr/local/sbin"];
const MAP: &str = "info -m";
const MAX_CHIPS_ON_A_CARD: u32 = 16;
/// The possible columns of `npu-smi info -m`. Names and values may hold blanks, so the header is
/// matched against this list instead of being split.
const COLUMNS: [&str; 6] = [
    "NPU ID",
    "Slot ID",
    "Chip ID",
    "Chip Logic ID",
    "Chip Phy-ID",
    "Chip Name",
];

pub struct Ascend;

impl Backend for Ascend {
    fn vendor(&self) -> Vendor {
        Vendor::Ascend
    }

    fn variables(&self) -> &'static [&'static str] {
        &[VISIBLE]
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let mut nodes = scan.nodes("davinci");
        nodes.extend(scan.nodes("vdavinci"));
        let has_nodes = !nodes.is_empty();
        let chips = match scan.tool("npu-smi", &FOLDERS, has_nodes) {
            Some(tool) => from_tool(&tool),
            None => Ok(vec![Chip::default(); nodes.len()]),
        };
        Inventory::unless_absent(chips.map(|chips| inventory(chips, &nodes)), has_nodes)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        let Some(value) = reader.mask(VISIBLE) else {
            return devices.to_vec();
        };
        let selector_index = BySelector::new(devices);
        let (mut named, mut last) = (Vec::new(), None);
        for token in value.split(',') {
            let id = parse::digits(token);
            let Some(position) = id.and_then(|id| selector_index.get(id)) else {
                reader.ends_at(VISIBLE, token, "names no chip");
                break;
            };
            if id <= last {
                reader.remark("the runtime takes only ids that rise, with no repeat");
                return Vec::new();
            }
            last = id;
            named.push(position);
        }
        mask::pick(devices, named)
    }

    fn write_mask(&self, _machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        mask::listing(VISIBLE, chosen)
    }

    fn lease_variables(&self, env: &Env, _ports: &[u16]) -> EnvChange {
        let mut change = EnvChange::default();
        for name in PORT_RANGES {
            if env.non_empty(name).is_none() {
                change.set(name, "auto");
            }
        }
        change
    }
}

#[derive(Debug, Default, Clone)]
struct Chip {
    card: Option<u32>,
    logic_id: Option<u32>,
    physical_id: Option<u32>,
    name: Option<String>,
    memory_mib: Option<u64>,
}

/// The runtime numbers its chips from 0, whatever the host calls them. A device's id uses the
/// physical id, which is the same in every container.
fn inventory(mut chips: Vec<Chip>, nodes: &[u32]) -> Inventory {
    chips.sort_by_key(|chip| chip.logic_id.or(chip.physical_id));
    let nodes = if nodes.len() == chips.len() {
        nodes
    } else {
        &[]
    };
    let devices = chips.iter().enumerate().map(|(at, chip)| {
        let physical = chip
            .physical_id
            .or(nodes.get(at).copied())
            .or(chip.logic_id);
        let id = format!("ascend-{}", physical.map_or(at, |id| id as usize));
        Device {
            memory_mib: chip.memory_mib,
            ..device(id, at, chip.name.as_deref().unwrap_or("Ascend"))
        }
    });
    Inventory::of(devices.collect())
}

fn from_tool(tool: &Tool) -> Result<Vec<Chip>, Error> {
    let mut chips = tool.ask(&[MAP, "info -l"], |command, output| match command {
        MAP => from_map(&output.stdout),
        _ => from_cards(&output.stdout),
    })?;
    // The tool is slow, so the memory size is asked once for each model.
    let mut sizes = BTreeMap::new();
    for chip in &mut chips {
        let ask = || tool.optional(&format!("info -t usages -i {}", chip.card?), capacity);
        chip.memory_mib = *sizes.entry(chip.name.clone()).or_insert_with(ask);
    }
    Ok(chips)
}

fn from_map(text: &str) -> Option<Vec<Chip>> {
    let mut lines = text.lines();
    let header = lines.find(|line| line.contains("NPU ID") && line.contains("Chip Name"))?;
    let mut names: Vec<&str> = COLUMNS
        .into_iter()
        .filter(|name| header.contains(name))
        .collect();
    names.sort_by_key(|name| header.find(name));
    let chip = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (numbers, name) = words.split_at_checked(names.len() - 1)?;
        let row = Record::zip(&names, numbers);
        let chip = Chip {
            card: Some(row.index("npu id")?),
            logic_id: row.index("chip logic id"),
            physical_id: row.index("chip phy-id"),
            name: Some(name.join(" ")),
            memory_mib: None,
        };
        // A card's controller has a row too, with neither id.
        (name != ["Mcu"] && chip.logic_id.or(chip.physical_id).is_some()).then_some(chip)
    };
    parse::non_empty(lines.filter_map(chip).collect())
}

/// Parses `npu-smi info -l`. Its opening total counts cards, not chips, and is ignored.
fn from_cards(text: &str) -> Option<Vec<Chip>> {
    let mut chips = Vec::new();
    for card in parse::blocks(text, |line| line.starts_with("NPU ID")) {
        let count = card.index("chip count").unwrap_or(1);
        let chip = Chip {
            card: Some(card.index("npu id")?),
            name: card.text("product name").map(str::to_owned),
            ..Chip::default()
        };
        chips.extend(vec![chip; count.min(MAX_CHIPS_ON_A_CARD) as usize]);
    }
    parse::non_empty(chips)
}

/// A chip's memory in MiB. HBM is preferred, since such a chip also reports a DDR capacity, often
/// 0.
fn capacity(text: &str) -> Option<u64> {
    let lines = text.lines().filter_map(|line| line.split_once(':'));
    let (names, values): (Vec<&str>, Vec<&str>) = lines.unzip();
    let report = Record::zip(&names, &values);
    let size = |name| report.mib(name).filter(|mib| *mib > 0);
    size("hbm capacity(mb)").or_else(|| size("ddr capacity(mb)"))
}
