//! The settings, as one validated value.

pub mod command;
pub mod declare;
pub mod image;
#[cfg(test)]
mod json_schema;
pub mod pipeline;
mod source;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub use self::source::{Error, Source};
use crate::faults;
use crate::hosts::HostCommand;
use crate::model::need::{DefaultDevices, Need};
use crate::model::timeout::Timeout;
use crate::pattern::Pattern;
use crate::text::Unknown;
use crate::variant::Variant;

/// Far above any settings that people write.
pub const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub allow_skips: Vec<Pattern>,
    /// Whether a worker that ends badly outside a test only earns a warning.
    pub allow_exit_errors: bool,
    pub checkout: Vec<String>,
    pub host_devices: bool,
    pub host_command: HostCommand,
    pub default_devices: Option<DefaultDevices>,
    pub timeout: Option<Timeout>,
    pub start_timeout: Option<Timeout>,
    pub rules: Vec<Rule>,
    /// Tests whose ids match still run, but their failures are expected.
    pub quarantine: Vec<Pattern>,
    pub commands: Vec<command::Command>,
    pub faults: faults::Extra,
    pub pipeline: pipeline::Pipeline,
    variants: BTreeMap<String, Variant>,
}

/// A need for tests that do not declare one. With both `pattern` and `marker`, both must fit.
#[derive(Debug, Clone)]
pub struct Rule {
    /// A pattern on the test's id.
    pub pattern: Option<Pattern>,
    /// The name of a marker that the test must have.
    pub marker: Option<String>,
    /// The keywords of the `accel` marker that the rule adds.
    pub keywords: Map<String, Value>,
}

impl Rule {
    /// Whether the rule says only how to run a test, and so applies beside other rules and the
    /// test's own marker.
    fn is_additive(&self) -> bool {
        let is_additive = |key: &String| Need::ADDITIVE_KEYS.contains(&key.as_str());
        !self.keywords.is_empty() && self.keywords.keys().all(is_additive)
    }
}

impl Settings {
    /// A variant of the file or a preset; where both have the name, the file's keys win.
    pub fn variant(&self, name: &str) -> Result<Variant, Unknown> {
        let mut presets = Variant::presets();
        match (self.variants.get(name).cloned(), presets.remove(name)) {
            (Some(own), Some(preset)) => Ok(own.over(preset)),
            (Some(only), None) | (None, Some(only)) => Ok(only),
            (None, None) => {
                let own = self
                    .variants
                    .keys()
                    .filter(|name| !presets.contains_key(*name));
                Err(Unknown::new("variant", name, own.chain(presets.keys())))
            }
        }
    }

    /// Reads a marker's keywords, and checks that its variants exist.
    pub fn need(&self, keywords: &Map<String, Value>) -> Result<Need, String> {
        let need = Need::from_keywords(keywords)?;
        for name in &need.variants {
            self.variant(name).map_err(|error| error.to_string())?;
        }
        Ok(need)
    }

    pub fn quarantines(&self, test: &str) -> bool {
        self.quarantine.iter().any(|pattern| pattern.is_match(test))
    }

    pub fn allows_skip(&self, test: &str, reason: &str) -> bool {
        self.allow_skips
            .iter()
            .any(|pattern| pattern.is_match(reason) || pattern.is_match(test))
    }
}
