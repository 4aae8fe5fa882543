//! A process of its own that runs one of a command's tests for a worker, and judges it.
//!
//! It writes the line's output to its stdout, and its verdict to its stderr. Whatever the line
//! leaves running is ended, so that the worker's next test has the devices to itself.

mod processes;
mod sink;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use accelrun_core::scheduling::classify::Reported;
use accelrun_core::settings::command::CommandOutcome;
use accelrun_core::text::printable;
use accelrun_lease::keeper::CommandExit;
use accelrun_sys::Error;
use serde::{Deserialize, Serialize};

use self::processes::{CommandResult, Processes};
use self::sink::Sink;
use crate::protocol::worker::LineOptions;

/// The first argument with which a worker starts the binary for this.
pub const COMMAND: &str = "run-line";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    line_options: LineOptions,
    /// The socket to a process that forks the line's script, in place of a shell.
    server: Option<RawFd>,
    /// A file to copy all output to, for a variant that looks for a line in it.
    copy: Option<PathBuf>,
}

#[derive(Serialize)]
struct LineVerdict {
    outcome: Reported,
    message: String,
    /// The end of the output, safe for a terminal.
    output: String,
    /// The stacks of the ranks that had to be ended.
    stacks: String,
}

/// `arguments` are the job, and the line.
pub fn main(arguments: &[OsString]) -> Result<(), Error> {
    let refuse = || Error::usage("this command is for the pytest plugin");
    let [job, line] = arguments else {
        return Err(refuse());
    };
    let job: Job = serde_json::from_slice(job.as_encoded_bytes()).map_err(|_| refuse())?;
    let mut sink = Sink::new(job.copy.as_deref())?;
    let ended = Processes::start(line, &job.line_options, job.server)?.wait(&mut sink)?;
    let verdict = judge(ended, &job.line_options, sink.tail());
    serde_json::to_writer(std::io::stderr(), &verdict)
        .map_err(|error| Error::failure(error.to_string()))
}

fn judge(ended: CommandResult, line_options: &LineOptions, output: String) -> LineVerdict {
    let code = |(_, status): &(_, CommandExit)| match status {
        CommandExit::Code(code) => Some(*code),
        _ => None,
    };
    let codes: Vec<_> = ended.statuses.iter().map(code).collect();
    let expect = line_options
        .expect
        .as_deref()
        .filter(|_| !ended.has_matched);
    let (outcome, message) = match CommandOutcome::of(&codes, expect.is_some()) {
        CommandOutcome::Passed => (Reported::Passed, String::new()),
        CommandOutcome::Skipped => {
            let reason = output
                .lines()
                .last()
                .unwrap_or("the command exited with status 77");
            (Reported::Skipped, reason.to_owned())
        }
        CommandOutcome::Unexpected => {
            let pattern = printable(expect.unwrap_or_default());
            let message = format!(
                "the command exited with status 0, but no line of its output matches {pattern}"
            );
            (Reported::Failed, message)
        }
        CommandOutcome::Failed(first) => {
            let (who, how) = &ended.statuses[first];
            (Reported::Failed, format!("{who} {how}"))
        }
    };
    LineVerdict {
        outcome,
        message,
        output,
        stacks: ended.stacks,
    }
}
