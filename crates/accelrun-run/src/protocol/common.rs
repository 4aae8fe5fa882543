//! What more than one kind of peer sends or gets.

use std::collections::BTreeMap;

use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduling::fixtures::FixtureKey;
use accelrun_core::settings::declare::Marker;
use accelrun_hosts::Routes;
use accelrun_lease::Client;
use accelrun_lease::environment::Holder;
use accelrun_sys::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The offset and length of a record in a spool file.
pub type Span = (u64, u64);

/// The keywords of the `accel` marker to add to a test, if it is to get one.
pub type Keywords = Option<Map<String, Value>>;

/// What every process that collects must know.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SuiteRules {
    /// The markers that can give a need.
    pub markers: Vec<String>,
    /// Whether a rule could match a test that has none of `markers`.
    pub patterns: bool,
    pub variants: Vec<String>,
    pub checkout: Vec<String>,
    pub root: Option<String>,
    pub masks: Vec<String>,
    /// The variables through which frameworks take a cap on their memory.
    pub cap_variables: Vec<String>,
    pub settings_file: Option<String>,
    pub commands: Vec<CommandTests>,
}

/// As much of a `[[commands]]` entry as it takes to collect its tests.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandTests {
    pub name: String,
    pub files: Vec<String>,
    /// The shell line, split wherever the file's name is to be inserted.
    pub line: Vec<String>,
    pub keywords: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Infer {
    /// Each test's id, and its markers as an index into `markers`.
    pub tests: Vec<(String, usize)>,
    pub markers: Vec<Vec<Marker>>,
}

/// A lease as the `accel` fixture shows it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LeaseView {
    pub devices: Vec<String>,
    pub ports: Vec<u16>,
    pub variant: Option<String>,
    pub own: RoleView,
    pub roles: BTreeMap<String, RoleView>,
    /// This process's rank, and the number of ranks in its gang.
    pub rank: Option<(usize, usize)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RoleView {
    #[serde(flatten)]
    pub env: EnvChange,
    pub exports: String,
    /// The address of the role's host.
    pub host: String,
    /// Whether the role is on another host than the test.
    pub is_remote: bool,
    /// What a proxy needs in order to start a process of this role.
    pub destination: String,
}

impl RoleView {
    /// On one host the roles divide the holder's devices. Over several, each has a host of its own.
    pub fn of_all(
        roles: &BTreeMap<String, usize>,
        holder: &Holder,
        client: &Client,
        routes: &Routes,
    ) -> BTreeMap<String, Self> {
        if routes.host_count() == 1 {
            let envs = holder.roles(client, roles).into_iter();
            return envs.map(|(name, env)| (name, env.into())).collect();
        }
        let view = |(host, (name, &devices)): (usize, (&String, &usize))| {
            let destination = routes.to_role(host, devices);
            let mut env = holder.first_devices(client, devices);
            env.extend(destination.mask.clone());
            let view = Self {
                host: routes.layout.address(host).to_owned(),
                is_remote: host > 0,
                destination: destination.to_text(),
                ..env.into()
            };
            (name.clone(), view)
        };
        roles.iter().enumerate().map(view).collect()
    }
}

impl From<EnvChange> for RoleView {
    fn from(env: EnvChange) -> Self {
        let here = Routes::default();
        Self {
            exports: env.shell_prefix(),
            env,
            host: here.layout.address(0).to_owned(),
            is_remote: false,
            destination: here.to_host(0).to_text(),
        }
    }
}

/// An error, for the plugin to raise.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ErrorMessage {
    pub message: String,
    pub hint: Option<String>,
    /// Further lines, such as a worker's output.
    pub details: Option<String>,
    pub usage: bool,
}

impl From<&Error> for ErrorMessage {
    fn from(error: &Error) -> Self {
        Self {
            message: error.message().to_owned(),
            hint: error.hint().map(str::to_owned),
            details: None,
            usage: error.is_usage(),
        }
    }
}

/// A test or a plugin in a worker asked pytest to end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Abort {
    pub kind: AbortKind,
    pub text: String,
    pub code: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AbortKind {
    /// `pytest.exit`.
    Exit,
    Interrupt,
    Usage,
    ShouldStop,
    ShouldFail,
}

/// The shared fixtures of a list of tests, each of which names one of the `sets`.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixtureTable {
    pub keys: Vec<FixtureKey>,
    /// Each set lists indices into `keys`, in the order of the set-ups.
    pub sets: Vec<Vec<usize>>,
}

impl FixtureTable {
    pub fn set(&self, number: usize) -> &[usize] {
        self.sets.get(number).map_or(&[], Vec::as_slice)
    }
}
