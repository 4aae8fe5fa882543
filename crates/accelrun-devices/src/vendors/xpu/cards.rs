//! Intel's cards, as the render nodes, `xpu-smi` and `clinfo` each describe them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::mask::{AFFINITY, COMPOSITE, HIERARCHY, SELECTOR};
use crate::backend::HostScan;
use crate::parse::{self, Record};
use crate::tool::Tool;
use crate::{Error, files};

const INTEL: u64 = 0x8086;
const INTEGRATED_ADDRESS: &str = "0000:00:02.0";
const MAX_1550: u64 = 0x0bd5;
const MAX_TILES: u32 = 8;

#[derive(Debug, Default, Clone)]
pub struct Card {
    pub address: Option<String>,
    pub name: Option<String>,
    pub memory_mib: Option<u64>,
    pub integrated: bool,
    model: Option<u64>,
    tiles: Option<u32>,
}

impl Card {
    fn at(address: Option<String>) -> Self {
        Self {
            integrated: address.as_deref() == Some(INTEGRATED_ADDRESS),
            address,
            ..Self::default()
        }
    }

    fn name_contains(&self, part: &str) -> bool {
        self.name.as_ref().is_some_and(|name| name.contains(part))
    }

    /// Whether this is a Data Center GPU Max, whose tiles are devices by default.
    pub fn is_max(&self) -> bool {
        matches!(self.model, Some(0x0bd0..=0x0bdb | 0x0b69 | 0x0b6e))
            || self.name_contains("GPU Max")
    }

    pub fn tiles(&self) -> u32 {
        let has_two = self.model == Some(MAX_1550) || self.name_contains("Max 1550");
        let usual = if has_two { 2 } else { 1 };
        self.tiles.unwrap_or(usual).clamp(1, MAX_TILES)
    }
}

/// The cards whose render nodes can be opened, since the runtime counts no others. Also returns
/// whether `ACCELRUN_ROOT` has nodes of an unknown vendor.
pub fn from_nodes(scan: &HostScan) -> (Vec<Card>, bool) {
    let machine = scan.machine;
    let sysfs_only = machine.is_rooted() && !scan.has("dri");
    let minors = if sysfs_only {
        files::numbered(&machine.path("sys/class/drm"), "renderD")
    } else {
        scan.nodes_in("dri", "renderD")
    };
    let (mut cards, mut has_unknown) = (Vec::new(), false);
    for minor in minors {
        let folder = machine.path(format!("sys/class/drm/renderD{minor}/device"));
        let node = machine.path(format!("dev/dri/renderD{minor}"));
        match files::number(&folder.join("vendor")) {
            Some(INTEL) if sysfs_only || files::try_open(&node).is_ok() => {
                cards.extend(from_sysfs(&folder));
            }
            None if machine.is_rooted() && !sysfs_only && !scan.has("kfd") => has_unknown = true,
            _ => {}
        }
    }
    (cards, has_unknown)
}

fn from_sysfs(folder: &Path) -> Option<Card> {
    let driver = files::link_name(&folder.join("driver"));
    if driver.is_some_and(|driver| driver != "i915" && driver != "xe") {
        return None;
    }
    let events = files::text(&folder.join("uevent")).unwrap_or_default();
    let slot = events
        .lines()
        .find_map(|line| line.strip_prefix("PCI_SLOT_NAME="));
    let link = files::link_name(folder);
    let tiles = files::numbered(folder, "tile");
    let size =
        |tile: &u32| files::number(&folder.join(format!("tile{tile}/physical_vram_size_bytes")));
    let bytes = tiles.iter().filter_map(size).reduce(u64::saturating_add);
    Some(Card {
        model: files::number(&folder.join("device")),
        tiles: (!tiles.is_empty()).then_some(tiles.len() as u32),
        memory_mib: bytes.map(|bytes| bytes >> 20),
        ..Card::at(slot.or(link.as_deref()).and_then(parse::pci_address))
    })
}

/// Combines a tool's list with the render nodes. A tool may list cards that cannot be opened here,
/// and leave out an integrated one that takes an index. So if their addresses match, the nodes
/// decide which cards exist.
pub fn join(mut listed: Vec<Card>, mut nodes: Vec<Card>) -> Vec<Card> {
    let same_card = |node: &Card| {
        let same = |card: &&Card| card.address.is_some() && card.address == node.address;
        listed.iter().find(same).cloned()
    };
    if listed.is_empty() || nodes.iter().any(|node| same_card(node).is_some()) {
        return nodes
            .into_iter()
            .map(|node| same_card(&node).unwrap_or(node))
            .collect();
    }
    // Listed cards without addresses take those of the nodes, in the runtime's order.
    if listed.len() == nodes.len() && listed.iter().all(|card| card.address.is_none()) {
        listed.sort_by_key(|card| card.integrated);
        nodes.sort_by_key(|node| (node.integrated, node.address.clone()));
        for (card, node) in listed.iter_mut().zip(nodes) {
            card.integrated |= node.integrated;
            (card.address, card.model) = (node.address, node.model);
        }
    }
    listed
}

