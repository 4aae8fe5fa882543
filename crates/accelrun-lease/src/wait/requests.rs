//! A job's open requests. Nothing here blocks but [`acquire`], which is a loop around one of them.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::Ask;
use accelrun_sys::{poll, readable};
use serde::{Deserialize, Serialize};

use super::refusals::{Refusal, Refusals};
use super::{LedgerWatch, WaitLimit};
use crate::request::{self, Answer};
use crate::{Blocked, Client, Error, Ticket};

/// The minimum and maximum time between two attempts at the folder's lock.
const BUSY_PAUSE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
const REPORT_BUSY_AFTER: Duration = Duration::from_secs(1);

/// What becomes of a request that cannot be granted now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Urgency {
    /// The request does not join the queue, so it holds up no other job.
    IfFree,
    /// The request joins the queue, and the job has other work meanwhile.
    Queued,
    /// The request joins the queue, and the job is idle. Only this time counts against the limit.
    Stalled,
}

#[derive(Debug)]
pub enum Reply {
    Granted(Box<Ticket>),
    /// Not granted. The reason is included the first time that the job stalls on this request, so
    /// that the user is told once.
    Refused(Option<Blocked>),
}

/// A job's requests, under keys of the caller's choice. Poll [`Self::fd`] until [`Self::deadline`].
/// When [`Self::should_ask_again`] returns true, call [`Self::ask_given`] again for each refused
/// request.
pub struct Requests<K> {
    /// The name under which other jobs see these requests.
    command: String,
    limit: WaitLimit,
    tickets: BTreeMap<K, Ticket>,
    refusals: Refusals<K>,
}

impl<K: Ord + Clone> Requests<K> {
    /// Each request gets the whole of `limit`.
    pub fn new(command: &str, limit: WaitLimit) -> Self {
        Self {
            command: command.to_owned(),
            limit,
            tickets: BTreeMap::new(),
            refusals: Refusals::new(),
        }
    }

    /// Grants all of `ask` or nothing. A refused request keeps its position in the queue until it
    /// is granted or withdrawn. An error, such as a timeout, withdraws it. `used` is the MiB that
    /// the driver reports in use, by device id.
    pub fn ask_given(
        &mut self,
        client: &Client,
        key: K,
        ask: &Ask,
        urgency: Urgency,
        used: &BTreeMap<String, u64>,
    ) -> Result<Reply, Error> {
        let earlier = self.refusals.open.remove(&key);
        let ticket = match self.tickets.remove(&key) {
            Some(ticket) => Some(ticket),
            None => client.try_ticket(&self.command)?,
        };
        let Some(mut ticket) = ticket else {
            return Ok(self.postpone(client, key, urgency, earlier));
        };
        let queue = urgency != Urgency::IfFree;
        let Answer::Wait(blocked) = request::ask_given(client, &mut ticket, ask, queue, used)?
        else {
            return Ok(Reply::Granted(Box::new(ticket)));
        };
        if blocked.is_folder_busy() {
            self.tickets.insert(key.clone(), ticket);
            return Ok(self.postpone(client, key, urgency, earlier));
        }
        let stalled = urgency == Urgency::Stalled;
        let is_reported = earlier.as_ref().is_some_and(|earlier| earlier.is_reported);
        let notice = (stalled && !is_reported).then(|| blocked.clone());
        let limit = match earlier {
            Some(earlier) if stalled => earlier.limit,
            _ => self.limit.restarted(),
        };
        let refusal = Refusal {
            blocked,
            limit,
            is_reported: is_reported || stalled,
        };
        self.refusals.add(client, key.clone(), refusal)?;
        ticket.beat();
        self.tickets.insert(key, ticket);
        Ok(Reply::Refused(notice))
    }

    /// Postpones a request while another process has the folder's lock. That is usually brief, so
    /// the request keeps its state, and the user is told only if it lasts.
    fn postpone(
        &mut self,
        client: &Client,
        key: K,
        urgency: Urgency,
        earlier: Option<Refusal>,
    ) -> Reply {
        let mut refusal = earlier.unwrap_or_else(|| Refusal {
            blocked: Blocked::by_folder_lock(),
            limit: self.limit.restarted(),
            is_reported: false,
        });
        let busy_for = client.ledger.folder.busy_for();
        let should_report =
            urgency == Urgency::Stalled && !refusal.is_reported && busy_for >= REPORT_BUSY_AFTER;
        refusal.is_reported |= should_report;
        self.refusals.open.insert(key, refusal);
        let (min, max) = BUSY_PAUSE;
        self.refusals
            .ask_again_within(Some((busy_for / 4).clamp(min, max)));
        Reply::Refused(should_report.then(Blocked::by_folder_lock))
    }

    /// Makes the request under `key` use a ticket that holds its ports already.
    pub fn insert(&mut self, key: K, ticket: Ticket) {
        self.tickets.insert(key, ticket);
    }

    /// The ticket of a request that has not been granted.
    pub fn ticket(&self, key: &K) -> Option<&Ticket> {
        self.tickets.get(key)
    }

    /// Why a request was last refused.
    pub fn blocked(&self, key: &K) -> Option<&Blocked> {
        Some(&self.refusals.open.get(key)?.blocked)
    }

    pub fn withdraw(&mut self, key: &K) {
        self.tickets.remove(key);
        self.refusals.open.remove(key);
    }

    /// The descriptor that becomes readable when the ledger changes. `None` while nothing waits.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.refusals.fd()
    }

    /// When to call [`Self::should_ask_again`] even if [`Self::fd`] stays quiet. A job that is some
    /// seconds late counts as stopped, and other jobs pass it.
    pub fn deadline(&self) -> Option<Instant> {
        self.refusals.deadline()
    }

    /// Consumes pending events, and returns whether a refused request may now be granted. This is
    /// cheap enough for every turn of an event loop.
    pub fn should_ask_again(&mut self) -> bool {
        self.refusals.should_ask_again(&self.tickets)
    }
}

/// Blocks until `ask` is granted, and calls `waiting` once with the reason if it must wait. Returns
/// `None` if `cancel` became readable.
///
/// The watch is returned because closing one takes milliseconds, which should not delay the
/// holder's start.
pub fn acquire(
    client: &Client,
    ticket: &mut Ticket,
    ask: &Ask,
    limit: WaitLimit,
    cancel: Option<BorrowedFd>,
    waiting: impl FnOnce(&Blocked),
) -> Result<Option<LedgerWatch>, Error> {
    let (mut refusals, mut waiting) = (Refusals::<()>::new(), Some(waiting));
    while let Answer::Wait(blocked) = request::ask(client, ticket, ask, true)? {
        let refusal = Refusal {
            blocked,
            limit: refusals
                .open
                .get(&())
                .map_or(limit, |earlier| earlier.limit),
            is_reported: true,
        };
        refusals.add(client, (), refusal)?;
        ticket.beat();
        while !refusals.should_ask_again([(&(), &*ticket)]) {
            if let Some(waiting) = waiting.take() {
                waiting(&refusals.open[&()].blocked);
            }
            let left = refusals
                .deadline()
                .map(|time| time.saturating_duration_since(Instant::now()));
            let mut fds: Vec<_> = cancel
                .into_iter()
                .chain(refusals.fd())
                .map(readable)
                .collect();
            if poll(&mut fds, left)?.first() == Some(&true) && cancel.is_some() {
                return Ok(None);
            }
        }
    }
    Ok(Some(refusals.watch.unwrap_or_default()))
}
