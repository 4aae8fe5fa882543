//! Runs one command with a timeout and an output limit, using no thread and no signal handler.
//!
//! This is written by hand because the existing libraries neither limit the output nor give up on a
//! child that is stuck in a driver and cannot die.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use nix::unistd::{AccessFlags, access};

use crate::descriptors;

pub const OUTPUT_LIMIT_MIB: usize = 4;

/// How long to wait for a killed command. A process that is stuck in a driver does not die.
const REAP_LIMIT: Duration = Duration::from_secs(1);

pub enum Failure {
    Io(io::Error),
    Deadline,
    TooMuchOutput,
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

/// What a command printed, without colour codes and carriage returns.
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// The exit status. `None` if this process ignores `SIGCHLD`, since the kernel then discards
    /// it.
    pub status: Option<ExitStatus>,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.status.is_none_or(|status| status.success())
    }

    /// Stderr and then stdout, joined into one line.
    pub fn words(&self) -> String {
        let streams = [&self.stderr, &self.stdout];
        let words: Vec<&str> = streams.iter().flat_map(|s| s.split_whitespace()).collect();
        words.join(" ")
    }

    pub fn describe_exit(&self) -> String {
        match self.status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("exited with status {code}"),
            Some((_, Some(signal))) => format!("was ended by signal {signal}"),
            _ => "ended".to_owned(),
        }
    }
}

pub fn run(mut command: Command, timeout: Duration) -> Result<Output, Failure> {
    let deadline = Instant::now() + timeout;
    let mut child = spawn(&mut command)?;
    let collected = collect(&mut child, deadline);
    let status = end(&mut child);
    let [stdout, stderr] = collected?;
    Ok(Output {
        stdout: plain_text(&stdout),
        stderr: plain_text(&stderr),
        status,
    })
}

fn plain_text(bytes: &[u8]) -> String {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    // `strip_ansi_escapes` also drops control characters. Tabs separate a tool's columns, and the
    // others are quoted when a tool fails, so only the text between them is stripped.
    let is_kept = |c: char| c.is_control() && !matches!(c, '\x1b' | '\r' | '\n');
    let mut plain = String::with_capacity(text.len());
    for piece in text.split_inclusive(is_kept) {
        plain += &strip_ansi_escapes::strip_str(piece.trim_end_matches(is_kept));
        plain.extend(piece.chars().next_back().filter(|&c| is_kept(c)));
    }
    plain
}

#[allow(unsafe_code)]
fn spawn(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::null()).process_group(0);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let old_limit = descriptors::old_limit();
    let prepare = move || {
        old_limit.map(descriptors::set_limit).transpose()?;
        // The child must not inherit blocked signals. Ctrl-C does not reach its process group, so
        // it is killed when this process dies.
        SigSet::empty().thread_set_mask()?;
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: between fork and exec, `prepare` only makes system calls. It neither allocates nor
    // takes a lock.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Reads both streams until the command exits. Waiting for end of file could hang, since a child of
/// the command may keep the pipes open.
fn collect(child: &mut Child, deadline: Instant) -> Result<[Vec<u8>; 2], Failure> {
    let mut streams = [
        Stream::new(child.stdout.take().map(OwnedFd::from))?,
        Stream::new(child.stderr.take().map(OwnedFd::from))?,
    ];
    loop {
        // Check for the exit before reading, so that the last read gets all of the output.
        let exited = state(child) != Ok(WaitStatus::StillAlive);
        for stream in &mut streams {
            stream.drain()?;
        }
        if exited {
            return Ok(streams.map(|stream| stream.bytes));
        }
        if Instant::now() >= deadline {
            return Err(Failure::Deadline);
        }
        let pipes = streams.iter().filter_map(|stream| stream.pipe.as_ref());
        let mut open: Vec<PollFd> = pipes
            .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
            .collect();
        // Once both pipes are closed, the exit is a moment away.
        let milliseconds: u8 = if open.is_empty() { 1 } else { 20 };
        match poll(&mut open, PollTimeout::from(milliseconds)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}

/// Kills the command and the rest of its process group, and reaps it. Its pid cannot be reused
/// before it is reaped, so the signal cannot reach an unrelated process.
fn end(child: &mut Child) -> Option<ExitStatus> {
    if state(child) == Err(Errno::ECHILD) {
        return None;
    }
    let _ = killpg(pid(child), Signal::SIGKILL);
    let _ = child.kill();
    let deadline = Instant::now() + REAP_LIMIT;
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            reaped => return reaped.ok().flatten(),
        }
    }
}

fn state(child: &Child) -> nix::Result<WaitStatus> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(pid(child)), peek)
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

struct Stream {
    pipe: Option<File>,
    bytes: Vec<u8>,
}

impl Stream {
    fn new(pipe: Option<OwnedFd>) -> Result<Self, Failure> {
        if let Some(pipe) = &pipe {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            pipe: pipe.map(File::from),
            bytes: Vec::new(),
        })
    }

    fn drain(&mut self) -> Result<(), Failure> {
        let Some(pipe) = &self.pipe else {
            return Ok(());
        };
        let limit = OUTPUT_LIMIT_MIB << 20;
        let room = (limit + 1 - self.bytes.len()) as u64;
        match pipe.take(room).read_to_end(&mut self.bytes) {
            _ if self.bytes.len() > limit => return Err(Failure::TooMuchOutput),
            Ok(_) => self.pipe = None,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Finds a program in the folders of `path`. Relative folders are skipped, since their meaning
/// changes with the current folder.
pub fn find(program: &str, path: Option<&str>) -> Option<PathBuf> {
    let folders = std::env::split_paths(path?).filter(|folder| folder.is_absolute());
    let mut files = folders.map(|folder| folder.join(program));
    files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_and_carriage_returns_go_and_tabs_stay() {
        let printed = b"\xef\xbb\xbf\t\x1b[4mGPU0\tGPU1\x1b(B\x1b[m\r\nGPU0\t X \xff\n";
        assert_eq!(plain_text(printed), "\tGPU0\tGPU1\nGPU0\t X \u{fffd}\n");
    }
}
