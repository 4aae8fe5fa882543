//! What a run adds to each worker's environment, beside what its lease says.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use accelrun_core::allocation::compilers::Compilers;
use accelrun_core::allocation::frameworks;
use accelrun_core::hosts::Layout;
use accelrun_core::model::env::{EnvChange, shell_line};
use accelrun_core::model::gang::{AGENT_STORE, Gang, Launcher};
use accelrun_core::pytest_command::{OPTIONS_VARIABLE, PytestCommand};
use accelrun_core::report::HASH_SEED;
use accelrun_core::scheduling::Start;
use accelrun_core::scheduling::snapshots::{StartMethod, Watched};
use accelrun_core::variant::Variant;
use accelrun_hosts::Routes;
use accelrun_lease::environment::FrameworkOptions;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::worker::{CommandRun, LineOptions};

const WORKER_VARIABLE: &str = "PYTEST_XDIST_WORKER";

/// The part of the environment that must be the same in the workers of all hosts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Common {
    env: EnvChange,
    pub frameworks: FrameworkOptions,
}

/// The part of its worker's lease that a command's test uses.
pub struct CommandLease<'a> {
    /// The number of devices on each host.
    pub devices: usize,
    pub ports: &'a [u16],
    pub variant: Option<&'a str>,
    pub routes: &'a Routes,
    /// The file in which MPI's ranks can note that they skip.
    pub skips: PathBuf,
}

pub struct Environment {
    pub common: Common,
    compilers: Compilers,
    /// The collector is likely to be the only worker.
    selective: bool,
    /// The run's unique id.
    uid: String,
    /// The run's private folder.
    folder: PathBuf,
    may_fork: bool,
    pub has_journal: bool,
}

impl Environment {
    pub fn new(context: &Context, options: &LaunchOptions) -> Self {
        let compilers = options.compilers(context.env());
        let mut common = EnvChange::default();
        if let Some(caches) = &options.caches {
            let torch = options.torch.as_deref().unwrap_or("unknown");
            let versions = format!("{}-torch-{torch}", options.python);
            common.extend(compilers.caches(&caches.folder, &versions));
        }
        let workers = context.limits(options).workers;
        common.set("PYTEST_XDIST_WORKER_COUNT", workers.to_string());
        common.set("PYTEST_XDIST_TESTRUNUID", options.uid.clone());
        // Parameters taken from a set must have the same ids and values in every worker, shard and try.
        let given = context.env().non_empty(HASH_SEED);
        if given.is_none_or(|seed| seed == "random") {
            let seed = match options.is_shard || options.has_journal {
                true => 1,
                false => RandomState::new().hash_one(()) as u32,
            };
            common.set(HASH_SEED, seed.to_string());
        }
        // If the user's pytest is a lone rank under torchrun, torchrun's store is not at a worker's
        // port.
        if context.env().get(AGENT_STORE).is_some() {
            common.set(AGENT_STORE, "False");
        }
        // A pytest that a test starts would lose the other shards' parts, find the journal in use,
        // and wait for its own test's leases on other hosts.
        let mut inherited =
            PytestCommand::from_line(context.env().get(OPTIONS_VARIABLE).unwrap_or_default());
        if inherited.remove(&["--accel-shard", "--accel-resume", "--accel-hosts"]) {
            common.set(OPTIONS_VARIABLE, shell_line(&inherited.into_words()));
        }
        let min_torch = frameworks::first_torch_with_cap(context.pool().vendor);
        let frameworks = FrameworkOptions {
            torch_cap: frameworks::torch_is_at_least(options.torch.as_deref(), min_torch),
            host_devices: context.settings.host_devices,
            allocator_settings: EnvChange::default(),
        };
        Self {
            common: Common {
                env: common,
                frameworks,
            },
            compilers,
            selective: options.selective && options.workers.is_none(),
            uid: options.uid.clone(),
            folder: options.folder.clone(),
            has_journal: options.has_journal,
            may_fork: options.method != StartMethod::Spawn,
        }
    }

    /// Later caps are merged into what the suite has set in the collector.
    pub fn set_allocator_settings(&mut self, set: BTreeMap<String, String>) {
        let unset = frameworks::cap_variables().filter(|name| !set.contains_key(*name));
        self.common.frameworks.allocator_settings = EnvChange {
            unset: unset.map(String::from).collect(),
            set,
        };
    }

