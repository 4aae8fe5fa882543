//! How much of a device's memory can be booked.

use crate::model::device::{Device, Pool};

/// The key in [`Device::details`] for the memory that the driver keeps for itself.
pub const RESERVED_MIB: &str = "reserved_mib";

/// The memory that processes can have, where that is known.
pub fn usable_mib(device: &Device) -> Option<u64> {
    let reserved = device.details.get(RESERVED_MIB);
    let reserved = reserved.and_then(|mib| mib.parse().ok()).unwrap_or(0);
    Some(device.memory_mib?.saturating_sub(reserved))
}

/// How much of a device can be booked, where that is known.
pub(super) fn room(pool: &Pool, device: &Device) -> Option<u64> {
    let room = pool.room_mib(device)?;
    Some(usable_mib(device).map_or(room, |usable| usable.min(room)))
}

/// The memory that a desktop may hold: a tenth of the device, from 1 to 4 GiB, and at most a
/// quarter of a small one. Where a device admits one process, any context at all is in the way.
pub(super) fn standing_use(device: &Device, capacity: u64) -> u64 {
    if device.exclusive {
        64
    } else {
        (capacity / 10).clamp(1024, 4096).min(capacity / 4)
    }
}
