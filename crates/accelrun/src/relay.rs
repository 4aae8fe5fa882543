//! Passes a command's output on as it comes, and looks in it for a variant's lines.

use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;
use std::time::Duration;

use accelrun_core::model::env::EnvChange;
use accelrun_core::variant::{Evidence, Scanner, Variant};
use accelrun_run::logs::Logs;
use accelrun_sys::Error;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tempfile::TempDir;

const LOOK_AT_LOGS: Duration = Duration::from_millis(100);

pub struct Relay<'a> {
    variant: &'a Variant,
    streams: [(Option<PipeReader>, Scanner); 2],
    logs: Option<(Logs, TempDir)>,
    evidence: Evidence,
}

impl<'a> Relay<'a> {
    /// Puts pipes in place of stdout and stderr.
    pub fn new(
        variant: &'a Variant,
        env: &mut EnvChange,
        stdio: &mut [Stdio; 3],
    ) -> Result<Self, Error> {
        let mut streams: [(Option<PipeReader>, Scanner); 2] = Default::default();
        for (stream, target) in streams.iter_mut().zip(&mut stdio[1..]) {
            let (reader, writer) = io::pipe().map_err(Error::io("make a pipe"))?;
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
                .map_err(Error::io("make a pipe"))?;
            (stream.0, *target) = (Some(reader), writer.into());
        }
        let mut logs = None;
        if variant.log_file().is_some() {
            let folder =
                TempDir::with_prefix("accelrun-").map_err(Error::io("make a folder for logs"))?;
            logs = Some((Logs::new(folder.path().into(), variant, env)?, folder));
        }
        Ok(Self {
            variant,
            streams,
            logs,
            evidence: Evidence::default(),
        })
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.streams
            .iter()
            .filter_map(|(pipe, _)| Some(pipe.as_ref()?.as_fd()))
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.logs.as_ref().map(|_| LOOK_AT_LOGS)
    }

    /// True if a pipe had anything.
    pub fn pass_on(&mut self) -> bool {
        let (mut chunk, mut any) = ([0; 64 << 10], false);
        let targets: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        for ((pipe, scanner), target) in self.streams.iter_mut().zip(targets) {
            match pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(read @ 1..)) => {
                    any = true;
                    scanner.feed(&chunk[..read], self.variant, &mut self.evidence);
                    // When the reader has gone, the command learns it as it would have.
                    if target
                        .write_all(&chunk[..read])
                        .and_then(|()| target.flush())
                        .is_err()
                    {
                        *pipe = None;
                    }
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => *pipe = None,
            }
        }
        if let Some((logs, _)) = &mut self.logs {
            logs.read(self.variant, &mut self.evidence, |_, bytes| {
                _ = io::stderr().write_all(bytes)
            });
        }
        any
    }

    pub fn finish(mut self) -> Evidence {
        while self.pass_on() {}
        for (_, scanner) in &mut self.streams {
            scanner.finish(self.variant, &mut self.evidence);
        }
        if let Some((logs, _)) = &mut self.logs {
            logs.finish(self.variant, &mut self.evidence);
        }
        self.evidence
    }
}
