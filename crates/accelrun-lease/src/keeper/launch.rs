//! The three ways in which a keeper's process begins: spawned, forked, or made by another process.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use accelrun_core::model::env::Placement;
use accelrun_sys::descriptors::{Inheritable, inheritable, old_limit};
use accelrun_sys::tree;
use nix::unistd::{ForkResult, Pid};

use super::process;
use super::protocol::{COMMAND, KeeperArgs};
use crate::{Error, Ticket};

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub placement: &'a Placement,
    /// Whether the command gets its own process group. Otherwise it stays in the owner's, and so
    /// keeps the terminal.
    pub own_group: bool,
    /// The command's standard streams; `None` inherits the owner's. Only an owner with no other
    /// keeper may pass `None`, since the keeper may then be a fork that has all the owner's
    /// descriptors.
    pub stdio: Option<[Stdio; 3]>,
}

/// What another process needs in order to become a keeper.
pub struct KeeperSetup {
    /// The command line to exec after forking the command, with the command's pid appended.
    pub command: Vec<String>,
    /// The lease's two descriptors and the control socket. The keeper must have them under these
    /// same numbers.
    pub descriptors: [Inheritable; 3],
}

impl Launch<'_> {
    fn apply_env(&self, command: &mut Command) {
        for name in &self.placement.env.unset {
            command.env_remove(name);
        }
        command.envs(&self.placement.env.set);
    }

    /// Starts the keeper by running the binary again.
    pub(super) fn spawn(self, args: &KeeperArgs) -> Result<Pid, Error> {
        let args = to_json(args)?;
        let mut command = Command::new(tree::own_binary());
        command
            .arg0("accelrun")
            .args([COMMAND, &args])
            .args(self.command);
        self.apply_env(&mut command);
        if self.own_group {
            command.process_group(0);
        }
        if let Some([stdin, stdout, stderr]) = self.stdio {
            command.stdin(stdin).stdout(stdout).stderr(stderr);
        }
        let child = command.spawn().map_err(Error::system("start a keeper"))?;
        Ok(Pid::from_raw(child.id() as i32))
    }

    /// Starts the keeper by forking this process, which takes a third off a short command's time.
    /// Returns `None` if this process has other threads, which a vendor's library may have started.
    #[allow(unsafe_code)]
    pub(super) fn fork(&self, args: &KeeperArgs, owners_end: &UnixStream) -> Option<Pid> {
        // The folder has one link for each thread, and two more.
        std::fs::metadata("/proc/self/task")
            .ok()
            .filter(|threads| threads.nlink() == 3)?;
        // SAFETY: with one thread, no lock can be held in the copy, so it may run any code.
        match unsafe { nix::unistd::fork() }.ok()? {
            ForkResult::Parent { child } => Some(child),
            ForkResult::Child => {
                // The child never returns, so the descriptor is not closed a second time.
                let _ = nix::unistd::close(owners_end.as_raw_fd());
                let code = process::run(args, self.command, |command| self.apply_env(command));
                std::process::exit(code.into())
            }
        }
    }
}

impl KeeperSetup {
    pub(super) fn new(args: &KeeperArgs, descriptors: [Inheritable; 3]) -> Result<Self, Error> {
        let binary = tree::own_binary().to_string_lossy().into_owned();
        Ok(Self {
            command: vec![binary, COMMAND.to_owned(), to_json(args)?],
            descriptors,
        })
    }
}

fn to_json(args: &KeeperArgs) -> Result<String, Error> {
    serde_json::to_string(args).map_err(Error::system("brief a keeper"))
}

/// Prepares a keeper's arguments, the owner's end of the control socket, and the descriptors that
/// the keeper inherits.
pub(super) fn prepare_keeper(
    ticket: &Ticket,
) -> Result<(KeeperArgs, UnixStream, [Inheritable; 3]), Error> {
    let (control, theirs) = UnixStream::pair().map_err(Error::system("make a socket pair"))?;
    let descriptors = &ticket.descriptors;
    let passed = [
        inheritable(descriptors.locks.as_fd())?,
        inheritable(descriptors.file.as_fd())?,
        inheritable(theirs.as_fd())?,
    ];
    let [locks, file, theirs] = passed.each_ref().map(AsRawFd::as_raw_fd);
    let args = KeeperArgs {
        slot: descriptors.slot,
        locks,
        file,
        control: theirs,
        own_group: true,
        cpus: None,
        gate: None,
        is_forked: false,
        descriptor_limit: old_limit(),
    };
    Ok((args, control, passed))
}

/// Whether this process has no controlling terminal. With one, a command shares its owner's process
/// group, and gets Ctrl-C and Ctrl-Z directly. Without one it needs its own group, so that a signal
/// to the owner's group does not reach it twice.
pub fn lacks_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_err()
}
