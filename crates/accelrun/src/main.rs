//! The `accelrun` binary: flags and settings in, one call to a crate, text out.

mod commands;
mod exit;
mod internal;
mod output;

use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_core::model::env::Env;
use clap::Parser;

use crate::commands::Cli;

fn main() -> ExitCode {
    accelrun_sys::signals::keep_exit_statuses();
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let after_name = arguments.get(1..).unwrap_or_default();
    if let Some(code) = internal::run(after_name) {
        return code;
    }

    let first = after_name.first().and_then(|first| first.to_str());
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        // The statuses below 124 belong to the command, so a usage error must not be 2.
        Err(error) if error.use_stderr() && matches!(first, Some("exec" | "replay")) => {
            let _ = error.print();
            return ExitCode::from(exit::OWN_FAILURE);
        }
        Err(error) => error.exit(),
    };
    commands::run(Env::from_os(std::env::vars_os()), cli)
}
