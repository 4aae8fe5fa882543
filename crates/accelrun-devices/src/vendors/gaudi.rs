//! Intel Gaudi: cards by module id, from `hl-smi`, else sysfs.
//!
//! Nothing here opens a card's node, which admits one process.

use std::collections::BTreeMap;

use accelrun_core::model::device::{Device, Grouping, Pool, Vendor};
use accelrun_core::model::env::Placement;
use accelrun_sys::command::Output;

use crate::backend::{Backend, HostScan, Inventory, device};
use crate::error::quote;
use crate::machine::Machine;
use crate::mask::{self, BySelector, MaskReader, NO_DEVICE};
use crate::parse::{self, Record};
use crate::{Error, files};

const VISIBLE: &str = "HABANA_VISIBLE_MODULES";
const MODULE: &str = "HLS_MODULE_ID";

const HABANA: u64 = 0x1da3;
const FULL_SERVER: usize = 8;
const FOLDERS: [&str; 3] = ["usr/bin", "usr/local/bin", "opt/habanalabs/bin"];
const COMMANDS: [&str; 3] = [
    "-Q index,module_id,bus_id,uuid,name,memory.total -f csv,noheader,nounits",
    "-Q index,module_id -f csv",
    "-L",
];

pub struct Gaudi;

impl Backend for Gaudi {
    fn vendor(&self) -> Vendor {
        Vendor::Gaudi
    }

    fn variables(&self) -> &'static [&'static str] {
        &[VISIBLE, MODULE]
    }

    fn exclusive(&self) -> bool {
        true
    }

    fn grouping(&self) -> Grouping {
        Grouping::Aligned(vec![1, 2, 4, 8])
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let (known, has_unknown) = from_nodes(scan);
        let has_nodes = !known.is_empty();
        let tool = scan.tool("hl-smi", &FOLDERS, has_nodes || has_unknown);
        let cards = match &tool {
            Some(tool) => tool.ask(&COMMANDS, from_tool).map(|mut cards| {
                for card in &mut cards {
                    let same_card = known.iter().find(|same_card| same_card.index == card.index);
                    card.module = card
                        .module
                        .or(same_card.and_then(|same_card| same_card.module));
                }
                cards
            }),
            None => Ok(known),
        };
        let has_nodes = has_nodes || (has_unknown && tool.is_some());
        Inventory::unless_absent(cards.and_then(inventory), has_nodes)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        let mut visible = devices.to_vec();
        if let Some(value) = reader.mask(VISIBLE) {
            let modules = value.split(',').map(|token| parse::digits(token.trim()));
            let Some(modules) = modules.collect::<Option<Vec<u32>>>() else {
                reader.remark("the runtime takes only a list of module ids, such as 0,1");
                return Vec::new();
            };
            let selector_index = BySelector::new(devices);
            let named = modules.into_iter().filter_map(|id| selector_index.get(id));
            visible = mask::pick(devices, mask::distinct(named));
        }
        // `HLS_MODULE_ID` hides nothing: it says which of the visible cards one process takes.
        if let Some(module) = reader.env.get(MODULE).filter(|_| visible.len() > 1) {
            let module = quote(module);
            reader.remark(format!(
                "{MODULE}={module} is no mask, and is not passed on"
            ));
        }
        visible
    }

    fn write_mask(&self, _machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        let mut placement = mask::listing(VISIBLE, chosen);
        match chosen {
            // An empty list raises an exception wherever the cards are merely counted.
            [] => {
                placement.env.set(VISIBLE, NO_DEVICE.to_string());
                placement.env.set(MODULE, NO_DEVICE.to_string());
            }
            [only] => placement.env.set(MODULE, &only.selector),
            // An inherited `HLS_MODULE_ID` would override the list, and send every rank to one
            // card.
            _ => placement.env.unset(MODULE),
        }
        placement
    }
}

#[derive(Debug, Default)]
struct Card {
    index: u32,
    module: Option<u32>,
    name: Option<String>,
    memory_mib: Option<u64>,
}

