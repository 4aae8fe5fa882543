//! A process of this same program that answers one line with another, and may hang or crash.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use accelrun_sys::{poll, readable, tree};

/// A wait is made in steps, so that a process which was stopped for an hour loses only one.
const STEPS: u32 = 8;
/// A process that is stuck in a driver does not die when killed, so that wait has an end too.
const REAP_LIMIT: Duration = Duration::from_secs(1);
const BETWEEN_REAPS: Duration = Duration::from_micros(100);

pub enum Silence {
    /// The answer may still come.
    Late,
    /// The status is `None` where it could not be had.
    Ended(Option<ExitStatus>),
}

pub struct Helper {
    process: Child,
    socket: UnixStream,
    inbox: Vec<u8>,
}

impl Helper {
    /// The helper's stdin is the socket. It gets none of the caller's streams, since a helper that
    /// is stuck would keep their pipes open, and a group of its own, which Ctrl-C does not reach.
    pub fn start(arguments: &[&OsStr]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(tree::own_binary());
        command.arg0("accelrun").args(arguments).process_group(0);
        command.stdin(OwnedFd::from(theirs));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            process: command.spawn()?,
            socket,
            inbox: Vec::new(),
        })
    }

    /// A helper that has ended is noticed by [`Self::receive`].
    pub fn send(&mut self, line: &str) {
        let _ = self.socket.write_all(format!("{line}\n").as_bytes());
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Vec<u8>, Silence> {
        let (mut steps, mut chunk) = (0, [0; 4096]);
        while !self.inbox.ends_with(b"\n") {
            let ready = poll(&mut [readable(self.socket.as_fd())], Some(limit / STEPS));
            if ready.is_ok_and(|ready| ready[0]) {
                match self.socket.read(&mut chunk) {
                    Ok(read @ 1..) => self.inbox.extend_from_slice(&chunk[..read]),
                    Ok(0) | Err(_) => return Err(Silence::Ended(self.reap())),
                }
            } else {
                steps += 1;
                if steps == STEPS {
                    return Err(Silence::Late);
                }
            }
        }
        Ok(std::mem::take(&mut self.inbox))
    }

    fn reap(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + REAP_LIMIT;
        loop {
            match self.process.try_wait() {
                Ok(None) if Instant::now() < deadline => std::thread::sleep(BETWEEN_REAPS),
                reaped => return reaped.ok().flatten(),
            }
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // A subreaper may have reaped it among its other children, and then its id is free.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            self.reap();
        }
    }
}
