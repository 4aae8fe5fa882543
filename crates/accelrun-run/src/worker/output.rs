//! What a worker writes past pytest's capture: passed on, and kept for a crash.

use std::io::PipeWriter;
use std::os::fd::BorrowedFd;

use accelrun_core::variant::Evidence;
use accelrun_lease::output::{ChildOutput, Scan, Tail};
use accelrun_sys::Error;

use super::console::Console;

/// How the files begin into which ranks and commands copy what pytest captured.
const CAPTURED: &str = "captured";

pub struct Output {
    child: ChildOutput,
    tail: Tail,
}

impl Output {
    /// Also gives the worker's stdout and stderr.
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

    /// Reads what is there. With a console, it also goes where plain pytest would have written it.
    pub fn read(&mut self, mut console: Option<&mut Console>) {
        self.child.read_pipes(|stream, bytes| {
            self.tail.push(bytes);
            if let Some(console) = &mut console {
                console.write(stream, bytes);
            }
            Ok(())
        });
    }

    /// The end of what was written since the last call.
    pub fn take_tail(&mut self) -> String {
        self.tail.take()
    }

    /// What has been found since the last call, and the end of the library's own log.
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
