//! The times in which at least one queue waited for another job's devices.

use std::collections::BTreeSet;

use accelrun_core::scheduling::QueueId;

#[derive(Default)]
pub struct Waits {
    times: Vec<(f64, Option<f64>)>,
    waiting: BTreeSet<QueueId>,
}

impl Waits {
    pub fn begin(&mut self, queue: QueueId, now: f64) {
        if self.waiting.is_empty() {
            self.times.push((now, None));
        }
        self.waiting.insert(queue);
    }

    pub fn end(&mut self, queue: QueueId, now: f64) {
        if self.waiting.remove(&queue)
            && self.waiting.is_empty()
            && let Some((_, until)) = self.times.last_mut()
        {
            *until = Some(now);
        }
    }

    /// The beginning and end of each wait. A wait that is still open ends at `end`.
    pub fn until(&self, end: f64) -> impl Iterator<Item = (f64, f64)> {
        self.times
            .iter()
            .map(move |&(from, until)| (from, until.unwrap_or(end)))
    }
}
