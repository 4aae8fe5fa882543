//! `nvidia-smi`: its CSV query, its plain listing, and the two reports that size MIG slices.

use std::cell::Cell;
use std::collections::BTreeMap;

use accelrun_sys::command::Output;

use super::gpu::{Gpu, Listing, Slice};
use crate::error::quote;
use crate::machine::Machine;
use crate::parse::{self, Record};
use crate::tool::Tool;
use crate::{Error, mask};

pub const NAME: &str = "nvidia-smi";
pub const WSL: &str = "usr/lib/wsl/lib";

/// The queries to try. Each asks for fewer fields than the one before, since a driver refuses a
/// query with a field that it lacks.
const QUERIES: [&str; 3] = [
    "--query-gpu=index,uuid,name,pci.bus_id,memory.total,memory.used,compute_cap,compute_mode,\
     mig.mode.current,driver_version --format=csv,noheader,nounits",
    "--query-gpu=index,uuid,name,pci.bus_id,memory.total,memory.used,compute_mode \
     --format=csv,noheader,nounits",
    "--query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits",
];
const LIST: &str = "-L";
const NO_DEVICES: &str = "No devices were found";
const NO_MEMORY: [&str; 2] = ["[N/A]", "[Not Supported]"];
const LOST: &str = "Unable to determine the device handle for";

/// A profile's name rounds its memory up: `1g.18gb` has 16384 MiB, or 910 MiB for each "gb".
const MIN_MIB_PER_PROFILE_GB: u64 = 900;

pub fn find(machine: &Machine) -> Option<Tool<'_>> {
    Tool::find(machine, NAME, &[WSL])
}

pub fn list(tool: &Tool) -> Result<Listing, Error> {
    let commands = [&QUERIES[..], &[LIST]].concat();
    let no_devices = Cell::new(false);
    let answer = tool.ask(&commands, |command, output| {
        no_devices.set(no_devices.get() || output.words().contains(NO_DEVICES));
        Some((command.to_owned(), read(command, output)?))
    });
    let (command, mut listing) = answer.map_err(|error| error.with_no_devices(no_devices.get()))?;
    let may_be_sliced = |gpu: &Gpu| gpu.fault.is_none() && gpu.mig != Some(false);
    if command != LIST && listing.gpus.iter().any(may_be_sliced) {
        match tool.ask(&[LIST], read) {
            Ok(plain) => {
                for sliced in plain.gpus {
                    let mut gpus = listing.gpus.iter_mut();
                    if let Some(gpu) = gpus.find(|gpu| gpu.index == sliced.index) {
                        gpu.slices = sliced.slices;
                    }
                }
            }
            Err(error) if listing.gpus.iter().any(|gpu| gpu.mig == Some(true)) => {
                return Err(error);
            }
            Err(_) => {}
        }
    }
    if listing.gpus.iter().any(|gpu| !gpu.slices.is_empty()) {
        size_slices(tool, &mut listing);
    }
    Ok(listing)
}

/// The MiB in use, by device id. The tool gives no figure for a slice.
pub fn used_memory(machine: &Machine) -> BTreeMap<String, u64> {
    let listing = find(machine).and_then(|tool| tool.ask(&QUERIES[..2], read).ok());
    let gpus = listing.into_iter().flat_map(|listing| listing.gpus);
    gpus.filter_map(|gpu| Some((gpu.id(), gpu.used_mib?)))
        .collect()
}

