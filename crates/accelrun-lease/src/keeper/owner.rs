//! The owner's side of a keeper: starting it, signalling through it, and taking its report.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use accelrun_core::model::env::Placement;
use accelrun_sys::descriptors::inheritable;
use accelrun_sys::tree;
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

/// What another process needs in order to become a keeper.
pub struct Briefing {
    /// To run in place of itself, once it has forked the command. The command's id is added.
    pub command: Vec<String>,
    /// The lease's two, and the keeper's socket. It must have them under the same numbers.
    pub descriptors: [OwnedFd; 3],
}

pub struct Keeper {
    /// Unknown at first for one that another process starts.
    pid: Option<Pid>,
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
        let handover = to_json(handover)?;
        let mut command = Command::new(own_binary());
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

fn to_json(handover: &Handover) -> Result<String, Error> {
    serde_json::to_string(handover).map_err(Error::system("brief a keeper"))
}

fn own_binary() -> PathBuf {
    // The link serves when the binary's file was replaced during a long run.
    let binary = std::env::current_exe().ok().filter(|path| path.exists());
    binary.unwrap_or_else(|| format!("/proc/{}/exe", tree::own_pid()).into())
}

/// Gives the owner's end of the control socket too, and the descriptors that the handover names.
fn hand_over(ticket: &Ticket) -> Result<(Handover, UnixStream, [OwnedFd; 3]), Error> {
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
        own_group: true,
        cpus: None,
        gate: None,
        is_forked: false,
    };
    Ok((handover, control, passed))
}

impl Keeper {
    pub fn start(ticket: Ticket, launch: Launch) -> Result<Self, Error> {
        Self::start_with_gate(ticket, launch, None)
    }

    /// With the other end of `gate`, the command can let a process leave its tree.
    pub fn start_with_gate(
        mut ticket: Ticket,
        launch: Launch,
        gate: Option<BorrowedFd>,
    ) -> Result<Self, Error> {
        let (handover, control, _passed) = hand_over(&ticket)?;
        let gate = gate.map(inheritable).transpose()?;
        let handover = Handover {
            own_group: launch.own_group,
            cpus: launch.placement.cpus.clone(),
            gate: gate.as_ref().map(AsRawFd::as_raw_fd),
            ..handover
        };
        let forked = launch
            .stdio
            .is_none()
            .then(|| launch.fork(&handover, &control))
            .flatten();
        let pid = forked.map_or_else(|| launch.spawn(&handover), Ok)?;
        ticket.in_use = true;
        Ok(Self {
            pid: Some(pid),
            control,
            ticket,
        })
    }

    /// For a keeper that another process is to become. If the briefing is dropped unused, this
    /// looks like a keeper that was killed.
    pub fn expect(mut ticket: Ticket) -> Result<(Self, Briefing), Error> {
        let (mut handover, control, descriptors) = hand_over(&ticket)?;
        handover.is_forked = true;
        let binary = own_binary().to_string_lossy().into_owned();
        let briefing = Briefing {
            command: vec![binary, COMMAND.to_owned(), to_json(&handover)?],
            descriptors,
        };
        ticket.in_use = true;
        let keeper = Self {
            pid: None,
            control,
            ticket,
        };
        Ok((keeper, briefing))
    }

    pub fn set_pid(&mut self, pid: u32) {
        self.pid.get_or_insert(Pid::from_raw(pid.cast_signed()));
    }

    /// 0 while it is unknown.
    pub fn pid(&self) -> u32 {
        self.pid.map_or(0, |pid| pid.as_raw() as u32)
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
        let report = serde_json::from_slice(&text).ok();
        let is_anothers_child = self
            .pid
            .is_some_and(|pid| nix::sys::wait::waitpid(pid, None).is_err());
        if report.is_none() && is_anothers_child {
            // Its socket closes a moment before its children are handed on.
            tree::wait_for_exit(self.pid());
        }
        if report.is_none() && end_strays() {
            self.ticket.in_use = false;
        }
        report
    }
}
