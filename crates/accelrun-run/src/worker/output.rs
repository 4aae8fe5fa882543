//! What a worker writes past pytest's capture: passed on, and kept for a crash.

use std::io::PipeWriter;
use std::os::fd::BorrowedFd;

use accelrun_core::variant::Evidence;
use accelrun_lease::output::{ChildOutput, Scan, Stream, Tail};
use accelrun_sys::Error;

/// The stem of the files into which ranks and commands copy what pytest captured.
const CAPTURED: &str = "captured";

pub struct Output {
    child: ChildOutput,
    tail: Tail,
}

impl Output {
    /// Also returns the pipes that are to be the worker's stdout and stderr.
    pub fn new(scan: Option<Scan>) -> Result<(Self, [PipeWriter; 2]), Error> {
        let (child, stdio) = ChildOutput::new(scan)?;
        let tail = Tail::default();
        Ok((Self { child, tail }, stdio))
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.child.fds()
    }

    pub fn is_watched(&self) -> bool {
        self.child.log_folder().is_some()
    }

    pub fn captured_file(&self, rank: usize) -> Option<String> {
        let path = self.child.log_folder()?.join(format!("{CAPTURED}.{rank}"));
        Some(path.to_string_lossy().into_owned())
    }

    /// Reads what is there, passes it to `show`, and says whether there was anything.
    pub fn read(&mut self, mut show: impl FnMut(Stream, &[u8])) -> bool {
        self.child.read_pipes(|stream, bytes| {
            self.tail.push(bytes);
            show(stream, bytes);
            Ok(())
        })
    }

    /// Takes what the worker has written on another host.
    pub fn add(&mut self, stream: Stream, bytes: &[u8]) {
        self.tail.push(bytes);
        self.child.scan(stream, bytes);
    }

    /// The end of what was written since the last call.
    pub fn take_tail(&mut self) -> String {
        self.tail.take()
    }

    /// The variant's lines that were found since the last call, and the end of the library's own
    /// log.
    pub fn take_evidence(&mut self) -> (Evidence, String) {
        let mut library_log = Tail::default();
        self.child.read_logs(|path, bytes| {
            if path.file_stem() != Some(CAPTURED.as_ref()) {
                library_log.push(bytes);
            }
        });
        (self.child.take_evidence(), library_log.take())
    }
}
