//! The paths and names of release 0.1, for programs that were written against them.

use std::time::Duration;

use nix::poll::PollFd;

use crate::Error;

pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) -> Result<Vec<bool>, Error> {
    Ok(accelrun_sys::poll(fds, timeout)?)
}

impl From<Error> for accelrun_sys::ReleasedError {
    fn from(error: Error) -> Self {
        accelrun_sys::Error::from(error).into()
    }
}

/// `keeper` is a module in its own right, and takes these from here.
pub(crate) mod in_keeper {
    use std::os::fd::{BorrowedFd, OwnedFd};

    pub use accelrun_sys::descriptors::inherited;

    pub fn inheritable(fd: BorrowedFd) -> Result<OwnedFd, crate::Error> {
        Ok(accelrun_sys::descriptors::inheritable(fd)?)
    }
}

pub mod signals {
    use std::os::fd::BorrowedFd;

    pub use accelrun_sys::signals::{Received, keep_exit_statuses};
    use nix::sys::signal::Signal;

    pub struct Signals(accelrun_sys::signals::Signals);

    impl Signals {
        pub fn catch(signals: &[Signal]) -> Result<Self, crate::Error> {
            Ok(Self(accelrun_sys::signals::Signals::catch(signals)?))
        }

        pub fn fd(&self) -> BorrowedFd<'_> {
            self.0.fd()
        }

        pub fn pending(&self) -> Vec<Received> {
            self.0.pending()
        }
    }
}

pub mod tree {
    pub use accelrun_sys::tree::{
        GRACE, Process, descendants, end, end_descendants, end_strays, has_children, own_pid,
        parent_pid,
    };

    pub use crate::nesting::carriers;

    pub fn adopt_orphans() -> Result<(), crate::Error> {
        Ok(accelrun_sys::tree::adopt_orphans()?)
    }
}
