//! `CUDA_VISIBLE_DEVICES` as NVIDIA's driver reads it.

use std::collections::BTreeSet;

use accelrun_core::model::device::{Device, Pool};
use accelrun_core::model::env::{Env, Placement};

use super::cuda::{self, VISIBLE};
use super::gpu::{DENIED, PARENT, PARENT_INDEX, UNKNOWN_UUID, UNRELIABLE_INDEX};
use crate::backend::{Details, Inventory};
use crate::error::quote;
use crate::machine::Machine;
use crate::mask::{self, MaskReader};
use crate::parse;

pub const ORDER: &str = "CUDA_DEVICE_ORDER";
const BY_ADDRESS: &str = "PCI_BUS_ID";
const INJECTED: &str = "NVIDIA_VISIBLE_DEVICES";

/// The detail that holds a GPU's index in CUDA's default order, if libcuda had to be asked for it.
const DEFAULT_INDEX: &str = "cuda_index";

pub fn read(reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
    let mut visible = match reader.mask(VISIBLE) {
        Some(value) => listed(reader, value, devices),
        None => (0..devices.len()).collect(),
    };
    if let Some(granted) = granted_to_container(reader, devices) {
        visible.retain(|position| granted.contains(position));
    }
    mask::pick(devices, visible)
}

pub fn write(env: &Env, pool: &Pool, chosen: &[&Device]) -> Placement {
    let mut placement = mask::listing(VISIBLE, chosen);
    // Indices suit the most software. But one list cannot mix them with UUIDs, under MPS they
    // count the daemon's GPUs, and beside a faulty GPU they may be off by one.
    let has_uuid = chosen.iter().any(|device| mask::index(device).is_none());
    let under_mps = env.non_empty("CUDA_MPS_PIPE_DIRECTORY").is_some() && !pool.simulated;
    let all_have_uuids = chosen.iter().all(|device| is_uuid(&device.id));
    let has_unreliable_index = !pool.simulated
        && chosen
            .iter()
            .any(|it| it.detail(UNRELIABLE_INDEX).is_some());
    if has_uuid || ((under_mps || has_unreliable_index) && all_have_uuids) {
        let names = chosen.iter().map(|device| match mask::index(device) {
            Some(_) => &device.id,
            None => &device.selector,
        });
        placement.env.set(VISIBLE, mask::join(names));
    }
    if !chosen.is_empty() {
        placement.env.set(ORDER, BY_ADDRESS);
    }
    placement
}

/// Records each GPU's index in CUDA's default order, if that matters. CUDA puts the fastest GPU
/// first, so on a host with mixed models only CUDA knows what an inherited index means.
pub fn learn_cuda_order(machine: &Machine, inventory: &mut Inventory) {
    let (env, devices) = (machine.env(), &mut inventory.devices);
    let working = devices
        .iter()
        .filter(|d| !inventory.unusable.contains(&d.id));
    let whole = working.filter(|device| !device.solitary);
    let models: BTreeSet<&str> = whole.map(|device| device.name.as_str()).collect();
    let has_indices = env.get(VISIBLE).and_then(index).is_some();
    if models.len() < 2 || !has_indices || env.get(ORDER) == Some(BY_ADDRESS) {
        return;
    }
    let order = cuda::ask(machine, &mut inventory.problems).unwrap_or_default();
    let cuda_index = |device: &Device| order.iter().position(|gpu| gpu.uuid == device.id);
    match devices.iter().map(cuda_index).collect::<Option<Vec<_>>>() {
        Some(cuda_indices) => {
            for (device, cuda_index) in devices.iter_mut().zip(cuda_indices) {
                device.set_detail(DEFAULT_INDEX, cuda_index);
            }
        }
        None => inventory.notes.push(format!(
            "the GPUs differ and {ORDER} is not {BY_ADDRESS}, so CUDA may not number them in PCI \
             order, as {VISIBLE} was read here; set that order, or list UUIDs"
        )),
    }
}

