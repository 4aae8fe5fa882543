//! `amd-smi` and `rocm-smi`, for hosts whose KFD topology cannot be read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::gpu::Gpu;
use crate::Error;
use crate::backend::{HostScan, Inventory};
use crate::parse::{self, Record};
use crate::tool::Tool;

const FOLDERS: [&str; 1] = ["opt/rocm/bin"];
const STATIC: &str = "static --json";

/// GPUs by the tool's own index, which is not the runtime's.
type Gpus = BTreeMap<u32, Gpu>;

pub fn discover(scan: &HostScan, has_nodes: bool) -> Result<Inventory, Error> {
    type Lister = fn(&Tool) -> Result<Gpus, Error>;
    let mut failure: Option<Error> = None;
    for (name, list) in [("amd-smi", amd_smi as Lister), ("rocm-smi", rocm_smi)] {
        match scan.tool(name, &FOLDERS, has_nodes).map(|tool| list(&tool)) {
            Some(Ok(gpus)) => return Ok(inventory(gpus.into_values().collect())),
            // The other tool would only hang on the same driver.
            Some(Err(error)) if error.is_fatal() => return Err(error),
            Some(Err(error)) => {
                failure = Some(match failure {
                    Some(first) => first.and(&error),
                    None => error,
                });
            }
            None => {}
        }
    }
    match failure {
        Some(error) => Err(error),
        None if has_nodes => Err(Error::unreadable(
            "/dev/kfd is there, but its topology in /sys/class/kfd is not",
            "mount /sys, or put amd-smi or rocm-smi on PATH",
        )),
        None => Ok(Inventory::default()),
    }
}

/// Puts the GPUs in the runtime's order, which is by KFD node. The tools sort by PCI address.
fn inventory(mut gpus: Vec<Gpu>) -> Inventory {
    let is_ordered = gpus.len() == 1 || gpus.iter().all(|gpu| gpu.node.is_some());
    if is_ordered {
        gpus.sort_by_key(|gpu| gpu.node);
    }
    let devices = gpus.iter().enumerate().map(|(at, gpu)| gpu.device(at));
    let mut inventory = Inventory::of(devices.collect());
    if !is_ordered {
        // A UUID selects the right GPU whatever the order is.
        let uuids: Vec<String> = gpus.iter().filter_map(Gpu::uuid).collect();
        if uuids.iter().collect::<BTreeSet<_>>().len() == gpus.len() {
            for (device, uuid) in inventory.devices.iter_mut().zip(uuids) {
                device.selector = uuid;
            }
        }
        let note = "the tool gave no KFD node ids, so the runtime may number the GPUs otherwise";
        inventory.notes.push(note.to_owned());
    }
    inventory
}

fn amd_smi(tool: &Tool) -> Result<Gpus, Error> {
    let commands = ["list --json", "list", STATIC];
    let mut gpus = tool.ask(&commands, |_, output| amd_smi_gpus(&output.stdout))?;
    if gpus.values().all(|gpu| gpu.name.is_none()) {
        for (index, detail) in tool.optional(STATIC, amd_smi_gpus).unwrap_or_default() {
            if let Some(gpu) = gpus.get_mut(&index) {
                (gpu.name, gpu.arch, gpu.memory_mib) =
                    (detail.name, detail.arch, detail.memory_mib);
            }
        }
    }
    Ok(gpus)
}

fn amd_smi_gpus(text: &str) -> Option<Gpus> {
    // ROCm 7 wraps the array that ROCm 6 prints bare.
    let entries = |json: &Value| {
        let entries = json.get("gpu_data").unwrap_or(json).as_array()?.iter();
        let records = entries.map(Record::from_json);
        parse::non_empty(records.filter(|entry| entry.raw("gpu").is_some()).collect())
    };
    let records = parse::json(text, entries)
        .unwrap_or_else(|| parse::blocks(text, |line| line.starts_with("GPU:")));
    let gpu = |record: &Record| {
        let sizes = ["vram.size.value", "vram.size", "vram.vram_size_mb"];
        let gpu = Gpu {
            node: record.index("node_id"),
            address: record.address("bdf").or_else(|| record.address("bus.bdf")),
            // amd-smi's dashed UUID is not the one that the runtime takes.
            unique_id: None,
            name: record.text("asic.market_name").map(str::to_owned),
            arch: target(record.text("asic.target_graphics_version")),
            memory_mib: sizes.iter().find_map(|size| record.mib(size)),
        };
        Some((record.index("gpu")?, gpu))
    };
    collect(records.iter().filter_map(gpu))
}

fn rocm_smi(tool: &Tool) -> Result<Gpus, Error> {
    let commands = [
        "--showproductname --showmeminfo vram --showuniqueid --showbus --json",
        "--showproductname --showmeminfo vram --showuniqueid --csv",
        "--showid",
    ];
    tool.ask(&commands, |_, output| {
        let text = &output.stdout;
        parse::json(text, json_cards)
            .or_else(|| csv_cards(text))
            .or_else(|| text_cards(text))
    })
}

fn json_cards(json: &Value) -> Option<Gpus> {
    let cards = json
        .as_object()?
        .iter()
        .filter_map(|(key, fields)| Some((card_index(key)?, card(&Record::from_json(fields)))));
    collect(cards)
}

fn csv_cards(text: &str) -> Option<Gpus> {
    let mut lines = text.lines().skip_while(|line| !line.starts_with("device,"));
    let names: Vec<&str> = lines.next()?.split(',').collect();
    let cards = lines.filter_map(|line| {
        // The tool does not quote the comma in its maker's name.
        let line = line.replace(", Inc", " Inc");
        let cells: Vec<&str> = line.split(',').collect();
        Some((card_index(cells[0])?, card(&Record::zip(&names, &cells))))
    });
    collect(cards)
}

/// Lines of `GPU[<n>] : <name>: <value>`, several for each GPU.
fn text_cards(text: &str) -> Option<Gpus> {
    fn split(line: &str) -> Option<(u32, &str, &str)> {
        let (index, rest) = line.trim().strip_prefix("GPU[")?.split_once(']')?;
        let (name, value) = rest.split_once(':')?.1.split_once(':')?;
        Some((parse::digits(index)?, name, value))
    }
    let mut records: BTreeMap<u32, Record> = BTreeMap::new();
    for (index, name, value) in text.lines().filter_map(split) {
        records.entry(index).or_default().add(name, value);
    }
    collect(records.iter().map(|(index, record)| (*index, card(record))))
}

fn card_index(key: &str) -> Option<u32> {
    parse::digits(key.strip_prefix("card")?)
}

fn card(record: &Record) -> Gpu {
    let name = record.text("card series").or(record.text("device name"));
    Gpu {
        node: record.index("node id"),
        address: record.address("pci bus"),
        unique_id: record.integer("unique id"),
        name: name.map(str::to_owned),
        arch: target(record.text("gfx version")),
        memory_mib: record
            .integer("vram total memory (b)")
            .map(|bytes| bytes >> 20),
    }
}

fn target(text: Option<&str>) -> Option<String> {
    let is_target =
        |text: &&str| text.starts_with("gfx") && text.bytes().all(|b| b.is_ascii_alphanumeric());
    text.filter(is_target).map(str::to_owned)
}

fn collect(gpus: impl Iterator<Item = (u32, Gpu)>) -> Option<Gpus> {
    Some(gpus.collect::<Gpus>()).filter(|gpus| !gpus.is_empty())
}
