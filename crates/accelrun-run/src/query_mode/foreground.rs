//! For a pytest that runs its tests in the user's own process, as under `--pdb` or a replay.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use accelrun_core::allocation::fit::{Fit, ImpliedRanks};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::MAX_HOSTS;
use accelrun_core::model::need::Need;
use accelrun_core::settings::declare::{self, Marker};
use accelrun_core::text::printable;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, FrameworkOptions, Holder};
use accelrun_sys::Error;

use super::standalone::{acquire, fit_here};
use crate::context::Context;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::query::{Answer, WantedTest};
use crate::protocol::worker::CommandRun;
use crate::suite::worker_shape;
use crate::worker::{CommandLease, Environment};

const HINT: &str = "select fewer tests, or run with --accel-report and then use accelrun replay REPORT TEST -- --pdb";

/// Waits for one lease that serves all the `tests`. Any message from the `plugin` ends the wait.
pub fn hold(
    context: &mut Context,
    tests: &[WantedTest],
    plugin: BorrowedFd,
) -> Result<(Ticket, Answer), Error> {
    let shape = one_shape(context, tests)?;
    let (client, ticket) = (&context.client, acquire(&context.client, &shape, plugin)?);
    let variant = shape
        .variant
        .as_deref()
        .and_then(|name| context.settings.variant(name).ok());
    let options = FrameworkOptions {
        host_devices: context.settings.host_devices,
        ..FrameworkOptions::default()
    };
    let holder = Holder::new(client, &ticket, &shape, variant.as_ref(), options);
    let ids = environment::ids(&client.pool, &holder.devices).join(", ");
    let answer = Answer::Held {
        text: printable(&format!(
            "the tests run in this process, on {shape} ({ids})"
        )),
        placement: holder.placement,
        variant: shape.variant,
    };
    Ok((ticket, answer))
}

/// The smallest shape that serves every test whose need the pool can meet.
fn one_shape(context: &mut Context, tests: &[WantedTest]) -> Result<Shape, Error> {
    let mut found: Option<(Shape, &str)> = None;
    for test in tests {
        let refuse =
            |why: String| Error::usage(printable(&format!("{} {why}", test.id))).with_hint(HINT);
        let mut need = declare::declared(&test.markers, &context.settings).map_err(Error::usage)?;
        if let Some(name) = &test.variant {
            need.needs.extend_from_slice(
                context
                    .settings
                    .variant(name)
                    .map_err(Error::usage)?
                    .needs(),
            );
        }
        if !need.needs.is_empty() {
            context.find_capabilities();
        }
        let Some(shape) = shape_of(&need, test, context).map_err(Error::usage)? else {
            continue;
        };
        if shape.gang.is_some() || shape.hosts > 1 {
            let what = if shape.gang.is_some() {
                "ranks"
            } else {
                "several hosts"
            };
            return Err(refuse(format!(
                "needs {what}, and a debugger has only this process"
            )));
        }
        found = Some(match found {
            None => (shape, &test.id),
            Some((all, first)) => {
                let why = || {
                    refuse(format!(
                        "cannot run in one process with {first}, which needs another variant or other devices"
                    ))
                };
                (all.merged(&shape, context.pool()).ok_or_else(why)?, first)
            }
        });
    }
    Ok(found.map_or_else(
        || Shape::unmarked(context.pool(), context.default_devices),
        |it| it.0,
    ))
}

/// Returns `None` if the pool cannot meet the need.
fn shape_of(need: &Need, test: &WantedTest, context: &Context) -> Result<Option<Shape>, String> {
    let implied = ImpliedRanks {
        ranks: context.ranks.implied.ranks.filter(|_| !test.is_command),
        spans_hosts: false,
        ..context.ranks.implied
    };
    let hosts = if need.is_optional() { 1 } else { MAX_HOSTS };
    let fit = Fit::of(need, implied, context.pool(), hosts)?;
    let shape = worker_shape(&fit, test.variant.clone(), test.is_command, context);
    Ok(shape.ok().map(|shape| Shape {
        is_for_children: false,
        ..shape
    }))
}

/// How to run the settings' command with this index. The pool is the lease around this process, and
/// `ticket` has the test's ports.
pub fn command(
    context: &Context,
    (index, markers): (usize, &[Marker]),
    ticket: &Ticket,
    skips: PathBuf,
) -> Result<CommandRun, Error> {
    let need = declare::declared(markers, &context.settings).map_err(Error::usage)?;
    let (fit, routes) = fit_here(&need, context)?;
    let lease = CommandLease {
        devices: context.pool().devices.len(),
        ports: ticket.ports(),
        variant: context.rules.variants.first().map(String::as_str),
        routes: &routes,
        skips,
    };
    let launch = LaunchOptions {
        uid: ticket.id().to_owned(),
        ..LaunchOptions::default()
    };
    let run = Environment::new(context, &launch).of_command(index, fit.gang, lease, context);
    let mut env = ticket.port_variables();
    env.extend(run.env);
    Ok(CommandRun {
        env,
        may_fork: false,
        ..run
    })
}
