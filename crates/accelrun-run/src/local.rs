//! The marker and the fixture in a pytest that accelrun does not drive: plain, or under a policy.

use std::time::Duration;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::Pool;
use accelrun_core::model::env::Env;
use accelrun_core::model::need::{Count, Need};
use accelrun_core::settings::declare::{self, Marker};
use accelrun_core::text::printable;
use accelrun_devices::Host;
use accelrun_lease::environment::{self, FrameworkOptions, Holder};
use accelrun_lease::wait::{self, WaitLimit};
use accelrun_lease::{Ticket, carriers};
use accelrun_sys::Error;
use accelrun_sys::tree;

use crate::channel::Channel;
use crate::protocol::{ToPlugin, View};
use crate::serve::Context;

const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);

pub struct Local {
    /// The environment of a worker whose mask is narrower than the caller's.
    narrowed: Option<Env>,
    ticket: Option<Ticket>,
    /// The pytest process, as `/proc` numbers it.
    pytest: u32,
}

impl Local {
    pub fn new(narrowed: Option<Env>) -> Self {
        Self {
            narrowed,
            ticket: None,
            pytest: tree::parent_pid(),
        }
    }

    /// The devices that the pytest process itself can see.
    fn own_pool(&self, context: &Context) -> Result<Pool, Error> {
        let mut pool = context.site.pool.clone();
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

    pub fn check(
        &self,
        context: &mut Context,
        markers: &[Marker],
    ) -> Result<ToPlugin<'static>, Error> {
        let need = declare::declared(markers, &context.settings).map_err(Error::usage)?;
        if !need.needs.is_empty() {
            context.probe_capabilities();
        }
        let skip = match Shape::of(&need, &context.site.pool) {
            Err(unmet) => Some(format!(
                "{}, also under --accel",
                context.site.explain(&unmet)
            )),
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
        Ok(ToPlugin::Checked { skip })
    }

    /// Ports for the test, and its roles from the caller's whole pool. Any message ends the wait.
    pub fn lease(
        &mut self,
        context: &Context,
        markers: &[Marker],
        plugin: &Channel,
    ) -> Result<ToPlugin<'static>, Error> {
        self.release();
        let site = &context.site;
        let need = declare::declared(markers, &context.settings).map_err(Error::usage)?;
        let nothing = Need {
            devices: Some(Count::Exactly(0)),
            ..Need::default()
        };
        let leased = if need.roles.is_empty() {
            &nothing
        } else {
            &need
        };
        let shape =
            Shape::of(leased, &site.pool).map_err(|unmet| Error::failure(site.explain(&unmet)))?;
        let (mut ticket, limit) = (
            site.ticket("pytest")?,
            WaitLimit::new(None, site.host.env())?,
        );
        let tell = |blocked: &_| eprintln!("accelrun: waiting for {shape}: {blocked}");
        wait::acquire(
            site,
            &mut ticket,
            &shape.ask(&site.pool),
            limit,
            Some(plugin.fd()),
            tell,
        )?
        .ok_or_else(|| Error::failure("the wait for a lease was interrupted"))?;

        let options = FrameworkOptions {
            torch_cap: false,
            host_devices: context.settings.host_devices,
        };
        let mut view = View {
            ports: ticket.ports().to_vec(),
            ..View::default()
        };
        if need.roles.is_empty() {
            view.devices = self
                .own_pool(context)?
                .devices
                .into_iter()
                .map(|device| device.id)
                .collect();
            view.own = ticket.port_variables().into();
        } else {
            let holder = Holder::new(site, &ticket, &shape, None, 0, options);
            view.devices = environment::ids(&site.pool, &holder.devices);
            let roles = holder.roles(site, &need.roles).into_iter();
            view.roles = roles.map(|(name, env)| (name, env.into())).collect();
            view.own = holder.placement.env.into();
        }
        self.ticket = Some(ticket);
        Ok(ToPlugin::Leased(view))
    }

    /// The roles' processes are pytest's children, so this lease has no keeper. Those that the
    /// test left behind are ended here; any that have left pytest's tree keep the devices taken.
    pub fn release(&mut self) -> ToPlugin<'static> {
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
        ToPlugin::Released { warnings }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.release();
    }
}
