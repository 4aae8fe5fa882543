//! The settings file, from its text to one validated value.

pub mod declare;
pub mod image;
pub mod pipeline;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use crate::faults;
use crate::known_keys::only_known_keys;
use crate::model::need::Need;
use crate::pattern::Pattern;
use crate::text::{Unknown, printable};
use crate::variant::Variant;

/// Far above any settings that people write.
pub const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}, line {line}: {message}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub message: String,
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub allow_skips: Vec<Pattern>,
    pub checkout: Vec<String>,
    pub host_devices: bool,
    pub rules: Vec<Rule>,
    pub faults: faults::Extra,
    pub pipeline: pipeline::Pipeline,
    variants: BTreeMap<String, Variant>,
}

/// A need for tests that do not declare one. With both `pattern` and `marker`, both must fit.
#[derive(Debug, Clone)]
pub struct Rule {
    pub pattern: Option<Pattern>,
    pub marker: Option<String>,
    /// The keywords of the `accel` marker that the rule adds.
    pub keywords: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
struct File {
    allow_skips: Vec<Pattern>,
    checkout: Vec<Spanned<String>>,
    host_devices: bool,
    rules: Vec<Spanned<RuleEntry>>,
    faults: faults::Extra,
    variants: BTreeMap<Spanned<String>, Variant>,
    upstreams: pipeline::Table<pipeline::Upstream>,
    images: pipeline::Table<pipeline::Image>,
    builds: pipeline::Table<pipeline::Build>,
    lanes: pipeline::Table<pipeline::Lane>,
    ci: pipeline::Ci,
}

#[derive(Deserialize)]
#[serde(remote = "Self")]
struct RuleEntry {
    #[serde(rename = "match")]
    pattern: Option<Pattern>,
    marker: Option<String>,
    need: BTreeMap<Spanned<String>, Value>,
}

only_known_keys!(File, RuleEntry);

#[derive(Default, Deserialize)]
#[serde(default)]
struct PyProject {
    tool: Tools,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    accelrun: Option<File>,
}

/// A file's name and text, to turn offsets into lines.
pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// Variables that only leases may set.
    pub masks: &'a [&'a str],
}

impl Source<'_> {
    /// Reads an `accelrun.toml`.
    pub fn settings(&self) -> Result<Settings, Error> {
        self.checked(self.parse()?)
    }

    /// Reads `[tool.accelrun]` from a `pyproject.toml`, if it has one.
    pub fn pyproject(&self) -> Result<Option<Settings>, Error> {
        let project: PyProject = self.parse()?;
        project
            .tool
            .accelrun
            .map(|file| self.checked(file))
            .transpose()
    }

    fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let mut message = error.message().trim().to_owned();
            let found = self.text.get(span.clone()).unwrap_or_default();
            if (1..80).contains(&found.len()) && !message.contains(found.trim_matches(['"', '\'']))
            {
                message = format!("{message} (at {found})");
            }
            self.error(span, message)
        })
    }

    fn error(&self, span: Range<usize>, message: impl ToString) -> Error {
        let before = self.text.bytes().take(span.start);
        Error {
            file: printable(self.name),
            line: 1 + before.filter(|&byte| byte == b'\n').count(),
            message: printable(&pipeline::without_logins(&message.to_string())),
        }
    }

    fn checked(&self, file: File) -> Result<Settings, Error> {
        let mut settings = Settings {
            allow_skips: file.allow_skips,
            host_devices: file.host_devices,
            faults: file.faults,
            pipeline: pipeline::Pipeline {
                upstreams: file.upstreams,
                images: file.images,
                builds: file.builds,
                lanes: file.lanes,
                ci: file.ci,
            },
            ..Settings::default()
        };
        for package in file.checkout {
            let word = |part: &str| {
                !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_')
            };
            if !package.get_ref().split('.').all(word) {
                let message = format!(
                    "{:?} is not a package's name as `import` takes it",
                    package.get_ref()
                );
                return Err(self.error(package.span(), message));
            }
            settings.checkout.push(package.into_inner());
        }
        for (name, variant) in file.variants {
            self.check_variant(&name, &variant)?;
            settings.variants.insert(name.into_inner(), variant);
        }
        for entry in file.rules {
            let rule = self.rule(entry, &settings)?;
            settings.rules.push(rule);
        }
        self.check_pipeline(&settings)?;
        Ok(settings)
    }

    fn check_variant(&self, name: &Spanned<String>, variant: &Variant) -> Result<(), Error> {
        let (span, name) = (name.span(), name.get_ref());
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            let message =
                format!("variant {name:?}: a name has only letters, digits, '-', '_' and '.'");
            return Err(self.error(span, message));
        }
        let reserved =
            |variable: &&str| self.masks.contains(variable) || variable.starts_with("ACCELRUN_");
        match variant.variables().find(reserved) {
            Some(variable) => {
                let message = format!(
                    "variant {name:?} may not change {variable}: the lease sets the device mask"
                );
                Err(self.error(span, message))
            }
            None => Ok(()),
        }
    }

    fn rule(&self, entry: Spanned<RuleEntry>, settings: &Settings) -> Result<Rule, Error> {
        let (span, entry) = (entry.span(), entry.into_inner());
        if entry.pattern.is_none() && entry.marker.is_none() {
            return Err(self.error(
                span,
                "a rule needs `match` or `marker` to say which tests it is for",
            ));
        }
        // Key by key, so that an error has the line of the key at fault.
        let mut keywords = Map::new();
        for (key, value) in entry.need {
            let span = key.span();
            keywords.insert(key.into_inner(), value);
            settings
                .need(&keywords)
                .map_err(|message| self.error(span, message))?;
        }
        Ok(Rule {
            pattern: entry.pattern,
            marker: entry.marker,
            keywords,
        })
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

    pub fn allows_skip(&self, test: &str, reason: &str) -> bool {
        self.allow_skips
            .iter()
            .any(|pattern| pattern.is_match(reason) || pattern.is_match(test))
    }
}
