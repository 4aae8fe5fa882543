//! A run's dealings with the ledger, none of which waits for another job.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use accelrun_core::allocation::allocator::Claim;
use accelrun_core::scheduling::{LeaseRequest, QueueId, WorkerId};
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Reply, Requests, Urgency, WaitLimit};
use accelrun_lease::{Blocked, Client, Ticket};
use accelrun_sys::Error;

use crate::context::JOB_NAME;
use crate::worker::WorkerSet;

/// How often a run looks at whom it keeps waiting.
const SECONDS_BETWEEN_LOOKS: f64 = 0.05;

pub enum LeaseReply {
    Granted(Vec<Claim>),
    /// With the reason, the first time that the whole run stands still for it.
    Refused(Option<Blocked>),
}

pub struct Leases {
    requests: Requests<QueueId>,
    /// Until the scheduler starts their workers.
    granted: BTreeMap<QueueId, Ticket>,
    last_look: f64,
}

impl Leases {
    pub fn new(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            requests: Requests::new(JOB_NAME, WaitLimit::new(None, client.host.env())?),
            granted: BTreeMap::new(),
            last_look: 0.0,
        })
    }

    pub fn request(
        &mut self,
        client: &Client,
        request: &LeaseRequest,
        workers: &mut WorkerSet,
    ) -> Result<LeaseReply, Error> {
        if let Some(collector) = request.adopt.and_then(|id| workers.get(id)) {
            let ticket = collector.process.ticket_mut();
            return Ok(match request::ask(client, ticket, &request.ask, false)? {
                Answer::Granted => LeaseReply::Granted(ticket.claims().to_vec()),
                Answer::Wait(_) => LeaseReply::Refused(None),
            });
        }
        let mut tickets = workers.iter().map(|(_, handle)| handle.process.ticket());
        let urgency = match request.wait {
            false => Urgency::IfFree,
            true if tickets.all(|ticket| ticket.claims().is_empty()) => Urgency::Stalled,
            true => Urgency::Queued,
        };
        Ok(
            match self
                .requests
                .ask(client, request.queue, &request.ask, urgency)?
            {
                Reply::Granted(ticket) => {
                    let claims = ticket.claims().to_vec();
                    self.granted.insert(request.queue, *ticket);
                    LeaseReply::Granted(claims)
                }
                Reply::Refused(news) => LeaseReply::Refused(news),
            },
        )
    }

    /// For a refused request that no lease is in the way of: the devices that other programs use.
    pub fn outsiders(&self, client: &Client, queue: QueueId) -> Option<Vec<usize>> {
        let ids = self.requests.blocked(&queue)?.only_outsiders()?;
        Some(
            ids.iter()
                .filter_map(|id| client.pool.index_of(id))
                .collect(),
        )
    }

    pub fn cancel(&mut self, queue: QueueId) {
        self.requests.withdraw(&queue);
        self.granted.remove(&queue);
    }

    /// The lease that a queue was granted or, without a queue, one that books no device.
    pub fn take(&mut self, client: &Client, queue: Option<QueueId>) -> Result<Ticket, Error> {
        Ok(match queue {
            Some(queue) => self.granted.remove(&queue).expect("a granted lease"),
            None => request::ports_only(client, JOB_NAME)?,
        })
    }

    /// The workers that keep other jobs waiting, unless that was looked at a moment ago.
    pub fn in_the_way(
        &mut self,
        client: &Client,
        workers: &WorkerSet,
        now: f64,
    ) -> Option<Vec<WorkerId>> {
        if now - self.last_look < SECONDS_BETWEEN_LOOKS {
            return None;
        }
        self.last_look = now;
        let leases = workers
            .iter()
            .map(|(id, it)| (id, it.process.ticket().claims()));
        let (ids, claims): (Vec<_>, Vec<_>) = leases.unzip();
        let places = request::in_the_way(client, &claims).unwrap_or_default();
        Some(places.into_iter().map(|place| ids[place]).collect())
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.requests.fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.requests.deadline()
    }

    pub fn should_ask_again(&mut self) -> bool {
        self.requests.should_ask_again()
    }
}