fn read(command: &str, output: &Output) -> Option<Listing> {
    let gpus = match command.strip_prefix("--query-gpu=") {
        Some(rest) => {
            let fields: Vec<&str> = rest.split(' ').next()?.split(',').collect();
            let rows = parse::csv(&output.stdout, &fields);
            rows.iter().filter_map(queried).collect()
        }
        None => listed(&output.stdout),
    };
    let mut listing = Listing {
        gpus,
        ..Listing::default()
    };
    let answers = |gpu: &Gpu| gpu.uuid.is_some() || gpu.fault.is_none();
    if !listing.gpus.iter().any(answers) {
        return None;
    }
    let lines = output.stdout.lines().chain(output.stderr.lines());
    for line in lines.filter(|line| line.contains(LOST)) {
        add_lost(&mut listing, line.trim());
    }
    if !output.succeeded() && listing.faulty.is_empty() {
        let explained = listing.gpus.iter().any(|gpu| gpu.fault.is_some());
        let (ending, words) = (output.describe_exit(), quote(&output.words()));
        let problem = format!("{NAME} listed GPUs but {ending}: {words}");
        listing.problems.extend((!explained).then_some(problem));
    }
    Some(listing)
}

/// Adds the lost GPU that an error line reports, so that it keeps its index. Newer drivers write
/// `GPU2: <address>`. Older ones give only the address, and the index is then a gap among the
/// others.
fn add_lost(listing: &mut Listing, line: &str) {
    let named = line.split_once("for GPU").map(|(_, rest)| rest);
    let index = named.and_then(|rest| parse::digits(rest.split_once(": ")?.0));
    let is_free = |index: &u32| listing.gpus.iter().all(|gpu| gpu.index != *index);
    let last = listing.gpus.iter().map(|gpu| gpu.index).max();
    let gap = || (0..last.unwrap_or(0)).find(is_free);
    let fault = Some(quote(line));
    if listing.gpus.iter().any(|gpu| gpu.fault == fault) {
        return;
    }
    match index.or_else(gap).filter(is_free) {
        Some(index) => listing.gpus.push(Gpu::faulty(index, quote(line))),
        None => listing
            .faulty
            .push(format!("a GPU is lost: {}", quote(line))),
    }
}

fn queried(row: &Record) -> Option<Gpu> {
    let uuid = row.text("uuid");
    // A full line of the right width may still be a warning or the answer to another query.
    if uuid.is_some_and(|uuid| uuid.contains(' ')) {
        return None;
    }
    let arch = row.text("compute_cap").map(str::to_owned);
    let mut gpu = Gpu {
        uuid: uuid.filter(|uuid| *uuid != "ERR!").map(str::to_owned),
        address: row.address("pci.bus_id"),
        memory_mib: row.mib("memory.total"),
        used_mib: row.mib("memory.used"),
        is_unified: (row.raw("memory.total")).is_some_and(|total| NO_MEMORY.contains(&total)),
        arch: arch.filter(|arch| arch.split('.').all(|part| parse::digits(part).is_some())),
        mig: row.raw("mig.mode.current").map(|mode| mode == "Enabled"),
        ..Gpu::new(row.index("index")?, row.text("name"))
    };
    match row.text("compute_mode") {
        Some("Prohibited") => gpu.prohibit(),
        Some(mode) => gpu.exclusive = mode.starts_with("Exclusive"),
        None => {}
    }
    let faults = ["GPU is lost", "Unknown Error", "requires reset", "ERR!"];
    let values = ["uuid", "name", "memory.total", "memory.used"].map(|field| row.raw(field));
    let mut values = values.into_iter().flatten();
    if let Some(value) = values.find(|value| faults.iter().any(|fault| value.contains(fault))) {
        gpu.fault = Some(format!("{NAME} says {}", quote(value)));
    }
    Some(gpu)
}

/// Parses `nvidia-smi -L`: lines of `GPU 0: <name> (UUID: <uuid>)`, each followed by its slices as
/// `MIG <profile> Device 0: (UUID: <uuid>)`.
fn listed(text: &str) -> Vec<Gpu> {
    let mut gpus: Vec<Gpu> = Vec::new();
    for line in text.lines() {
        let Some((label, name, uuid)) = split_listed(line) else {
            continue;
        };
        let words: Vec<&str> = label.split_whitespace().collect();
        let Some(number) = words.last().and_then(|word| parse::digits(word)) else {
            continue;
        };
        match (&words[..], gpus.last_mut()) {
            (["GPU", _], _) => gpus.push(Gpu {
                uuid: parse::known(uuid).map(str::to_owned),
                ..Gpu::new(number, parse::known(name))
            }),
            (["MIG", profile, "Device", _], Some(gpu)) if mask::is_name(uuid) => {
                gpu.slices.push(Slice {
                    number,
                    uuid: uuid.to_owned(),
                    name: format!("{} MIG {profile}", gpu.name),
                    ..Slice::default()
                });
            }
            _ => {}
        }
    }
    gpus
}

