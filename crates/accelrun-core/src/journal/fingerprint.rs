//! All that a try's results depend on, as far as it can be seen.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

const FILE: &str = "the file ";

/// A digest of each input, by the words that name it in a message. It holds no value, and so no
/// secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(BTreeMap<String, String>);

impl Fingerprint {
    pub fn add(&mut self, name: impl Into<String>, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("plain data");
        (self.0).insert(name.into(), format!("{:032x}", xxh3_128(&json)));
    }

    /// Adds a file. `digest` is `None` if the file cannot be read.
    pub fn add_file(&mut self, path: &str, digest: Option<u128>) {
        self.add(format!("{FILE}{path}"), &digest);
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.0.contains_key(&format!("{FILE}{path}"))
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.strip_prefix(FILE))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The names of all that is changed, gone or new.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let changed = (self.0.iter()).filter(|(name, digest)| other.0.get(*name) != Some(digest));
        let new = (other.0.iter()).filter(|(name, _)| !self.0.contains_key(*name));
        changed.chain(new).map(|(name, _)| name.clone()).collect()
    }
}
