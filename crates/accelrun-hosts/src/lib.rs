//! One test over several hosts.
//!
//! The *first host* runs pytest. On each other one an *agent* speaks over its stdin and stdout,
//! which the cluster's launcher carries. [`Hosts`] are the agents as the first host sees them, and
//! a [`Part`] is one worker's lease on one of them, with the processes that run under it.

mod bytes;
pub mod connection;
pub mod facts;
mod hosts;
mod join;
mod launcher;
mod leasing;
mod member;
pub mod mirror;
mod part;
pub mod process;
pub mod protocol;
mod routes;
mod slurm;
pub mod tunnel;

pub use self::hosts::Hosts;
pub use self::join::{CheckedHost, JoinRequest, join};
pub use self::leasing::{LeaseStep, Wait, acquire, next_step};
pub use self::part::{Part, layout};
pub use self::routes::Routes;
