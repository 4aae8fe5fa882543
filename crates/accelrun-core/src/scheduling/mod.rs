//! Which test runs where and when, and what its attempts add up to.
//!
//! [`Scheduler`] takes [`Event`]s and gives [`Command`]s. It joins a few components, each of which
//! owns one part of the state: `queues`, `workers`, `starts`, `retries` and `failure_limit`.

pub mod classify;
mod event;
mod failure_limit;
pub mod history;
mod ids;
mod ladder;
pub mod plan;
pub mod proofs;
mod queues;
mod retries;
mod scheduler;
pub mod shapes;
pub mod shard;
pub mod simulate;
mod starts;
mod worker;
mod workers;

pub use self::event::{
    Collected, Command, EarlyStart, Ending, Event, LeaseRequest, Limits, Outcome, Resolution,
    Start, Verdict,
};
pub use self::ids::{AttemptId, COLLECTOR, FileId, GroupId, PerTest, QueueId, TestId, WorkerId};
pub use self::scheduler::Scheduler;
pub use self::worker::{Activity, Running, WorkerState};
