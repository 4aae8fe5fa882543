//! Waiting for descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::CallError;

/// A user's limit may be more than the kernel's type holds. Every caller looks again on waking.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

pub fn readable(fd: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::new(fd, PollFlags::POLLIN)
}

/// Waits until a descriptor is ready or the time is up, and says which are.
pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) -> Result<Vec<bool>, CallError> {
    let timeout = timeout.map(|timeout| timeout.min(LONGEST).into());
    match ppoll(fds, timeout, None) {
        Ok(_) | Err(Errno::EINTR) => Ok(fds.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        Err(errno) => Err(CallError::of("wait for events")(errno)),
    }
}
