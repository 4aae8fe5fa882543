//! A run's requests to the ledgers. None of them blocks while another job has the devices.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::Claim;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduling::{LeaseRequest, QueueId, WorkerId};
use accelrun_hosts::{LeaseStep, Wait, next_step};
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Reply, Requests, Urgency, WaitLimit};
use accelrun_lease::{Client, Ticket};
use accelrun_sys::Error;

use super::spans::{Span, Spans};
use crate::context::{Context, JOB_NAME};
use crate::driver::{Driver, Question};
use crate::worker::{Granted, Handle, WorkerSet};

/// How often a run checks whether its leases keep another job waiting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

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
    spans: Spans,
    /// The granted leases, until the scheduler starts their workers.
    granted: BTreeMap<QueueId, Granted>,
    /// The request that waits for the driver's figures, and since when.
    open: Option<(LeaseRequest, Instant)>,
    /// The open request waits for another host's answer.
    is_pending: bool,
    last_look: Instant,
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
        tell: &|_| (),
    };
    let leases = accelrun_hosts::acquire(hosts, (client, JOB_NAME), &shape, &wait)?;
    let (ticket, parts) = leases.expect("a wait that nothing cancels");
    Ok(Granted::on_first_host(ticket, parts))
}

impl Leases {
    pub fn new(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            requests: Requests::new(JOB_NAME, WaitLimit::new(None, client.host.env())?),
            spans: Spans::default(),
            granted: BTreeMap::new(),
            open: None,
            is_pending: false,
            last_look: Instant::now(),
        })
    }

    pub fn open(&mut self, request: LeaseRequest) {
        self.open = Some((request, Instant::now()));
    }

    /// Call when an agent has sent something.
    pub fn note_agents_news(&mut self) {
        self.is_pending = false;
    }

    /// The open request, once the driver has said what is in use.
    pub fn take_ready(&mut self, client: &Client, driver: &mut Driver) -> Option<LeaseRequest> {
        let (request, since) = self.open.as_ref().filter(|_| !self.is_pending)?;
        let is_ready =
            !minds_memory(client, request) || driver.has_answered(Question::Memory, *since);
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
        let used = minds_memory(&context.client, request).then(|| used_by_others(adopted));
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
            None if request.shape.hosts > 1 => self.ask_all_hosts(context, request, urgency, &used),
            None => (self.ask_own_ledger(&context.client, request, urgency, &used)).map(|answer| {
                answer.map_or_else(LeaseReply::Refused, |ticket| {
                    self.grant(request.queue, Granted::on_first_host(ticket, Vec::new()))
                })
            }),
        };
        self.is_pending = matches!(reply, Ok(LeaseReply::Pending));
        self.open.take_if(|_| !self.is_pending);
        reply
    }

    /// Returns this host's lease, or else the reason for the refusal if that is to be shown.
    fn ask_own_ledger(
        &mut self,
        client: &Client,
        request: &LeaseRequest,
        urgency: Urgency,
        used: &Used,
    ) -> Result<Result<Ticket, Option<String>>, Error> {
        let reply =
            (self.requests).ask_given(client, request.queue, &request.ask, urgency, used)?;
        Ok(match reply {
            Reply::Granted(ticket) => Ok(*ticket),
            Reply::Refused(news) => Err(news.map(|blocked| blocked.to_string())),
        })
    }

    /// A request that waits keeps what it has got, and one that does not gives it back.
    fn ask_all_hosts(
        &mut self,
        context: &mut Context,
        request: &LeaseRequest,
        urgency: Urgency,
        used: &Used,
    ) -> Result<LeaseReply, Error> {
        let (queue, client) = (request.queue, &context.client);
        if self.spans.is_paused(queue) && !request.wait {
            return Ok(LeaseReply::Refused(None));
        }
        let is_current = |span: &Span| {
            let mut held = span.ticket.iter().flat_map(Ticket::claims);
            (&span.shape, span.waits) == (&request.shape, request.wait)
                && held.all(|claim| request.ask.could_use(&claim.device))
        };
        let mut span =
            (self.spans.open.remove(&queue).filter(is_current)).unwrap_or_else(|| Span {
                shape: request.shape.clone(),
                waits: request.wait,
                parts: context.hosts.parts(request.shape.hosts),
                ticket: None,
                has_told_of_wait: false,
            });
        if span.ticket.is_none() && self.requests.ticket(&queue).is_none() {
            (self.requests).insert(queue, request::ports_only(client, JOB_NAME)?);
        }
        let ticket = span.ticket.as_ref().or(self.requests.ticket(&queue));
        let ports = ticket.map(|it| it.ports().to_vec()).unwrap_or_default();
        span.parts
            .iter_mut()
            .for_each(|part| part.update(|_, _| ()));
        let reply = loop {
            let has_own = span.ticket.is_some();
            match next_step(&mut span.parts, (&span.shape, &ports), has_own, span.waits)? {
                LeaseStep::AskOwnLedger => {
                    match self.ask_own_ledger(client, request, urgency, used)? {
                        Ok(ticket) => span.ticket = Some(ticket),
                        Err(news) => break LeaseReply::Refused(news),
                    }
                }
                LeaseStep::AwaitAnswer => break LeaseReply::Pending,
                LeaseStep::Wait(why) => {
                    let is_news = urgency == Urgency::Stalled && !span.has_told_of_wait;
                    span.has_told_of_wait |= is_news;
                    break LeaseReply::Refused(is_news.then_some(why));
                }
                LeaseStep::Refused => {
                    self.cancel(queue);
                    self.spans.pause(queue);
                    return Ok(LeaseReply::Refused(None));
                }
                LeaseStep::ChangePorts => {
                    drop(span);
                    self.cancel(queue);
                    return self.ask_all_hosts(context, request, urgency, used);
                }
                LeaseStep::Granted => {
                    let ticket = span.ticket.expect("this host's lease");
                    return Ok(self.grant(queue, Granted::on_first_host(ticket, span.parts)));
                }
            }
        };
        if span.waits || matches!(reply, LeaseReply::Pending) {
            self.spans.open.insert(queue, span);
        }
        Ok(reply)
    }

    fn grant(&mut self, queue: QueueId, granted: Granted) -> LeaseReply {
        let claims = granted.ticket.claims().to_vec();
        self.granted.insert(queue, granted);
        LeaseReply::Granted(claims)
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
        self.spans.open.remove(&queue);
        self.granted.remove(&queue);
    }

    /// The leases that a queue was granted.
    pub fn take(&mut self, queue: QueueId) -> Granted {
        self.granted.remove(&queue).expect("a granted lease")
    }

    /// The workers that keep other jobs waiting. Returns `None` if that was checked a moment ago.
    pub fn in_the_way(&mut self, client: &Client, workers: &WorkerSet) -> Option<Vec<WorkerId>> {
        if self.last_look.elapsed() < BETWEEN_LOOKS {
            return None;
        }
        self.last_look = Instant::now();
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
        let look = has_idle_leases.then(|| self.last_look + BETWEEN_LOOKS);
        let times = [self.requests.deadline(), self.spans.deadline(), look];
        times.into_iter().flatten().min()
    }

    pub fn should_ask_again(&mut self) -> bool {
        self.requests.should_ask_again() | self.spans.update()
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
        match next_step(parts, (&request.shape, ticket.ports()), true, false)? {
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
fn minds_memory(client: &Client, request: &LeaseRequest) -> bool {
    !client.is_nested() && request.ask.groups.iter().any(|&size| size > 0)
}
