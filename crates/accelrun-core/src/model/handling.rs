//! The marker's keys that say how a test is to be run, and not what it needs.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::gang::{Launcher, MOST_RANKS};
use super::timeout::Timeout;

pub const MOST_RETRIES: usize = 100;

/// What gets a fresh process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolate {
    Test,
    File,
}

/// A key that is not given is left to the marker of an enclosing class or module.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Handling {
    optional: Option<bool>,
    inferred: Option<bool>,
    alone: Option<bool>,
    last: Option<bool>,
    isolate: Option<Isolate>,
    timeout: Option<Timeout>,
    retries: Option<usize>,
    ranks: Option<usize>,
    launcher: Option<Launcher>,
}

impl Handling {
    pub const KEYS: [&str; 9] = [
        "optional", "inferred", "ranks", "launcher", "alone", "last", "isolate", "timeout",
        "retries",
    ];
    /// Those that have no bearing on a lease, so that several rules can give them to one test.
    pub const ADDITIVE_KEYS: [&str; 5] = ["alone", "last", "isolate", "timeout", "retries"];

    /// Reads its own keys among a marker's, and passes over the others.
    pub fn from_keywords(keywords: &Map<String, Value>) -> Result<Self, String> {
        let given = |key| keywords.get(key).filter(|value| !value.is_null());
        let flag = |key| {
            let refuse = |value| format!("{key}={value}: write true or false");
            given(key)
                .map(|it| it.as_bool().ok_or_else(|| refuse(it)))
                .transpose()
        };
        let isolate = given("isolate").map(|value| {
            Isolate::deserialize(value)
                .map_err(|_| format!("isolate={value}: write \"test\" or \"file\""))
        });
        let timeout = given("timeout").map(|value| {
            Timeout::deserialize(value).map_err(|error| format!("timeout={value}: {error}"))
        });
        let launcher = given("launcher").map(|value| {
            Launcher::deserialize(value)
                .map_err(|_| format!("launcher={value}: write \"torch\" or \"mpi\""))
        });
        let number = |key, least: usize, most: usize| {
            let read = |value: &Value| {
                (usize::deserialize(value)
                    .ok()
                    .filter(|it| (least..=most).contains(it)))
                .ok_or_else(|| {
                    format!("{key}={value}: write a whole number from {least} to {most}")
                })
            };
            given(key).map(read).transpose()
        };
        if given("ranks").is_some() && given("roles").is_some() {
            return Err(
                "ranks share one view of their devices, and roles divide it; leave one out".into(),
            );
        }
        Ok(Self {
            optional: flag("optional")?,
            inferred: flag("inferred")?,
            alone: flag("alone")?,
            last: flag("last")?,
            isolate: isolate.transpose()?,
            timeout: timeout.transpose()?,
            retries: number("retries", 0, MOST_RETRIES)?,
            ranks: number("ranks", 1, MOST_RANKS)?,
            launcher: launcher.transpose()?,
        })
    }

    pub fn within(self, outer: Self) -> Self {
        Self {
            optional: self.optional.or(outer.optional),
            inferred: self.inferred.or(outer.inferred),
            alone: self.alone.or(outer.alone),
            last: self.last.or(outer.last),
            isolate: self.isolate.or(outer.isolate),
            timeout: self.timeout.or(outer.timeout),
            retries: self.retries.or(outer.retries),
            ranks: self.ranks.or(outer.ranks),
            launcher: self.launcher.or(outer.launcher),
        }
    }

    /// Where the pool cannot meet its need, it runs as an unmarked test.
    pub fn is_optional(self) -> bool {
        self.optional.or(self.inferred) == Some(true)
    }

    /// Its size is only a guess, such as one from another project's marker.
    pub fn is_inferred(self) -> bool {
        self.inferred == Some(true)
    }

    /// No other test of the run may run at the same time.
    pub fn is_alone(self) -> bool {
        self.alone == Some(true)
    }

    pub fn isolate(self) -> Option<Isolate> {
        self.isolate
    }

    pub fn timeout(self) -> Option<Timeout> {
        self.timeout
    }

    pub fn retries(self) -> Option<usize> {
        self.retries
    }

    pub fn ranks(self) -> Option<usize> {
        self.ranks
    }

    pub fn launcher(self) -> Option<Launcher> {
        self.launcher
    }

    /// It runs after all other tests.
    pub fn is_last(self) -> bool {
        self.last == Some(true)
    }
}
