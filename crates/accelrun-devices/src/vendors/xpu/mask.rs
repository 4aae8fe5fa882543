//! Intel's two masks in a row: Level Zero's affinity mask, and then SYCL's selector.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::Device;
use accelrun_core::model::env::{Env, Placement};

use super::tiles::{ASSUMED_HIERARCHY, TILES, tile};
use crate::backend::Details;
use crate::error::quote;
use crate::mask::{self, MaskReader, NO_DEVICE};
use crate::parse;

pub const AFFINITY: &str = "ZE_AFFINITY_MASK";
pub const SELECTOR: &str = "ONEAPI_DEVICE_SELECTOR";
pub const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
pub const COMPOSITE: &str = "COMPOSITE";
pub const FLAT: &str = "FLAT";

const LEVEL_ZERO: &str = "level_zero";
const OPENCL: &str = "opencl";

/// The hierarchy that the environment sets. The runtime ignores any other value or letter case.
pub fn inherited_hierarchy(env: &Env) -> Option<&str> {
    let known = |value: &&str| [COMPOSITE, FLAT, "COMBINED"].contains(value);
    env.get(HIERARCHY).filter(known)
}

fn hierarchy<'a>(env: &'a Env, device: &'a Device) -> &'a str {
    let of_tile = device.selector.contains('.').then_some(COMPOSITE);
    let known = of_tile.or(device.detail(ASSUMED_HIERARCHY));
    known.or(inherited_hierarchy(env)).unwrap_or(FLAT)
}

pub fn read(reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
    let mut visible = devices.to_vec();
    match reader.env.get(AFFINITY) {
        None => {}
        Some(value @ ("" | "default")) => {
            reader.remark(format!("{AFFINITY}={} hides nothing", quote(value)));
        }
        Some(value) => {
            reader.mask(AFFINITY);
            visible = by_affinity(reader, value, devices);
        }
    }
    if let Some(value) = reader.mask(SELECTOR) {
        let admitted = |at| [LEVEL_ZERO, OPENCL].iter().any(|b| admits(value, b, at));
        visible = mask::pick(&visible, (0..visible.len()).filter(|at| admitted(*at)));
        if visible.is_empty() {
            reader.remark(format!(
                "{SELECTOR} takes terms such as {LEVEL_ZERO}:0, and counts from 0 among the \
                 devices that {AFFINITY} leaves"
            ));
        }
    }
    visible
}

pub fn write(env: &Env, chosen: &[&Device]) -> Placement {
    let mut placement = mask::listing(AFFINITY, chosen);
    let Some(first) = chosen.first() else {
        // An empty mask hides nothing, but an index that is out of range is skipped.
        placement.env.set(AFFINITY, NO_DEVICE.to_string());
        return placement;
    };
    placement.env.set(HIERARCHY, hierarchy(env, first));
    if let Some(inherited) = env.get(SELECTOR) {
        // The inherited selector's indices refer to the inherited mask's devices, so renumber them.
        let only_opencl = inherited
            .split_terminator(';')
            .all(|term| term.starts_with(OPENCL));
        let selector = if only_opencl {
            format!("{OPENCL}:gpu")
        } else {
            format!("{LEVEL_ZERO}:{}", mask::join(0..chosen.len()))
        };
        placement.env.set(SELECTOR, selector);
    }
    placement
}

/// Applies `ZE_AFFINITY_MASK`. The order of its entries has no effect, and those that name no
/// device are skipped.
fn by_affinity(reader: &mut MaskReader, value: &str, devices: &[Device]) -> Vec<Device> {
    let number = |text: &str| parse::leading_digits(text.trim_start());
    // The named tiles of each index. `None` stands for the whole device.
    let mut named: BTreeMap<u32, BTreeSet<Option<u32>>> = BTreeMap::new();
    for entry in value.split(',') {
        let parts: Option<Vec<u32>> = entry.split('.').map(number).collect();
        if let Some([index, rest @ ..]) = parts.as_deref() {
            named
                .entry(*index)
                .or_default()
                .insert(rest.first().copied());
        }
    }
    let (mut visible, mut skipped_tiles) = (Vec::new(), false);
    for device in devices {
        let order = mask::selector_order(device);
        let Some(parts) = order[0].and_then(|index| named.get(&index)) else {
            continue;
        };
        if parts.contains(&None) || order.get(1).is_some_and(|own| parts.contains(own)) {
            visible.push(device.clone());
        } else if hierarchy(reader.env, device) != COMPOSITE {
            skipped_tiles = true;
        } else if order.len() == 1 {
            visible.extend(some_tiles(device, parts.iter().flatten().copied()));
        }
    }
    if skipped_tiles {
        reader.remark(format!(
            "card.tile entries count only under {HIERARCHY}={COMPOSITE}"
        ));
    }
    visible
}

/// The named tiles of a card as devices, or the card itself if all its tiles are named.
fn some_tiles(card: &Device, numbers: impl Iterator<Item = u32>) -> Vec<Device> {
    let count = card.number(TILES);
    let tiles: Vec<Device> = numbers
        .filter(|number| count.is_none_or(|count| *number < count))
        .map(|number| tile(card, number, format!("{}.{number}", card.selector)))
        .collect();
    if count == Some(tiles.len() as u32) {
        return vec![card.clone()];
    }
    tiles
}

/// Whether a selector gives SYCL the device at `position` through `backend`.
fn admits(selector: &str, backend: &str, position: usize) -> bool {
    let (mut accepted, mut only_rejects) = (false, true);
    for term in selector.to_ascii_lowercase().split_terminator(';') {
        let Some((name, entries)) = term.split_once(':') else {
            return false;
        };
        let rejects = name.starts_with('!');
        let applies = [backend, "*"].contains(&name.trim_start_matches('!'));
        let names = |entry: &str| {
            let (device, part) = entry.split_once('.').unwrap_or((entry, "*"));
            let is_device = matches!(device, "*" | "gpu") || device.parse() == Ok(position);
            // A term for one tile cannot grant the whole device, but can forbid it.
            is_device && (part == "*" || rejects)
        };
        let matches = applies && entries.split(',').any(names);
        if matches && rejects {
            return false;
        }
        accepted |= matches;
        only_rejects &= rejects;
    }
    accepted || (only_rejects && !selector.is_empty())
}
