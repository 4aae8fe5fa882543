//! A run's dealings with the ledger, none of which waits for another job.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::Claim;
use accelrun_core::scheduling::{LeaseRequest, QueueId, WorkerId};
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Reply, Requests, Urgency, WaitLimit};
use accelrun_lease::{Blocked, Client, Ticket};
use accelrun_sys::Error;

use super::host::HostWatch;
use crate::context::JOB_NAME;
use crate::driver::{Driver, Question};
use crate::worker::WorkerSet;

/// How often a run looks at whom it keeps waiting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub enum LeaseReply {
    Granted(Vec<Claim>),
    /// With the reason, the first time that the whole run stands still for it.
    Refused(Option<Blocked>),
}

pub struct Leases {
    requests: Requests<QueueId>,
    /// Until the scheduler starts their workers.
    granted: BTreeMap<QueueId, Ticket>,
    /// The request that waits for the driver's figures, and since when.
    open: Option<(LeaseRequest, Instant)>,
    last_look: Instant,
}

impl Leases {
    pub fn new(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            requests: Requests::new(JOB_NAME, WaitLimit::new(None, client.host.env())?),
            granted: BTreeMap::new(),
            open: None,
            last_look: Instant::now(),
        })
    }

    pub fn open(&mut self, request: LeaseRequest) {
        self.open = Some((request, Instant::now()));
    }

    /// The open request, once the driver has said what is in use.
    pub fn take_ready(&mut self, client: &Client, driver: &mut Driver) -> Option<LeaseRequest> {
        let is_ready = |(request, since): &mut (LeaseRequest, Instant)| {
            !minds_memory(client, request) || driver.has_answered(Question::Memory, *since)
        };
        Some(self.open.take_if(is_ready)?.0)
    }

    pub fn request(
        &mut self,
        client: &Client,
        request: &LeaseRequest,
        workers: &mut WorkerSet,
        host: &HostWatch,
    ) -> Result<LeaseReply, Error> {
        let adopted = request
            .adopt
            .and_then(|id| workers.get(id)?.local_pids().pop());
        let used = minds_memory(client, request).then(|| host.used_by_others(adopted));
        let used = used.unwrap_or_default();
        if request.adopt.is_some_and(|id| workers.get(id).is_none()) {
            return Ok(LeaseReply::Refused(None));
        }
        if let Some(collector) = request.adopt.and_then(|id| workers.get(id)) {
            let ticket = collector.process.ticket_mut();
            return Ok(
                match request::ask_given(client, ticket, &request.ask, false, &used)? {
                    Answer::Granted => LeaseReply::Granted(ticket.claims().to_vec()),
                    Answer::Wait(_) => LeaseReply::Refused(None),
                },
            );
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
                .ask_given(client, request.queue, &request.ask, urgency, &used)?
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
    pub fn in_the_way(&mut self, client: &Client, workers: &WorkerSet) -> Option<Vec<WorkerId>> {
        if self.last_look.elapsed() < BETWEEN_LOOKS {
            return None;
        }
        self.last_look = Instant::now();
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

    /// With `has_idle_leases`, nothing else would make the run look at whom it keeps waiting.
    pub fn deadline(&self, has_idle_leases: bool) -> Option<Instant> {
        let look = has_idle_leases.then(|| self.last_look + BETWEEN_LOOKS);
        self.requests.deadline().into_iter().chain(look).min()
    }

    pub fn should_ask_again(&mut self) -> bool {
        self.requests.should_ask_again()
    }
}

/// Inside a lease, what is in use is the outer holder's own.
fn minds_memory(client: &Client, request: &LeaseRequest) -> bool {
    !client.is_nested() && request.ask.groups.iter().any(|&size| size > 0)
}
