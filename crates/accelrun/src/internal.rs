//! The processes that accelrun starts by running its own binary again: keepers, helpers, agents and
//! the scheduler. They are no part of its interface, so clap never sees their arguments.

use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_core::model::env::Env;

use crate::exit;

/// Runs the process that `arguments`, which exclude the program's name, ask for. Returns `None` if
/// they are a user's command.
pub fn run(arguments: &[OsString]) -> Option<ExitCode> {
    let (command, rest) = arguments.split_first()?;
    let command = command.to_str()?;
    if command == accelrun_lease::keeper::COMMAND {
        return Some(accelrun_lease::keeper::main(rest));
    }
    if let Some(code) = accelrun_devices::helper_main(arguments) {
        return Some(code);
    }

    let env = || Env::from_os(std::env::vars_os());
    let or_report = |result: Result<_, _>| result.unwrap_or_else(|error| exit::code(Err(error)));
    let code = match (command, rest.first()) {
        (accelrun_run::COMMAND, socket) => {
            let socket = socket.and_then(|fd| fd.to_str()?.parse().ok());
            exit::code(accelrun_run::serve_plugin(env(), socket.unwrap_or(-1)))
        }
        (accelrun_hosts::protocol::COMMAND, Some(folder)) => {
            exit::code(accelrun_run::serve_first_host(&env(), folder.into()))
        }
        (accelrun_run::DRIVER_COMMAND, _) => exit::code(accelrun_run::serve_driver(env())),
        (accelrun_run::SHELL_COMMAND, _) => exit::code(accelrun_run::run_shell_job(rest)),
        (accelrun_replay::GROUP_COMMAND, _) => or_report(accelrun_replay::run_group(rest)),
        _ => or_report(accelrun_hosts::process::helper_main(arguments)?),
    };
    Some(code)
}
