//! How a worker's process is spawned, and what the run can do with any worker's process.

use std::ffi::OsString;
use std::io::PipeWriter;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;

use accelrun_core::model::env::Placement;
use accelrun_lease::Ticket;
use accelrun_lease::keeper::{self, Keeper, KeeperExit};
use accelrun_sys::{Error, descriptors};
use nix::sys::signal::Signal;

pub struct Launch {
    /// The lease, which lasts until the process and all its children are gone.
    pub ticket: Ticket,
    pub placement: Placement,
    /// The worker's end of its channel.
    pub socket: UnixStream,
    /// The worker's stdout and stderr.
    pub output: [PipeWriter; 2],
    /// For a gang that `mpiexec` starts: that command, and the socket to which the ranks connect.
    pub launcher: Option<(Vec<String>, PathBuf)>,
    /// For a template: its keeper's end of the gate.
    pub gate: Option<UnixStream>,
}

pub trait Launcher {
    fn launch(&mut self, launch: Launch) -> Result<Box<dyn Process>, Error>;
}

/// A worker and all its children.
pub trait Process {
    fn ticket(&self) -> &Ticket;
    fn ticket_mut(&mut self) -> &mut Ticket;
    /// The pid at the top of the process tree, or 0 while that is unknown.
    fn root_pid(&self) -> u32;
    /// Sets that pid for a fork, which reports it in its first message.
    fn set_root_pid(&mut self, _pid: u32) {}
    /// A descriptor that becomes readable when the worker has ended.
    fn exit_fd(&self) -> BorrowedFd<'_>;
    fn interrupt(&self);
    fn kill(&self);
    /// Interrupts the worker, and kills it a moment later.
    fn interrupt_and_kill(&self) {
        self.kill();
    }
    /// Records the stacks of the tree as it is now. They are delivered with its exit.
    fn take_stacks(&self) {}
    /// Call once [`Self::exit_fd`] is ready, and every few milliseconds until it gives `Some`. The
    /// trees of `others` are spared in clearing up after a keeper that was killed.
    fn try_finish(&mut self, others: &[u32]) -> Option<KeeperExit>;
    /// Leaves the process behind with its lease.
    fn abandon(self: Box<Self>) {}
}

/// Starts a new interpreter under a keeper.
pub struct KeeperLauncher {
    command: Vec<String>,
}

impl KeeperLauncher {
    /// The number of the worker's socket, or the path of its gang's, is added to `command`.
    pub fn new(command: Vec<String>) -> Self {
        Self { command }
    }
}

impl Launcher for KeeperLauncher {
    fn launch(&mut self, launch: Launch) -> Result<Box<dyn Process>, Error> {
        let socket = descriptors::inheritable(launch.socket.as_fd())?;
        let number = socket.as_raw_fd().to_string().into();
        let (before, address) = launch.launcher.unwrap_or((Vec::new(), number));
        let command = before.iter().chain(&self.command).map(OsString::from);
        let command = command.chain([address.into()]);
        let [stdout, stderr] = launch.output;
        let command = keeper::Launch {
            command: &command.collect::<Vec<_>>(),
            placement: &launch.placement,
            own_group: true,
            stdio: Some([Stdio::null(), stdout.into(), stderr.into()]),
        };
        let gate = launch.gate.as_ref().map(AsFd::as_fd);
        Ok(Box::new(Keeper::start_with_gate(
            launch.ticket,
            command,
            gate,
        )?))
    }
}

impl Process for Keeper {
    fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    fn ticket_mut(&mut self) -> &mut Ticket {
        &mut self.ticket
    }

    fn root_pid(&self) -> u32 {
        self.pid()
    }

    fn set_root_pid(&mut self, pid: u32) {
        self.set_pid(pid);
    }

    fn exit_fd(&self) -> BorrowedFd<'_> {
        self.fd()
    }

    fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    fn kill(&self) {
        self.end();
    }

    fn interrupt_and_kill(&self) {
        self.interrupt_and_end();
    }

    fn take_stacks(&self) {
        Keeper::take_stacks(self, true);
    }

    fn try_finish(&mut self, others: &[u32]) -> Option<KeeperExit> {
        Keeper::try_finish(self, others)
    }

    fn abandon(self: Box<Self>) {
        Keeper::abandon(*self);
    }
}
