//! The marker's keys that say how a test is to be run, and not what it needs.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::timeout::Timeout;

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
}

impl Handling {
    pub const KEYS: [&str; 6] = [
        "optional", "inferred", "alone", "last", "isolate", "timeout",
    ];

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
        Ok(Self {
            optional: flag("optional")?,
            inferred: flag("inferred")?,
            alone: flag("alone")?,
            last: flag("last")?,
            isolate: isolate.transpose()?,
            timeout: timeout.transpose()?,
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

    /// It runs after all other tests.
    pub fn is_last(self) -> bool {
        self.last == Some(true)
    }
}
