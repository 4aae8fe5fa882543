//! Tracks refused requests: when to ask again, and the heartbeat that keeps their queue positions.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::{LedgerWatch, WaitLimit};
use crate::ledger::marks::HEARTBEAT;
use crate::{Blocked, Client, Error, Ticket};

pub struct Refusal {
    pub blocked: Blocked,
    pub limit: WaitLimit,
    /// Whether the user has been told why this request waits.
    pub is_reported: bool,
}

/// The refused requests, by key, and the events and timers after which they may be granted.
pub struct Refusals<K> {
    pub open: BTreeMap<K, Refusal>,
    /// The watch on the ledger. It is created at the first refusal, since most jobs never wait.
    pub watch: Option<LedgerWatch>,
    ask_again_at: Option<Instant>,
    next_beat: Instant,
}

impl<K: Ord> Refusals<K> {
    pub fn new() -> Self {
        Self {
            open: BTreeMap::new(),
            watch: None,
            ask_again_at: None,
            next_beat: Instant::now() + HEARTBEAT,
        }
    }

    pub fn add(&mut self, client: &Client, key: K, mut refusal: Refusal) -> Result<(), Error> {
        let interval = refusal.limit.next_poll(&refusal.blocked)?;
        let behind = refusal.blocked.behind;
        self.open.insert(key, refusal);
        let all_behind =
            behind.filter(|_| self.open.values().all(|it| it.blocked.behind == behind));
        let is_new = self.watch.is_none();
        let watch = self
            .watch
            .get_or_insert_with(|| LedgerWatch::new(&client.ledger));
        // Ask again at once, or a change between the refusal and the start of the watch would be
        // missed.
        let pause = match watch.set_target(&client.ledger, all_behind) || is_new {
            true => Some(Duration::ZERO),
            false => interval.into_iter().chain(watch.timeout()).min(),
        };
        self.ask_again_within(pause);
        Ok(())
    }

    pub fn ask_again_within(&mut self, pause: Option<Duration>) {
        let at = pause.and_then(|pause| Instant::now().checked_add(pause));
        self.ask_again_at = self.ask_again_at.into_iter().chain(at).min();
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().filter(|_| !self.open.is_empty())?.fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let times = self.ask_again_at.into_iter().chain([self.next_beat]);
        times.min().filter(|_| !self.open.is_empty())
    }

    pub fn should_ask_again<'a>(
        &mut self,
        tickets: impl IntoIterator<Item = (&'a K, &'a Ticket)>,
    ) -> bool
    where
        K: 'a,
    {
        if self.open.is_empty() {
            return false;
        }
        if self.next_beat <= Instant::now() {
            for (key, ticket) in tickets {
                ticket.beat();
                let refusal = self.open.get(key);
                if refusal.is_some_and(|it| ticket.finds_stopped(&it.blocked.watched)) {
                    self.ask_again_within(Some(Duration::ZERO));
                }
            }
            self.next_beat = Instant::now() + HEARTBEAT;
        }
        let due = self.ask_again_at.take_if(|time| *time <= Instant::now());
        let refused = self.open.values().map(|it| &it.blocked);
        self.watch.as_mut().is_some_and(|it| it.changed(refused)) || due.is_some()
    }
}
