//! Distributes units of tests over shards, so that the shards are of equal size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use xxhash_rust::xxh3::xxh3_64;

/// Tests that stay together: a group, or all that have one id.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    /// The lowest of the unit's test ids. A group's number would depend on the order of collection.
    pub name: &'a str,
    pub weight: u64,
    /// The shared fixtures of the test that gives the unit its name.
    pub fixtures: &'a [usize],
}

pub fn heaviest_first(units: &[Unit]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..units.len()).collect();
    order.sort_by_cached_key(|&number| {
        let Unit { name, weight, .. } = units[number];
        (Reverse(weight), xxh3_64(name.as_bytes()), name)
    });
    order
}

/// Assigns each unit to the shard that has the least work so far.
pub fn by_time<'a>(units: impl Iterator<Item = &'a Unit<'a>>, count: usize) -> Vec<usize> {
    let mut loads: BinaryHeap<_> = (0..count).map(|shard| Reverse((0u64, shard))).collect();
    let assign = |unit: &Unit| {
        let mut lightest = loads.peek_mut().expect("at least one shard");
        lightest.0.0 = lightest.0.0.saturating_add(unit.weight);
        lightest.0.1
    };
    units.map(assign).collect()
}

/// Assigns each unit to the shard that its name hashes to, or to the next with room. So the shards
/// are of equal size, and a new test moves few others.
pub fn by_name<'a>(
    units: impl Iterator<Item = &'a Unit<'a>>,
    count: usize,
    room: u64,
) -> Vec<usize> {
    let mut loads = vec![0; count];
    let assign = |unit: &Unit| {
        let home = (xxh3_64(unit.name.as_bytes()) % count as u64) as usize;
        let round = || (home..count).chain(0..home);
        let shard = round()
            .find(|&shard| loads[shard] + unit.weight <= room)
            .or_else(|| round().min_by_key(|&shard| loads[shard]))
            .unwrap_or(home);
        loads[shard] += unit.weight;
        shard
    };
    units.map(assign).collect()
}
