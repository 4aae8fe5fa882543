//! Variants: an environment that forces one path through a library, and the line that proves it.

mod scan;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::scan::{Evidence, Scanner};
use crate::known_keys::only_known_keys;
use crate::model::env::EnvChange;
use crate::model::gate::Capability;
use crate::model::variable::{VariableName, VariableValue};
use crate::pattern::Pattern;

/// Environment variables that force one code path, and the line of output that proves that it ran.
/// A key that is left out keeps the value of the built-in variant of the same name.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub struct Variant {
    /// The variables to set.
    env: BTreeMap<VariableName, VariableValue>,
    /// The variables to remove.
    unset: Vec<VariableName>,
    /// Capabilities that the devices must have for this variant.
    needs: Option<Vec<Capability>>,
    /// A pattern that the output must match, or the variant's passes fail. `""` removes a built-in
    /// one.
    proof: Option<Pattern>,
    /// A pattern that the output must not match. `""` removes a built-in one.
    forbid: Option<Pattern>,
    /// Report the variant's failed tests as xfails.
    probe: Option<bool>,
    /// The variable that names the library's log file, with `%h` and `%p`. That log is searched
    /// too.
    log_file: Option<VariableName>,
}

only_known_keys!(Variant);

impl Variant {
    /// A variant that changes nothing, with which a [`Scanner`] looks for `proof`.
    pub fn proven_by(proof: Pattern) -> Self {
        Self {
            proof: Some(proof),
            ..Self::default()
        }
    }

    pub fn presets() -> BTreeMap<String, Self> {
        toml::from_str(include_str!("presets.toml")).expect("the built-in presets")
    }

    /// This variant's keys on top of a preset's. `env` and `unset` merge variable by variable.
    pub fn over(mut self, mut preset: Self) -> Self {
        preset.env.retain(|name, _| !self.unset.contains(name));
        preset.env.append(&mut self.env);
        preset.unset.append(&mut self.unset);
        Self {
            env: preset.env,
            unset: preset.unset,
            needs: self.needs.or(preset.needs),
            proof: self.proof.or(preset.proof),
            forbid: self.forbid.or(preset.forbid),
            probe: self.probe.or(preset.probe),
            log_file: self.log_file.or(preset.log_file),
        }
    }

    pub fn env(&self) -> EnvChange {
        let mut change = EnvChange::default();
        for name in &self.unset {
            change.unset(&name.0);
        }
        for (name, value) in &self.env {
            change.set(&name.0, value.0.clone());
        }
        change
    }

    /// Every variable that this variant sets or removes.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let names = self.env.keys().chain(&self.unset).chain(&self.log_file);
        names.map(|name| name.0.as_str())
    }

    pub fn needs(&self) -> &[Capability] {
        self.needs.as_deref().unwrap_or_default()
    }

    /// The pattern that proves the variant. An empty pattern is none, which removes a preset's.
    pub fn proof(&self) -> Option<&Pattern> {
        self.proof
            .as_ref()
            .filter(|pattern| !pattern.as_str().is_empty())
    }

    pub fn forbid(&self) -> Option<&Pattern> {
        self.forbid
            .as_ref()
            .filter(|pattern| !pattern.as_str().is_empty())
    }

    pub fn is_probe(&self) -> bool {
        self.probe.unwrap_or(false)
    }

    /// Whether there is anything to look for in the output.
    pub fn is_watched(&self) -> bool {
        self.proof().is_some() || self.forbid().is_some()
    }

    /// The variable through which the library is told where to write its log.
    pub fn log_file(&self) -> Option<&str> {
        self.log_file.as_ref().map(|name| name.0.as_str())
    }
}
