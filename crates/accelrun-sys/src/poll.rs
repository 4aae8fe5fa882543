//! Waiting for descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::CallError;

/// The cap on one wait, since a user's timeout may overflow the kernel's type. Every caller checks
/// its deadline again when it wakes.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub fn readable(fd: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::new(fd, PollFlags::POLLIN)
}

/// Waits until a descriptor is ready or `timeout` has passed. Returns whether each one is ready.
pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) -> Result<Vec<bool>, CallError> {
    let timeout = timeout.map(|timeout| timeout.min(MAX_TIMEOUT).into());
    match ppoll(fds, timeout, None) {
        Ok(_) | Err(Errno::EINTR) => Ok(fds.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        Err(errno) => Err(CallError::of("wait for events")(errno)),
    }
}
