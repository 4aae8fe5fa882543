//! What a run adds to each worker's environment, beside what its lease says.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::shape::Amount;
use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduling::Start;
use accelrun_core::scheduling::snapshots::Watched;
use accelrun_core::variant::Variant;
use accelrun_lease::environment::FrameworkOptions;

use crate::context::Context;
use crate::protocol::controller::LaunchOptions;

const WORKER_VARIABLE: &str = "PYTEST_XDIST_WORKER";

pub struct Environment {
    common: EnvChange,
    frameworks: FrameworkOptions,
    /// The collector is likely to be the only worker.
    selective: bool,
}

impl Environment {
    /// `common` is for every worker too.
    pub fn new(context: &Context, options: &LaunchOptions, mut common: EnvChange) -> Self {
        let workers = context.limits(options).workers;
        common.set("PYTEST_XDIST_WORKER_COUNT", workers.to_string());
        common.set("PYTEST_XDIST_TESTRUNUID", options.uid.clone());
        // Parameters taken from a set must have the same ids and values in every worker and shard.
        let given = context.env().non_empty("PYTHONHASHSEED");
        if given.is_none_or(|seed| seed == "random") {
            let seed = match options.is_shard {
                true => 1,
                false => RandomState::new().hash_one(()) as u32,
            };
            common.set("PYTHONHASHSEED", seed.to_string());
        }
        let least = frameworks::first_torch_with_cap(context.pool().vendor);
        let frameworks = FrameworkOptions {
            torch_cap: frameworks::torch_is_at_least(options.torch.as_deref(), least),
            host_devices: context.settings.host_devices,
        };
        Self {
            common,
            frameworks,
            selective: options.selective && options.workers.is_none(),
        }
    }

    pub fn frameworks(&self) -> FrameworkOptions {
        self.frameworks
    }

    pub fn of(&self, start: &Start, lease: EnvChange, context: &Context) -> EnvChange {
        let mut env = self.common.clone();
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
        env.extend(lease);
        env
    }
}

/// The variables in which other workers of the same variant may differ from one with this lease.
pub fn watched(lease: &EnvChange, variant: Option<&Variant>, context: &Context) -> Watched {
    let shared: BTreeSet<String> = frameworks::variables().collect();
    let fixed = variant.map(Variant::env).unwrap_or_default();
    let names = lease
        .set
        .keys()
        .chain(&lease.unset)
        .chain(&context.rules.masks);
    let is_own = |name: &&String| {
        !(shared.contains(*name) || fixed.set.contains_key(*name) || fixed.unset.contains(*name))
    };
    let own = names
        .filter(is_own)
        .cloned()
        .chain([WORKER_VARIABLE.to_owned()])
        .collect();
    Watched { own, shared }
}

/// A warning, if this worker's PyTorch is too old to be kept to the memory that it declares.
pub fn uncapped(start: &Start, options: &LaunchOptions, context: &Context) -> Option<String> {
    let version = options.torch.as_deref()?;
    let least @ (major, minor) = frameworks::first_torch_with_cap(context.pool().vendor);
    let is_declared = matches!(start.shape.amount, Amount::Declared(_));
    (is_declared && !frameworks::torch_is_at_least(Some(version), least)).then(|| {
        format!("PyTorch {version} is not capped at a declared memory: that needs {major}.{minor} or later")
    })
}
