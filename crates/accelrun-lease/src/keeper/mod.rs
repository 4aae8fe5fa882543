//! Keepers. Each lease has one: a small process that runs the command, adopts its orphans, and
//! gives the devices back once the whole tree is reaped. This file is the owner's side.

mod process;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use accelrun_core::env::Placement;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub use self::process::main;
use crate::tree::Process;
use crate::{Error, Ticket};

/// The first argument that makes the binary a keeper.
pub const COMMAND: &str = "keep";
/// Inherited descriptors lie above those that shell scripts use by number.
const FIRST_INHERITED: RawFd = 100;
/// On the control socket, any other byte is a signal to pass on.
const END: u8 = 0;

#[derive(Debug, Serialize, Deserialize)]
struct Brief {
    slot: u16,
    locks: RawFd,
    file: RawFd,
    control: RawFd,
    own_group: bool,
    cpus: Option<Vec<usize>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
    /// With the number of the system's error.
    NotStarted(i32),
}

/// A process that was still there when the command had ended, and was ended with the lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leak {
    pub process: Process,
    /// pytest's note of the running test, as the process inherited it.
    pub test: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    pub leaks: Vec<Leak>,
}

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub placement: &'a Placement,
    /// Without it the command stays in the owner's process group, and so keeps the terminal.
    pub own_group: bool,
    pub stdio: [Stdio; 3],
}

pub struct Keeper {
    child: Child,
    control: UnixStream,
    /// The owner holds the lease too, so that it lasts until both have gone.
    pub ticket: Ticket,
}

/// A copy that children inherit. Owners have one thread, so only the next child gets it.
pub fn inheritable(fd: BorrowedFd) -> Result<OwnedFd, Error> {
    let copy = rustix::io::fcntl_dupfd_cloexec(fd, FIRST_INHERITED)
        .or_else(|_| rustix::io::fcntl_dupfd_cloexec(fd, 3));
    let copy = copy.map_err(Error::system("copy a descriptor"))?;
    rustix::io::fcntl_setfd(&copy, rustix::io::FdFlags::empty())
        .map_err(Error::system("copy a descriptor"))?;
    Ok(copy)
}

/// Takes over a descriptor that the parent process passed on and named.
#[allow(unsafe_code)]
pub fn inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: F_GETFD only reads. It fails for a number that is not open. This process opens all of
    // its own descriptors close-on-exec, so one without that flag has no other owner here, and
    // each caller takes a number once.
    (fd > 2 && unsafe { nix::libc::fcntl(fd, nix::libc::F_GETFD) } == 0)
        .then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

impl Keeper {
    pub fn start(mut ticket: Ticket, launch: Launch) -> Result<Self, Error> {
        let (control, theirs) = UnixStream::pair().map_err(Error::system("make a socket pair"))?;
        let hold = &ticket.hold;
        let passed = [
            inheritable(hold.locks.as_fd())?,
            inheritable(hold.file.as_fd())?,
            inheritable(theirs.as_fd())?,
        ];
        let [locks, file, theirs] = passed.each_ref().map(AsRawFd::as_raw_fd);
        let brief = Brief {
            slot: hold.slot,
            locks,
            file,
            control: theirs,
            own_group: launch.own_group,
            cpus: launch.placement.cpus.clone(),
        };
        let brief = serde_json::to_string(&brief).map_err(Error::system("brief a keeper"))?;

        // The link serves when the binary's file was replaced during a long run.
        let binary = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(binary.unwrap_or("/proc/self/exe".into()));
        command
            .arg0("accelrun")
            .args([COMMAND, &brief])
            .args(launch.command);
        for name in &launch.placement.env.unset {
            command.env_remove(name);
        }
        command.envs(&launch.placement.env.set);
        if launch.own_group {
            command.process_group(0);
        }
        let [stdin, stdout, stderr] = launch.stdio;
        let child = command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .map_err(Error::system("start a keeper"))?;
        ticket.in_use = true;
        Ok(Self {
            child,
            control,
            ticket,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Becomes readable when the keeper has finished, or died.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }

    pub fn signal(&self, signal: Signal) {
        let _ = (&self.control).write(&[signal as u8]);
    }

    /// Ends the whole tree: SIGTERM, a grace period, SIGKILL.
    pub fn end(&self) {
        let _ = (&self.control).write(&[END]);
    }

    /// Takes the keeper's report. If it was killed there is none, its tree now belongs to the
    /// caller, and `end_strays` must end that; the lease is given back only if it does.
    pub fn finish(mut self, end_strays: impl FnOnce() -> bool) -> Option<Report> {
        let mut text = Vec::new();
        let _ = self.control.read_to_end(&mut text);
        let _ = self.child.wait();
        let report = serde_json::from_slice(&text).ok();
        if report.is_none() && end_strays() {
            self.ticket.in_use = false;
        }
        report
    }
}
