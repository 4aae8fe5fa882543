//! A process of a test's on another host, which behaves like a child on this one.
//!
//! ```text
//! test ── proxy ═══ binary ═══ agent ═══ keeper ── server ── runner ── the process
//! ```
//!
//! The *proxy* is the test's child. It passes its input and its signals to the *runner*, writes
//! the process's output, and ends as the process did. Whatever that leaves running is ended with it.

mod child;
mod destination;
mod proxy;
mod runner;
mod streams;

use std::ffi::OsString;
use std::process::ExitCode;

use accelrun_sys::Error;

pub use self::destination::{DESTINATION_VARIABLE, Destination, PROXY_COMMAND, socket};
pub use self::runner::SERVER_COMMAND;

/// Runs as a proxy, a server or a runner, if the `arguments` after the program's name ask for that.
pub fn helper_main(arguments: &[OsString]) -> Option<Result<ExitCode, Error>> {
    let (command, rest) = arguments.split_first()?;
    match command.to_str()? {
        PROXY_COMMAND => Some(proxy::main(rest)),
        SERVER_COMMAND => Some(runner::serve(rest)),
        runner::COMMAND => Some(runner::main(rest)),
        _ => None,
    }
}
