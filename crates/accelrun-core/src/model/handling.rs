//! The marker's keys that say how a test is to be run, and not what it needs.

use serde_json::{Map, Value};

/// A key that is not given is left to the marker of an enclosing class or module.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Handling {
    optional: Option<bool>,
    inferred: Option<bool>,
    alone: Option<bool>,
    last: Option<bool>,
}

impl Handling {
    pub const KEYS: [&str; 4] = ["optional", "inferred", "alone", "last"];

    /// Reads its own keys among a marker's, and passes over the others.
    pub fn from_keywords(keywords: &Map<String, Value>) -> Result<Self, String> {
        let [optional, inferred, alone, last] = Self::KEYS.map(|key| match keywords.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Bool(value)) => Ok(Some(*value)),
            Some(other) => Err(format!("{key}={other}: write true or false")),
        });
        Ok(Self {
            optional: optional?,
            inferred: inferred?,
            alone: alone?,
            last: last?,
        })
    }

    pub fn within(self, outer: Self) -> Self {
        Self {
            optional: self.optional.or(outer.optional),
            inferred: self.inferred.or(outer.inferred),
            alone: self.alone.or(outer.alone),
            last: self.last.or(outer.last),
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

    /// It runs after all other tests.
    pub fn is_last(self) -> bool {
        self.last == Some(true)
    }
}
