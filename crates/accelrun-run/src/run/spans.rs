//! A run's requests for leases on several hosts, each of which takes some round trips.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduling::QueueId;
use accelrun_hosts::Part;
use accelrun_lease::Ticket;

/// How long to wait before asking again. Another host says when its devices come free only if the
/// request is in its queue.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// A request over several hosts, and the leases that it holds so far.
pub struct Span {
    pub shape: Shape,
    /// Whether the request waits in the hosts' queues.
    pub waits: bool,
    pub parts: Vec<Part>,
    /// This host's lease, once it is granted.
    pub ticket: Option<Ticket>,
    pub has_told_of_wait: bool,
}

#[derive(Default)]
pub struct Spans {
    pub open: BTreeMap<QueueId, Span>,
    /// The queues that another host has refused, and when each may ask again.
    paused: BTreeMap<QueueId, Instant>,
}

impl Spans {
    pub fn pause(&mut self, queue: QueueId) {
        self.paused
            .insert(queue, Instant::now() + PAUSE_AFTER_REFUSAL);
    }

    pub fn is_paused(&self, queue: QueueId) -> bool {
        self.paused.contains_key(&queue)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused.values().min().copied()
    }

    /// Takes the agents' answers, and says whether a request may get further now.
    pub fn update(&mut self) -> bool {
        let paused = self.paused.len();
        self.paused.retain(|_, until| *until > Instant::now());
        let mut has_news = self.paused.len() < paused;
        for part in self.open.values_mut().flat_map(|span| &mut span.parts) {
            has_news |= part.has_news();
            part.update(|_, _| ());
        }
        has_news
    }
}
