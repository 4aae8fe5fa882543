//! What a run needs in order to start workers. It can be made before the run, for a head start.

use std::time::Instant;

use accelrun_core::scheduling::{Command, Scheduler};
use accelrun_sys::Error;

use super::compile_cache::{self, KeptCaches};
use super::leases;
use crate::context::Context;
use crate::protocol::controller::LaunchOptions;
use crate::worker::{Launcher, WorkerSet};

pub struct Setup {
    pub options: LaunchOptions,
    pub(super) began: Instant,
    pub(super) cache: Option<KeptCaches>,
    pub(super) workers: WorkerSet,
}

impl Setup {
    pub fn new(
        context: &Context,
        options: LaunchOptions,
        launcher: Box<dyn Launcher>,
    ) -> Result<Self, Error> {
        let limit = compile_cache::limit(context.env())?;
        let kept = options.caches.as_ref().filter(|caches| caches.keep);
        let cache = kept
            .map(|caches| KeptCaches::open(&caches.folder, limit))
            .transpose()?;
        Ok(Self {
            workers: WorkerSet::new(context, options.clone(), launcher),
            began: Instant::now(),
            options,
            cache,
        })
    }

    /// Starts the collector before the run, unless it has to lease devices. A scheduler with the
    /// run's limits is asked for the start, so that it is the one which the run's own scheduler
    /// will give.
    pub fn head_start(&mut self, context: &mut Context, data: String) -> Result<(), Error> {
        let limits = context.limits(&self.options);
        let mut scheduler = Scheduler::new(context.pool().clone(), limits);
        if let Some(Command::Start(start)) = scheduler.next_command() {
            let granted = leases::ports_only(context, start.shape.hosts)?;
            let collector = self.workers.start(&start, granted, None, context)?;
            collector.observed.is_in_head_start = true;
            collector.begin(data);
            collector.link.flush();
        }
        Ok(())
    }
}
