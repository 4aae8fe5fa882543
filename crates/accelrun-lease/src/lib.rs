//! The host-wide ledger, and the supervision of the process trees that hold its leases.

mod compat;
mod error;
mod folder;
pub mod keeper;
mod ledger;
mod locks;
mod nesting;
mod ports;
mod record;
mod site;
mod ticket;
mod wait;

#[doc(hidden)]
pub use self::compat::*;
pub use self::error::Error;
pub use self::ledger::{Entry, Ledger, Standing};
pub use self::nesting::{LEASE_VARIABLE, carriers};
pub use self::record::Record;
pub use self::site::{Answer, Site, Terms};
pub use self::ticket::Ticket;
pub use self::wait::{Blocked, Patience, Watch};
