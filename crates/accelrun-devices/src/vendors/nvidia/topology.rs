//! NVIDIA's capabilities: `nvlink`, `p2p` and `multicast`. MIG slices have none of them.

use accelrun_core::model::device::{Device, Pool};

use super::gpu::TOOL_INDEX;
use super::queries::{self, Query};
use super::{cuda, smi};
use crate::backend::Details;
use crate::links::Links;
use crate::machine::Machine;
use crate::parse;

/// A Hopper GPU has 18 links, so only a switch lets it give them all to each of several peers.
const ALL_LINKS: u32 = 18;

pub fn probe(machine: &Machine, pool: &mut Pool) {
    let nvlink = queries::links(machine, &Query::NvLinks);
    if queries::has_failed(machine) {
        return;
    }
    let printed = std::cell::LazyCell::new(|| {
        let matrix = smi::find(machine).and_then(|tool| tool.optional("topo -m", bonds));
        matrix.unwrap_or_default()
    });
    let at_least = |min_width| -> Links {
        let wide = printed.iter().filter(|(_, _, width)| *width >= min_width);
        wide.map(|&(a, b, _)| (a, b)).collect()
    };
    let nvlink = nvlink.unwrap_or_else(|| at_least(1));
    nvlink.mark("nvlink", TOOL_INDEX, &mut pool.devices);
    // A PCIe path does not imply peer access, so without NVML only NVLink vouches for it.
    let p2p = queries::links(machine, &Query::PeerAccess);
    let p2p = p2p.as_ref().unwrap_or(&nvlink);
    p2p.mark("p2p", TOOL_INDEX, &mut pool.devices);

    let answers = cuda::ask(machine, &mut pool.problems);
    let mut guessed = false;
    for device in &mut pool.devices {
        let multicast = match &answers {
            Some(gpus) => gpus
                .iter()
                .any(|gpu| gpu.uuid == device.id && gpu.multicast),
            None => is_switched_hopper(machine, device, || at_least(ALL_LINKS)),
        };
        if multicast && !device.solitary {
            device.capabilities.insert("multicast".to_owned());
            guessed = answers.is_none();
        }
    }
    if guessed {
        let note = "libcuda gave no answer, so multicast is a guess from the arch and the links";
        pool.notes.push(note.to_owned());
    }
}

fn is_switched_hopper(machine: &Machine, device: &Device, full_links: impl Fn() -> Links) -> bool {
    let major = device.arch.as_deref().and_then(parse::leading_digits);
    let has_full_peers = |index| full_links().peers(index) > 1;
    major >= Some(9)
        && device.capabilities.contains("nvlink")
        && (machine.path("dev/nvidia-nvswitch0").exists()
            || device.number(TOOL_INDEX).is_some_and(has_full_peers))
}

/// Parses `topo -m` into `(gpu, peer, n)` for each pair that `NV<n>` joins.
fn bonds(text: &str) -> Option<Vec<(u32, u32, u32)>> {
    let gpu = |word: &str| parse::digits(word.strip_prefix("GPU")?);
    let mut rows = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| words.first().copied().and_then(gpu).is_some());
    // The header starts with a GPU too, and its GPU columns come first.
    let columns: Vec<u32> = rows.next()?.into_iter().map_while(gpu).collect();
    let mut found = Vec::new();
    for row in rows {
        for (&peer, cell) in columns.iter().zip(&row[1..]) {
            if let Some(width) = cell.strip_prefix("NV").and_then(parse::digits) {
                found.push((gpu(row[0])?, peer, width));
            }
        }
    }
    Some(found)
}