fn listed(reader: &mut MaskReader, value: &str, devices: &[Device]) -> Vec<usize> {
    let by_index = index(value).is_some();
    let by_address = reader.env.get(ORDER) == Some(BY_ADDRESS);
    let is_denied = |device: &&Device| device.detail(DENIED).is_some();
    let denied: Vec<u32> = (devices.iter().filter(is_denied))
        .filter_map(mask::index)
        .collect();
    let in_address_order = |device: &Device| {
        let index = mask::index(device).or(device.number(PARENT_INDEX))?;
        let skipped = denied.iter().filter(|&&other| other < index).count();
        (!denied.contains(&index)).then(|| index - skipped as u32)
    };
    let numbers: Vec<Option<u32>> = devices
        .iter()
        .map(|device| {
            let learnt = device.number(DEFAULT_INDEX).filter(|_| !by_address);
            learnt.or(in_address_order(device))
        })
        .collect();
    let (mut visible, mut seen) = (Vec::new(), BTreeSet::new());
    let mut without_uuid = devices
        .iter()
        .filter(|it| it.detail(UNKNOWN_UUID).is_some());
    for token in value.split(',') {
        let named = match (index(token), by_index) {
            (Some(index), true) => positions(devices, |at| numbers[at] == Some(index)),
            (None, false) => by_name(token, devices),
            _ => Vec::new(),
        };
        if named.is_empty() && !by_index && is_uuid(token) && without_uuid.next().is_some() {
            reader.remark(format!("{} is taken to be a lost GPU", quote(token)));
            continue;
        }
        if named.is_empty() {
            let why = if (by_index && is_uuid(token)) || (!by_index && index(token).is_some()) {
                "mixes indices with UUIDs"
            } else {
                "does not name one device"
            };
            reader.ends_at(VISIBLE, token, why);
            break;
        }
        if !named.iter().all(|position| seen.insert(*position)) {
            let token = quote(token);
            reader.remark(format!(
                "CUDA refuses a list that repeats a device, as {token} does"
            ));
            return Vec::new();
        }
        visible.extend(named);
    }
    visible
}

/// Parses an index as the driver does, like C's `strtol`: blanks, a sign, digits, and then
/// anything.
fn index(token: &str) -> Option<u32> {
    let token = token.trim_ascii_start();
    parse::leading_digits(token.strip_prefix('+').unwrap_or(token))
}

fn is_uuid(token: &str) -> bool {
    token.starts_with("GPU-") || token.starts_with("MIG-")
}

/// The positions of the devices that a UUID, or a unique prefix of one, names. The UUID of a GPU
/// with MIG names all its slices.
fn by_name(token: &str, devices: &[Device]) -> Vec<usize> {
    let exact = devices.iter().position(|device| device.selector == token);
    if let Some(position) = exact.or_else(|| devices.iter().position(|device| device.id == token)) {
        return vec![position];
    }
    if !is_uuid(token) || token.len() == "GPU-".len() {
        return Vec::new();
    }
    let starts = |uuid: &&str| {
        let start = uuid.get(..token.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(token))
    };
    let matched = |device| names(device).find(starts);
    let uuids: BTreeSet<&str> = devices.iter().filter_map(matched).collect();
    positions(devices, |at| {
        uuids.len() == 1 && matched(&devices[at]).is_some()
    })
}

fn names(device: &Device) -> impl Iterator<Item = &str> {
    let own = [device.id.as_str(), device.selector.as_str()];
    own.into_iter().chain(device.detail(PARENT))
}

fn positions(devices: &[Device], wanted: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..devices.len()).filter(|&at| wanted(at)).collect()
}

/// The devices that `NVIDIA_VISIBLE_DEVICES` grants, if the container sees more than those, as a
/// privileged one does. Only UUIDs can show that: the variable's indices are the host's, and the
/// container runtime has applied them already.
fn granted_to_container(reader: &mut MaskReader, devices: &[Device]) -> Option<BTreeSet<usize>> {
    let tokens = reader.env.get(INJECTED)?.split(',').map(str::trim);
    if !tokens.clone().all(is_uuid) {
        return None;
    }
    let granted: BTreeSet<usize> = tokens.flat_map(|token| by_name(token, devices)).collect();
    if granted.is_empty() || granted.len() == devices.len() {
        return None;
    }
    reader.mask(INJECTED);
    reader.remark(format!(
        "this container sees more GPUs than {INJECTED} grants it, as a privileged one does"
    ));
    Some(granted)
}
