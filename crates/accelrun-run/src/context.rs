//! What is settled when the plugin greets the binary: the pool, the ledger and the settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use accelrun_core::allocation::fit::{Fit, ImpliedRanks};
use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::policy::{Policy, Requirement};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::HostList;
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;
use accelrun_core::model::need::{Count, DefaultDevices, Need};
use accelrun_core::model::size::Mib;
use accelrun_core::scheduling::Limits;
use accelrun_core::scheduling::deadlines::Timeouts;
use accelrun_core::settings::command::Command;
use accelrun_core::settings::{Settings, declare};
use accelrun_core::text::printable;
use accelrun_hosts::{CheckedHost, Hosts, JoinRequest};
use accelrun_lease::Client;
use accelrun_sys::{Error, settings_file};

use crate::bounds::{Bounds, describe_memory};
use crate::gangs::SuiteRanks;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::query::{Hello, Welcome};
use crate::protocol::{CommandTests, Infer, Keywords, SuiteRules};

/// The name under which other jobs see the plugin's leases.
pub const JOB_NAME: &str = "pytest";

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub rules: SuiteRules,
    pub bounds: Bounds,
    pub ranks: SuiteRanks,
    pub hosts: Hosts,
    /// Warnings from the checks of the other hosts.
    host_warnings: Vec<String>,
    /// What `--accel-require` asks for.
    pub required: Option<Requirement>,
    pub default_devices: Count,
    /// In a run: the MiB that were in use before any conftest was loaded, by device id.
    pub used_before: BTreeMap<String, u64>,
    has_accel: bool,
    knows_capabilities: bool,
}

impl Context {
    pub fn new(env: &Env, hello: &Hello) -> Result<Self, Error> {
        let vendor: Option<Vendor> = flag("--accel-vendor", hello.vendor.as_deref())?;
        let required: Option<Requirement> = flag("--accel-require", hello.require.as_deref())?;
        let default_devices: Option<DefaultDevices> =
            flag("--accel-default-devices", hello.default_devices.as_deref())?;
        let found = settings_file::find(&hello.folders, &accelrun_devices::all_mask_variables())?;
        let (file, settings) = (found.file(), found.settings);
        for name in &hello.variants {
            let refuse = |error| Error::usage(format!("--accel-variant: {error}"));
            settings.variant(name).map_err(refuse)?;
        }
        let env = env.with(&hello.caller.clone().unwrap_or_default());
        // A requirement chooses among a host's vendors. A rig has one, which may simply not meet it.
        let implied = required
            .map(|required| required.vendor)
            .filter(|_| env.non_empty("ACCELRUN_RIG").is_none());
        let client = Client::open(env, vendor.or(implied))?;
        if let Some(required) = required {
            let refuse = |unmet| Error::failure(format!("--accel-require: {unmet}"));
            required.check(&client.pool).map_err(refuse)?;
        }
        let masks = accelrun_devices::mask_variables(client.pool.vendor);
        let rules = SuiteRules {
            markers: declare::marker_names(&settings),
            patterns: settings.rules.iter().any(|rule| rule.marker.is_none()),
            variants: hello.variants.clone(),
            checkout: settings.checkout.clone(),
            root: found.root.map(|root| root.to_string_lossy().into_owned()),
            masks: masks.iter().map(|&name| name.to_owned()).collect(),
            cap_variables: frameworks::cap_variables().map(String::from).collect(),
            settings_file: file.map(|file| file.to_string_lossy().into_owned()),
            commands: settings.commands.iter().map(command_tests).collect(),
        };
        let (hosts, host_warnings) = join_hosts(hello, &client, &settings)?;
        Ok(Self {
            used_before: match hello.will_run && !client.is_nested() {
                true => accelrun_devices::used_memory(&client.host, &client.pool),
                false => BTreeMap::new(),
            },
            ranks: SuiteRanks::new(hello, &client, hosts.count(), JOB_NAME)?,
            hosts,
            host_warnings,
            default_devices: (default_devices.or(settings.default_devices))
                .unwrap_or_default()
                .0,
            has_accel: hello.has_accel,
            bounds: Bounds::find(client.host.env())?,
            client,
            settings,
            rules,
            required,
            knows_capabilities: false,
        })
    }

    pub fn pool(&self) -> &Pool {
        &self.client.pool
    }

    pub fn env(&self) -> &Env {
        self.client.host.env()
    }

    pub fn limits(&self, launch: &LaunchOptions) -> Limits {
        let (default, _) = self.bounds.default_workers(self.pool().devices.len());
        let wanted = launch.workers.unwrap_or(default);
        let max = self
            .bounds
            .max_workers()
            .0
            .min(launch.max_workers.unwrap_or(usize::MAX));
        Limits {
            workers: wanted.min(max),
            exact: launch.workers.is_some(),
            per_device: launch.per_device,
            default_devices: self.default_devices,
            min_devices: self.required.map_or(1, |it| it.devices),
            gang: self.ranks.gang(),
            timeouts: self.timeouts(),
            ..Limits::default()
        }
    }

    pub fn timeouts(&self) -> Timeouts {
        let questions = self.client.host.tool_timeout().as_secs_f64();
        Timeouts::new(self.settings.start_timeout, questions)
    }

