//! Finds the shards that are missing among some runs, and those that did not split alike.
//!
//! Siblings have one vendor, one count and one split. Two lanes can have all three in common, and
//! then every shard must be there twice.

use std::collections::BTreeMap;

use super::Run;
use crate::model::device::Vendor;
use crate::scheduling::shard::Part;
use crate::text::count;

/// Longer lists of shards end with a count of the rest.
const LISTED: usize = 10;

struct Siblings<'a> {
    first: &'a Run,
    part: &'a Part,
    /// How many reports there are of each index.
    seen: BTreeMap<usize, usize>,
}

impl Siblings<'_> {
    fn lanes(&self) -> usize {
        self.seen.values().copied().max().unwrap_or_default()
    }

    fn is_whole(&self) -> bool {
        let lanes = self.lanes();
        self.seen.len() == self.part.shard.count && self.seen.values().all(|&n| n == lanes)
    }

    fn missing(&self) -> String {
        let (lanes, total) = (self.lanes(), self.part.shard.count);
        let short = (1..=total).filter(|index| self.seen.get(index) != Some(&lanes));
        let number = total - self.seen.values().filter(|&&n| n == lanes).count();
        let mut names: Vec<_> = short
            .take(LISTED)
            .map(|index| format!("{index}/{total}"))
            .collect();
        if number > LISTED {
            names.push(format!("and {} more", number - LISTED));
        }
        let hint = if lanes > 1 {
            format!(
                "; others are there {}, so a lane lacks it or a report is stale",
                count(lanes, "time")
            )
        } else {
            String::new()
        };
        format!(
            "missing shard {} beside {}{hint}",
            names.join(", "),
            self.first.name()
        )
    }
}

pub fn problems(runs: &[Run]) -> Vec<String> {
    let mut alike: BTreeMap<(Vendor, usize), BTreeMap<&str, Siblings>> = BTreeMap::new();
    for run in runs {
        // A run that ended before it had collected has no split, and fails as incomplete.
        let Some(part) = run.shard.as_ref().filter(|part| !part.split.is_empty()) else {
            continue;
        };
        let splits = alike
            .entry((run.pool.vendor, part.shard.count))
            .or_default();
        let siblings = splits.entry(&part.split).or_insert_with(|| Siblings {
            first: run,
            part,
            seen: BTreeMap::new(),
        });
        *siblings.seen.entry(part.shard.index).or_default() += 1;
    }
    let mut problems = Vec::new();
    for splits in alike.values() {
        let broken: Vec<_> = splits
            .values()
            .filter(|siblings| !siblings.is_whole())
            .collect();
        for pair in broken.windows(2) {
            let cause = if pair[0].part.suite == pair[1].part.suite {
                "they had another history or another --dist"
            } else {
                "they collected different tests"
            };
            let (one, other) = (pair[0].first.name(), pair[1].first.name());
            problems.push(format!("{one} and {other} split differently: {cause}"));
        }
        problems.extend(broken.iter().map(|siblings| siblings.missing()));
    }
    problems
}
