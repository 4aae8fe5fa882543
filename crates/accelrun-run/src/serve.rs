//! The binary as the plugin starts it: one greeting, then a run or single questions.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::policy::{Policy, Requirement};
use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_core::settings::Settings;
use accelrun_core::settings::declare;
use accelrun_lease::{Client, environment};
use accelrun_sys::Error;
use accelrun_sys::descriptors;
use accelrun_sys::settings_file;
use serde_json::{Map, Value};

use crate::channel::Channel;
use crate::local::Local;
use crate::protocol::{FromPlugin, Hello, Infer, SuiteRules, ToPlugin, VERSION, Welcome};
use crate::run;

/// The first argument with which the plugin starts the binary.
pub const COMMAND: &str = "serve";

/// What was settled at the greeting.
pub(crate) struct Context {
    pub site: Client,
    pub settings: Settings,
    pub rules: SuiteRules,
    pub cores: usize,
    probed: bool,
}

impl Context {
    pub fn default_workers(&self) -> usize {
        self.cores.max(self.site.pool.devices.len())
    }

    /// Some capabilities cost a process to find, so they are looked for only once a need names one.
    pub fn probe_capabilities(&mut self) {
        if !std::mem::replace(&mut self.probed, true) {
            accelrun_devices::probe_capabilities(&self.site.host, &mut self.site.pool);
        }
    }

    pub fn infer(&self, question: &Infer) -> Vec<Option<Map<String, Value>>> {
        let infer = |(id, markers): &(String, usize)| {
            declare::inferred(
                id,
                question.markers.get(*markers)?,
                &self.settings,
                &self.site.pool,
            )
        };
        question.tests.iter().map(infer).collect()
    }

    fn welcome(&self) -> Welcome {
        let pool = &self.site.pool;
        let mut controller = frameworks::preallocation_off();
        if pool.has_exclusive() {
            let shared: Vec<usize> = (0..pool.devices.len())
                .filter(|&index| !pool.devices[index].exclusive)
                .collect();
            controller.extend(accelrun_devices::place(&self.site.host, pool, &shared).env);
        }
        let mut models: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for device in &pool.devices {
            let memory = device
                .memory_mib
                .map(|mib| format!(", {}", Mib(mib)))
                .unwrap_or_default();
            models
                .entry(format!("{}{memory}", device.name))
                .or_default()
                .push(&device.selector);
        }
        let models = models
            .iter()
            .map(|(model, selectors)| format!("{}: {model}", selectors.join(",")));
        let models = models.collect::<Vec<_>>().join("; ");
        let text = if models.is_empty() {
            pool.to_string()
        } else {
            format!("{pool} ({models})")
        };
        Welcome {
            pool: accelrun_core::text::printable(&text),
            simulated: pool.simulated,
            remarks: pool.problems.iter().chain(&pool.notes).cloned().collect(),
            default_workers: self.default_workers(),
            most_workers: Policy::most_workers(pool),
            controller,
            suite: self.rules.clone(),
        }
    }
}

/// Talks to the plugin on the inherited socket `fd` until it closes.
pub fn serve_plugin(env: Env, fd: RawFd) -> Result<(), Error> {
    let socket = descriptors::inherited(fd)
        .ok_or_else(|| Error::usage("this command is for the pytest plugin"))?;
    descriptors::close_on_exec(&socket).map_err(Error::io("set up a socket"))?;
    let mut plugin = Channel::new(socket.into())?;
    let Some(hello) = plugin.receive::<Value>()? else {
        return Ok(());
    };
    if let Err(error) = converse(env, hello, &mut plugin) {
        if plugin.is_closed() {
            return Err(error);
        }
        plugin.send(&refusal(&error));
        plugin.send(&ToPlugin::Done {
            summary: Vec::new(),
            failed: true,
        });
        while plugin.receive::<Value>()?.is_some() {}
    }
    Ok(())
}

pub(crate) fn refusal(error: &Error) -> ToPlugin<'static> {
    ToPlugin::Error {
        text: error.to_string(),
        usage: error.is_usage(),
    }
}

