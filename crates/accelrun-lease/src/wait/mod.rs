//! Waiting for leases: several at once from an event loop, or one in a call that blocks.

mod limit;
mod refusals;
mod requests;
mod watch;

pub use self::limit::WaitLimit;
pub use self::requests::{Reply, Requests, Urgency, acquire};
pub use self::watch::LedgerWatch;
