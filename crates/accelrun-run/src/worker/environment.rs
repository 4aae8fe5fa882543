//! What a run adds to each worker's environment, beside what its lease says.

use std::hash::{BuildHasher, RandomState};

use accelrun_core::allocation::frameworks;
use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduling::Start;
use accelrun_lease::environment::FrameworkOptions;

use crate::context::Context;
use crate::protocol::controller::RunOptions;

pub struct Environment {
    common: EnvChange,
    frameworks: FrameworkOptions,
}

impl Environment {
    /// `common` is for every worker too.
    pub fn new(context: &Context, options: &RunOptions, mut common: EnvChange) -> Self {
        let workers = options.workers.unwrap_or(context.default_workers());
        common.set("PYTEST_XDIST_WORKER_COUNT", workers.to_string());
        common.set("PYTEST_XDIST_TESTRUNUID", options.uid.clone());
        // Parameters taken from a set must have the same ids and values in every worker and shard.
        let given = context.env().non_empty("PYTHONHASHSEED");
        if given.is_none_or(|seed| seed == "random") {
            let seed = match options.shard {
                Some(_) => 1,
                None => RandomState::new().hash_one(()) as u32,
            };
            common.set("PYTHONHASHSEED", seed.to_string());
        }
        let frameworks = FrameworkOptions {
            torch_cap: frameworks::torch_takes_cap(options.torch.as_deref()),
            host_devices: context.settings.host_devices,
        };
        Self { common, frameworks }
    }

    pub fn frameworks(&self) -> FrameworkOptions {
        self.frameworks
    }

    pub fn of(&self, start: &Start, lease: EnvChange, context: &Context) -> EnvChange {
        let mut env = self.common.clone();
        env.set("PYTEST_XDIST_WORKER", format!("gw{}", start.slot));
        env.extend(frameworks::threads(
            context.env(),
            context.cores,
            start.peers,
        ));
        env.extend(lease);
        env
    }
}
