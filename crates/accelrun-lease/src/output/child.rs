//! Reads what a child writes, without blocking. The caller decides what is passed on or kept.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use accelrun_core::variant::{Evidence, Scanner, Variant};
use accelrun_sys::Error;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};

use super::LogFolder;

/// One read takes at most a full pipe, so a child that never stops writing cannot stall a loop.
const PIPE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Writes to this process's own stdout or stderr.
    pub fn pass_on(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout()
                .write_all(bytes)
                .and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(bytes),
        }
    }
}

/// The search for one variant's proof and forbidden line.
pub struct Scan {
    variant: Variant,
    logs: Option<LogFolder>,
    /// The scanners for stdout and stderr.
    scanners: [Scanner; 2],
    evidence: Evidence,
}

impl Scan {
    pub fn new(variant: Variant, logs: Option<LogFolder>) -> Self {
        Self {
            variant,
            logs,
            scanners: Default::default(),
            evidence: Evidence::default(),
        }
    }

    fn feed(&mut self, stream: Stream, bytes: &[u8]) {
        self.scanners[stream as usize].feed(bytes, &self.variant, &mut self.evidence);
    }
}

pub struct ChildOutput {
    /// The pipes of stdout and stderr. Each becomes `None` when it is closed.
    pipes: [Option<PipeReader>; 2],
    scan: Option<Scan>,
}

impl ChildOutput {
    /// Creates the pipes. Also returns their write ends, for the child's stdout and stderr.
    pub fn new(scan: Option<Scan>) -> Result<(Self, [PipeWriter; 2]), Error> {
        let pipe = || {
            let (reader, writer) = io::pipe().map_err(Error::io("make a pipe"))?;
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
                .map_err(Error::io("make a pipe"))?;
            Ok::<_, Error>((Some(reader), writer))
        };
        let ((out, to_out), (err, to_err)) = (pipe()?, pipe()?);
        let pipes = [out, err];
        Ok((Self { pipes, scan }, [to_out, to_err]))
    }

    /// The pipes to poll. Log files send no event.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.iter().flatten().map(PipeReader::as_fd)
    }

    /// The folder of log files. Every file in it is scanned, whoever writes it.
    pub fn log_folder(&self) -> Option<&Path> {
        Some(self.scan.as_ref()?.logs.as_ref()?.folder())
    }

    /// Scans what is in the pipes, passes it to `on_output`, and returns whether there was anything.
    ///
    /// An error from `on_output` closes that pipe, so the child learns that its reader has gone.
    pub fn read_pipes(
        &mut self,
        mut on_output: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> bool {
        let (mut chunk, mut any) = ([0; PIPE_BYTES], false);
        for (pipe, stream) in self.pipes.iter_mut().zip([Stream::Stdout, Stream::Stderr]) {
            match pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(read @ 1..)) => {
                    any = true;
                    let bytes = &chunk[..read];
                    if let Some(scan) = &mut self.scan {
                        scan.feed(stream, bytes);
                    }
                    if on_output(stream, bytes).is_err() {
                        *pipe = None;
                    }
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                _ => *pipe = None,
            }
        }
        any
    }

    /// Scans what the child's processes on another host have written.
    pub fn scan(&mut self, stream: Stream, bytes: &[u8]) {
        if let Some(scan) = &mut self.scan {
            scan.feed(stream, bytes);
        }
    }

    /// Scans what is new in the log files, and passes it to `on_output` with its file's path.
    pub fn read_logs(&mut self, on_output: impl FnMut(&Path, &[u8])) {
        if let Some(scan) = &mut self.scan
            && let Some(logs) = &mut scan.logs
        {
            logs.read(&scan.variant, &mut scan.evidence, on_output);
        }
    }

    /// Returns the evidence found since the last call. An unfinished line counts as complete.
    pub fn take_evidence(&mut self) -> Evidence {
        let Some(scan) = &mut self.scan else {
            return Evidence::default();
        };
        if let Some(logs) = &mut scan.logs {
            logs.finish(&scan.variant, &mut scan.evidence);
        }
        for scanner in &mut scan.scanners {
            scanner.finish(&scan.variant, &mut scan.evidence);
        }
        std::mem::take(&mut scan.evidence)
    }
}
