//! Which attempts ran at the same time as a failed one.

use std::collections::{BTreeMap, HashMap};

use accelrun_core::scheduling::AttemptId;
use accelrun_core::scheduling::classify::Reported;

use super::attempts::AttemptRecord;

/// The most neighbours that are kept for one failure.
const MAX_NEIGHBOURS: usize = 8;
/// The most attempts to consider, of those that began while the failed one ran.
const MAX_LATER: usize = 256;

#[derive(Default)]
pub struct Overlaps {
    /// Each running attempt, and those that were running when it began.
    running: BTreeMap<AttemptId, Vec<AttemptId>>,
    failed: HashMap<usize, Box<[AttemptId]>>,
}

impl Overlaps {
    pub fn begin(&mut self, id: AttemptId) {
        let others = self.running.keys().copied().collect();
        self.running.insert(id, others);
    }

    pub fn end(&mut self, id: AttemptId, attempts: &[AttemptRecord], now: f64) {
        let (own, mut others) = (
            &attempts[id.0],
            self.running.remove(&id).unwrap_or_default(),
        );
        if own.outcome != Reported::Failed {
            return;
        }
        others.extend(
            (id.0 + 1..attempts.len())
                .rev()
                .take(MAX_LATER)
                .map(AttemptId),
        );
        let overlap = |id: &AttemptId| {
            let other = &attempts[id.0];
            other.until.unwrap_or(now) - other.from.max(own.from)
        };
        others.sort_by(|a, b| overlap(b).total_cmp(&overlap(a)));
        others.truncate(MAX_NEIGHBOURS);
        self.failed.insert(id.0, others.into());
    }

    /// The neighbours of a failure, beginning with the longest overlap.
    pub fn of(&self, failure: AttemptId) -> &[AttemptId] {
        self.failed.get(&failure.0).map_or(&[], |it| it)
    }
}
