//! `accelrun replay`: runs a report's test again as it ran there.

use std::process::ExitCode;

use accelrun_core::hosts::HostList;
use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_core::replay::Trial;
use accelrun_core::report::Conditions;
use accelrun_core::text::{count, printable};
use accelrun_hosts::{CheckedHost, Hosts, JoinRequest};
use accelrun_lease::keeper::CommandExit;
use accelrun_replay::Stage;
use accelrun_sys::Error;
use clap::Args;

use super::recorded::{self, RecordedFlags};
use crate::{exit, output};

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun replay run.json 'tests/test_ops.py::test_add[2]'
  accelrun replay run.html 'tests/test_ops.py::test_add[2]' -- --pdb

Exit status: pytest's, or 125 for any failure of accelrun's.")]
pub struct Flags {
    /// Leave out the tests that its worker had run before it
    #[arg(long)]
    alone: bool,
    /// For a test over several hosts: those to use, this one first [default: the run's]
    #[arg(long, value_name = "A,B|slurm")]
    hosts: Option<HostList>,
    /// Only show what would run
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    recorded: RecordedFlags,
}

pub fn run(env: Env, args: Flags) -> ExitCode {
    ExitCode::from(replay(env, args).unwrap_or_else(|error| {
        output::note(error);
        exit::OWN_FAILURE
    }))
}

fn replay(env: Env, args: Flags) -> Result<u8, Error> {
    let recording = args.recorded.recording()?;
    let mut stage = args.recorded.stage(env, &recording)?;
    let mut trial = Trial::as_it_ran(&recording, &stage.client.pool);
    if args.alone {
        trial.earlier.clear();
    }
    output::note(printable(&format!(
        "replaying {} {}",
        recording.id,
        describe(&trial)
    )));
    recorded::show_command(&stage);
    let fork = (recording.worker.conditions.forked).then(|| "its worker's fork".to_owned());
    let neighbours =
        (!recording.neighbours.is_empty()).then(|| "the tests that ran beside it".to_owned());
    let missing = recorded::not_recreated(&stage)
        .into_iter()
        .chain(fork)
        .chain(neighbours);
    let missing =
        Vec::from_iter(missing.chain(["other environment variables, and time limits".to_owned()]));
    output::note(printable(&format!("not recreated: {}", missing.join("; "))));
    if args.dry_run {
        return output::lines(trial.earlier.into_iter().chain([recording.id.clone()])).map(|()| 0);
    }
    if trial.conditions.host_count() > 1 {
        stage.hosts = join_hosts(&stage, args.hosts)?;
    }
    match stage.replay(&trial)? {
        CommandExit::Code(code) => Ok(code as u8),
        status @ CommandExit::Signal(signal) => {
            output::note(format!("pytest {status}"));
            Ok(exit::SIGNAL_BASE + signal as u8)
        }
        status => Err(Error::failure(format!("pytest or its launcher {status}"))),
    }
}

fn join_hosts(stage: &Stage, chosen: Option<HostList>) -> Result<Hosts, Error> {
    let list = chosen
        .map_or_else(|| stage.recording.hosts(), Ok)
        .map_err(Error::usage)?;
    let (hosts, checked) = accelrun_hosts::join(&JoinRequest {
        list: &list,
        command: &stage.suite.settings.host_command,
        client: &stage.client,
        python: &stage.suite.python.to_string_lossy(),
        settings_folders: std::slice::from_ref(&stage.suite.folder),
    })?;
    let needed = stage.recording.worker.conditions.host_count();
    let too_few =
        (hosts.count() < needed).then(|| Error::usage(format!("the test needs {needed} hosts")));
    match CheckedHost::error(&checked).or(too_few) {
        Some(error) => Err(error.with_hint("name the hosts with --hosts, this one first")),
        None => Ok(hosts),
    }
}

fn describe(trial: &Trial) -> String {
    let conditions = &trial.conditions;
    let kind = if conditions.shared {
        "shared device"
    } else {
        "whole device"
    };
    let variable = |name| Some(format!("{name}={}", conditions.variables.get(name)?));
    let variables = Vec::from_iter(Conditions::variable_names().filter_map(variable));
    let parts = [
        Some(format!(
            "after {}",
            count(trial.earlier.len(), "earlier test")
        )),
        Some(format!("on {}", count(trial.devices.len(), kind))),
        conditions
            .memory_mib
            .map(|mib| format!("capped at {}", Mib(mib))),
        conditions
            .gang
            .map(|gang| format!("in {}", count(gang.ranks, "rank"))),
        (conditions.host_count() > 1)
            .then(|| format!("on each of {} hosts", conditions.host_count())),
        conditions
            .variant
            .as_ref()
            .map(|name| format!("under the variant {name}")),
        (!variables.is_empty()).then(|| format!("with {}", variables.join(" "))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
