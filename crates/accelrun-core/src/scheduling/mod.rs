//! Which test runs where and when, and what its attempts add up to.
//!
//! [`Scheduler`] takes [`Event`]s and gives [`Command`]s. It joins three components: the live
//! `workers`, the `starts` of new ones, and the `backlog` of tests, with its `queues` and `retries`.

mod aborts;
mod attempt_end;
mod backlog;
mod batches;
pub mod classify;
pub mod deadlines;
mod event;
mod evidence;
mod failed_starts;
mod failure_limit;
mod feeder;
mod fixture_memory;
pub mod fixtures;
mod follow_up;
pub mod history;
mod ids;
mod kind;
mod leases;
mod limits;
mod memory;
mod outlook;
mod phase;
pub mod plan;
pub mod proofs;
mod queues;
pub mod resume;
mod retries;
mod scheduler;
pub mod shapes;
pub mod shard;
mod sharing;
pub mod simulate;
mod situation;
mod smaller_leases;
pub mod snapshots;
mod starts;
pub mod time_use;
mod trail;
mod units;
mod withdrawals;
mod worker;
mod workers;

pub use self::aborts::AbortEffect;
pub use self::attempt_end::{AttemptEnd, AttemptOutcome, Signature, Signs};
pub use self::event::{
    Bound, Collected, Command, EarlyStart, Event, HostMemory, LeaseRequest, Start,
};
pub use self::evidence::Evidence;
pub use self::ids::{
    AttemptId, COLLECTOR, FileId, FixtureId, FunctionId, GroupId, PerTest, QueueId, TestId,
    WorkerId,
};
pub use self::limits::Limits;
pub use self::retries::{Cause, MAX_ATTEMPTS, Reason, RecheckMode, Resolution, Verdict};
pub use self::scheduler::Scheduler;
pub use self::trail::MAX_REMEMBERED_TESTS;
pub use self::worker::{Activity, Running, WorkerState};
