//! Runs external programs with a timeout, and words their failures.

use std::process::Command;
use std::time::Duration;

use accelrun_sys::command::{self, Failure, OUTPUT_LIMIT_MIB, Output};

/// Runs a command. The error continues a sentence that starts with the program's name.
pub fn run(command: Command, timeout: Duration) -> Result<Output, String> {
    command::run(command, timeout).map_err(|failure| match failure {
        Failure::Io(error) => format!("could not be run: {error}"),
        Failure::Deadline => format!("did not end within {}", humantime::format_duration(timeout)),
        Failure::TooMuchOutput => format!("printed more than the limit of {OUTPUT_LIMIT_MIB} MiB"),
    })
}

/// The end of a program's output, where the reason for a failure usually is, on one line.
pub fn tail(text: &str) -> String {
    const MAX: usize = 600;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let skipped = words.chars().count().saturating_sub(MAX);
    let end: String = words.chars().skip(skipped).collect();
    accelrun_core::text::printable(&end)
}
