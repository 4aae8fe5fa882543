//! The `accelrun` binary: flags and settings in, one call to a crate, text out.

mod commands;
mod exit;
mod output;

use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_core::model::env::Env;
use clap::Parser;

use crate::commands::Cli;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let first = arguments.get(1).and_then(|first| first.to_str());
    if first == Some(accelrun_lease::keeper::COMMAND) {
        return accelrun_lease::keeper::main(&arguments[2..]);
    }
    if let Some(code) = arguments.get(1..).and_then(accelrun_devices::helper_main) {
        return code;
    }
    accelrun_sys::signals::keep_exit_statuses();
    let env = Env::from_os(std::env::vars_os());
    if first == Some(accelrun_run::COMMAND) {
        let socket = arguments.get(2).and_then(|fd| fd.to_str()?.parse().ok());
        return exit::code(accelrun_run::serve_plugin(env, socket.unwrap_or(-1)));
    }
    if let (Some(accelrun_hosts::protocol::COMMAND), Some(folder)) = (first, arguments.get(2)) {
        return exit::code(accelrun_run::serve_first_host(&env, folder.into()));
    }
    if let Some(ended) = arguments
        .get(1..)
        .and_then(accelrun_hosts::process::helper_main)
    {
        return ended.unwrap_or_else(|error| exit::code(Err(error)));
    }
    if first == Some(accelrun_run::DRIVER_COMMAND) {
        return exit::code(accelrun_run::serve_driver(env));
    }
    if first == Some(accelrun_run::SHELL_COMMAND) {
        return exit::code(accelrun_run::run_shell_job(&arguments[2..]));
    }
    if first == Some(accelrun_replay::GROUP_COMMAND) {
        return accelrun_replay::run_group(&arguments[2..])
            .unwrap_or_else(|error| exit::code(Err(error)));
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        // The statuses below 124 belong to the command, so a usage error must not be 2.
        Err(error) if error.use_stderr() && matches!(first, Some("exec" | "replay")) => {
            let _ = error.print();
            return ExitCode::from(exit::OWN_FAILURE);
        }
        Err(error) => error.exit(),
    };
    commands::run(env, cli)
}
