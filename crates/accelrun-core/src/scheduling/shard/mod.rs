//! Splits a suite into shards. Every host must reach the same split alone, so it depends on
//! nothing but the set of ids, their groups, their fixtures and the given durations: not on their order.

pub mod auto;
mod balance;
mod clusters;

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::balance::{Unit, by_name, by_time, heaviest_first};
pub use self::clusters::Fixture;

pub const MAX_SHARDS: usize = 10_000;
/// What a test costs beyond its own time. It also spreads tests that take no time at all.
const OVERHEAD_MICROS: u64 = 1000;

/// Shard number `index` of `count`, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub fn is_valid(self) -> bool {
        (1..=self.count).contains(&self.index) && self.count <= MAX_SHARDS
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (index, count) = text.split_once('/')?;
            let (index, count) = (index.trim().parse().ok()?, count.trim().parse().ok()?);
            Some(Self { index, count }).filter(|shard| shard.is_valid())
        };
        parse().ok_or_else(|| {
            format!("write I/N, such as 2/4, with I from 1 to N and N up to {MAX_SHARDS}; or auto")
        })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// A shard, and the digests by which its siblings are known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    #[serde(flatten)]
    pub shard: Shard,
    /// A digest of the whole suite's test ids.
    pub suite: String,
    /// A digest of those ids, each with its shard.
    pub split: String,
}

/// A test, as far as shards depend on it.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    pub id: &'a str,
    pub group: Option<usize>,
    pub seconds: Option<f64>,
    /// The test's shared fixtures, as indices into the list of fixtures.
    pub fixtures: &'a [usize],
}

/// The shard of each item, from 0.
pub fn split(items: &[Item], fixtures: &[Fixture], count: usize) -> Vec<usize> {
    let micros = |item: &Item| {
        let seconds = item.seconds.filter(|s| (0.0..1e7).contains(s))?;
        Some((seconds * 1e6) as u64 + OVERHEAD_MICROS)
    };
    let known = items.iter().filter_map(micros);
    let (timed, sum) = known.fold((0, 0), |(n, sum), one| (n + 1, sum + u128::from(one)));
    let usual = sum.checked_div(timed).map_or(1, |mean| mean as u64);

    let mut numbers: HashMap<Result<usize, &str>, usize> = HashMap::new();
    let mut units: Vec<Unit> = Vec::new();
    let mut unit_of = Vec::with_capacity(items.len());
    for item in items {
        let number = *numbers.entry(item.group.ok_or(item.id)).or_insert_with(|| {
            units.push(Unit {
                name: item.id,
                weight: 0,
                fixtures: item.fixtures,
            });
            units.len() - 1
        });
        let unit = &mut units[number];
        if item.id < unit.name {
            (unit.name, unit.fixtures) = (item.id, item.fixtures);
        }
        unit.weight = unit.weight.saturating_add(micros(item).unwrap_or(usual));
        unit_of.push(number);
    }
    drop(numbers);
    if !fixtures.is_empty() {
        let cluster = if timed > 0 {
            clusters::by_cost
        } else {
            clusters::by_file
        };
        let (joined, numbers) = cluster(&units, fixtures, count);
        unit_of.iter_mut().for_each(|unit| *unit = numbers[*unit]);
        units = joined;
    }

    let order = heaviest_first(&units);
    let in_order = order.iter().map(|&number| &units[number]);
    let chosen = if timed > 0 {
        by_time(in_order, count)
    } else {
        by_name(in_order, count, items.len().div_ceil(count) as u64)
    };
    let mut shard_of = vec![0; units.len()];
    for (number, shard) in order.into_iter().zip(chosen) {
        shard_of[number] = shard;
    }
    unit_of.into_iter().map(|unit| shard_of[unit]).collect()
}

/// The positions of the shard's own items, and what its report must say.
pub fn take(items: &[Item], fixtures: &[Fixture], shard: Shard) -> (Vec<usize>, Part) {
    let shards = split(items, fixtures, shard.count);
    let digest = |seed: &dyn Fn(usize) -> u64| {
        let each = items.iter().enumerate();
        let each = each.map(|(index, item)| xxh3_64_with_seed(item.id.as_bytes(), seed(index)));
        format!("{:016x}", each.fold(0, u64::wrapping_add))
    };
    let part = Part {
        shard,
        suite: digest(&|_| 0),
        split: digest(&|index| shards[index] as u64 + 1),
    };
    let own = (0..items.len()).filter(|&index| shards[index] + 1 == shard.index);
    (own.collect(), part)
}
