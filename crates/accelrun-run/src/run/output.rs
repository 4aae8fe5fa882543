//! What a worker writes past pytest's capture: passed on, kept for a crash, and searched.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;

use accelrun_core::variant::{Evidence, Scanner, Variant};
use accelrun_sys::Error;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::logs::Logs;

/// Enough for a traceback of every thread.
const TAIL_BYTES: usize = 32 << 10;
/// One read takes at most a full pipe, so a worker that never stops writing cannot stall the loop.
const PIPE_BYTES: usize = 64 << 10;
/// The file into which a worker copies what pytest captured.
const CAPTURED: &str = "captured";

#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.0
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }

    fn take(&mut self) -> String {
        String::from_utf8_lossy(&Vec::from(std::mem::take(&mut self.0)))
            .trim()
            .to_owned()
    }
}

/// The search for a variant's lines.
pub struct Search {
    variant: Variant,
    logs: Logs,
    scanners: [Scanner; 2],
    evidence: Evidence,
    library_log: Tail,
}

impl Search {
    pub fn new(variant: Variant, logs: Logs) -> Self {
        Self {
            variant,
            logs,
            scanners: Default::default(),
            evidence: Evidence::default(),
            library_log: Tail::default(),
        }
    }
}

pub struct Output {
    pipes: [Option<PipeReader>; 2],
    tail: Tail,
    search: Option<Search>,
}

impl Output {
    /// Also gives the worker's stdout and stderr.
    pub fn new(search: Option<Search>) -> Result<(Self, [Stdio; 2]), Error> {
        let pipe = || {
            let (reader, writer) = io::pipe()?;
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            io::Result::Ok((Some(reader), Stdio::from(writer)))
        };
        let ((out, to_out), (err, to_err)) = (
            pipe().map_err(Error::io("make a pipe"))?,
            pipe().map_err(Error::io("make a pipe"))?,
        );
        Ok((
            Self {
                pipes: [out, err],
                tail: Tail::default(),
                search,
            },
            [to_out, to_err],
        ))
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.iter().flatten().map(PipeReader::as_fd)
    }

    pub fn captured_file(&self) -> Option<String> {
        Some(
            self.search
                .as_ref()?
                .logs
                .folder()
                .join(CAPTURED)
                .to_string_lossy()
                .into_owned(),
        )
    }

    /// Reads what is there. With `show`, it also goes where plain pytest would have written it.
    pub fn read(&mut self, show: bool) {
        let mut chunk = [0; PIPE_BYTES];
        for (stream, pipe) in self.pipes.iter_mut().enumerate() {
            let bytes = match pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(read @ 1..)) => &chunk[..read],
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => continue,
                _ => {
                    *pipe = None;
                    continue;
                }
            };
            self.tail.push(bytes);
            if let Some(search) = &mut self.search {
                search.scanners[stream].feed(bytes, &search.variant, &mut search.evidence);
            }
            if show && stream == 0 {
                let _ = io::stdout()
                    .write_all(bytes)
                    .and_then(|()| io::stdout().flush());
            } else if show {
                let _ = io::stderr().write_all(bytes);
            }
        }
    }

    /// The end of what was written since the last call.
    pub fn take_tail(&mut self) -> String {
        self.tail.take()
    }

    /// What has been found since the last call, and the end of the library's own log.
    pub fn take_evidence(&mut self) -> (Evidence, String) {
        let Some(Search {
            variant,
            logs,
            scanners,
            evidence,
            library_log,
        }) = &mut self.search
        else {
            return Default::default();
        };
        logs.read(variant, evidence, |path, bytes| {
            if !path.ends_with(CAPTURED) {
                library_log.push(bytes);
            }
        });
        logs.finish(variant, evidence);
        for scanner in scanners {
            scanner.finish(variant, evidence);
        }
        (std::mem::take(evidence), library_log.take())
    }
}
