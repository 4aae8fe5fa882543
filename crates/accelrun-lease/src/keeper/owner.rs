//! The owner's side of a keeper: starting it, signalling through it, and taking its report.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use accelrun_core::model::env::Placement;
use accelrun_sys::descriptors::inheritable;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid};

use super::process;
use super::protocol::{COMMAND, END, Handover, KeeperReport};
use crate::{Error, Ticket};

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub placement: &'a Placement,
    /// Without it the command stays in the owner's process group, and so keeps the terminal.
    pub own_group: bool,
    /// `None` keeps the owner's. Only an owner that has no other keeper may choose that, since
    /// this one may then be a copy of it, with all its descriptors.
    pub stdio: Option<[Stdio; 3]>,
}

pub struct Keeper {
    pid: Pid,
    control: UnixStream,
    /// The owner holds the lease too, so that it lasts until both have gone.
    pub ticket: Ticket,
}

impl Launch<'_> {
    fn apply_env(&self, command: &mut Command) {
        for name in &self.placement.env.unset {
            command.env_remove(name);
        }
        command.envs(&self.placement.env.set);
    }

    /// Starts the binary anew as the keeper.
    fn spawn(self, handover: &Handover) -> Result<Pid, Error> {
        let handover = serde_json::to_string(handover).map_err(Error::system("brief a keeper"))?;
        // The link serves when the binary's file was replaced during a long run.
        let binary = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(binary.unwrap_or("/proc/self/exe".into()));
        command
            .arg0("accelrun")
            .args([COMMAND, &handover])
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

    /// Makes a copy of this process the keeper, which takes a third off a short command's time.
    /// `None` where this process has other threads, as a vendor's library may start.
    #[allow(unsafe_code)]
    fn fork(&self, handover: &Handover, owners_end: &UnixStream) -> Option<Pid> {
        // The folder has one link for each thread, and two more.
        std::fs::metadata("/proc/self/task")
            .ok()
            .filter(|threads| threads.nlink() == 3)?;
        // SAFETY: with one thread, no lock can be held in the copy, so it may run any code.
        match unsafe { nix::unistd::fork() }.ok()? {
            ForkResult::Parent { child } => Some(child),
            ForkResult::Child => {
                // The copy never returns, so this is the only time that it closes the descriptor.
                let _ = nix::unistd::close(owners_end.as_raw_fd());
                let code = process::run(handover, self.command, |command| self.apply_env(command));
                std::process::exit(code.into())
            }
        }
    }
}

impl Keeper {
    pub fn start(mut ticket: Ticket, launch: Launch) -> Result<Self, Error> {
        let (control, theirs) = UnixStream::pair().map_err(Error::system("make a socket pair"))?;
        let descriptors = &ticket.descriptors;
        let passed = [
            inheritable(descriptors.locks.as_fd())?,
            inheritable(descriptors.file.as_fd())?,
            inheritable(theirs.as_fd())?,
        ];
        let [locks, file, theirs] = passed.each_ref().map(AsRawFd::as_raw_fd);
        let handover = Handover {
            slot: descriptors.slot,
            locks,
            file,
            control: theirs,
            own_group: launch.own_group,
            cpus: launch.placement.cpus.clone(),
        };
        let forked = launch
            .stdio
            .is_none()
            .then(|| launch.fork(&handover, &control))
            .flatten();
        let pid = forked.map_or_else(|| launch.spawn(&handover), Ok)?;
        ticket.in_use = true;
        Ok(Self {
            pid,
            control,
            ticket,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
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
    pub fn finish(mut self, end_strays: impl FnOnce() -> bool) -> Option<KeeperReport> {
        let mut text = Vec::new();
        let _ = self.control.read_to_end(&mut text);
        let _ = nix::sys::wait::waitpid(self.pid, None);
        let report = serde_json::from_slice(&text).ok();
        if report.is_none() && end_strays() {
            self.ticket.in_use = false;
        }
        report
    }
}
