//! The marker and the fixture in a pytest that accelrun does not drive: plain, or under a policy.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use accelrun_core::allocation::fit::{Fit, ImpliedRanks};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::MAX_HOSTS;
use accelrun_core::model::device::Pool;
use accelrun_core::model::env::Env;
use accelrun_core::model::gang::World;
use accelrun_core::model::need::{Count, Need};
use accelrun_core::settings::declare::{self, Marker};
use accelrun_core::text::{count, printable};
use accelrun_devices::Host;
use accelrun_hosts::Routes;
use accelrun_lease::environment::{self, FrameworkOptions, Holder};
use accelrun_lease::wait::{self, WaitLimit};
use accelrun_lease::{Client, Ticket, carriers};
use accelrun_sys::Error;
use accelrun_sys::tree;

use crate::context::{Context, JOB_NAME};
use crate::protocol::{LeaseView, RoleView};

const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);

pub struct Standalone {
    /// The environment of a worker whose mask is narrower than the caller's.
    narrowed: Option<Env>,
    pub ticket: Option<Ticket>,
    /// The pytest process, as `/proc` numbers it.
    pytest: u32,
}

/// Waits for a lease. Any message from the `plugin` ends the wait.
pub fn acquire(client: &Client, shape: &Shape, plugin: BorrowedFd) -> Result<Ticket, Error> {
    let (mut ticket, limit) = (
        client.ticket(JOB_NAME)?,
        WaitLimit::new(None, client.host.env())?,
    );
    let announce = |blocked: &_| eprintln!("accelrun: waiting for {shape}: {blocked}");
    let ask = shape.ask(&client.pool);
    wait::acquire(client, &mut ticket, &ask, limit, Some(plugin), announce)?
        .ok_or_else(|| Error::failure("the wait for a lease was interrupted"))?;
    Ok(ticket)
}

/// Fits a need to this process's pool. It has other hosts only in a replay, which has leased them.
pub fn fit_here(need: &Need, context: &Context) -> Result<(Fit, Routes), Error> {
    let routes = Routes::from_env(context.env());
    let fit = Fit::of(
        need,
        ImpliedRanks::default(),
        context.pool(),
        routes.host_count(),
    );
    let fit = fit.map_err(Error::usage)?;
    let routes = Some(routes).filter(|_| fit.hosts > 1).unwrap_or_default();
    Ok((fit, routes))
}

impl Standalone {
    pub fn new(narrowed: Option<Env>) -> Self {
        Self {
            narrowed,
            ticket: None,
            pytest: tree::parent_pid(),
        }
    }

    /// The devices that the pytest process itself can see.
    fn own_pool(&self, context: &Context) -> Result<Pool, Error> {
        let mut pool = context.client.pool.clone();
        if let Some(env) = &self.narrowed {
            let seen = accelrun_devices::discover(&Host::new(env.clone())?, Some(pool.vendor))?;
            pool.devices = seen
                .devices
                .iter()
                .filter_map(|device| Some(pool.devices[pool.index_of(&device.id)?].clone()))
                .collect();
        }
        Ok(pool)
    }

    /// Why this process cannot run a test with these markers, if it cannot. `is_placed` says that
    /// it was given the test's ranks and its variant.
    pub fn why_skip(
        &self,
        context: &mut Context,
        markers: &[Marker],
        is_placed: bool,
    ) -> Result<Option<String>, Error> {
        let need = declare::declared(markers, &context.settings).map_err(Error::usage)?;
        let own_ranks = World::around(context.env()).map_or(1, |world| world.ranks);
        if let Some(ranks) = need.ranks.filter(|&it| it != own_ranks && !is_placed) {
            return Ok(Some(format!(
                "needs {}; run with --accel",
                count(ranks, "rank")
            )));
        }
        if !need.needs.is_empty() {
            context.find_capabilities();
        }
        let fit = Fit::of(&need, ImpliedRanks::default(), context.pool(), MAX_HOSTS);
        let Fit { hosts, gang, .. } = fit.map_err(Error::usage)?;
        // With the right number of ranks, the user's launcher has chosen the hosts already.
        let has_hosts = is_placed || gang.is_some_and(|gang| gang.ranks == own_ranks);
        if hosts > 1 && !has_hosts && !need.is_optional() {
            return Ok(Some(format!(
                "needs {hosts} hosts; run with --accel and --accel-hosts"
            )));
        }
        let need = need.per_host(if has_hosts { hosts } else { 1 });
        let skip = match Shape::of(&need, &context.client.pool) {
            Err(_) if need.is_optional() => None,
            Err(unmet) => Some(format!(
                "{}, also under --accel",
                context.client.explain(&unmet)
            )),
            Ok(_) if is_placed => None,
            Ok(_) if !need.variants.is_empty() => Some(format!(
                "needs a worker for each variant ({}); run with --accel",
                need.variants.join(", ")
            )),
            Ok(_) if !need.roles.is_empty() => None,
            Ok(shape) => {
                // "all" means the caller's whole pool, and not whatever this worker was left with.
                let devices = need.devices.map(|_| Count::Exactly(shape.width()));
                let unmet = Shape::of(&Need { devices, ..need }, &self.own_pool(context)?).err();
                unmet.map(|unmet| {
                    format!(
                        "needs {}, which this worker's mask does not give; run with --accel",
                        unmet.need
                    )
                })
            }
        };
        Ok(skip)
    }

