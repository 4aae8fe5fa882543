//! What earlier runs learnt about each test. It chooses a first lease and an order, and never a verdict.

mod entry;
mod key;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize, Serializer};

pub use self::entry::{Entry, Escalation, FixtureEntry};
pub use self::key::pool_kind;
use self::key::vendor_of;
use crate::model::device::Vendor;
use crate::schema::{self, Versioned};

pub const SCHEMA: u64 = 1;
/// Room for about a million tests with long ids.
pub const MAX_BYTES: u64 = 256 << 20;
/// An entry that no run has renewed for this many days is dropped.
const KEEP_DAYS: u64 = 90;
const KEEP_POOLS: usize = 16;
/// The limit on the whole file, counted as the bytes of the test ids plus [`ENTRY_BYTES`] for each
/// entry.
const KEEP_BYTES: usize = 128 << 20;
const ENTRY_BYTES: usize = 100;

/// What is known of the tests and of the shared fixtures on one kind of pool, by their ids.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Entries {
    pub tests: BTreeMap<String, Entry>,
    pub fixtures: BTreeMap<String, FixtureEntry>,
}

/// The seconds of tests and of shared fixtures, by their ids.
#[derive(Debug, Default)]
pub struct Durations {
    pub tests: BTreeMap<String, f64>,
    pub fixtures: BTreeMap<String, f64>,
}

/// A map by kind of pool, and then by the id of a test or a fixture.
type ByPool<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Stored<ByPool<Entry>, ByPool<FixtureEntry>>")]
pub struct History {
    schema: u64,
    pools: ByPool<Entry>,
    fixtures: ByPool<FixtureEntry>,
}

/// The file's form, which has each [`Entry::narrow_error`] in a table beside the entries.
#[derive(Serialize, Deserialize)]
struct Stored<Pools, Fixtures> {
    schema: u64,
    pools: Pools,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    narrow_errors: ByPool<Box<str>>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    fixtures: Option<Fixtures>,
}

impl From<Stored<ByPool<Entry>, ByPool<FixtureEntry>>> for History {
    fn from(
        Stored {
            schema,
            mut pools,
            narrow_errors,
            fixtures,
        }: Stored<ByPool<Entry>, ByPool<FixtureEntry>>,
    ) -> Self {
        for (kind, errors) in narrow_errors {
            for (test, error) in errors {
                if let Some(entry) = pools.get_mut(&kind).and_then(|it| it.get_mut(&test)) {
                    entry.narrow_error = Some(error);
                }
            }
        }
        Self {
            schema,
            pools,
            fixtures: fixtures.unwrap_or_default(),
        }
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut narrow_errors = ByPool::new();
        for (kind, entries) in &self.pools {
            let error =
                |(test, it): (&String, &Entry)| Some((test.clone(), it.narrow_error.clone()?));
            let errors: BTreeMap<_, _> = entries.iter().filter_map(error).collect();
            narrow_errors.extend((!errors.is_empty()).then(|| (kind.clone(), errors)));
        }
        let (schema, pools) = (self.schema, &self.pools);
        Stored {
            schema,
            pools,
            narrow_errors,
            fixtures: Some(&self.fixtures).filter(|it| !it.is_empty()),
        }
        .serialize(serializer)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("it has format version {0}, and this accelrun reads version {SCHEMA}")]
    Newer(u64),
}

impl Default for History {
    fn default() -> Self {
        Self {
            schema: SCHEMA,
            pools: BTreeMap::new(),
            fixtures: BTreeMap::new(),
        }
    }
}

fn longest<T>(pools: ByPool<T>, seconds: impl Fn(&T) -> f64) -> BTreeMap<String, f64> {
    let mut longest = BTreeMap::new();
    for (id, entry) in pools.into_values().flatten() {
        let known = longest.entry(id).or_insert(seconds(&entry));
        *known = seconds(&entry).max(*known);
    }
    longest
}

impl Versioned for History {
    const READABLE: RangeInclusive<u64> = 0..=SCHEMA;

    fn schema(&self) -> u64 {
        self.schema
    }
}

impl History {
    pub fn parse(text: &str) -> Result<Self, Unusable> {
        schema::parse(text).map_err(|error| match error {
            schema::Error::OtherVersion(schema) => Unusable::Newer(schema),
            schema::Error::Malformed(error) => Unusable::Damaged(error.to_string()),
        })
    }

    pub fn into_entries(mut self, kind: &str) -> Entries {
        Entries {
            tests: self.pools.remove(kind).unwrap_or_default(),
            fixtures: self.fixtures.remove(kind).unwrap_or_default(),
        }
    }

    /// The longest duration of each test and fixture on any pool of this vendor, or else on any
    /// pool at all. Shards are split by these, since each shard may land on a different model.
    pub fn into_durations(mut self, vendor: Vendor) -> Durations {
        let is_ours = |kind: &String| vendor_of(kind) == Some(vendor);
        if self.pools.keys().any(is_ours) {
            self.pools.retain(|kind, _| is_ours(kind));
        }
        self.fixtures
            .retain(|kind, _| self.pools.contains_key(kind));
        Durations {
            tests: longest(self.pools, |entry| entry.seconds),
            fixtures: longest(self.fixtures, |entry| entry.seconds),
        }
    }

