//! A run's requests to the ledgers. None of them blocks while another job has the devices.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::Claim;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduling::{LeaseRequest, QueueId, WorkerId};
use accelrun_hosts::{LeaseStep, Wait, next_step};
use accelrun_lease::Client;
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Requests, Urgency, WaitLimit};
use accelrun_sys::Error;

use super::multi_host::{MultiHostRequests, OwnLedger, Progress};
use crate::context::{Context, JOB_NAME};
use crate::driver::{Driver, Question};
use crate::worker::{Granted, Handle, WorkerSet};

/// How often a run checks whether its leases keep another job waiting.
const WAITER_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The MiB that others use on this host, by device id.
type Used = BTreeMap<String, u64>;

pub enum LeaseReply {
    Granted(Vec<Claim>),
    /// The reason is given only the first time that the whole run stands still for this request.
    Refused(Option<String>),
    /// Another host has been asked. [`Leases::take_ready`] gives the request again.
    Pending,
}

pub struct Leases {
    requests: Requests<QueueId>,
    multi_host: MultiHostRequests,
    /// The granted leases, until the scheduler starts their workers.
    granted: BTreeMap<QueueId, Granted>,
    /// The request that waits for the driver's figures, and since when.
    open: Option<(LeaseRequest, Instant)>,
    /// The open request waits for another host's answer.
    is_pending: bool,
    last_check: Instant,
}

/// Takes leases that book no device on this many `hosts`. Such leases wait for no other job.
pub fn ports_only(context: &mut Context, hosts: usize) -> Result<Granted, Error> {
    if hosts == 1 {
        let ticket = request::ports_only(&context.client, JOB_NAME)?;
        return Ok(Granted::on_first_host(ticket, Vec::new()));
    }
    let shape = Shape {
        hosts,
        ..Shape::without_devices(context.pool())
    };
    let Context { hosts, client, .. } = context;
    let wait = Wait {
        limit: WaitLimit::new(None, client.host.env())?,
        cancel: None,
        on_wait: &|_| (),
    };
    let leases = accelrun_hosts::acquire(hosts, (client, JOB_NAME), &shape, &wait)?;
    let (ticket, parts) = leases.expect("a wait that nothing cancels");
    Ok(Granted::on_first_host(ticket, parts))
}

