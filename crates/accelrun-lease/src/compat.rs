//! The paths and names of release 0.1, for programs that were written against them.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use accelrun_core::allocation::allocator::{Ask, Claim};
use accelrun_core::allocation::shape::{Amount, Shape};
use accelrun_core::model::env::Placement;
use nix::poll::PollFd;

pub use crate::environment::FrameworkOptions as Terms;
pub use crate::request::Answer;
pub use crate::wait::{LedgerWatch as Watch, WaitLimit as Patience};
use crate::{Blocked, Error, Ticket, environment, request, wait};
pub use crate::{Client as Site, EntryState as Standing};

#[doc(hidden)]
impl Site {
    pub fn ask(&self, ticket: &mut Ticket, ask: &Ask, queue: bool) -> Result<Answer, Error> {
        request::ask(self, ticket, ask, queue)
    }

    pub fn in_the_way(&self, own: &[&[Claim]]) -> Result<Vec<usize>, Error> {
        request::in_the_way(self, own)
    }

    pub fn acquire(
        &self,
        ticket: &mut Ticket,
        ask: &Ask,
        patience: Patience,
        cancel: Option<BorrowedFd>,
        waiting: impl FnOnce(&Blocked),
    ) -> Result<Option<Watch>, Error> {
        wait::acquire(self, ticket, ask, patience, cancel, waiting)
    }

    pub fn places(&self, claims: &[Claim]) -> Vec<usize> {
        environment::places(&self.pool, claims)
    }

    pub fn ids(&self, devices: &[usize]) -> Vec<String> {
        environment::ids(&self.pool, devices)
    }

    pub fn arrange(&self, devices: Vec<usize>, lead: usize) -> Vec<usize> {
        self.pool.arrange(devices, lead)
    }

    pub fn confine(&self, devices: &[usize], amount: Amount, terms: Terms) -> Placement {
        environment::confine(self, devices, amount, terms)
    }

    pub fn environment(
        &self,
        ticket: &Ticket,
        shape: &Shape,
        devices: &[usize],
        terms: Terms,
    ) -> Placement {
        environment::under_lease(self, ticket, shape, devices, terms)
    }
}

#[doc(hidden)]
impl Patience {
    pub fn parse(text: &str) -> Result<Duration, String> {
        accelrun_sys::duration::parse(text)
    }

    pub fn endure(&mut self, blocked: &Blocked) -> Result<Option<Duration>, Error> {
        self.next_look(blocked)
    }
}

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

    pub use crate::keeper::{CommandExit as Status, KeeperReport as Report};

    pub fn inheritable(fd: BorrowedFd) -> Result<OwnedFd, crate::Error> {
        Ok(accelrun_sys::descriptors::inheritable(fd)?.into())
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

    pub use crate::carriers;

    pub fn adopt_orphans() -> Result<(), crate::Error> {
        Ok(accelrun_sys::tree::adopt_orphans()?)
    }
}
