//! Biren: one device for each card's node, described by `brsmi`. Little is documented, so the
//! nodes are trusted over the tool.

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::Placement;

use crate::backend::{Backend, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{self, MaskReader};
use crate::{Error, parse};

const VISIBLE: &str = "SUPA_VISIBLE_DEVICES";

pub struct Biren;

impl Backend for Biren {
    fn vendor(&self) -> Vendor {
        Vendor::Biren
    }

    fn variables(&self) -> &'static [&'static str] {
        &[VISIBLE]
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let nodes = scan.nodes_in("biren", "card_");
        let has_nodes = !nodes.is_empty();
        let cards = match scan.tool("brsmi", &["usr/bin"], has_nodes) {
            Some(tool) => tool.ask(&["", "gpu list"], |_, output| {
                // A tool that works but prints an unknown layout leaves the nodes to be counted.
                let works = has_nodes && output.succeeded();
                parse::non_empty(cards(&output.stdout)).or(works.then(Vec::new))
            }),
            None => Ok(Vec::new()),
        };
        Inventory::unless_absent(cards.map(|cards| inventory(&cards, nodes)), has_nodes)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        match reader.filter(VISIBLE, devices) {
            Some(named) => mask::pick(devices, named),
            None => devices.to_vec(),
        }
    }

    fn write_mask(&self, _machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        mask::listing(VISIBLE, chosen)
    }
}

#[derive(Debug, Default)]
struct Card {
    index: u32,
    name: String,
    memory_mib: Option<u64>,
    exclusive: bool,
}

fn inventory(cards: &[Card], mut nodes: Vec<u32>) -> Inventory {
    if nodes.is_empty() {
        nodes = cards.iter().map(|card| card.index).collect();
    }
    // A card that is split has a node for each part, and its row describes none of them.
    let cards = if cards.len() == nodes.len() {
        cards
    } else {
        &[]
    };
    let devices = nodes.iter().enumerate().map(|(at, node)| {
        let card = cards.get(at);
        let name = card.map_or("Biren GPU", |card| &card.name);
        Device {
            memory_mib: card.and_then(|card| card.memory_mib),
            exclusive: card.is_some_and(|card| card.exclusive),
            ..device(format!("biren-card-{node}"), at, name)
        }
    });
    Inventory::of(devices.collect())
}

/// Parses `brsmi`'s table or its list. In the table, a card's first line has its index, name and
/// address, and the next line its memory.
fn cards(text: &str) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for line in text.lines() {
        let cells = parse::boxed(line).unwrap_or_default();
        match (&cells[..], cards.last_mut()) {
            ([label, address, ..], _) if parse::pci_address(address).is_some() => {
                cards.extend(label.split_once(' ').and_then(card));
            }
            ([_, memory, mode], Some(card)) if memory.contains('/') => {
                card.memory_mib = memory.rsplit('/').next().and_then(parse::mib);
                card.exclusive = mode.contains("Exclusive") || mode.contains("E. Process");
            }
            _ => {
                let listed = line.trim().strip_prefix("GPU ");
                cards.extend(listed.and_then(|rest| rest.split_once(':')).and_then(card));
            }
        }
    }
    cards
}

fn card((index, name): (&str, &str)) -> Option<Card> {
    Some(Card {
        index: parse::digits(index)?,
        name: name.split(" (UUID").next()?.trim().to_owned(),
        ..Card::default()
    })
}
