//! `accelrun exec`: waits for a lease, and stands by while a keeper runs the command under it.

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::env::Env;
use accelrun_core::model::need::{Count, Need};
use accelrun_core::text::printable;
use accelrun_core::variant::Variant;
use accelrun_lease::Client;
use accelrun_lease::environment::{FrameworkOptions, Holder};
use accelrun_lease::keeper::{CommandExit, Keeper, KeeperReport, Launch};
use accelrun_lease::wait::{self, WaitLimit};
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, poll, settings_file, tree};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal::{self, *};

use crate::relay::Relay;
use crate::{cli, exit, print};

const FORWARDED: [Signal; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH,
];

pub fn run(env: Env, args: &cli::Exec) -> ExitCode {
    ExitCode::from(lease_and_run(env, args).unwrap_or_else(|error| {
        print::note(error);
        exit::OWN_FAILURE
    }))
}

fn lease_and_run(env: Env, args: &cli::Exec) -> Result<u8, Error> {
    let settings = settings_file::here(&accelrun_devices::all_mask_variables())?.settings;
    let variant = args
        .variant
        .as_deref()
        .map(|name| settings.variant(name))
        .transpose()
        .map_err(Error::usage)?;
    let limit = WaitLimit::new(args.wait, &env)?;
    let mut client = Client::open(env, args.choice.vendor)?;
    let shape = shape(&mut client, args, variant.as_ref())?;

    let name = Path::new(&args.command[0])
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut ticket = client.ticket(&name)?;
    let tell = |blocked: &_| print::note(format!("waiting for {shape}: {blocked}"));
    let _watch = match wait::acquire(
        &client,
        &mut ticket,
        &shape.ask(&client.pool),
        limit,
        None,
        tell,
    ) {
        Err(error @ accelrun_lease::Error::TimedOut { .. }) => {
            print::note(error);
            return Ok(exit::WAIT_RAN_OUT);
        }
        acquired => acquired?,
    };

    let options = FrameworkOptions {
        torch_cap: !args.no_torch_cap,
        host_devices: settings.host_devices,
    };
    let mut placement =
        Holder::new(&client, &ticket, &shape, variant.as_ref(), 0, options).placement;
    let watched = variant.as_ref().filter(|variant| variant.is_watched());
    let relay = watched.map(|variant| Relay::new(variant, &mut placement.env));
    let (mut relay, stdio) = relay.transpose()?.unzip();
    tree::adopt_orphans()?;
    let signals = Signals::catch(&FORWARDED)?;
    // With a terminal the command shares this process group, and so gets Ctrl-C and Ctrl-Z itself.
    // Without one it has its own, so that a signal to this group reaches it once, and not twice.
    let own_group = std::fs::File::open("/dev/tty").is_err();
    let keeper = Keeper::start(
        ticket,
        Launch {
            command: &args.command,
            placement: &placement,
            own_group,
            stdio,
        },
    )?;
    let report = supervise(keeper, &signals, own_group, relay.as_mut())?;

    for leak in &report.leaks {
        let (child, pid) = (printable(&leak.process.name), leak.process.pid);
        print::note(format!(
            "{} leaked a process, {child} (pid {pid}), which was ended with its lease",
            printable(&name)
        ));
    }
    let code = match report.status {
        CommandExit::Code(code) => code as u8,
        CommandExit::Signal(signal) => exit::SIGNAL_BASE + signal as u8,
        CommandExit::NotStarted(errno) => {
            let error = std::io::Error::from_raw_os_error(errno);
            print::note(format!("cannot run {:?}: {error}", args.command[0]));
            return Ok(if error.kind() == ErrorKind::NotFound {
                exit::NOT_FOUND
            } else {
                exit::CANNOT_RUN
            });
        }
    };
    let Some((name, variant)) = args.variant.as_ref().zip(variant.as_ref()) else {
        return Ok(code);
    };
    let (holds, finding) = relay
        .map(Relay::finish)
        .unwrap_or_default()
        .finding(variant);
    print::note(format!(
        "variant {name}{} is {finding}",
        if variant.is_probe() { " (probe)" } else { "" }
    ));
    Ok(if code == 0 && !holds && !variant.is_probe() {
        exit::OWN_FAILURE
    } else {
        code
    })
}

fn shape(client: &mut Client, args: &cli::Exec, variant: Option<&Variant>) -> Result<Shape, Error> {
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

fn supervise(
    keeper: Keeper,
    signals: &Signals,
    own_group: bool,
    mut relay: Option<&mut Relay>,
) -> Result<KeeperReport, Error> {
    loop {
        let relayed = relay.iter().flat_map(|relay| relay.fds());
        let fds = [keeper.fd(), signals.fd()].into_iter().chain(relayed);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let ready = poll(&mut fds, relay.as_ref().and_then(|relay| relay.timeout()))?;
        if let Some(relay) = &mut relay {
            relay.pass_on();
        }
        if ready[0] {
            break;
        }
        for received in signals.pending() {
            // A hang-up goes to the session's leader alone; typed signals go to the whole group.
            if own_group || !received.from_kernel || received.signal == SIGHUP {
                keeper.signal(received.signal);
            }
        }
    }
    let report = keeper.finish(|| {
        tree::end_descendants(tree::GRACE);
        true
    });
    report.ok_or_else(|| {
        Error::failure("the lease's keeper was killed or failed, so the command was ended")
    })
}
