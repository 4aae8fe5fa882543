//! Where a command's output goes, however much of it there is.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;

use accelrun_core::text::{printable, without_colours};
use accelrun_lease::output::Tail;
use accelrun_sys::Error;

/// The most to keep in a stdout that is a file. It is read only if the worker is ended at a
/// deadline, and then only its end.
const MAX_FILE_BYTES: usize = 1 << 20;

pub struct Sink {
    stdout: File,
    /// The length of stdout, if that is a file. Anything else is the user's terminal, and gets all
    /// the output.
    length: Option<usize>,
    copy: Option<File>,
    tail: Tail,
}

impl Sink {
    pub fn new(copy: Option<&Path>) -> Result<Self, Error> {
        let open = || {
            let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            let append = |path| File::options().create(true).append(true).open(path);
            Ok::<_, io::Error>(Self {
                length: stdout.metadata()?.is_file().then_some(0),
                stdout,
                copy: copy.map(append).transpose()?,
                tail: Tail::default(),
            })
        };
        open().map_err(Error::io("open a file for a command's output"))
    }

    /// Ignores errors, since a full disk or a closed terminal is no reason to break the command's
    /// pipe.
    pub fn write(&mut self, bytes: &[u8]) {
        self.tail.push(bytes);
        if let Some(copy) = &mut self.copy {
            let _ = copy.write_all(bytes);
        }
        if let Some(length) = &mut self.length {
            *length += bytes.len();
            if *length > MAX_FILE_BYTES {
                let kept = self.tail.bytes();
                *length = kept.len();
                let file = &mut self.stdout;
                let _ = (file.set_len(0).and_then(|()| file.rewind()))
                    .and_then(|()| file.write_all(kept));
                return;
            }
        }
        let _ = self.stdout.write_all(bytes);
    }

    pub fn tail(&mut self) -> String {
        // The next test's output must not continue this test's last line.
        if let Some(copy) = &mut self.copy {
            let _ = copy.write_all(b"\n");
        }
        let tail = self.tail.take();
        let text = String::from_utf8_lossy(&without_colours(tail.as_bytes())).replace('\t', "    ");
        text.lines().map(printable).collect::<Vec<_>>().join("\n")
    }
}