    pub fn of(
        &self,
        start: &Start,
        lease: EnvChange,
        ports: &[u16],
        layout: &Layout,
        context: &Context,
    ) -> EnvChange {
        let mut env = self.common.env.clone();
        env.set(WORKER_VARIABLE, format!("gw{}", start.slot));
        let peers = if start.is_collector && self.selective {
            1
        } else {
            start.peers
        };
        env.extend(frameworks::threads(
            context.env(),
            context.bounds.cores,
            peers,
        ));
        env.extend(self.compilers.pools(context.bounds.cores, peers));
        if let Some(gang) = start.shape.gang {
            env.extend(self.of_gang(gang, peers, ports, layout, context));
            // Each rank sets these variables itself. Setting them here too keeps the gang from a
            // snapshot that has read other values.
            let mut ranks = of_ranks(start, &lease, context);
            env.extend(ranks.swap_remove(layout.own_ranks(gang).end - 1));
        }
        env.extend(lease);
        env
    }

    /// What one of a command's tests adds to its worker's environment, and how it is to be run.
    pub fn of_command(
        &self,
        index: usize,
        gang: Option<Gang>,
        lease: CommandLease,
        context: &Context,
    ) -> CommandRun {
        let command = &context.settings.commands[index];
        let CommandLease {
            devices,
            ports,
            routes,
            skips,
            ..
        } = lease;
        let peers = context.pool().devices.len() / devices.max(1);
        let of_gang = |gang| self.of_gang(gang, peers, ports, &routes.layout, context);
        let mut env = gang.map(of_gang).unwrap_or_default();
        env.extend(command.env.clone());
        // The variant's variables go last, since its proof would mean nothing if the command could
        // undo them.
        let variant = lease
            .variant
            .and_then(|it| context.settings.variant(it).ok());
        env.extend(variant.as_ref().map(Variant::env).unwrap_or_default());
        let expect = command.expect.as_ref().map(|it| it.as_str().to_owned());
        let whole = context.env().with(&env);
        CommandRun {
            env,
            line_options: LineOptions {
                expect,
                gang,
                jax_gpus: Gang::jax_gpus(&whole, context.pool().vendor, devices),
                skips,
                routes: Some(routes.clone()).filter(|it| it.host_count() > 1),
            },
            may_fork: self.may_fork && gang.is_none(),
        }
    }

    fn of_gang(
        &self,
        gang: Gang,
        peers: usize,
        ports: &[u16],
        layout: &Layout,
        context: &Context,
    ) -> EnvChange {
        let ranks = gang.ranks_per_host();
        let cores = match gang.launcher {
            // torchrun gives each of several ranks one thread.
            Launcher::Torch if ranks > 1 => 1,
            _ => context.bounds.cores,
        };
        let mut env = frameworks::threads(context.env(), cores, peers * ranks);
        env.extend(self.compilers.pools(context.bounds.cores, peers * ranks));
        env.extend(gang.variables(context.env(), layout.address(0), ports, &self.uid));
        env.extend(gang.session_folder(context.env(), &self.folder, ports));
        // XLA divides autotuning among the ranks. One that finds a program in the cache sends no
        // part, and one that looked just before the entry was written waits a day for that part.
        self.compilers
            .jax_variables()
            .for_each(|name| env.unset(name));
        env
    }

    /// The variables in which other workers of the same variant may differ from one with this lease.
    pub fn watched(
        &self,
        lease: &EnvChange,
        variant: Option<&Variant>,
        is_gang: bool,
        context: &Context,
    ) -> Watched {
        // Many libraries look for `RANK` as they load, which is no obstacle to workers that have none.
        let per_rank: Vec<String> = Gang::own_variables()
            .filter(|_| is_gang)
            .map(String::from)
            .collect();
        let shared = frameworks::variables().chain(Gang::all_variables());
        let of_compilers = self
            .compilers
            .jax_variables()
            .chain(self.compilers.pool_variables());
        let shared = shared.chain(of_compilers.map(String::from));
        let shared: BTreeSet<String> = shared.filter(|name| !per_rank.contains(name)).collect();
        let fixed = variant.map(Variant::env).unwrap_or_default();
        let names = lease
            .set
            .keys()
            .chain(&lease.unset)
            .chain(&context.rules.masks);
        let is_own = |name: &&String| {
            !(shared.contains(*name)
                || fixed.set.contains_key(*name)
                || fixed.unset.contains(*name))
        };
        let own = names
            .filter(is_own)
            .cloned()
            .chain([WORKER_VARIABLE.to_owned()])
            .chain(per_rank)
            .collect();
        let caps = frameworks::cap_variables().map(String::from).collect();
        Watched { own, shared, caps }
    }
}

/// What sets each rank of a worker's gang apart from the others.
pub fn of_ranks(start: &Start, lease: &EnvChange, context: &Context) -> Vec<EnvChange> {
    let Some(gang) = start.shape.gang else {
        return Vec::new();
    };
    let (env, vendor) = (context.env().with(lease), context.pool().vendor);
    let jax_gpus = Gang::jax_gpus(&env, vendor, start.devices.len());
    let of_rank = |rank| gang.rank_variables(rank, jax_gpus);
    (0..gang.ranks).map(of_rank).collect()
}
