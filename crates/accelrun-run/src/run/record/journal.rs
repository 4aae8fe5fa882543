//! When workers started and when tests waited, noted from the scheduler's events and commands.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::scheduler::{Command, Event, LaneId, WorkerId};

pub struct Started {
    pub slot: usize,
    pub devices: Vec<usize>,
    pub from: f64,
    /// When it was ready, or else gone.
    pub until: Option<f64>,
}

#[derive(Default)]
pub struct Journal {
    pub workers: BTreeMap<WorkerId, Started>,
    /// Times in which another job had devices for which tests were queued, and no worker served them.
    pub waits: Vec<(f64, Option<f64>)>,
    asking: Option<LaneId>,
    waiting: BTreeSet<LaneId>,
}

impl Journal {
    pub fn started(&mut self, now: f64, id: WorkerId, slot: usize, devices: &[usize]) {
        let started = Started {
            slot,
            devices: devices.to_vec(),
            from: now,
            until: None,
        };
        self.workers.insert(id, started);
    }

    pub fn command(&mut self, now: f64, command: &Command) {
        match *command {
            Command::Lease { lane, queue, .. } => {
                self.asking = Some(lane).filter(|lane| queue || self.waiting.contains(lane))
            }
            Command::Withdraw(lane) => self.served(lane, now),
            _ => {}
        }
    }

    pub fn event(&mut self, now: f64, event: &Event) {
        match (event, self.asking) {
            (Event::Ready(id) | Event::Exited { worker: id, .. }, _) => {
                if let Some(started) = self.workers.get_mut(id) {
                    started.until.get_or_insert(now);
                }
            }
            (Event::Granted(_), Some(lane)) => self.served(lane, now),
            (Event::Refused, Some(lane)) => {
                if self.waiting.is_empty() {
                    self.waits.push((now, None));
                }
                self.waiting.insert(lane);
            }
            _ => {}
        }
    }

    fn served(&mut self, lane: LaneId, now: f64) {
        if self.waiting.remove(&lane)
            && self.waiting.is_empty()
            && let Some(wait) = self.waits.last_mut()
        {
            wait.1 = Some(now);
        }
    }
}
