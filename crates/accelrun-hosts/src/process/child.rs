//! Runs one process, and ends whatever it leaves behind.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Duration;

use accelrun_lease::keeper::{CommandExit, PASSED_ON};
use accelrun_sys::signals::{Signals, unblock_in_child};
use accelrun_sys::{Error, poll, readable, tree};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The signal that asks for the whole process tree to be killed. SIGKILL itself would leave nobody
/// to wait for the tree's end.
pub const KILL_REQUEST: Signal = Signal::SIGPWR;

/// Catches the signals to pass on to the process, and SIGCHLD.
pub fn catch_signals() -> Result<Signals, Error> {
    let others = [KILL_REQUEST, Signal::SIGCHLD];
    Ok(Signals::catch(&[&PASSED_ON[..], &others].concat())?)
}

/// Runs the command, and passes `signals` on to it until it has ended. Also returns whether any
/// signal was passed on.
pub fn run(mut command: Command, signals: &Signals) -> Result<(CommandExit, bool), Error> {
    tree::adopt_orphans()?;
    let pid = match unblock_in_child(&mut command).process_group(0).spawn() {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(0);
            return Ok((CommandExit::NotStarted(errno), false));
        }
    };
    // The command holds the child's ends of the pipes, which would keep them from closing.
    drop(command);
    let (mut grace, mut was_signalled) = (tree::GRACE, false);
    let status = loop {
        let mut ended = std::iter::from_fn(tree::reap_child);
        if let Some((_, status)) = ended.find(|(child, _)| *child == pid) {
            break status;
        }
        poll(&mut [readable(signals.fd())], None)?;
        for received in signals.pending() {
            let signal = match received.signal {
                Signal::SIGCHLD => continue,
                KILL_REQUEST => {
                    grace = Duration::ZERO;
                    Signal::SIGKILL
                }
                signal => signal,
            };
            was_signalled = true;
            let _ = kill(pid, signal);
        }
    };
    let _ = tree::try_end_descendants(grace);
    let signal = CommandExit::Signal(status.signal().unwrap_or(0));
    Ok((
        status.code().map_or(signal, CommandExit::Code),
        was_signalled,
    ))
}