/// Clears the masks for a tool. Both tools use the runtime, and would list only the visible cards.
fn unmasked(mut tool: Tool<'_>) -> Tool<'_> {
    tool.env.unset(AFFINITY);
    tool.env.unset(SELECTOR);
    tool.env.set(HIERARCHY, COMPOSITE);
    tool
}

pub fn from_smi(tool: Tool) -> Result<Vec<Card>, Error> {
    let tool = unmasked(tool);
    let entries = |json: &Value| {
        let entries = json.get("device_list")?.as_array()?.iter();
        let records = entries.map(Record::from_json);
        parse::non_empty(
            records
                .filter(|entry| entry.raw("device_id").is_some())
                .collect(),
        )
    };
    let listed = tool.ask(&["discovery -j"], |_, output| {
        parse::json(&output.stdout, entries)
    })?;
    let detail = |json: &Value| {
        let record = Record::from_json(json);
        let bytes = record.integer("memory_physical_size_byte");
        let found = (
            record.index("number_of_tiles"),
            bytes.map(|bytes| bytes >> 20),
        );
        (found != (None, None)).then_some(found)
    };
    // The tool is slow, so the details are asked once for each model.
    let mut details = BTreeMap::new();
    let card = |entry: &Record| {
        let (model, name) = (entry.integer("pci_device_id"), entry.text("device_name"));
        let ask = || {
            let command = format!("discovery -d {} -j", entry.index("device_id")?);
            tool.optional(&command, |text| parse::json(text, detail))
        };
        let kind = entry.text("device_function_type").map(str::to_owned);
        let known = details.entry((model, name.map(str::to_owned), kind));
        let (tiles, memory_mib) = known.or_insert_with(ask).unwrap_or_default();
        Card {
            name: name.map(str::to_owned),
            memory_mib,
            model,
            tiles,
            ..Card::at(entry.address("pci_bdf_address"))
        }
    };
    Ok(listed.iter().map(card).collect())
}

pub fn from_clinfo(tool: Tool) -> Result<Vec<Card>, Error> {
    unmasked(tool).ask(&["", "-l"], |_, output| {
        let mut cards: Vec<Card> = Vec::new();
        for platform in platforms(&output.stdout) {
            // A second OpenCL driver lists the same cards again.
            let earlier = cards.clone();
            let is_new = |card: &Card| {
                !earlier
                    .iter()
                    .any(|seen| match (&seen.address, &card.address) {
                        (Some(a), Some(b)) => a == b,
                        _ => seen.name == card.name,
                    })
            };
            cards.extend(platform.iter().filter_map(opencl_card).filter(is_new));
        }
        parse::non_empty(cards)
    })
}

/// Each platform's devices, from the full report or the short list.
fn platforms(text: &str) -> Vec<Vec<Record>> {
    let mut platforms = vec![Vec::new()];
    // The report ends by naming some devices again.
    let lines = text.lines().map(str::trim);
    for line in lines.take_while(|line| !line.starts_with("NULL platform behavior")) {
        let listed = line
            .split_once("Device #")
            .and_then(|(_, rest)| rest.split_once(':'));
        let (name, value) = match listed {
            Some((_, name)) => ("Device Name", name),
            None => line.split_once("  ").unwrap_or((line, "")),
        };
        if name == "Platform Name" || name.starts_with("Platform #") {
            platforms.push(Vec::new());
        } else if let Some(devices) = platforms.last_mut() {
            if name == "Device Name" {
                devices.push(Record::default());
            }
            if let Some(device) = devices.last_mut() {
                device.add(name, value);
            }
        }
    }
    platforms
}

fn opencl_card(device: &Record) -> Option<Card> {
    let name = device.text("device name")?;
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_intel = device
        .integer("device vendor id")
        .map_or(has(&["Intel"]), |id| id == INTEL);
    let is_gpu = device.text("device type").map_or_else(
        || has(&["Graphics", "GPU", "Arc"]) && !has(&["CPU", "FPGA"]),
        |kind| kind.contains("GPU"),
    );
    let address = device
        .text("device pci bus info (khr)")
        .and_then(|info| parse::pci_address(info.rsplit(' ').next()?));
    let bytes = device
        .text("global memory size")
        .and_then(|size| size.split(' ').next());
    let mut card = Card {
        name: Some(name.to_owned()),
        memory_mib: bytes.and_then(parse::integer).map(|bytes| bytes >> 20),
        tiles: device.index("max number of sub-devices"),
        ..Card::at(address)
    };
    card.integrated |= device.text("unified memory for host and device") == Some("Yes")
        || has(&["HD Graphics", "Iris"]);
    (is_intel && is_gpu).then_some(card)
}
