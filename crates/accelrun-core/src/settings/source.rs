//! Reads the text of a settings file, and gives each fault its line.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::command::{self, Command};
use super::{Rule, Settings, pipeline};
use crate::faults;
use crate::hosts::HostCommand;
use crate::known_keys::only_known_keys;
use crate::model::env::EnvChange;
use crate::model::need::DefaultDevices;
use crate::model::need::one_or_many;
use crate::model::timeout::Timeout;
use crate::pattern::{self, Pattern};
use crate::text::printable;
use crate::variant::{Name, Setting, Variant};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}, line {line}: {message}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
struct File {
    allow_skips: Vec<Pattern>,
    allow_exit_errors: bool,
    checkout: Vec<Spanned<String>>,
    host_devices: bool,
    host_command: HostCommand,
    default_devices: Option<DefaultDevices>,
    timeout: Option<Timeout>,
    start_timeout: Option<Timeout>,
    rules: Vec<Spanned<RuleEntry>>,
    quarantine: Vec<Pattern>,
    commands: Vec<CommandEntry>,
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

#[derive(Deserialize)]
#[serde(remote = "Self")]
struct CommandEntry {
    name: Spanned<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    files: Vec<String>,
    run: Spanned<String>,
    #[serde(default)]
    env: BTreeMap<Name, Setting>,
    #[serde(default)]
    need: BTreeMap<Spanned<String>, Value>,
    expect: Option<Pattern>,
}

only_known_keys!(File, RuleEntry, CommandEntry);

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
        pattern::within_total_limit(|| toml::from_str(self.text)).map_err(|error| {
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
            message: printable(&without_logins(&message.to_string())),
        }
    }

    fn checked(&self, file: File) -> Result<Settings, Error> {
        let mut settings = Settings {
            allow_skips: file.allow_skips,
            allow_exit_errors: file.allow_exit_errors,
            host_devices: file.host_devices,
            host_command: file.host_command,
            default_devices: file.default_devices,
            timeout: file.timeout,
            start_timeout: file.start_timeout,
            faults: file.faults,
            quarantine: file.quarantine,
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
            self.check_named("variant", &name, variant.variables())?;
            settings.variants.insert(name.into_inner(), variant);
        }
        for entry in file.rules {
            let rule = self.rule(entry, &settings)?;
            settings.rules.push(rule);
        }
        let mut names = BTreeSet::new();
        for entry in file.commands {
            if !names.insert(entry.name.get_ref().clone()) {
                let message = format!("two commands have the name {:?}", entry.name.get_ref());
                return Err(self.error(entry.name.span(), message));
            }
            let command = self.command(entry, &settings)?;
            settings.commands.push(command);
        }
        pipeline::check(&settings).map_err(|fault| self.error(fault.span, fault.message))?;
        Ok(settings)
    }

    /// `kind` is what has the name, and would change the `variables`.
    fn check_named<'a>(
        &self,
        kind: &str,
        name: &Spanned<String>,
        mut variables: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let (span, name) = (name.span(), name.get_ref());
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            let message =
                format!("{kind} {name:?}: a name has only letters, digits, '-', '_' and '.'");
            return Err(self.error(span, message));
        }
        let reserved =
            |variable: &&str| self.masks.contains(variable) || variable.starts_with("ACCELRUN_");
        match variables.find(reserved) {
            Some(variable) => {
                let message = format!(
                    "{kind} {name:?} may not change {variable}: the lease sets the device mask"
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
        Ok(Rule {
            pattern: entry.pattern,
            marker: entry.marker,
            keywords: self.keywords(entry.need, settings)?,
        })
    }

    fn command(&self, entry: CommandEntry, settings: &Settings) -> Result<Command, Error> {
        self.check_named(
            "command",
            &entry.name,
            entry.env.keys().map(|name| name.0.as_str()),
        )?;
        let line = command::cut_line(entry.run.get_ref(), !entry.files.is_empty());
        let mut env = EnvChange::default();
        for (name, value) in entry.env {
            env.set(&name.0, value.0);
        }
        Ok(Command {
            line: line.map_err(|message| self.error(entry.run.span(), message))?,
            name: entry.name.into_inner(),
            files: entry.files,
            env,
            keywords: self.keywords(entry.need, settings)?,
            expect: entry.expect,
        })
    }

    /// Key by key, so that an error has the line of the key at fault.
    fn keywords(
        &self,
        need: BTreeMap<Spanned<String>, Value>,
        settings: &Settings,
    ) -> Result<Map<String, Value>, Error> {
        let mut keywords = Map::new();
        for (key, value) in need {
            let span = key.span();
            keywords.insert(key.into_inner(), value);
            settings
                .need(&keywords)
                .map_err(|message| self.error(span, message))?;
        }
        Ok(keywords)
    }
}

/// An error may quote any value of the file, and an upstream's address may hold a token.
fn without_logins(message: &str) -> String {
    let login = regex::Regex::new(r"://\S*@").expect("a valid pattern");
    login.replace_all(message, "://").into_owned()
}
