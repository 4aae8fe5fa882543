//! The `accelrun` binary: flags and settings in, one call to a crate, text out.

mod chain;
mod cli;
mod devices;
mod env;
mod exec;
mod exit;
mod print;
mod relay;
mod reports;
mod slurm;
mod status;

use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_core::model::env::Env;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let first = arguments.get(1).and_then(|first| first.to_str());
    // The binary's own helper processes. They are no part of its interface, so clap never sees them.
    match first {
        Some(accelrun_lease::keeper::COMMAND) => {
            return accelrun_lease::keeper::main(&arguments[2..]);
        }
        Some(accelrun_devices::PROBE_COMMAND) => return accelrun_devices::probe_main(),
        _ => {}
    }
    accelrun_sys::signals::keep_exit_statuses();
    let env = Env::from_os(std::env::vars_os());
    if first == Some(accelrun_run::COMMAND) {
        let socket = arguments.get(2).and_then(|fd| fd.to_str()?.parse().ok());
        return exit::report(accelrun_run::serve_plugin(env, socket.unwrap_or(-1)));
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        // The statuses below 124 are the command's own.
        Err(error) if error.use_stderr() && first == Some("exec") => {
            let _ = error.print();
            return ExitCode::from(exit::OWN_FAILURE);
        }
        Err(error) => error.exit(),
    };
    match cli.command {
        Command::Devices(args) => exit::report(devices::run(env, &args)),
        Command::Report(args) => reports::report(&args),
        Command::Merge(args) => reports::merge(&env, args),
        Command::Slurm(args) => slurm::run(&env, args),
        Command::Env(args) => exit::report(env::run(env, &args)),
        Command::Exec(args) => exec::run(env, &args),
        Command::Status(args) => exit::report(status::run(env, &args)),
        Command::Chain(command) => exit::report(chain::run(env, command)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "accelrun", &mut script);
            exit::report(print::out(&String::from_utf8_lossy(&script)))
        }
    }
}
