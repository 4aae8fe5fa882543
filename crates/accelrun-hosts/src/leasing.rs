//! Takes one worker's leases on all its hosts.
//!
//! Every run takes them in the same order, and waits for one only while it holds none that comes
//! later. So no two runs can wait for each other.

use std::os::fd::BorrowedFd;

use accelrun_core::allocation::shape::Shape;
use accelrun_lease::wait::{self, Urgency, WaitLimit};
use accelrun_lease::{Client, Ticket, request};
use accelrun_sys::{Error, poll, readable};

use crate::hosts::Hosts;
use crate::part::Part;
use crate::protocol::{LeaseAnswer, ToPart};

/// What a request over several hosts needs next.
#[derive(Debug, PartialEq, Eq)]
pub enum LeaseStep {
    /// This host's own ledger is next in the order.
    AskOwnLedger,
    AwaitAnswer,
    /// The request waits in another host's queue. The text names the holders in its way.
    Wait(String),
    Refused,
    /// The request's ports are not free on another host, so it must begin again with other ports.
    ChangePorts,
    Granted,
}

/// Asks the next host in the order, if it is time to. `has_own` says whether this host's lease,
/// which has these `ports`, has been granted. A lost host counts as granted: the worker then fails
/// by name.
pub fn next_step(
    parts: &mut [Part],
    (shape, ports): (&Shape, &[u16]),
    has_own: bool,
    urgency: Urgency,
) -> Result<LeaseStep, Error> {
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_cached_key(|part| part.own_host.facts.lease_order());
    for part in parts {
        let comes_later = part.first_host.facts.lease_order() < part.own_host.facts.lease_order();
        if comes_later && !has_own {
            return Ok(LeaseStep::AskOwnLedger);
        }
        if part.end.is_some() {
            continue;
        }
        let is_changed = std::mem::replace(&mut part.urgency, urgency) != urgency;
        if part.lease.as_ref().is_none_or(|(asked, _)| asked != shape) {
            part.lease = Some((shape.clone(), None));
            let (shape, ports) = (Box::new(shape.clone()), ports.to_vec());
            part.send(ToPart::Lease {
                shape,
                ports,
                urgency,
            });
        } else if is_changed {
            part.send(ToPart::SetUrgency(urgency));
        }
        let host = part.host();
        return Ok(match part.lease.as_ref().and_then(|it| it.1.as_ref()) {
            Some(LeaseAnswer::Granted(_)) => continue,
            None => LeaseStep::AwaitAnswer,
            Some(LeaseAnswer::Waiting(why)) => LeaseStep::Wait(format!("on host {host}, {why}")),
            Some(LeaseAnswer::Refused) => LeaseStep::Refused,
            Some(LeaseAnswer::PortsTaken) => LeaseStep::ChangePorts,
            Some(LeaseAnswer::Failed(why)) => {
                return Err(Error::failure(format!("on host {host}: {why}")));
            }
        });
    }
    Ok(if has_own {
        LeaseStep::Granted
    } else {
        LeaseStep::AskOwnLedger
    })
}

/// How [`acquire`] waits.
pub struct Wait<'a> {
    /// The limit for this host's ledger. Each agent takes its limit from the caller's environment.
    pub limit: WaitLimit,
    /// The wait ends when this descriptor becomes readable.
    pub cancel: Option<BorrowedFd<'a>>,
    /// Called with a description of the holders in the way.
    pub on_wait: &'a dyn Fn(&str),
}

/// Waits for the leases of `shape` on all its hosts. `None` if the wait was cancelled.
pub fn acquire(
    hosts: &mut Hosts,
    (client, job): (&Client, &str),
    shape: &Shape,
    &Wait {
        limit,
        cancel,
        on_wait,
    }: &Wait,
) -> Result<Option<(Ticket, Vec<Part>)>, Error> {
    'ports: loop {
        let mut ticket = request::ports_only(client, job)?;
        let (mut parts, mut has_own, mut has_announced) = (hosts.parts(shape.hosts), false, false);
        loop {
            parts.iter_mut().for_each(|part| part.update(|_, _| ()));
            match next_step(
                &mut parts,
                (shape, ticket.ports()),
                has_own,
                Urgency::Stalled,
            )? {
                LeaseStep::Granted => return Ok(Some((ticket, parts))),
                LeaseStep::ChangePorts | LeaseStep::Refused => continue 'ports,
                LeaseStep::AskOwnLedger => {
                    let ask = shape.ask(&client.pool);
                    let announce = |blocked: &_| on_wait(&format!("{blocked}"));
                    has_own = wait::acquire(client, &mut ticket, &ask, limit, cancel, announce)?
                        .is_some();
                    if !has_own {
                        return Ok(None);
                    }
                    continue;
                }
                LeaseStep::Wait(why) if !std::mem::replace(&mut has_announced, true) => {
                    on_wait(&why)
                }
                LeaseStep::Wait(_) | LeaseStep::AwaitAnswer => {}
            }
            let mut fds = Vec::from_iter(cancel.into_iter().chain(hosts.fds()).map(readable));
            if poll(&mut fds, None)?.first() == Some(&true) && cancel.is_some() {
                return Ok(None);
            }
            hosts.read();
        }
    }
}
