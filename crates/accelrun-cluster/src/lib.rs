//! A suite over a cluster: its shards as jobs, and one verdict from their reports.

mod folder;
mod run;
mod slurm;

pub use self::run::{Request, run};
