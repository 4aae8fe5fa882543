//! Keeps the tests of a shared fixture in one shard, so that one host sets it up.

use std::collections::BTreeMap;

use super::balance::{Unit, by_time, heaviest_first};
use crate::scheduling::fixtures::{COSTLY_SECONDS, FixtureKey};

/// A fixture that more than this fraction of the work uses is set up in every shard.
const MAX_PART_OF_WORK: f64 = 0.75;
/// Without history, a file's tests stay together up to this many times a shard's even size.
const MAX_OF_EVEN_SIZE: f64 = 1.5;
/// With history, clusters are cut to each of these fractions of a shard's even load, and the best
/// cut is kept.
const PARTS_OF_EVEN_LOAD: [f64; 5] = [f64::INFINITY, 1.0, 0.5, 0.25, 0.1];
/// Smaller pieces are taken only if the longest shard then shrinks to this fraction of its length.
const CLEARLY_SHORTER: f64 = 0.98;

/// A shared fixture, as far as shards depend on it.
#[derive(Debug, Clone, Copy)]
pub struct Fixture<'a> {
    pub key: &'a FixtureKey,
    pub seconds: Option<f64>,
}

/// The units that share a fixture, as indices in the order of their names.
struct Cluster {
    setup_micros: u64,
    members: Vec<usize>,
}

/// The joined units, and for each original unit the index of the joined one that holds it.
pub(super) type Joined<'a> = (Vec<Unit<'a>>, Vec<usize>);

/// Joins a file's tests of one parameter, if they have a fixture of the file's or with a parameter,
/// and if that leaves work for every shard.
pub(super) fn by_file<'a>(units: &[Unit<'a>], fixtures: &[Fixture], count: usize) -> Joined<'a> {
    let key = |unit: &Unit<'a>| {
        let file = unit.name.split("::").next()?;
        let keys = || unit.fixtures.iter().map(|&it| fixtures[it].key);
        let parameters = keys().map(|it| &it.parameter).filter(|it| !it.is_empty());
        let parameters: Vec<&String> = parameters.collect();
        let is_own = keys().any(|it| it.node.starts_with(file));
        (is_own || !parameters.is_empty()).then_some(((file, parameters), 0))
    };
    let mut clusters = clusters(units, key);
    if clusters.len() < count {
        clusters = self::clusters(units, |_| None::<((), u64)>);
    }
    let even = total(units).div_ceil(count as u64) as f64;
    join(units, &clusters, |work| {
        if work > even * MAX_OF_EVEN_SIZE {
            even
        } else {
            work
        }
    })
}

/// Joins the tests of each costly fixture, in pieces as large as make the longest shard shortest.
pub(super) fn by_cost<'a>(units: &[Unit<'a>], fixtures: &[Fixture], count: usize) -> Joined<'a> {
    let mut work = vec![0u64; fixtures.len()];
    for unit in units {
        for &fixture in unit.fixtures {
            work[fixture] = work[fixture].saturating_add(unit.weight);
        }
    }
    let max_work = total(units) as f64 * MAX_PART_OF_WORK;
    let cost = |&number: &usize| {
        let Fixture { key, seconds } = fixtures[number];
        let seconds = seconds.filter(|it| (COSTLY_SECONDS..1e7).contains(it))?;
        (work[number] as f64 <= max_work).then_some((key, (seconds * 1e6) as u64))
    };
    let costliest = |unit: &Unit| {
        (unit.fixtures.iter().filter_map(cost)).max_by_key(|&(key, micros)| (micros, key))
    };
    let clusters = clusters(units, costliest);
    let setups = clusters
        .iter()
        .map(|it| it.setup_micros as f64)
        .sum::<f64>();
    let even = (total(units) as f64 + setups) / count as f64;
    if setups == 0.0 {
        return join(units, &clusters, |_| even * PARTS_OF_EVEN_LOAD[0]);
    }
    let mut best: Option<(f64, Joined)> = None;
    for part in PARTS_OF_EVEN_LOAD {
        let joined = join(units, &clusters, |_| even * part);
        let longest = longest_shard(&joined.0, count);
        if best
            .as_ref()
            .is_none_or(|it| longest < it.0 * CLEARLY_SHORTER)
        {
            best = Some((longest, joined));
        }
    }
    best.map(|(_, joined)| joined).unwrap_or_default()
}

fn total(units: &[Unit]) -> u64 {
    units
        .iter()
        .fold(0, |sum, it| sum.saturating_add(it.weight))
}

fn longest_shard(units: &[Unit], count: usize) -> f64 {
    let order = heaviest_first(units);
    let mut loads = vec![0.0; count];
    for (&number, shard) in order
        .iter()
        .zip(by_time(order.iter().map(|&it| &units[it]), count))
    {
        loads[shard] += units[number].weight as f64;
    }
    loads.into_iter().fold(0.0, f64::max)
}

/// Groups units into clusters. `key` gives what a unit shares with others, and its set-up time in
/// microseconds.
fn clusters<'a, K: Ord>(
    units: &[Unit<'a>],
    key: impl Fn(&Unit<'a>) -> Option<(K, u64)>,
) -> Vec<Cluster> {
    let (mut shared, mut clusters) = (BTreeMap::<_, Vec<usize>>::new(), Vec::new());
    for (number, unit) in units.iter().enumerate() {
        match key(unit) {
            Some(key) => shared.entry(key).or_default().push(number),
            None => clusters.push(Cluster {
                setup_micros: 0,
                members: vec![number],
            }),
        }
    }
    for ((_, setup_micros), mut members) in shared {
        members.sort_by_key(|&number| units[number].name);
        clusters.push(Cluster {
            setup_micros,
            members,
        });
    }
    clusters
}

/// Cuts each cluster into equal pieces, and joins the units of each piece. `max_work` gives a
/// piece's maximum from the cluster's work.
fn join<'a>(units: &[Unit<'a>], clusters: &[Cluster], max_work: impl Fn(f64) -> f64) -> Joined<'a> {
    let (mut joined, mut numbers) = (Vec::<Unit>::new(), vec![0; units.len()]);
    for Cluster {
        setup_micros,
        members,
    } in clusters
    {
        let work: f64 = members.iter().map(|&it| units[it].weight as f64).sum();
        let each = work / (work / max_work(work)).ceil().max(1.0);
        let (mut before, mut last_piece) = (0.0, None);
        for &member in members {
            let (unit, piece) = (&units[member], (before / each) as usize);
            if last_piece.replace(piece) != Some(piece) {
                joined.push(Unit {
                    weight: *setup_micros,
                    ..*unit
                });
            }
            numbers[member] = joined.len() - 1;
            let weight = &mut joined[numbers[member]].weight;
            *weight = weight.saturating_add(unit.weight);
            before += unit.weight as f64;
        }
    }
    (joined, numbers)
}
