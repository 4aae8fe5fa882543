//! The interface to a cluster's queue: submit, poll and cancel.

use std::collections::BTreeMap;

use accelrun_core::slurm::{Array, JobStatus};
use accelrun_sys::Error;

use crate::folder::Folder;

pub trait QueueSystem {
    /// Runs the folder's script once for each of `shards`. `tries` counts this submission too.
    fn submit(&self, folder: &Folder, shards: Shards, tries: usize) -> Result<Array, Error>;

    /// The status of the array's jobs, by shard. Every shard in `live` has an entry.
    fn poll(&self, array: &Array, live: &[usize]) -> Result<BTreeMap<usize, JobStatus>, Error>;

    fn cancel(&self, array: &Array) -> Result<(), Error>;
}

pub enum Shards {
    /// All shards from 1 to this number.
    UpTo(usize),
    One(usize),
}
