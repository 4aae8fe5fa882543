//! The exit codes, which are a stable interface.

use std::process::ExitCode;

use accelrun_sys::Error;

use crate::output;

/// A check failed, or discovery is broken.
pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;

// The codes of `exec`, which otherwise returns its command's status.
pub const WAIT_RAN_OUT: u8 = 124;
pub const TIMED_OUT: u8 = 124;
pub const OWN_FAILURE: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;
pub const SIGNAL_BASE: u8 = 128;

/// Prints the error, if there is one, and returns its exit code.
pub fn code(result: Result<(), Error>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    output::note(&error);
    ExitCode::from(if error.is_usage() { USAGE } else { FAILED })
}
