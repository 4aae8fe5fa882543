//! The host-wide ledger, and the supervision of the process trees that hold its leases.

mod error;
mod folder;
pub mod keeper;
mod ledger;
mod locks;
mod ports;
mod record;
pub mod signals;
mod site;
mod ticket;
pub mod tree;
mod wait;

pub use self::error::Error;
pub use self::ledger::{Entry, Ledger, Standing};
pub use self::record::Record;
pub use self::site::{Answer, Site, Terms};
pub use self::ticket::Ticket;
pub use self::wait::{Blocked, Patience, Watch, poll};

/// Names the lease that a process runs under; for a nested one, after those around it.
pub const LEASE_VARIABLE: &str = "ACCELRUN_LEASE";