fn split_listed(line: &str) -> Option<(&str, &str, &str)> {
    let (start, uuid) = line.trim().strip_suffix(')')?.rsplit_once("(UUID:")?;
    let (label, name) = start.split_once(':')?;
    Some((label, name, uuid.trim()))
}

/// Each slice's MiB and GPU instance, by GPU index and slice number.
type Sizes = BTreeMap<(u32, u32), (u64, Option<u32>)>;

fn size_slices(tool: &Tool, listing: &mut Listing) {
    let sizes = tool
        .optional("", sizes_in_table)
        .or_else(|| tool.optional("-q -x", |xml| sizes_in_xml(xml, &listing.gpus)))
        .unwrap_or_default();
    let mut estimated = false;
    for gpu in &mut listing.gpus {
        for slice in &mut gpu.slices {
            if let Some(&(mib, instance)) = sizes.get(&(gpu.index, slice.number)) {
                (slice.memory_mib, slice.gpu_instance) = (Some(mib), instance);
            } else {
                let gb = slice.name.rsplit_once("g.").map(|(_, gb)| gb);
                let gb = gb.and_then(parse::leading_digits);
                slice.memory_mib = gb.map(|gb| u64::from(gb) * MIN_MIB_PER_PROFILE_GB);
                estimated = true;
            }
        }
    }
    if estimated {
        listing.notes.push(format!(
            "{NAME} gave no sizes for MIG slices, so theirs are low estimates from their profiles"
        ));
    }
}

/// Parses the slices' rows of the default table: `| <gpu> <instance> <compute> <slice> | <used> /
/// <total> | ...`.
fn sizes_in_table(text: &str) -> Option<Sizes> {
    let row = |cells: Vec<&str>| {
        let numbers = cells.first()?.split_whitespace().map(parse::digits);
        let [gpu, instance, _, slice] = numbers.collect::<Option<Vec<_>>>()?[..] else {
            return None;
        };
        let total = parse::mib(cells.get(1)?.split_once('/')?.1)?;
        Some(((gpu, slice), (total, Some(instance))))
    };
    let sizes: Sizes = text
        .lines()
        .filter_map(parse::boxed)
        .filter_map(row)
        .collect();
    (!sizes.is_empty()).then_some(sizes)
}

fn sizes_in_xml(text: &str, gpus: &[Gpu]) -> Option<Sizes> {
    use roxmltree::{Document, Node};

    fn at<'a>(node: Node<'a, '_>, path: &[&str]) -> Option<&'a str> {
        let leaf = path.iter().try_fold(node, |node, name| {
            node.children().find(|child| child.has_tag_name(*name))
        });
        leaf?.text().map(str::trim)
    }

    // Starting here skips warnings, and a DTD that names a file which is not installed.
    let start = text.find("<nvidia_smi_log")?;
    let document = Document::parse(&text[start..]).ok()?;
    let size = |slice: Node| {
        let parent = slice.ancestors().find(|node| node.has_tag_name("gpu"))?;
        let uuid = at(parent, &["uuid"])?;
        let gpu = gpus.iter().find(|gpu| gpu.uuid.as_deref() == Some(uuid))?;
        let number = parse::digits(at(slice, &["index"])?)?;
        let total = parse::mib(at(slice, &["fb_memory_usage", "total"])?)?;
        let instance = at(slice, &["gpu_instance_id"]).and_then(parse::digits);
        Some(((gpu.index, number), (total, instance)))
    };
    let slices = document
        .descendants()
        .filter(|node| node.has_tag_name("mig_device"));
    Some(slices.filter_map(size).collect())
}
