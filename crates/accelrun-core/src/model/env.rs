//! The environment as a value, and changes to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The variables that a process was given. An empty value is not an absent one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    /// Converts a process's variables, and replaces bytes that are not UTF-8. Children inherit the
    /// original bytes, since only an [`EnvChange`] is ever applied to them.
    pub fn from_os(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let lossy = |text: OsString| text.to_string_lossy().into_owned();
        variables
            .into_iter()
            .map(|(name, value)| (lossy(name), lossy(value)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A variable's value, unless it is empty: CI systems write an empty value for "not set". Never
    /// use this for a mask, where an empty value hides every device.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn with(&self, change: &EnvChange) -> Self {
        let mut next = self.0.clone();
        next.retain(|name, _| !change.unset.contains(name));
        next.extend(change.set.clone());
        Self(next)
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self(pairs.map(|(k, v)| (k.into(), v.into())).collect())
    }
}

/// Variables to set and to remove. No name is in both.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvChange {
    pub set: BTreeMap<String, String>,
    pub unset: BTreeSet<String>,
}

impl EnvChange {
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.unset.remove(name);
        self.set.insert(name.to_owned(), value.into());
    }

    pub fn unset(&mut self, name: &str) {
        self.set.remove(name);
        self.unset.insert(name.to_owned());
    }

    /// Applies `later` on top of this change.
    pub fn extend(&mut self, later: Self) {
        for name in later.unset {
            self.unset(&name);
        }
        for (name, value) in later.set {
            self.set(&name, value);
        }
    }

    /// Lines for a POSIX shell to `eval`.
    pub fn shell_lines(&self) -> String {
        let unset = self.unset.iter().map(|name| format!("unset {name}\n"));
        let set = self.assignments().map(|pair| format!("export {pair}\n"));
        unset.chain(set).collect()
    }

    /// The change as the start of a shell line, to put before one or more commands.
    pub fn shell_prefix(&self) -> String {
        let unset = self.unset.iter().map(|name| format!("unset {name} && "));
        let set = self.assignments().map(|pair| format!("export {pair} && "));
        unset.chain(set).collect::<String>().trim_end().to_owned()
    }

    fn assignments(&self) -> impl Iterator<Item = String> {
        let pairs = self.set.iter();
        pairs.map(|(name, value)| format!("{name}={}", quote(value)))
    }
}

/// What confines a process to some devices.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    #[serde(flatten)]
    pub env: EnvChange,
    /// CPU sockets have no variable: their mask is the process's affinity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Vec<usize>>,
}

/// Quotes a value as one word of a shell line.
pub fn quote(value: &str) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(value).unwrap_or_default().into_owned()
}

pub fn shell_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| quote(word))).join(" ")
}
