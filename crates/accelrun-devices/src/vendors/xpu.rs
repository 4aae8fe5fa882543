//! Intel XPU: tiles or cards, as Level Zero numbers them. The cards come from `xpu-smi`, else
//! `clinfo`, else sysfs.

mod cards;
mod mask;
mod tiles;

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::Placement;

use self::cards::Card;
use self::tiles::{ASSUMED_HIERARCHY, TILES, tile, tile_id};
use crate::Error;
use crate::backend::{Backend, Details, HostScan, Inventory, device};
use crate::machine::Machine;
use crate::mask::{MaskReader, is_index};

const PCI_ORDER: &str = "ZE_ENABLE_PCI_ID_DEVICE_ORDER";

pub struct Xpu;

impl Backend for Xpu {
    fn vendor(&self) -> Vendor {
        Vendor::Xpu
    }

    fn variables(&self) -> &'static [&'static str] {
        &[mask::AFFINITY, mask::SELECTOR, mask::HIERARCHY, PCI_ORDER]
    }

    fn numbering_variables(&self) -> &'static [&'static str] {
        &[mask::HIERARCHY, PCI_ORDER]
    }

    fn container_options(&self) -> &'static [&'static str] {
        &["--device /dev/dri"]
    }

    fn accepts_selector(&self, selector: &str) -> bool {
        selector.splitn(2, '.').all(is_index)
    }

    fn discover(&self, scan: &HostScan) -> Result<Inventory, Error> {
        let (nodes, has_unknown) = cards::from_nodes(scan);
        let has_discrete = nodes.iter().any(|card| !card.integrated);
        let has_nodes = !nodes.is_empty() || has_unknown;
        let smi = ["xpu-smi", "xpumcli"]
            .into_iter()
            .find_map(|name| scan.tool(name, &[], has_nodes));
        // Run clinfo only with a sign of Intel: any host may have it, and it starts every vendor's
        // runtime.
        let clinfo = (has_nodes || scan.asked).then(|| scan.tool("clinfo", &[], has_nodes));
        // Most desktops have an integrated GPU that was never set up to compute.
        let must_work = has_discrete || (has_unknown && smi.is_some()) || (has_nodes && scan.asked);
        let listed = match (smi, clinfo.flatten()) {
            (Some(smi), Some(clinfo)) => cards::from_smi(smi).or_else(|error| {
                let second = (!error.is_fatal()).then(|| cards::from_clinfo(clinfo).ok());
                second.flatten().ok_or(error)
            }),
            (Some(smi), None) => cards::from_smi(smi),
            (None, Some(clinfo)) => cards::from_clinfo(clinfo),
            (None, None) if must_work => Ok(Vec::new()),
            (None, None) => return Ok(Inventory::default()),
        };
        let found = listed.map(|listed| inventory(scan.machine, cards::join(listed, nodes)));
        Inventory::unless_absent(found, must_work)
    }

    fn read_mask(&self, reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
        mask::read(reader, devices)
    }

    fn write_mask(&self, machine: &Machine, _pool: &Pool, chosen: &[&Device]) -> Placement {
        mask::write(machine.env(), chosen)
    }
}

fn inventory(machine: &Machine, mut cards: Vec<Card>) -> Inventory {
    let by_address_alone = machine.env().get(PCI_ORDER) == Some("1");
    cards.sort_by_key(|card| (card.integrated && !by_address_alone, card.address.clone()));
    let default = if cards.iter().any(Card::is_max) {
        mask::FLAT
    } else {
        mask::COMPOSITE
    };
    let hierarchy = mask::inherited_hierarchy(machine.env()).unwrap_or(default);
    let mut devices = Vec::new();
    for (at, card) in cards.iter().enumerate() {
        let identity = card.address.clone().unwrap_or_else(|| at.to_string());
        let name = card.name.as_deref().unwrap_or("Intel GPU");
        let mut whole = device(format!("xpu-{identity}"), devices.len(), name);
        whole.memory_mib = card.memory_mib;
        whole.set_detail(ASSUMED_HIERARCHY, hierarchy);
        whole.set_detail(TILES, card.tiles());
        if card.tiles() > 1 {
            whole.set_parts(Vec::from_iter(
                (0..card.tiles()).map(|n| tile_id(&whole, n)),
            ));
        }
        if card.integrated {
            whole.set_integrated();
        }
        if hierarchy == mask::COMPOSITE || card.tiles() == 1 {
            devices.push(whole);
        } else {
            for number in 0..card.tiles() {
                devices.push(tile(&whole, number, devices.len().to_string()));
            }
        }
    }
    Inventory::of(devices)
}
