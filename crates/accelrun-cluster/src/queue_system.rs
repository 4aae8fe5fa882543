//! The three things that accelrun asks of a cluster.

use std::collections::BTreeMap;

use accelrun_core::slurm::{Array, JobStatus};
use accelrun_sys::Error;

use crate::folder::Folder;

pub trait QueueSystem {
    /// Runs the folder's script once for each of `shards`. `tries` counts this submission too.
    fn submit(&self, folder: &Folder, shards: Shards, tries: usize) -> Result<Array, Error>;

    /// How the array's jobs stand, by shard. Each shard in `live` gets an answer.
    fn poll(&self, array: &Array, live: &[usize]) -> Result<BTreeMap<usize, JobStatus>, Error>;

    fn cancel(&self, array: &Array) -> Result<(), Error>;
}

pub enum Shards {
    /// From 1 up to this one.
    UpTo(usize),
    One(usize),
}
