//! For a pytest that runs its tests in the user's own process, as under `--pdb` or a replay.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use accelrun_core::allocation::fit::{Fit, ImpliedRanks};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::need::Need;
use accelrun_core::settings::declare::{self, Marker};
use accelrun_core::text::printable;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, FrameworkOptions, Holder};
use accelrun_sys::Error;

use super::standalone::acquire;
use crate::context::Context;
use crate::protocol::LeaseView;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::query::{Answer, WantedTest};
use crate::protocol::worker::CommandRun;
use crate::worker::Environment;

const HINT: &str = "select fewer tests, or run with --accel-report and then use accelrun replay REPORT TEST -- --pdb";

/// Any message ends the wait.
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

/// The smallest that serves every test whose need the pool can meet.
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
        let Some(shape) = shape_of(&need, test, context) else {
            continue;
        };
        if shape.gang.is_some() {
            return Err(refuse(
                "needs ranks, and a debugger has only this process".into(),
            ));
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

fn shape_of(need: &Need, test: &WantedTest, context: &Context) -> Option<Shape> {
    let implied = if test.is_command {
        ImpliedRanks::default()
    } else {
        context.ranks.implied
    };
    let Fit { need, gang } = Fit::of(need, implied, context.pool());
    let default = (!need.declares_size()).then_some(context.default_devices);
    Some(Shape {
        variant: test.variant.clone(),
        gang: gang.filter(|_| !test.is_command),
        hands_off: false,
        ..Shape::of(&need, context.pool())
            .ok()?
            .for_test(default, context.pool())
    })
}

/// The pool is the lease around this process, and `ticket` has the test's ports.
pub fn command(
    context: &Context,
    (place, markers): (usize, &[Marker]),
    ticket: &Ticket,
    skips: PathBuf,
) -> Result<CommandRun, Error> {
    let need = declare::declared(markers, &context.settings).map_err(Error::usage)?;
    let gang = Fit::of(&need, ImpliedRanks::default(), context.pool()).gang;
    let lease = LeaseView {
        devices: context
            .pool()
            .devices
            .iter()
            .map(|it| it.id.clone())
            .collect(),
        ports: ticket.ports().to_vec(),
        variant: context.rules.variants.first().cloned(),
        ..LeaseView::default()
    };
    let launch = LaunchOptions {
        uid: ticket.id().to_owned(),
        ..LaunchOptions::default()
    };
    let run = Environment::new(context, &launch).of_command(place, gang, &lease, skips, context);
    let mut env = ticket.port_variables();
    env.extend(run.env);
    Ok(CommandRun {
        env,
        may_fork: false,
        ..run
    })
}
