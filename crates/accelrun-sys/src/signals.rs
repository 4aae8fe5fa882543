//! Signals as events. They are blocked and read from a descriptor, so no handler ever runs and a
//! child inherits the dispositions that the caller set.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::CallError;

pub struct Signals(SignalFd);

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// Whether the kernel sent the signal, as it does for a key that is typed at the terminal.
    pub from_kernel: bool,
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> Result<Self, CallError> {
        let set: SigSet = signals.iter().copied().collect();
        set.thread_block().map_err(CallError::of("block signals"))?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        fd.map(Self).map_err(CallError::of("catch signals"))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn pending(&self) -> Vec<Received> {
        let received = std::iter::from_fn(|| self.0.read_signal().ok()?).filter_map(|info| {
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            Some(Received {
                signal,
                from_kernel: info.ssi_code == nix::libc::SI_KERNEL,
            })
        });
        received.collect()
    }
}

/// Unblocks all signals in the child, which would otherwise inherit the blocking of [`Signals`].
#[allow(unsafe_code)]
pub fn unblock_in_child(command: &mut Command) -> &mut Command {
    // SAFETY: the closure only makes a system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) }
}

/// Starts a thread with all signals blocked, so that they reach the main thread's [`Signals`].
pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, CallError> {
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let usual = usual.map_err(CallError::of("block signals"))?;
    let thread = std::thread::Builder::new().spawn(work);
    (usual.thread_set_mask()).map_err(CallError::of("unblock signals"))?;
    thread.map_err(CallError::of("start a thread"))
}

/// Restores the default action for SIGCHLD. A parent that ignores it passes that on, and the kernel
/// would then discard the exit statuses of this process's children.
pub fn keep_exit_statuses() {
    restore_default(Signal::SIGCHLD);
}

#[allow(unsafe_code)]
pub fn restore_default(signal: Signal) {
    // SAFETY: the default disposition runs no code in this process.
    let _ = unsafe { nix::sys::signal::signal(signal, nix::sys::signal::SigHandler::SigDfl) };
}
