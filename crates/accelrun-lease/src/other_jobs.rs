//! The other jobs in the ledger, as one job sees them: what they hold, and which of them wait.

use accelrun_core::allocation::allocator::{Ask, Load};

use crate::Client;
use crate::ledger::entry::{DeviceNames, Entry, EntryState};
use crate::ledger::marks::Ancestors;

pub type Waiter<'a> = (&'a Entry, &'a Ask);

/// Other jobs' waiters in this scope, in order. A job's own requests do not hold each other up.
pub fn waiters<'a>(client: &Client, entries: &'a [Entry]) -> Vec<Waiter<'a>> {
    let mut waiters: Vec<_> = entries
        .iter()
        .filter(|entry| is_other_job(client, entry))
        .filter_map(|entry| Some((entry, entry.queued()?)))
        .collect();
    waiters.sort_by_key(|(entry, (order, _))| (*order, entry.slot));
    waiters
        .into_iter()
        .map(|(entry, (_, ask))| (entry, ask))
        .collect()
}

fn is_other_job(client: &Client, entry: &Entry) -> bool {
    let record = entry.record.as_ref();
    record.is_some_and(|it| it.scope == client.scope.path() && it.job != client.job)
}

pub fn asks<'a>(waiters: &[Waiter<'a>]) -> impl Iterator<Item = &'a Ask> {
    waiters.iter().map(|(_, ask)| *ask)
}

pub fn names<'a>(client: &'a Client, waiters: &[Waiter<'a>]) -> DeviceNames<'a> {
    let own = client.pool.devices.iter().map(|device| device.id.as_str());
    let theirs = asks(waiters)
        .flat_map(|ask| &ask.candidates)
        .map(|candidate| candidate.claim.device.as_str());
    DeviceNames::new(client.scope.path(), own.chain(theirs))
        .with_parts(client.scope.path(), &client.pool)
}

pub fn load<'a>(entries: impl Iterator<Item = &'a Entry>, names: &DeviceNames) -> Load {
    let mut load = Load::default();
    for entry in entries.filter(|entry| entry.state != EntryState::Waiting) {
        load.add(&entry.claims(names));
    }
    load
}

/// The leases of this process's ancestors that its environment does not name, as after `env -i`.
/// None of them can end before this process does.
pub struct Enclosing<'a> {
    pub holders: Vec<&'a Entry>,
    load: Load,
}

impl<'a> Enclosing<'a> {
    pub fn find(client: &Client, entries: &'a [Entry], names: &DeviceNames) -> Self {
        let is_above = |entry: &&Entry| {
            let ancestors = client.ancestors.get_or_init(Ancestors::find);
            let file = client.ledger.folder.open_to_read(entry.slot);
            file.is_some_and(|file| ancestors.include_keeper_of(&file))
        };
        let holders: Vec<&Entry> = entries
            .iter()
            .filter(|entry| entry.holds_devices() && is_other_job(client, entry))
            .filter(is_above)
            .collect();
        let load = load(holders.iter().copied(), names);
        Self { holders, load }
    }

    /// Whether `ask` cannot be granted for as long as this process lives.
    pub fn block_forever(&self, ask: &Ask) -> bool {
        !self.holders.is_empty() && ask.allocate(&self.load).is_none() && ask.is_possible()
    }
}