impl Leases {
    pub fn new(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            requests: Requests::new(JOB_NAME, WaitLimit::new(None, client.host.env())?),
            multi_host: MultiHostRequests::default(),
            granted: BTreeMap::new(),
            open: None,
            is_pending: false,
            last_check: Instant::now(),
        })
    }

    pub fn open(&mut self, request: LeaseRequest) {
        self.open = Some((request, Instant::now()));
    }

    /// Call when an agent has sent something.
    pub fn note_agent_message(&mut self) {
        self.is_pending = false;
    }

    /// The open request, once the driver has said what is in use.
    pub fn take_ready(&mut self, client: &Client, driver: &mut Driver) -> Option<LeaseRequest> {
        let (request, since) = self.open.as_ref().filter(|_| !self.is_pending)?;
        let is_ready =
            !needs_memory_reading(client, request) || driver.has_answered(Question::Memory, *since);
        is_ready.then(|| request.clone())
    }

    /// Asks for a lease. `used_by_others` gives the memory in use, leaving out the run's process
    /// that it is given.
    pub fn request(
        &mut self,
        context: &mut Context,
        request: &LeaseRequest,
        workers: &mut WorkerSet,
        used_by_others: impl FnOnce(Option<u32>) -> Used,
    ) -> Result<LeaseReply, Error> {
        let adopted = (request.adopt).and_then(|id| workers.get(id)?.local_pids().pop());
        let used = needs_memory_reading(&context.client, request).then(|| used_by_others(adopted));
        let used = used.unwrap_or_default();
        let mut tickets = workers.iter().map(|(_, handle)| handle.process.ticket());
        let urgency = match request.wait {
            false => Urgency::IfFree,
            true if tickets.all(|ticket| ticket.claims().is_empty()) => Urgency::Stalled,
            true => Urgency::Queued,
        };
        drop(tickets);
        let reply = match request.adopt.map(|id| workers.get(id)) {
            Some(None) => Ok(LeaseReply::Refused(None)),
            Some(Some(collector)) => adopt(collector, &context.client, request, &used),
            None => self.ask_ledgers(context, request, urgency, &used),
        };
        self.is_pending = matches!(reply, Ok(LeaseReply::Pending));
        self.open.take_if(|_| !self.is_pending);
        reply
    }

    fn ask_ledgers(
        &mut self,
        context: &mut Context,
        request: &LeaseRequest,
        urgency: Urgency,
        used: &Used,
    ) -> Result<LeaseReply, Error> {
        let mut ledger = OwnLedger {
            requests: &mut self.requests,
            urgency,
            used,
        };
        let granted = if request.shape.hosts > 1 {
            match self.multi_host.ask(context, request, &mut ledger)? {
                Progress::Granted(granted) => *granted,
                Progress::Refused(reason) => return Ok(LeaseReply::Refused(reason)),
                Progress::Pending => return Ok(LeaseReply::Pending),
            }
        } else {
            match ledger.ask(&context.client, request)? {
                Ok(ticket) => Granted::on_first_host(ticket, Vec::new()),
                Err(reason) => return Ok(LeaseReply::Refused(reason)),
            }
        };
        let claims = granted.ticket.claims().to_vec();
        self.granted.insert(request.queue, granted);
        Ok(LeaseReply::Granted(claims))
    }

    /// The devices that outsiders use, if only they stand in the way of a refused request.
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
        self.multi_host.cancel(queue);
        self.granted.remove(&queue);
    }

    /// The leases that a queue was granted.
    pub fn take(&mut self, queue: QueueId) -> Granted {
        self.granted.remove(&queue).expect("a granted lease")
    }

    /// The workers that keep other jobs waiting. Returns `None` if that was checked a moment ago.
    pub fn in_the_way(&mut self, client: &Client, workers: &WorkerSet) -> Option<Vec<WorkerId>> {
        if self.last_check.elapsed() < WAITER_CHECK_INTERVAL {
            return None;
        }
        self.last_check = Instant::now();
        let claims = Vec::from_iter(workers.iter().map(|(_, it)| it.process.ticket().claims()));
        let here = request::in_the_way(client, &claims).unwrap_or_default();
        let found = (workers.iter().enumerate())
            .filter(|(index, (_, it))| here.contains(index) || it.other_hosts.are_in_the_way());
        Some(found.map(|(_, (id, _))| id).collect())
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.requests.fd()
    }

    /// When to wake up. With `has_idle_leases`, nothing else would make the run check whom it keeps
    /// waiting.
    pub fn deadline(&self, has_idle_leases: bool) -> Option<Instant> {
        let check = has_idle_leases.then(|| self.last_check + WAITER_CHECK_INTERVAL);
        let times = [self.requests.deadline(), self.multi_host.deadline(), check];
        times.into_iter().flatten().min()
    }

    pub fn should_ask_again(&mut self) -> bool {
        self.requests.should_ask_again() | self.multi_host.update()
    }
}

/// Adds devices to a collector's leases, if they are free on all its hosts.
fn adopt(
    collector: &mut Handle,
    client: &Client,
    request: &LeaseRequest,
    used: &Used,
) -> Result<LeaseReply, Error> {
    let (ticket, parts) = (collector.process.ticket_mut(), &mut collector.other_hosts.0);
    // An adoption waits for no host, so the order of the hosts does not matter.
    Ok(
        match next_step(
            parts,
            (&request.shape, ticket.ports()),
            true,
            Urgency::IfFree,
        )? {
            LeaseStep::AwaitAnswer => LeaseReply::Pending,
            LeaseStep::Granted => {
                match request::ask_given(client, ticket, &request.ask, false, used)? {
                    Answer::Granted => LeaseReply::Granted(ticket.claims().to_vec()),
                    Answer::Wait(_) => LeaseReply::Refused(None),
                }
            }
            _ => LeaseReply::Refused(None),
        },
    )
}

/// Whether a request depends on the memory in use. Inside a lease it does not, since that memory is
/// the outer holder's own.
fn needs_memory_reading(client: &Client, request: &LeaseRequest) -> bool {
    !client.is_nested() && request.ask.groups.iter().any(|&size| size > 0)
}
