//! The owner's side of a keeper: starting it, signalling through it, and taking its report.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use accelrun_sys::descriptors::inheritable;
use accelrun_sys::signals::Signals;
use accelrun_sys::strays::{self, Progress, Strays};
use accelrun_sys::tree::{self, Process};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{MsgFlags, recv, send};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::launch::{KeeperSetup, Launch, prepare_keeper};
use super::protocol::{
    END, INTERRUPT_AND_END, KeeperArgs, KeeperExit, LastMessage, TAKE_STACKS, TAKE_STACKS_AND_DUMP,
};
use crate::{Error, Ticket};

/// How long to wait for a keeper to exit after its last message. Its tree's CPU time counts as the
/// owner's only if it is reaped.
const EXIT_TIMEOUT: Duration = Duration::from_millis(2);
/// How long to wait for a killed keeper's children to be reparented, which happens a moment after
/// its socket closes.
const REPARENT_TIMEOUT: Duration = Duration::from_secs(1);

/// The signals that an owner in the foreground catches and forwards to its command.
pub const PASSED_ON: [Signal; 8] = {
    use Signal::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH,
    ]
};

pub struct Keeper {
    /// The keeper's pid. `None` at first for a keeper that another process starts.
    pid: Option<Pid>,
    control: UnixStream,
    /// The owner holds the lease too, so that it lasts until both have gone.
    pub ticket: Ticket,
    /// The bytes of the keeper's last message that have arrived so far.
    received: Vec<u8>,
    /// When the socket was found closed with no last message.
    closed_at: Option<Instant>,
    strays: Option<Strays>,
}

impl Keeper {
    fn new(pid: Option<Pid>, control: UnixStream, mut ticket: Ticket) -> Self {
        ticket.in_use = true;
        Self {
            pid,
            control,
            ticket,
            received: Vec::new(),
            closed_at: None,
            strays: None,
        }
    }

    pub fn start(ticket: Ticket, launch: Launch) -> Result<Self, Error> {
        Self::start_with_gate(ticket, launch, None)
    }

    /// Like [`Self::start`]. Through the other end of `gate`, the command can ask the keeper to let
    /// a process leave its tree.
    pub fn start_with_gate(
        ticket: Ticket,
        launch: Launch,
        gate: Option<BorrowedFd>,
    ) -> Result<Self, Error> {
        let (args, control, _passed) = prepare_keeper(&ticket)?;
        let gate = gate.map(inheritable).transpose()?;
        let args = KeeperArgs {
            own_group: launch.own_group,
            cpus: launch.placement.cpus.clone(),
            gate: gate.as_ref().map(AsRawFd::as_raw_fd),
            ..args
        };
        let forked = launch
            .stdio
            .is_none()
            .then(|| launch.fork(&args, &control))
            .flatten();
        let pid = forked.map_or_else(|| launch.spawn(&args), Ok)?;
        Ok(Self::new(Some(pid), control, ticket))
    }

    /// Prepares for a keeper that another process will become. If the setup is dropped unused, the
    /// keeper appears to have been killed.
    pub fn expect(ticket: Ticket) -> Result<(Self, KeeperSetup), Error> {
        let (mut args, control, descriptors) = prepare_keeper(&ticket)?;
        args.is_forked = true;
        let setup = KeeperSetup::new(&args, descriptors)?;
        Ok((Self::new(None, control, ticket), setup))
    }

    pub fn set_pid(&mut self, pid: u32) {
        self.pid.get_or_insert(Pid::from_raw(pid.cast_signed()));
    }

    /// The keeper's pid, or 0 while it is unknown.
    pub fn pid(&self) -> u32 {
        self.pid.map_or(0, |pid| pid.as_raw() as u32)
    }

    /// The descriptor that becomes readable when the keeper has finished or died.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }

    /// Sends a control byte without blocking, and resumes the keeper if it was stopped.
    fn send_byte(&self, byte: u8) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let sent = send(self.control.as_raw_fd(), &[byte], flags);
        // While the keeper's socket is open, its pid cannot have been reused.
        if let (Ok(_) | Err(Errno::EAGAIN), Some(pid)) = (sent, self.pid) {
            let _ = kill(pid, Signal::SIGCONT);
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.send_byte(signal as u8);
    }

    /// Forwards pending signals to the command, except those that reached it directly. `own_group`
    /// says whether the command has its own process group. Returns whether any signal but SIGWINCH
    /// was pending.
    pub fn pass_on(&self, signals: &Signals, own_group: bool) -> bool {
        let pending = signals.pending();
        for received in &pending {
            // A hang-up goes to the session's leader alone; typed signals go to the whole group.
            if own_group || !received.from_kernel || received.signal == Signal::SIGHUP {
                self.signal(received.signal);
            }
        }
        pending.iter().any(|it| it.signal != Signal::SIGWINCH)
    }