    /// Leases ports for a test, and devices for its roles from the caller's whole pool. Any message
    /// from the `plugin` ends the wait.
    pub fn lease(
        &mut self,
        context: &Context,
        markers: &[Marker],
        plugin: BorrowedFd,
    ) -> Result<LeaseView, Error> {
        self.release();
        let client = &context.client;
        let declared = declare::declared(markers, &context.settings).map_err(Error::usage)?;
        let (fit, routes) = fit_here(&declared, context)?;
        let need = fit.need;
        let nothing = Need {
            devices: Some(Count::Exactly(0)),
            ..Need::default()
        };
        let leased = if need.roles.is_empty() {
            &nothing
        } else {
            &need
        };
        let shape = Shape::of(leased, &client.pool)
            .map_err(|unmet| Error::failure(client.explain(&unmet)))?;
        let ticket = acquire(client, &shape, plugin)?;
        let options = FrameworkOptions {
            torch_cap: false,
            allocator_settings: Default::default(),
            host_devices: context.settings.host_devices,
        };
        let mut view = LeaseView {
            ports: ticket.ports().to_vec(),
            rank: World::around(context.env()).map(|world| (world.rank, world.ranks)),
            ..LeaseView::default()
        };
        if need.roles.is_empty() {
            let devices = self.own_pool(context)?.devices;
            let mut env = ticket.port_variables();
            env.extend(environment::numbers(devices.iter()));
            view.devices = devices.into_iter().map(|device| device.id).collect();
            view.own = env.into();
            // Optional roles that the pool cannot meet get the process's own devices.
            view.roles = (declared.roles.into_keys())
                .map(|name| (name, view.own.clone()))
                .collect();
        } else {
            let holder = Holder::new(client, &ticket, &shape, None, options);
            view.devices = environment::ids(&client.pool, &holder.devices);
            view.roles = RoleView::of_all(&declared.roles, &holder, client, &routes);
            view.own = holder.placement.env.into();
        }
        self.ticket = Some(ticket);
        Ok(view)
    }

    /// The roles' processes are pytest's children, so this lease has no keeper. Those that the
    /// test left behind are ended here; any that have left pytest's tree keep the devices taken.
    pub fn release(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(ticket) = self
            .ticket
            .take()
            .filter(|ticket| !ticket.claims().is_empty())
        {
            let left = carriers(ticket.id());
            if !left.is_empty() {
                let mut own = tree::descendants(self.pytest, &[]);
                own.retain(|process| left.contains(process));
                for process in &left {
                    let fate = if own.contains(process) {
                        "it was ended"
                    } else {
                        "its devices stay taken until it ends"
                    };
                    warnings.push(format!(
                        "left {} (pid {}) running; {fate}",
                        printable(&process.name),
                        process.pid
                    ));
                }
                tree::end(tree::GRACE, Some(UNKILLABLE_AFTER), || {
                    own.retain(tree::Process::is_running);
                    (!own.is_empty()).then(|| own.clone())
                });
                if !carriers(ticket.id()).is_empty() {
                    ticket.abandon();
                }
            }
        }
        warnings
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        self.release();
    }
}
