//! A helper process: this program run again, which answers one line with another and may hang or
//! crash.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use accelrun_sys::{poll, readable, tree};

/// A timeout is split into this many polls, so that a long pause, as after Ctrl-Z, uses up only one
/// of them.
const STEPS: u32 = 8;
/// How long to wait for a killed helper. A process that is stuck in a driver does not die.
const REAP_LIMIT: Duration = Duration::from_secs(1);
const BETWEEN_REAPS: Duration = Duration::from_micros(100);

pub enum NoAnswer {
    /// The helper is still running, and may answer later.
    TimedOut,
    /// The helper has exited, with this status if it is known.
    Exited(Option<ExitStatus>),
}

pub struct Helper {
    process: Child,
    socket: UnixStream,
    inbox: Vec<u8>,
}

impl Helper {
    /// Starts a helper with the socket as its stdin. It inherits none of the caller's streams,
    /// since a stuck helper would keep their pipes open. It has its own process group, out of
    /// Ctrl-C's reach.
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

    /// Sends a line. Errors are ignored, since [`Self::receive`] notices a helper that has exited.
    pub fn send(&mut self, line: &str) {
        let _ = self.socket.write_all(format!("{line}\n").as_bytes());
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Vec<u8>, NoAnswer> {
        let (mut steps, mut chunk) = (0, [0; 4096]);
        while !self.inbox.ends_with(b"\n") {
            let ready = poll(&mut [readable(self.socket.as_fd())], Some(limit / STEPS));
            if ready.is_ok_and(|ready| ready[0]) {
                match self.socket.read(&mut chunk) {
                    Ok(read @ 1..) => self.inbox.extend_from_slice(&chunk[..read]),
                    Ok(0) | Err(_) => return Err(NoAnswer::Exited(self.reap())),
                }
            } else {
                steps += 1;
                if steps == STEPS {
                    return Err(NoAnswer::TimedOut);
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
        // A subreaper may have reaped the helper already, and its pid may then be reused.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            self.reap();
        }
    }
}
