//! Carries out what the first host asks of an agent's parts: leases first, and then processes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::allocation::shape::Shape;
use accelrun_hosts::connection::Sender;
use accelrun_hosts::protocol::{Control, FromAgent, FromPart, PartEnd, PartId, ToPart};
use accelrun_lease::{Ticket, request};
use accelrun_sys::{Error, readable};
use nix::poll::PollFd;

use super::joining::Joined;
use super::leases::{self, Leases};
use super::running::Running;
use crate::context::Context;

/// How often the agent checks whether its leases keep another job waiting.
const WAITER_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How often to poll for what no descriptor announces: the end of a tree's last strays, and room on
/// a congested connection.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Parts {
    running: Running,
    context: Context,
    sender: Sender,
    leases: Leases,
    /// The parts that were last reported to keep another job waiting.
    in_the_way: BTreeSet<PartId>,
    last_check: Instant,
}

impl Parts {
    pub fn new(joined: Joined, sender: Sender, folder: PathBuf) -> Result<Self, Error> {
        Ok(Self {
            leases: Leases::new(&joined.context.client, joined.shares_first_ledger)?,
            context: joined.context,
            running: Running::new(sender.clone(), folder, joined.clock_offset),
            in_the_way: BTreeSet::new(),
            last_check: Instant::now(),
            sender,
        })
    }

    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let mut fds = Vec::from_iter(self.leases.fd().map(readable));
        fds.extend(self.running.poll_fds());
        fds
    }

    /// When to call [`Self::update`] at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        if self.sender.is_congested() || self.running.has_exiting() {
            return Some(POLL_INTERVAL);
        }
        let check = (!self.running.is_empty()).then(|| self.last_check + WAITER_CHECK_INTERVAL);
        let time = check.into_iter().chain(self.leases.deadline()).min()?;
        Some(time.saturating_duration_since(Instant::now()))
    }

    pub fn handle(&mut self, id: PartId, message: ToPart) {
        match message {
            ToPart::Lease {
                shape,
                ports,
                urgency,
            } => {
                let client = &self.context.client;
                let answer = match self.running.ticket_of_ranks(id) {
                    Some(ticket) => Some(leases::adopt(client, ticket, &shape)),
                    None => self.leases.ask(client, id, (*shape, &ports), urgency),
                };
                if let Some(answer) = answer {
                    self.send(id, FromPart::Answer(answer));
                }
            }
            ToPart::StartRanks(order) => self.start(id, |running, (_, ticket), context| {
                running.start_ranks(id, ticket, order, context)
            }),
            ToPart::Serve { layout, variant } => self.start(id, |running, lease, context| {
                running.start_server(id, lease, &layout, variant.as_deref(), context)
            }),
            ToPart::SetUrgency(urgency) => self.leases.set_urgency(id, urgency),
            ToPart::Tunnel(frame) => self.running.deliver(id, frame),
            ToPart::NoteTest(test) => {
                if let Some(ticket) = self.running.ticket(id) {
                    ticket.note_test(test.as_deref());
                }
            }
            ToPart::Control(control) => self.running.control(id, control),
            ToPart::Release => {
                self.leases.release(id);
                self.running.control(id, Control::Kill);
            }
        }
    }

    /// Starts a part's processes under its granted lease. If that fails, the part has ended.
    fn start(
        &mut self,
        id: PartId,
        start: impl FnOnce(&mut Running, (Shape, Ticket), &Context) -> Result<(), Error>,
    ) {
        let started = match self.leases.take(id) {
            Some(lease) => start(&mut self.running, lease, &self.context),
            None => Err(Error::failure("they have no lease")),
        };
        if let Err(error) = started {
            let end = PartEnd::failed(format!("could not start its processes: {error}"));
            self.send(id, FromPart::Ended(end));
        }
    }

    /// Call after every wait.
    pub fn update(&mut self) {
        for (id, answer) in self.leases.ask_again(&self.context.client) {
            self.send(id, FromPart::Answer(answer));
        }
        self.running.update(&self.context);
        if self.last_check.elapsed() >= WAITER_CHECK_INTERVAL {
            self.check_waiters();
        }
    }

    fn check_waiters(&mut self) {
        self.last_check = Instant::now();
        let ids = self.running.ids();
        let claims = |&id| self.running.ticket(id).map_or(&[][..], Ticket::claims);
        let claims = Vec::from_iter(ids.iter().map(claims));
        let found = request::in_the_way(&self.context.client, &claims).unwrap_or_default();
        let before = std::mem::take(&mut self.in_the_way);
        for (index, id) in ids.into_iter().enumerate() {
            let is_in_the_way = found.contains(&index);
            if is_in_the_way {
                self.in_the_way.insert(id);
            }
            if is_in_the_way != before.contains(&id) {
                self.send(id, FromPart::InTheWay(is_in_the_way));
            }
        }
    }

    fn send(&self, id: PartId, message: FromPart) {
        self.sender.send(&FromAgent::Part(id, message));
    }
}
