//! Descriptors that a parent passes to a child by number.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::CallError;

/// Inherited descriptors lie above those that shell scripts use by number.
const FIRST_INHERITED: RawFd = 100;

/// A copy that children inherit. Callers have one thread, so only the next child gets it.
#[allow(unsafe_code)]
pub fn inheritable(fd: BorrowedFd) -> Result<OwnedFd, CallError> {
    let copy = fcntl(fd, FcntlArg::F_DUPFD(FIRST_INHERITED))
        .or_else(|_| fcntl(fd, FcntlArg::F_DUPFD(3)))
        .map_err(CallError::of("copy a descriptor"))?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Takes over a descriptor that the parent process passed on and named.
#[allow(unsafe_code)]
pub fn inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: F_GETFD only reads. It fails for a number that is not open. This process opens all of
    // its own descriptors close-on-exec, so one without that flag has no other owner that will
    // use it (a forked keeper never returns to its copy's), and each caller takes a number once.
    (fd > 2 && unsafe { nix::libc::fcntl(fd, nix::libc::F_GETFD) } == 0)
        .then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Sends copies of descriptors to the process at the other end of a socket, without blocking.
pub fn send(socket: BorrowedFd, descriptors: &[BorrowedFd]) -> Result<(), CallError> {
    let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (byte, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&numbers)]);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let sent = sendmsg::<()>(socket.as_raw_fd(), &byte, &rights, flags, None);
    sent.map(drop).map_err(CallError::of("pass descriptors on"))
}

/// Keeps an [`inherited`] descriptor from this process's own children.
pub fn close_on_exec(fd: impl AsFd) -> nix::Result<()> {
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop)
}
