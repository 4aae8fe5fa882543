//! The host-wide ledger, and the supervision of the process trees that hold its leases.
//!
//! A [`Client`] takes a [`Ticket`] and [waits](wait) until it is granted. The ticket then gives the
//! holder's [`environment`], and a [`keeper`] runs the holder and gives the devices back.

pub mod blame;
mod blocked;
mod client;
pub mod environment;
mod error;
pub mod keeper;
mod ledger;
mod nesting;
mod other_jobs;
pub mod output;
mod ports;
pub mod request;
mod ticket;
pub mod wait;

pub use self::blocked::Blocked;
pub use self::client::Client;
pub use self::error::Error;
pub use self::ledger::Ledger;
pub use self::ledger::carriers::{LEASE_VARIABLE, carriers};
pub use self::ledger::entry::{Entry, EntryState};
pub use self::ledger::record::Record;
pub use self::ledger::test_notes::RunningTest;
pub use self::ticket::Ticket;
