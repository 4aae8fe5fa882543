//! `accelrun exec`: waits for a lease, and stands by while a keeper runs the command under it.

mod outcome;
mod relay;
mod supervise;

use std::ffi::OsString;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::env::Env;
use accelrun_core::model::gang::World;
use accelrun_core::model::gate::{Arch, Capability};
use accelrun_core::model::need::{Count, Need};
use accelrun_core::model::size::Mib;
use accelrun_core::text::printable;
use accelrun_core::variant::Variant;
use accelrun_lease::Client;
use accelrun_lease::environment::{FrameworkOptions, Holder};
use accelrun_lease::keeper::{CommandExit, Keeper, Launch, PASSED_ON, lacks_terminal};
use accelrun_lease::wait::{self, WaitLimit};
use accelrun_sys::signals::Signals;
use accelrun_sys::tree;
use accelrun_sys::{Error, duration};
use clap::Args;

use self::relay::Relay;
use self::supervise::Supervisor;
use super::shared::{self, VendorFlag};
use super::torch;
use crate::{exit, output};

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun exec -- python train.py                    one whole device
  accelrun exec --memory 8G --wait 10m -- ./unit      a share of one device
  accelrun exec --timeout 5m -- python may_hang.py    stacks and status 124 if it hangs
  accelrun exec --devices 2 --variant nccl-shm -- ./all_reduce

Exit status: the command's own (128 + signal); 124 when --wait or --timeout ran out; 125 for any
failure of accelrun's; 126 when the command cannot be run; 127 when it is not found.")]
pub struct Flags {
    /// How many devices: a number, 0 to hide them all, or "all" [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    devices: Option<Count>,
    /// A share of this size on each device, such as 8G, in place of whole devices
    #[arg(long, value_name = "SIZE")]
    memory: Option<Mib>,
    /// Leave PyTorch without a cap under --memory, for a script that activates one before 2.10
    #[arg(long, requires = "memory")]
    no_torch_cap: bool,
    /// Only devices with these capabilities: efa, multicast, nvlink, p2p, rdma, sdma, xgmi
    #[arg(long, value_name = "CAP", value_delimiter = ',')]
    needs: Vec<Capability>,
    /// Only devices of this architecture, such as ">=9.0", "10.*" or gfx942
    #[arg(long)]
    arch: Option<Arch>,
    /// Set this variant's variables, and fail unless the output matches its proof pattern
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Give up after this long, such as 30s or 10m [default: wait for other leases without limit]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// End the command when it has run this long, and show where its processes were
    #[arg(long, value_name = "TIME", value_parser = duration::parse_deadline)]
    timeout: Option<Duration>,
    #[command(flatten)]
    choice: VendorFlag,
    /// The command and its arguments, which are passed untouched
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(env: Env, args: &Flags) -> ExitCode {
    ExitCode::from(lease_and_run(env, args).unwrap_or_else(|error| {
        output::note(error);
        exit::OWN_FAILURE
    }))
}

fn lease_and_run(env: Env, args: &Flags) -> Result<u8, Error> {
    let settings = shared::settings()?.settings;
    let variant = args
        .variant
        .as_deref()
        .map(|name| settings.variant(name))
        .transpose()
        .map_err(Error::usage)?;
    let limit = WaitLimit::new(args.wait, &env)?;
    let mut client = Client::open(env, args.choice.vendor)?;
    let shape = shape(&mut client, args, variant.as_ref())?;

    let torch_cap =
        args.memory.is_some() && !args.no_torch_cap && torch::takes_cap(&client, &args.command[0]);

    let name = Path::new(&args.command[0])
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut ticket = client.ticket(&name)?;
    let report_wait = |blocked: &_| output::note(format!("waiting for {shape}: {blocked}"));
    let _watch = match wait::acquire(
        &client,
        &mut ticket,
        &shape.ask(&client.pool),
        limit,
        None,
        report_wait,
    ) {
        Err(error @ accelrun_lease::Error::TimedOut { .. }) => {
            output::note(error);
            return Ok(exit::WAIT_RAN_OUT);
        }
        acquired => acquired?,
    };
    if let Some(error) = accelrun_devices::driver_failure(&client.host) {
        output::note(error);
    }

    let options = FrameworkOptions {
        torch_cap,
        host_devices: settings.host_devices,
        ..FrameworkOptions::default()
    };
    let mut placement = Holder::new(&client, &ticket, &shape, variant.as_ref(), options).placement;
    let given = client.host.env();
    if World::around(given).is_some_and(|world| world.uses_master_port(given)) {
        placement.env.set.remove("MASTER_PORT");
    }
    let watched = variant.as_ref().filter(|variant| variant.is_watched());
    let relay = watched.map(|variant| Relay::new(variant, &mut placement.env));
    let (mut relay, stdio) = relay.transpose()?.unzip();
    tree::adopt_orphans()?;
    let signals = Signals::catch(&PASSED_ON)?;
    let own_group = lacks_terminal();
    let keeper = Keeper::start(
        ticket,
        Launch {
            command: &args.command,
            placement: &placement,
            own_group,
            stdio,
        },
    )?;
    let supervisor = Supervisor {
        signals: &signals,
        own_group,
        relay: relay.as_mut(),
    };
    let ended = supervisor.run(keeper, args.timeout)?;
    let evidence = relay.map(Relay::finish).unwrap_or_default();
    let Some(status) = outcome::report_ending(ended, &printable(&name), args.timeout)? else {
        return Ok(exit::TIMED_OUT);
    };
    let code = match status {
        CommandExit::Code(code) => code as u8,
        CommandExit::Signal(signal) => exit::SIGNAL_BASE + signal as u8,
        CommandExit::NotStarted(errno) => {
            return Ok(outcome::report_not_started(&args.command[0], errno));
        }
    };
    let Some((name, variant)) = args.variant.as_ref().zip(variant.as_ref()) else {
        return Ok(code);
    };
    let is_acceptable = outcome::report_proof(name, variant, evidence);
    Ok(if code == 0 && !is_acceptable {
        exit::OWN_FAILURE
    } else {
        code
    })
}

fn shape(client: &mut Client, args: &Flags, variant: Option<&Variant>) -> Result<Shape, Error> {
    let need = Need {
        devices: args.devices.or(Some(Count::Exactly(1))),
        memory: args.memory,
        arch: args.arch.clone(),
        needs: args
            .needs
            .iter()
            .chain(variant.map_or(&[][..], Variant::needs))
            .cloned()
            .collect(),
        ..Need::default()
    };
    let need = need.checked().map_err(Error::usage)?;
    if !need.needs.is_empty() {
        accelrun_devices::probe_capabilities(&client.host, &mut client.pool);
    }
    Shape::of(&need, &client.pool).map_err(|unmet| {
        let error = Error::failure(format!("the command {}", client.explain(&unmet)));
        match client.pool.is_fallback() {
            true => error
                .with_hint("--vendor cpu leases CPU sockets, and ACCELRUN_RIG simulates a pool"),
            false => error,
        }
    })
}