    /// Fits a test's need to this run's pool and hosts.
    pub fn fit(&self, need: &Need, implied: ImpliedRanks) -> Result<Fit, String> {
        Fit::of(need, implied, self.pool(), self.hosts.count())
    }

    /// Some capabilities cost a process to find, so they are looked for only once a need names one.
    pub fn find_capabilities(&mut self) {
        if !std::mem::replace(&mut self.knows_capabilities, true) {
            accelrun_devices::probe_capabilities(&self.client.host, &mut self.client.pool);
        }
    }

    pub fn infer(&self, question: &Infer) -> Vec<Keywords> {
        let infer = |(id, markers): &(String, usize)| {
            let markers = question.markers.get(*markers)?;
            declare::inferred(id, markers, &self.settings, self.pool())
        };
        question.tests.iter().map(infer).collect()
    }

    pub fn welcome(&self) -> Box<Welcome> {
        let pool = self.pool();
        let mut controller = frameworks::preallocation_off();
        if pool.has_exclusive() {
            let indices = 0..pool.devices.len();
            let shared: Vec<usize> = indices.filter(|&at| !pool.devices[at].exclusive).collect();
            controller.extend(accelrun_devices::place(&self.client.host, pool, &shared).env);
        }
        let (default_workers, why) = self.bounds.default_workers(pool.devices.len());
        let room = self
            .bounds
            .memory
            .room()
            .filter(|room| room.limit.is_some());
        Box::new(Welcome {
            pool: printable(&(with_models(pool) + &on_hosts(&self.hosts))),
            simulated: pool.simulated,
            remarks: (pool
                .problems
                .iter()
                .chain(&pool.notes)
                .chain(&self.host_warnings)
                .cloned())
            .chain(placement_remarks(pool, self.default_devices).filter(|_| self.has_accel))
            .collect(),
            default_workers,
            default_reason: why.to_owned(),
            host_bound: self.bounds.max_workers(),
            memory_limit: room.map(describe_memory),
            max_workers: Policy::max_workers(pool),
            controller,
            lone_rank: self.ranks.controller_variables(self.env()),
            suite: self.rules.clone(),
        })
    }
}

pub fn flag<T: FromStr<Err: Display>>(name: &str, value: Option<&str>) -> Result<Option<T>, Error> {
    let parse = |value: &str| {
        let refuse = |error| Error::usage(format!("{name}={value}: {error}"));
        value.parse().map_err(refuse)
    };
    value.map(parse).transpose()
}

/// Joins the hosts of `--accel-hosts`, and returns them with their warnings. A pytest that only
/// lists tests needs no other host.
fn join_hosts(
    hello: &Hello,
    client: &Client,
    settings: &Settings,
) -> Result<(Hosts, Vec<String>), Error> {
    let list: Option<HostList> = flag("--accel-hosts", hello.hosts.as_deref())?;
    let Some(list) = list.filter(|_| hello.will_run) else {
        return Ok(Default::default());
    };
    let (hosts, checked) = accelrun_hosts::join(&JoinRequest {
        list: &list,
        command: &settings.host_command,
        client,
        python: &hello.python,
        settings_folders: &hello.folders,
    })?;
    let warnings = CheckedHost::warnings(&checked).collect();
    CheckedHost::error(&checked).map_or(Ok((hosts, warnings)), Err)
}

fn on_hosts(hosts: &Hosts) -> String {
    let names = Vec::from_iter(hosts.members().map(|(name, _)| name));
    match names.is_empty() {
        true => String::new(),
        false => format!(" on each of {}", names.join(", ")),
    }
}

fn command_tests(command: &Command) -> CommandTests {
    CommandTests {
        name: command.name.clone(),
        files: command.files.clone(),
        line: command.line.clone(),
        keywords: command.keywords.clone(),
    }
}

/// What the header says where the pool keeps unmarked tests from being spread over its devices.
fn placement_remarks(pool: &Pool, default_devices: Count) -> impl Iterator<Item = String> {
    let shape = Shape::unmarked(pool, default_devices);
    let why = match pool.has_exclusive() {
        true => "each device admits one process".to_owned(),
        false => format!("{} cannot put another device first", pool.vendor),
    };
    let takes_the_pool = !shape.is_share() && 2 * shape.width() > pool.devices.len().max(2);
    let one_worker = takes_the_pool.then(|| {
        format!(
            "unmarked tests run on one worker, since they see {} devices and {why}; \
             if one device is enough for them, pass --accel-default-devices 1",
            shape.width()
        )
    });
    let unlike = (!shape.firsts.is_empty()).then(|| {
        format!(
            "the devices differ, so a test's first device is like device {} ({}), \
             unless its marker needs another",
            pool.devices[0].selector,
            printable(&pool.devices[0].name)
        )
    });
    one_worker.into_iter().chain(unlike)
}

fn with_models(pool: &Pool) -> String {
    let mut models: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for device in &pool.devices {
        let memory = device.memory_mib.map(|mib| format!(", {}", Mib(mib)));
        let model = format!("{}{}", device.name, memory.unwrap_or_default());
        models.entry(model).or_default().push(&device.selector);
    }
    let models: Vec<String> = models
        .iter()
        .map(|(model, selectors)| format!("{}: {model}", selectors.join(",")))
        .collect();
    match models.is_empty() {
        true => pool.to_string(),
        false => format!("{pool} ({})", models.join("; ")),
    }
}
