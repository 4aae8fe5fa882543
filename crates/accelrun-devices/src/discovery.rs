//! From a host to its pool: ask the vendors, choose one, and apply the inherited masks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::size::MAX_MIB;
use accelrun_core::text::{count, printable};

use crate::backend::{Details, HostScan, Inventory, clean_id};
use crate::mask::MaskReader;
use crate::vendors::{BACKENDS, backend};
use crate::{Error, Host, rdma};

/// The devices that the host's environment leaves, in the order that its runtime numbers them.
///
/// With no `vendor`, the pool is that of the vendor with the most device memory, or else the CPUs.
/// A `vendor` that the host lacks gives a pool with no devices and a problem that says so.
pub fn discover(host: &Host, vendor: Option<Vendor>) -> Result<Pool, Error> {
    let (found, inventory) = match (&host.rig, vendor) {
        (Some(rig), _) => (rig.vendor, rig.inventory(vendor)?),
        (None, Some(vendor)) => (vendor, discover_named(host, vendor)?),
        (None, None) => discover_largest(host)?,
    };
    let mut pool = apply_masks(host, found, inventory);
    pool.simulated = host.rig.is_some();
    pool.chosen = pool.simulated || vendor.is_some();
    if !pool.simulated {
        let shared = rdma::capabilities(&host.machine);
        for device in &mut pool.devices {
            device.capabilities.extend(shared.iter().cloned());
        }
    }
    let messages = [&mut pool.problems, &mut pool.faulty, &mut pool.notes];
    for message in messages.into_iter().flatten() {
        *message = printable(message);
    }
    Ok(pool)
}

fn inventory(scan: &HostScan, vendor: Vendor) -> Result<Inventory, Error> {
    let backend = backend(vendor);
    let mut inventory = backend.discover(scan).map_err(|error| error.of(vendor))?;
    let mut ids = BTreeSet::new();
    for device in &mut inventory.devices {
        let unusable = inventory.unusable.contains(&device.id);
        device.id = clean_id(&device.id);
        while !ids.insert(device.id.clone()) {
            device.id = format!("{}-{}", device.id, ids.len());
        }
        if unusable {
            inventory.unusable.insert(device.id.clone());
        }
        device.name = printable(&device.name);
        if device.is_integrated() && device.memory_mib.is_none() {
            device.memory_mib = scan.machine.memory_mib();
        }
        device.memory_mib = device.memory_mib.filter(|mib| (1..=MAX_MIB).contains(mib));
        device.exclusive |= backend.exclusive();
    }
    Ok(inventory)
}

fn discover_named(host: &Host, vendor: Vendor) -> Result<Inventory, Error> {
    let mut found = inventory(&HostScan::new(&host.machine, true), vendor)?;
    if found.devices.is_empty() {
        let mut parts = vec![format!("this host has no {vendor} device")];
        parts.append(&mut found.notes);
        found.problems.push(parts.join(": "));
    }
    Ok(found)
}

/// Discovers every vendor, and picks the one with the most device memory. Masks are ignored here,
/// so that hiding one vendor's devices from a child does not hand it another vendor's.
fn discover_largest(host: &Host) -> Result<(Vendor, Inventory), Error> {
    let scan = HostScan::new(&host.machine, false);
    let (mut present, mut failures, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    let vendors = BACKENDS.iter().map(|backend| backend.vendor());
    for vendor in vendors.filter(|vendor| *vendor != Vendor::Cpu) {
        match inventory(&scan, vendor) {
            Ok(found) if found.devices.is_empty() => {
                notes.extend(found.notes.iter().map(|why| format!("no {vendor}: {why}")));
            }
            Ok(found) => present.push((vendor, found)),
            Err(error) => failures.push(error),
        }
    }
    present.sort_by_key(|(_, found)| Reverse(preference(&found.devices)));
    let has_discrete = present
        .first()
        .is_some_and(|(_, found)| !found.devices.iter().all(Details::is_integrated));
    if !has_discrete && !failures.is_empty() {
        // CPUs or an integrated GPU must not stand in for a card whose driver is broken.
        return Err(failures.swap_remove(0));
    }
    let mut present = present.into_iter();
    let (vendor, mut best) = match present.next() {
        Some(best) => best,
        None => (Vendor::Cpu, inventory(&scan, Vendor::Cpu)?),
    };
    best.problems.extend(failures.iter().map(Error::to_string));
    best.notes.extend(notes);
    best.notes.extend(present.map(|(other, found)| {
        let devices = count(found.devices.len(), &format!("{other} device"));
        format!("this host also has {devices}; ask for vendor {other} to use that pool")
    }));
    Ok((vendor, best))
}

/// The sort key that chooses among vendors: discrete devices first, then memory, then count.
fn preference(devices: &[Device]) -> (bool, u64, usize) {
    let discrete = || devices.iter().filter(|device| !device.is_integrated());
    let memory = discrete().filter_map(|device| device.memory_mib).sum();
    (discrete().next().is_some(), memory, devices.len())
}

fn apply_masks(host: &Host, vendor: Vendor, inventory: Inventory) -> Pool {
    let backend = backend(vendor);
    let mut reader = MaskReader::new(host.env());
    let mut pool = Pool::new(vendor, backend.read_mask(&mut reader, &inventory.devices));
    pool.grouping = backend.grouping();
    pool.problems = [&inventory.faulty[..], &inventory.problems].concat();
    pool.faulty = inventory.faulty;
    pool.notes = inventory.notes;

    let (total, left) = (inventory.devices.len(), pool.devices.len());
    let all = count(total, &format!("{vendor} device"));
    let masks = reader.masks();
    if total > 0 && left == 0 {
        let mut parts = vec![format!("{masks} leaves none of the {all}")];
        parts.extend(reader.remarks);
        pool.problems.push(parts.join(": "));
    } else if total > 0 {
        if left < total {
            let hidden = total - left;
            pool.notes
                .push(format!("{masks} hides {hidden} of the {all}"));
        }
        pool.notes.extend(reader.remarks);
    }

    let usable = |device: &Device| !inventory.unusable.contains(&device.id);
    pool.devices.retain(usable);
    leave_out_overlaps(&mut pool);
    if !pool.devices.iter().all(Details::is_integrated) {
        for device in pool.devices.iter().filter(|device| device.is_integrated()) {
            pool.notes.push(format!(
                "device {} ({}) is an integrated GPU; leave it out of {} to keep work off it",
                device.selector,
                device.name,
                backend.variables()[0]
            ));
        }
    }
    pool
}

/// Of two devices that share a part, keeps only the first. A run relies on its devices being
/// independent.
fn leave_out_overlaps(pool: &mut Pool) {
    let mut owners: BTreeMap<String, String> = BTreeMap::new();
    pool.devices.retain(|device| {
        if let Some(owner) = device.parts().find_map(|part| owners.get(part)) {
            let id = &device.id;
            pool.notes.push(format!(
                "{id} is left out: it shares its memory with {owner}"
            ));
            return false;
        }
        owners.extend(
            device
                .parts()
                .map(|part| (part.to_owned(), device.id.clone())),
        );
        true
    });
}