fn converse(env: Env, hello: Value, plugin: &mut Channel) -> Result<(), Error> {
    let hello: Hello = serde_json::from_value(hello).ok().filter(|hello: &Hello| hello.version == VERSION).ok_or_else(|| {
        Error::failure("the accelrun binary and its pytest plugin are of different versions; install the wheel again")
    })?;
    let mut context = greet(&env, &hello)?;
    let mut local = Local::new(hello.caller.is_some().then_some(env));
    plugin.send(&ToPlugin::Welcome(context.welcome()));
    while let Some(message) = plugin.receive()? {
        let answer = match message {
            FromPlugin::Start(start) => return run::run(context, start, plugin),
            FromPlugin::Infer(question) => Ok(ToPlugin::Inferred {
                keywords: context.infer(&question),
            }),
            FromPlugin::Split { shard, tests } => {
                let tests = tests.iter().map(|(id, group)| (id.as_str(), *group));
                let taken = shard.take(tests, context.site.pool.vendor);
                taken.map(|(own, _)| ToPlugin::Shard { own })
            }
            FromPlugin::Place { policy, workers } => place(&context, &policy, workers),
            FromPlugin::Check { markers } => local.check(&mut context, &markers),
            FromPlugin::Lease { markers } => local.lease(&context, &markers, plugin),
            FromPlugin::Release {} => Ok(local.release()),
            FromPlugin::Unlisted { mut skips } => {
                skips.retain(|(id, reason)| !context.settings.allows_skip(id, reason));
                Ok(ToPlugin::Unlisted { skips })
            }
            FromPlugin::Input { .. }
            | FromPlugin::Stop {}
            | FromPlugin::Interrupt {}
            | FromPlugin::Kill {} => continue,
        };
        plugin.send(&answer.unwrap_or_else(|error| refusal(&error)));
    }
    Ok(())
}

fn greet(env: &Env, hello: &Hello) -> Result<Context, Error> {
    fn flag<T: std::str::FromStr<Err: std::fmt::Display>>(
        name: &str,
        value: Option<&str>,
    ) -> Result<Option<T>, Error> {
        let parse = |value: &str| {
            value
                .parse()
                .map_err(|error| Error::usage(format!("{name}={value}: {error}")))
        };
        value.map(parse).transpose()
    }
    let vendor: Option<Vendor> = flag("--accel-vendor", hello.vendor.as_deref())?;
    let required: Option<Requirement> = flag("--accel-require", hello.require.as_deref())?;
    let found = settings_file::find(&hello.folders, &accelrun_devices::all_mask_variables())?;
    let settings = found.settings;
    for name in &hello.variants {
        settings
            .variant(name)
            .map_err(|error| Error::usage(format!("--accel-variant: {error}")))?;
    }
    let env = hello
        .caller
        .as_ref()
        .map_or_else(|| env.clone(), |caller| env.with(caller));
    // A requirement chooses among a host's vendors. A rig has one, which may simply not meet it.
    let implied = required
        .map(|required| required.vendor)
        .filter(|_| env.non_empty("ACCELRUN_RIG").is_none());
    let site = Client::open(env, vendor.or(implied))?;
    if let Some(required) = required {
        required
            .check(&site.pool)
            .map_err(|unmet| Error::failure(format!("--accel-require: {unmet}")))?;
    }
    let rules = SuiteRules {
        markers: declare::marker_names(&settings),
        patterns: settings.rules.iter().any(|rule| rule.marker.is_none()),
        variants: hello.variants.clone(),
        checkout: settings.checkout.clone(),
        root: found.root.map(|root| root.to_string_lossy().into_owned()),
        masks: accelrun_devices::mask_variables(site.pool.vendor),
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Context {
        site,
        settings,
        rules,
        cores,
        probed: false,
    })
}

fn place(context: &Context, policy: &str, workers: usize) -> Result<ToPlugin<'static>, Error> {
    let policy = policy.parse().map_err(Error::usage)?;
    let Client { host, pool, .. } = &context.site;
    let each =
        |worker| environment::by_policy(host, pool, policy, worker, context.settings.host_devices);
    Ok(ToPlugin::Placed {
        placements: (0..workers).map(each).collect::<Result<_, _>>()?,
    })
}
