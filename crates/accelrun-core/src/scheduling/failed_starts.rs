//! Devices on which a worker met a hardware error as it started, as when an import runs a kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::ids::{QueueId, WorkerId};
use super::worker::Worker;

#[derive(Debug, Default)]
pub struct FailedStarts {
    /// The queue and the worker that failed, by device index.
    failed: BTreeMap<usize, (QueueId, WorkerId)>,
    /// The queues that have had a worker become ready.
    started: BTreeSet<QueueId>,
}

impl FailedStarts {
    pub fn ready(&mut self, worker: &Worker) {
        self.started.insert(worker.queue());
        (self.failed).retain(|index, _| !worker.devices().contains(index));
    }

    /// Records a failed start. Returns false if it shows nothing new: the worker had several
    /// devices, or its device has failed before.
    pub fn failed(&mut self, worker: &Worker) -> bool {
        let [index] = worker.devices()[..] else {
            return false;
        };
        (self.failed.insert(index, (worker.queue(), worker.id()))).is_none()
    }

    pub fn suspect_devices(&self) -> impl Iterator<Item = usize> {
        self.failed.keys().copied()
    }

    /// Takes a device on which a worker could not start, although one of the same queue started
    /// elsewhere.
    pub fn take_proven(&mut self) -> Option<(usize, WorkerId)> {
        let is_proven =
            |(_, (queue, _)): &(&usize, &(QueueId, WorkerId))| self.started.contains(queue);
        let (&index, &(_, worker)) = self.failed.iter().find(is_proven)?;
        self.failed.remove(&index);
        Some((index, worker))
    }
}
