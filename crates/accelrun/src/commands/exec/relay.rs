//! Passes a command's output on as it comes, while it is scanned for a variant's lines.

use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::time::Duration;

use accelrun_core::model::env::EnvChange;
use accelrun_core::variant::{Evidence, Variant};
use accelrun_lease::output::{ChildOutput, LogFolder, Scan, Stream};
use accelrun_sys::Error;
use tempfile::TempDir;

const LOG_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Relay {
    output: ChildOutput,
    /// The temporary folder for logs, if the variant's library logs to files.
    log_folder: Option<TempDir>,
}

impl Relay {
    /// Creates the relay. Also returns the command's stdin, stdout and stderr.
    pub fn new(variant: &Variant, env: &mut EnvChange) -> Result<(Self, [Stdio; 3]), Error> {
        let log_folder = variant
            .log_file()
            .map(|_| TempDir::with_prefix("accelrun-"))
            .transpose()
            .map_err(Error::io("make a folder for logs"))?;
        let logs = log_folder
            .as_ref()
            .map(|folder| LogFolder::new(folder.path().into(), variant, env))
            .transpose()?;
        let (output, [stdout, stderr]) = ChildOutput::new(Some(Scan::new(variant.clone(), logs)))?;
        Ok((
            Self { output, log_folder },
            [Stdio::inherit(), stdout.into(), stderr.into()],
        ))
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.output.fds()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.log_folder.as_ref().map(|_| LOG_POLL_INTERVAL)
    }

    /// Forwards new output and log lines. Returns whether a pipe had anything.
    pub fn pass_on(&mut self) -> bool {
        let any = self.output.read_pipes(Stream::pass_on);
        self.output
            .read_logs(|_, bytes| _ = Stream::Stderr.pass_on(bytes));
        any
    }

    pub fn finish(mut self) -> Evidence {
        while self.pass_on() {}
        self.output.take_evidence()
    }
}
