//! A suite over a cluster: its shards as jobs, and one verdict from their reports.

mod folder;
mod gather;
mod jobs;
mod queue_system;
mod quote;
mod run;
mod slurm;

pub use self::run::{Request, run};