    /// Asks the keeper to describe its whole tree in [`KeeperExit::stacks`]. That takes up to 6 s,
    /// and is done before any later [`Self::signal`] or [`Self::end`].
    ///
    /// With `command_dumps`, a worker or rank that handles SIGRTMIN + 9 is sent that signal, and
    /// py-spy skips it. The signal may interrupt the call in which the command hangs.
    pub fn take_stacks(&self, command_dumps: bool) {
        self.send_byte(match command_dumps {
            true => TAKE_STACKS_AND_DUMP,
            false => TAKE_STACKS,
        });
    }

    /// Ends the whole tree: SIGTERM, a grace period, SIGKILL.
    pub fn end(&self) {
        self.send_byte(END);
    }

    /// Like [`Self::end`], but sends SIGINT first, and gives the command a moment to exit.
    pub fn interrupt_and_end(&self) {
        self.send_byte(INTERRUPT_AND_END);
    }

    /// Waits for the keeper to finish. A killed keeper sends no report, and the caller adopts its
    /// tree. `end_strays` must then end that tree, or fail with the survivors; the lease is
    /// released only if it succeeds.
    pub fn wait(mut self, end_strays: impl FnOnce() -> Result<(), Vec<Process>>) -> KeeperExit {
        let _ = BufReader::new(&self.control).read_until(b'\n', &mut self.received);
        let message = self.message();
        let is_anothers_child = match self.pid {
            Some(_) if message.as_ref().is_some_and(|message| message.stays) => {
                strays::leave_behind(self.pid());
                false
            }
            Some(pid) => waitpid(pid, None).is_err(),
            None => false,
        };
        if let Some(message) = message {
            return message.ended;
        }
        if is_anothers_child {
            tree::wait_for_exit(self.pid());
        }
        self.killed(end_strays())
    }

    /// The non-blocking form of [`Self::wait`], to call once [`Self::fd`] is readable. After
    /// `Some`, drop the keeper.
    ///
    /// After `None`, call again in a few milliseconds, and do not poll the descriptor meanwhile: it
    /// may stay readable. Either the message is incomplete, or the keeper was killed and its strays
    /// are not gone yet. The strays are all of the caller's descendants outside the trees of
    /// `spared`.
    pub fn try_finish(&mut self, spared: &[u32]) -> Option<KeeperExit> {
        if self.closed_at.is_none() {
            self.receive()?;
            if let Some(message) = self.message() {
                match message.stays {
                    true => strays::leave_behind(self.pid()),
                    false => self.reap_or_leave(),
                }
                return Some(message.ended);
            }
        }
        let closed_at = *self.closed_at.get_or_insert_with(Instant::now);
        if self.strays.is_none() && self.is_running() && closed_at.elapsed() < REPARENT_TIMEOUT {
            return None;
        }
        if self.strays.is_none() {
            strays::leave_behind(self.pid());
        }
        match self.strays.get_or_insert_default().kill(spared) {
            Progress::Dying => None,
            Progress::Gone => Some(self.killed(Ok(()))),
            Progress::Stuck(survivors) => Some(self.killed(Err(survivors))),
        }
    }

    /// Gives up on a keeper that does not answer. The lease stays with whoever still holds its
    /// descriptors, and a keeper that wakes later ends its tree and gives the lease back.
    pub fn abandon(self) {
        strays::leave_behind(self.pid());
    }

    /// Reads what has arrived. Returns `Some` once the message is complete or the socket is closed.
    fn receive(&mut self) -> Option<()> {
        let mut chunk = [0; 16 << 10];
        while !self.received.ends_with(b"\n") {
            match recv(self.control.as_raw_fd(), &mut chunk, MsgFlags::MSG_DONTWAIT) {
                Ok(read @ 1..) => self.received.extend(&chunk[..read]),
                Err(Errno::EAGAIN | Errno::EINTR) => return None,
                Ok(0) | Err(_) => break,
            }
        }
        Some(())
    }

    fn message(&self) -> Option<LastMessage> {
        serde_json::from_slice(&self.received).ok()
    }

    fn is_running(&self) -> bool {
        Process::read(self.pid()).is_some_and(|keeper| keeper.is_running())
    }

    fn reap_or_leave(&self) {
        let began = Instant::now();
        while self.pid.is_some() && strays::is_live_child(self.pid()) {
            if began.elapsed() >= EXIT_TIMEOUT {
                return strays::leave_behind(self.pid());
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// The result for a killed keeper. Dropping the ticket then releases the lease, if the tree is
    /// gone.
    fn killed(&mut self, cleared: Result<(), Vec<Process>>) -> KeeperExit {
        self.ticket.in_use = cleared.is_err();
        KeeperExit {
            survivors: cleared.err().unwrap_or_default(),
            ..KeeperExit::default()
        }
    }
}
