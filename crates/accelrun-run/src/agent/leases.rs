//! An agent's requests to its host's ledger.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::is_of_the_lease;
use accelrun_hosts::protocol::{Grant, LeaseAnswer, PartId};
use accelrun_lease::environment::{self, FrameworkOptions, Holder};
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Reply, Requests, Urgency, WaitLimit};
use accelrun_lease::{Client, Error, Ticket};

use crate::context::JOB_NAME;

pub struct Leases {
    requests: Requests<PartId>,
    /// The requests that are not granted yet, each with its urgency.
    open: BTreeMap<PartId, (Shape, Urgency)>,
    /// The granted leases, until processes start under them.
    granted: BTreeMap<PartId, (Shape, Ticket)>,
    shares_first_ledger: bool,
}

impl Leases {
    pub fn new(client: &Client, shares_first_ledger: bool) -> Result<Self, Error> {
        Ok(Self {
            requests: Requests::new(JOB_NAME, WaitLimit::new(None, client.host.env())?),
            open: BTreeMap::new(),
            granted: BTreeMap::new(),
            shares_first_ledger,
        })
    }

    /// Gives the first answer. A request that waits gets its last from [`Self::ask_again`].
    pub fn ask(
        &mut self,
        client: &Client,
        id: PartId,
        (shape, ports): (Shape, &[u16]),
        urgency: Urgency,
    ) -> Option<LeaseAnswer> {
        match request::same_ports(client, JOB_NAME, ports, self.shares_first_ledger) {
            Ok(Some(ticket)) => self.requests.insert(id, ticket),
            Ok(None) => return Some(LeaseAnswer::PortsTaken),
            Err(error) => return Some(LeaseAnswer::Failed(error.to_string())),
        }
        let answer = self.answer(client, id, shape, urgency);
        answer.or_else(|| {
            Some(LeaseAnswer::Waiting(
                self.requests.blocked(&id)?.to_string(),
            ))
        })
    }

    pub fn set_urgency(&mut self, id: PartId, urgency: Urgency) {
        self.open
            .entry(id)
            .and_modify(|request| request.1 = urgency);
    }

    pub fn ask_again(&mut self, client: &Client) -> Vec<(PartId, LeaseAnswer)> {
        let is_due = self.requests.should_ask_again();
        let open = Vec::from_iter(self.open.keys().copied().filter(|_| is_due));
        let answer = |id| {
            let (shape, urgency) = self.open.remove(&id)?;
            Some((id, self.answer(client, id, shape, urgency)?))
        };
        open.into_iter().filter_map(answer).collect()
    }

    /// `None` for a request that has to wait, which is then open.
    fn answer(
        &mut self,
        client: &Client,
        id: PartId,
        shape: Shape,
        urgency: Urgency,
    ) -> Option<LeaseAnswer> {
        let ask = shape.ask(&client.pool);
        if !ask.is_possible() {
            self.release(id);
            return Some(LeaseAnswer::Failed(format!(
                "its devices cannot give {shape}"
            )));
        }
        let used = request::ask_driver(client, &ask);
        match self.requests.ask_given(client, id, &ask, urgency, &used) {
            Ok(Reply::Granted(ticket)) => {
                let grant = grant(client, &ticket, &shape);
                self.granted.insert(id, (shape, *ticket));
                Some(LeaseAnswer::Granted(grant))
            }
            Ok(Reply::Refused(_)) if urgency != Urgency::IfFree => {
                self.open.insert(id, (shape, urgency));
                None
            }
            Ok(Reply::Refused(_)) => {
                self.release(id);
                Some(LeaseAnswer::Refused)
            }
            Err(error) => Some(LeaseAnswer::Failed(error.to_string())),
        }
    }

    pub fn take(&mut self, id: PartId) -> Option<(Shape, Ticket)> {
        self.granted.remove(&id)
    }

    pub fn release(&mut self, id: PartId) {
        self.requests.withdraw(&id);
        self.open.remove(&id);
        self.granted.remove(&id);
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.requests.fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.requests.deadline()
    }
}

/// Adds devices to the lease of a collector's ranks, if they are free.
pub fn adopt(client: &Client, ticket: &mut Ticket, shape: &Shape) -> LeaseAnswer {
    match request::ask(client, ticket, &shape.ask(&client.pool), false) {
        Ok(Answer::Granted) => LeaseAnswer::Granted(grant(client, ticket, shape)),
        Ok(Answer::Wait(_)) => LeaseAnswer::Refused,
        Err(error) => LeaseAnswer::Failed(error.to_string()),
    }
}

/// The pool indices of a lease's devices, in the order in which its holder sees them.
pub fn in_view(client: &Client, ticket: &Ticket) -> Vec<usize> {
    let leased = environment::device_indices(&client.pool, ticket.claims());
    let first = leased.first().copied();
    client.pool.arrange(leased, first)
}

fn grant(client: &Client, ticket: &Ticket, shape: &Shape) -> Grant {
    let (devices, options) = (in_view(client, ticket), FrameworkOptions::default());
    let holder = Holder::seeing(devices, client, ticket, shape, None, options);
    let masks = accelrun_devices::all_mask_variables();
    let mask = |devices| {
        let mut env = holder.first_devices(client, devices);
        env.set.retain(|name, _| is_of_the_lease(name, &masks));
        env.unset.retain(|name| is_of_the_lease(name, &masks));
        env
    };
    Grant {
        devices: environment::ids(&client.pool, &holder.devices),
        role_masks: (1..=holder.devices.len()).map(mask).collect(),
    }
}