    /// Adds what a run learnt, keeps the tests that it left out, and drops what has grown old.
    pub fn record(
        &mut self,
        kind: &str,
        learnt: impl IntoIterator<Item = (String, Entry)>,
        fixtures: impl IntoIterator<Item = (String, FixtureEntry)>,
        today: u64,
    ) {
        let entries = self.pools.entry(kind.to_owned()).or_default();
        for (test, entry) in learnt {
            let old = entries.remove(&test).unwrap_or_default();
            let is_wide = entry.width.has_every_device();
            let entry = Entry {
                day: today,
                // A warm worker often cannot tell a test's peak from what it held already.
                peak_mib: entry.peak_mib.or(old.peak_mib),
                needs_its_file: entry.needs_its_file || old.needs_its_file,
                narrow_error: entry.narrow_error.or(old.narrow_error).filter(|_| is_wide),
                ..entry
            };
            entries.insert(test, entry);
        }
        for entries in self.pools.values_mut() {
            entries.retain(|_, entry| today.saturating_sub(entry.day) <= KEEP_DAYS);
        }
        self.pools.retain(|_, entries| !entries.is_empty());
        while self.pools.len() > KEEP_POOLS {
            let last_used =
                |entries: &BTreeMap<String, Entry>| entries.values().map(|entry| entry.day).max();
            let others = self.pools.iter().filter(|(name, _)| *name != kind);
            let Some((oldest, _)) = others.min_by_key(|(_, entries)| last_used(entries)) else {
                break;
            };
            self.pools.remove(&oldest.clone());
        }
        self.shrink_to(KEEP_BYTES);
        self.record_fixtures(kind, fixtures, today);
    }

    /// Adds what a run learnt of fixtures. A fixture is kept for as long as its pool has a test
    /// that is no newer.
    fn record_fixtures(
        &mut self,
        kind: &str,
        learnt: impl IntoIterator<Item = (String, FixtureEntry)>,
        today: u64,
    ) {
        let entries = self.fixtures.entry(kind.to_owned()).or_default();
        for (fixture, entry) in learnt {
            let old = entries.remove(&fixture).unwrap_or_default();
            let entry = FixtureEntry {
                day: today,
                peak_mib: entry.peak_mib.or(old.peak_mib),
                whole: entry.whole || old.whole,
                ..entry
            };
            entries.insert(fixture, entry);
        }
        self.fixtures.retain(|kind, entries| {
            let tests = self.pools.get(kind).into_iter().flat_map(BTreeMap::values);
            let oldest = tests.map(|test| test.day).min();
            entries.retain(|_, entry| oldest.is_some_and(|day| day <= entry.day));
            !entries.is_empty()
        });
    }

    /// Drops the oldest entries until the rest fit.
    fn shrink_to(&mut self, limit: usize) {
        let mut by_day: BTreeMap<u64, usize> = BTreeMap::new();
        for (test, entry) in self.pools.values().flatten() {
            *by_day.entry(entry.day).or_default() += test.len() + ENTRY_BYTES;
        }
        let mut excess = by_day.values().sum::<usize>().saturating_sub(limit);
        for day in by_day.into_keys() {
            if excess == 0 {
                return;
            }
            for entries in self.pools.values_mut() {
                entries.retain(|test, entry| {
                    let keep = excess == 0 || entry.day != day;
                    if !keep {
                        excess = excess.saturating_sub(test.len() + ENTRY_BYTES);
                    }
                    keep
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ran(history: &mut History, test: &str, day: u64) {
        history.record("pool", [(test.to_owned(), Entry::default())], [], day);
    }

    fn tests(history: History) -> Vec<String> {
        history.into_entries("pool").tests.into_keys().collect()
    }

    #[test]
    fn a_partial_run_keeps_the_others_until_they_grow_old() {
        let mut history = History::default();
        ran(&mut history, "a", 0);
        ran(&mut history, "b", KEEP_DAYS);
        assert_eq!(tests(history.clone()), ["a", "b"]);
        ran(&mut history, "c", KEEP_DAYS + 1);
        assert_eq!(tests(history), ["b", "c"]);
    }

    #[test]
    fn beyond_its_size_the_oldest_go_first() {
        let mut history = History::default();
        for (test, day) in [("c", 1), ("a", 2), ("b", 3)] {
            ran(&mut history, test, day);
        }
        history.shrink_to(2 * (1 + ENTRY_BYTES));
        assert_eq!(tests(history), ["a", "b"]);
    }

    #[test]
    fn version_1_opens_whole() {
        let text = r#"{"schema":1,"pools":{"pool":{"t":{"seconds":1.5,"width":"wide","peak_mib":9,"day":7}}}}"#;
        let entry = Entry {
            seconds: 1.5,
            width: Escalation::Wide,
            peak_mib: Some(9),
            day: 7,
            ..Entry::default()
        };
        assert_eq!(
            History::parse(text).unwrap().into_entries("pool").tests["t"],
            entry
        );
    }

    #[test]
    fn a_newer_file_is_not_called_damaged() {
        assert_eq!(
            History::parse(r#"{"schema":2,"pools":7}"#),
            Err(Unusable::Newer(2))
        );
        assert!(matches!(
            History::parse(r#"{"schema":1,"pools":7}"#),
            Err(Unusable::Damaged(_))
        ));
    }
}
