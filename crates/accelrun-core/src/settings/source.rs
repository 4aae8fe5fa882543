//! Reads the text of a settings file, and gives each error its line.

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
#[cfg(test)]
use crate::model::one_or_many::OneOrMany;
use crate::model::one_or_many::one_or_many;
use crate::model::timeout::Timeout;
use crate::model::variable::{VariableName, VariableValue};
use crate::pattern::{self, Pattern};
use crate::text::printable;
use crate::variant::Variant;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}, line {line}: {message}")]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub message: String,
}

/// The settings of accelrun: `accelrun.toml`, or `[tool.accelrun]` in `pyproject.toml`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub(super) struct File {
    /// Patterns on a skip's reason or test id. `--accel-strict` and `accelrun merge` accept these
    /// skips.
    allow_skips: Vec<Pattern>,
    /// Only warn of a worker that ends badly outside any test, and do not fail the run.
    allow_exit_errors: bool,
    /// Packages to import from the folder of the settings, or from its `src`, `python` or `lib`.
    /// The run stops if another copy wins.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    checkout: Vec<Spanned<String>>,
    /// Give JAX as many CPU devices as the lease has devices.
    host_devices: bool,
    /// The words that run a command on another host. The default is `ssh {host}`.
    host_command: HostCommand,
    /// How many devices an unmarked test sees. The default is `"all"`, and
    /// `--accel-default-devices` overrides it.
    default_devices: Option<DefaultDevices>,
    /// The timeout of tests that have no other, such as `"10m"`.
    timeout: Option<Timeout>,
    /// The timeout for a worker's start, and for the end of its session. The default is `"10m"`.
    start_timeout: Option<Timeout>,
    /// Rules that give a need to the tests that they match.
    #[cfg_attr(test, schemars(with = "Vec<RuleEntry>"))]
    rules: Vec<Spanned<RuleEntry>>,
    /// Patterns on the ids of tests that still run, but whose failures are expected.
    quarantine: Vec<Pattern>,
    /// Shell lines that are run as tests.
    commands: Vec<CommandEntry>,
    /// More known signs: errors that show a cause outside their test.
    faults: faults::Extra,
    /// Variants, by name. A name of a built-in variant changes that one.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, Variant>"))]
    variants: BTreeMap<Spanned<String>, Variant>,
    /// The CI chain's repositories, by name.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, pipeline::Upstream>"))]
    upstreams: pipeline::Table<pipeline::Upstream>,
    /// The CI chain's container images, by name.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, pipeline::Image>"))]
    images: pipeline::Table<pipeline::Image>,
    /// The CI chain's build jobs, by name.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, pipeline::Build>"))]
    builds: pipeline::Table<pipeline::Build>,
    /// The CI chain's test jobs, by name.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, pipeline::Lane>"))]
    lanes: pipeline::Table<pipeline::Lane>,
    /// What applies to the whole generated workflow.
    ci: pipeline::Ci,
}

/// A need for the tests that `match` and `marker` select. Give at least one of those two.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields, extend("anyOf" = [{"required": ["match"]}, {"required": ["marker"]}])))]
#[serde(remote = "Self")]
struct RuleEntry {
    /// A pattern on the test's id.
    #[serde(rename = "match")]
    pattern: Option<Pattern>,
    /// The name of a marker that the test has.
    marker: Option<String>,
    /// What the tests need, in the keys of the `accel` marker.
    #[cfg_attr(test, schemars(with = "crate::model::need::Need"))]
    need: BTreeMap<Spanned<String>, Value>,
}

/// A shell line that is run as a test.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self")]
struct CommandEntry {
    /// The first part of each test's name: letters, digits, `-`, `_` and `.`.
    #[cfg_attr(test, schemars(with = "String"))]
    name: Spanned<String>,
    /// Glob patterns. Each file that they match is a test of its own.
    #[serde(default, deserialize_with = "one_or_many")]
    #[cfg_attr(test, schemars(with = "OneOrMany<String>"))]
    files: Vec<String>,
    /// A bash line, which runs in the folder of the settings. With `files`, it must have `{file}`
    /// outside quotes. Exit status 0 is a pass, and 77 a skip.
    #[cfg_attr(test, schemars(with = "String"))]
    run: Spanned<String>,
    /// Environment variables for the command.
    #[serde(default)]
    env: BTreeMap<VariableName, VariableValue>,
    /// What the command needs, in the keys of the `accel` marker.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "crate::model::need::Need"))]
    need: BTreeMap<Spanned<String>, Value>,
    /// A pattern that the command's output must match.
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

/// A settings file's name and text.
pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// The vendors' mask variables, which only a lease may set.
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
        pipeline::check(&settings).map_err(|error| self.error(error.span, error.message))?;
        Ok(settings)
    }

    /// Checks the name of a variant or a command, and that none of its `variables` is reserved.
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
        let line = command::split_line(entry.run.get_ref(), !entry.files.is_empty());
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

    /// Checks a `need` table key by key, so that an error has the line of the key at fault.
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

/// Removes `user:password@` from addresses. An error may quote any value of the file, and an
/// upstream's address may hold a token.
fn without_logins(message: &str) -> String {
    let login = regex::Regex::new(r"://\S*@").expect("a valid pattern");
    login.replace_all(message, "://").into_owned()
}
