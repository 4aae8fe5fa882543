//! Devices on which a worker met a hardware error as it started, as when an import runs a kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::ids::{QueueId, WorkerId};
use super::worker::Worker;

#[derive(Debug, Default)]
pub struct FailedStarts {
    /// By the device's place.
    failed: BTreeMap<usize, (QueueId, WorkerId)>,
    /// The queues of which a worker has become ready.
    started: BTreeSet<QueueId>,
}

impl FailedStarts {
    pub fn ready(&mut self, worker: &Worker) {
        self.started.insert(worker.queue());
        (self.failed).retain(|place, _| !worker.devices().contains(place));
    }

    /// False if this shows nothing new: the worker had several devices, or this one has failed before.
    pub fn failed(&mut self, worker: &Worker) -> bool {
        let [place] = worker.devices()[..] else {
            return false;
        };
        (self.failed.insert(place, (worker.queue(), worker.id()))).is_none()
    }

    pub fn doubted(&self) -> impl Iterator<Item = usize> {
        self.failed.keys().copied()
    }

    /// A device on which a worker could not start, though one like it has elsewhere.
    pub fn take_proven(&mut self) -> Option<(usize, WorkerId)> {
        let is_proven =
            |(_, (queue, _)): &(&usize, &(QueueId, WorkerId))| self.started.contains(queue);
        let (&place, &(_, worker)) = self.failed.iter().find(is_proven)?;
        self.failed.remove(&place);
        Some((place, worker))
    }
}
