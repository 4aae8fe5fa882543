//! A run's requests for leases on several hosts, each of which takes some round trips.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduling::{LeaseRequest, QueueId};
use accelrun_hosts::{LeaseStep, Part, next_step};
use accelrun_lease::wait::{Reply, Requests, Urgency};
use accelrun_lease::{Client, Ticket, request};
use accelrun_sys::Error;

use crate::context::{Context, JOB_NAME};
use crate::worker::Granted;

/// How long to wait before asking again. Another host says when its devices come free only if the
/// request is in its queue.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// What it takes to ask this host's own ledger.
pub struct OwnLedger<'a> {
    pub requests: &'a mut Requests<QueueId>,
    pub urgency: Urgency,
    /// The MiB that others use on this host, by device id.
    pub used: &'a BTreeMap<String, u64>,
}

impl OwnLedger<'_> {
    /// Returns the lease, or else the reason for the refusal if that is to be shown.
    pub fn ask(
        &mut self,
        client: &Client,
        request: &LeaseRequest,
    ) -> Result<Result<Ticket, Option<String>>, Error> {
        let reply = (self.requests).ask_given(
            client,
            request.queue,
            &request.ask,
            self.urgency,
            self.used,
        )?;
        Ok(match reply {
            Reply::Granted(ticket) => Ok(*ticket),
            Reply::Refused(reason) => Err(reason.map(|blocked| blocked.to_string())),
        })
    }
}

/// How far a request has got.
pub enum Progress {
    Granted(Box<Granted>),
    /// The reason is given if it is to be shown.
    Refused(Option<String>),
    /// Another host has been asked, and has not answered yet.
    Pending,
}

/// A request over several hosts, and the leases that it holds so far.
struct OpenRequest {
    shape: Shape,
    /// Whether the request waits in the hosts' queues.
    waits: bool,
    parts: Vec<Part>,
    /// This host's lease, once it is granted.
    ticket: Option<Ticket>,
    has_announced_wait: bool,
}

impl OpenRequest {
    /// Whether the scheduler still asks for the same, and could use the lease held on this host.
    fn matches(&self, request: &LeaseRequest) -> bool {
        let mut held = self.ticket.iter().flat_map(Ticket::claims);
        (&self.shape, self.waits) == (&request.shape, request.wait)
            && held.all(|claim| request.ask.could_use(&claim.device))
    }
}

#[derive(Default)]
pub struct MultiHostRequests {
    open: BTreeMap<QueueId, OpenRequest>,
    /// The queues that another host has refused, and when each may ask again.
    paused: BTreeMap<QueueId, Instant>,
}

impl MultiHostRequests {
    /// Takes a request as far as it can go now. If it is refused, it keeps the leases that it has
    /// only if it waits.
    pub fn ask(
        &mut self,
        context: &mut Context,
        request: &LeaseRequest,
        ledger: &mut OwnLedger,
    ) -> Result<Progress, Error> {
        let (queue, client) = (request.queue, &context.client);
        if self.paused.contains_key(&queue) && !request.wait {
            return Ok(Progress::Refused(None));
        }
        let earlier = self.open.remove(&queue).filter(|it| it.matches(request));
        let mut open = earlier.unwrap_or_else(|| OpenRequest {
            shape: request.shape.clone(),
            waits: request.wait,
            parts: context.hosts.parts(request.shape.hosts),
            ticket: None,
            has_announced_wait: false,
        });
        if open.ticket.is_none() && ledger.requests.ticket(&queue).is_none() {
            let ports = request::ports_only(client, JOB_NAME)?;
            ledger.requests.insert(queue, ports);
        }
        let ticket = open.ticket.as_ref().or(ledger.requests.ticket(&queue));
        let ports = ticket.map(|it| it.ports().to_vec()).unwrap_or_default();
        for part in &mut open.parts {
            part.update(|_, _| ());
        }
        let progress = loop {
            let has_own = open.ticket.is_some();
            match next_step(
                &mut open.parts,
                (&open.shape, &ports),
                has_own,
                ledger.urgency,
            )? {
                LeaseStep::AskOwnLedger => match ledger.ask(client, request)? {
                    Ok(ticket) => open.ticket = Some(ticket),
                    Err(reason) => break Progress::Refused(reason),
                },
                LeaseStep::AwaitAnswer => break Progress::Pending,
                LeaseStep::Wait(why) => {
                    let announces = ledger.urgency == Urgency::Stalled && !open.has_announced_wait;
                    open.has_announced_wait |= announces;
                    break Progress::Refused(announces.then_some(why));
                }
                LeaseStep::Refused => {
                    ledger.requests.withdraw(&queue);
                    self.paused
                        .insert(queue, Instant::now() + PAUSE_AFTER_REFUSAL);
                    return Ok(Progress::Refused(None));
                }
                LeaseStep::ChangePorts => {
                    drop(open);
                    ledger.requests.withdraw(&queue);
                    return self.ask(context, request, ledger);
                }
                LeaseStep::Granted => {
                    let ticket = open.ticket.expect("this host's lease");
                    let granted = Granted::on_first_host(ticket, open.parts);
                    return Ok(Progress::Granted(granted.into()));
                }
            }
        };
        if open.waits || matches!(progress, Progress::Pending) {
            self.open.insert(queue, open);
        }
        Ok(progress)
    }

    pub fn cancel(&mut self, queue: QueueId) {
        self.open.remove(&queue);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused.values().min().copied()
    }

    /// Takes the agents' answers, and says whether a request may get further now.
    pub fn update(&mut self) -> bool {
        let paused = self.paused.len();
        self.paused.retain(|_, until| *until > Instant::now());
        let mut has_changed = self.paused.len() < paused;
        for part in self.open.values_mut().flat_map(|open| &mut open.parts) {
            has_changed |= part.has_pending();
            part.update(|_, _| ());
        }
        has_changed
    }
}