/// Identifies cards by module id, which is the slot in the server: the same in every container, and
/// from both the tool and sysfs. A card's index is neither, and must never stand in for it.
fn inventory(mut cards: Vec<Card>) -> Result<Inventory, Error> {
    if !cards.is_empty() && cards.iter().all(|card| card.module.is_none()) {
        if cards.len() != FULL_SERVER {
            return Err(Error::unreadable(
                "neither hl-smi nor sysfs gives the cards' module ids",
                "check that `hl-smi -Q index,module_id -f csv` works",
            ));
        }
        // A full server has every module id, and its cards are alike, so any assignment will do.
        for (module, card) in (0..).zip(&mut cards) {
            card.module = Some(module);
        }
    }
    let (mut inventory, mut by_module) = (Inventory::default(), BTreeMap::new());
    for card in cards {
        match card.module.filter(|module| !by_module.contains_key(module)) {
            Some(module) => {
                let name = card.name.as_deref().unwrap_or("Gaudi");
                let mut found = device(format!("gaudi-module-{module}"), module, name);
                found.memory_mib = card.memory_mib;
                by_module.insert(module, found);
            }
            None => inventory.problems.push(format!(
                "Gaudi card {} is left out: it has no module id of its own",
                card.index
            )),
        }
    }
    inventory.devices = by_module.into_values().collect();
    Ok(inventory)
}

fn from_tool(command: &str, output: &Output) -> Option<Vec<Card>> {
    let cards: Vec<Card> = match command.strip_prefix("-Q ") {
        Some(rest) => {
            let fields: Vec<&str> = rest.split(' ').next()?.split(',').collect();
            let card = |(position, row): (u32, &Record)| {
                Some(Card {
                    index: row.raw("index").map_or(Some(position), parse::digits)?,
                    module: row.index("module_id"),
                    name: row.text("name").map(str::to_owned),
                    memory_mib: row.mib("memory.total"),
                })
            };
            let rows = parse::csv(&output.stdout, &fields);
            (0..).zip(&rows).filter_map(card).collect()
        }
        None => {
            let opens = |line: &str| line.starts_with('[') && line.contains("] AIP");
            let card = |(index, block): (u32, Record)| Card {
                index,
                module: block.index("module id"),
                name: block.text("product name").map(str::to_owned),
                memory_mib: block.mib("total"),
            };
            (0..)
                .zip(parse::blocks(&output.stdout, opens))
                .map(card)
                .collect()
        }
    };
    parse::non_empty(cards)
}

/// The Gaudi cards that have a device node, and whether some nodes belong to an unknown vendor:
/// `/dev/accel` serves every vendor's accelerators.
fn from_nodes(scan: &HostScan) -> (Vec<Card>, bool) {
    let machine = scan.machine;
    let controls = scan.nodes_in("accel", "accel_controlD");
    let mut nodes = scan.nodes_in("accel", "accel");
    if machine.is_rooted() && !scan.has("accel") {
        nodes = files::numbered(&machine.path("sys/class/accel"), "accel");
    }
    let (mut cards, mut has_unknown) = (Vec::new(), false);
    for index in nodes {
        let folder = format!("sys/class/accel/accel{index}/device");
        let card = from_sysfs(machine, index, &folder);
        match files::number(&machine.path(folder).join("vendor")) {
            Some(HABANA) => cards.push(card),
            Some(_) => {}
            None if card.module.is_some() || controls.contains(&index) => cards.push(card),
            None => has_unknown = true,
        }
    }
    if cards.is_empty() {
        let old = |index| from_sysfs(machine, index, &format!("sys/class/habanalabs/hl{index}"));
        cards.extend(scan.nodes("hl").into_iter().map(old));
    }
    (cards, has_unknown)
}

fn from_sysfs(machine: &Machine, index: u32, folder: &str) -> Card {
    let own = machine.path(folder);
    let address = files::text(&own.join("pci_addr")).or_else(|| files::link_name(&own));
    let address = address.as_deref().and_then(parse::pci_address);
    // Where the module id is depends on the driver's version.
    let elsewhere = [
        address.map(|address| format!("sys/bus/pci/drivers/habanalabs/{address}")),
        Some(format!("sys/devices/virtual/accel/accel{index}/device")),
        Some(format!("sys/devices/virtual/accel/accel{index}")),
    ];
    let elsewhere = elsewhere
        .into_iter()
        .flatten()
        .map(|path| machine.path(path));
    let module = std::iter::once(own.clone())
        .chain(elsewhere)
        .find_map(|folder| parse::digits(&files::text(&folder.join("module_id"))?));
    let model = match files::number(&own.join("device")) {
        Some(0x1000 | 0x1001 | 0x1010 | 0x1011) => Some(("Gaudi", 32)),
        Some(0x1020) => Some(("Gaudi2", 96)),
        Some(0x1030 | 0x1060..=0x1063) => Some(("Gaudi3", 128)),
        _ => None,
    };
    Card {
        index,
        module,
        name: model.map(|(name, _)| name.to_owned()),
        memory_mib: model.map(|(_, gib)| gib << 10),
    }
}
