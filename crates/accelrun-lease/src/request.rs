//! Deciding a request from the ledger: who holds what, and who is ahead in the queue.

use std::collections::BTreeMap;

use accelrun_core::allocation::allocator::{Ask, Claim, Load};
use accelrun_core::allocation::queue;
use accelrun_core::model::device::Grouping;

use crate::ledger::entry::{DeviceNames, Entry, EntryState};
use crate::ledger::folder::FolderLock;
use crate::{Blocked, Client, Error, Ticket};

pub enum Answer {
    Granted,
    Wait(Blocked),
}

const NO_DEVICE: Ask = Ask {
    groups: Vec::new(),
    grouping: Grouping::Any,
    candidates: Vec::new(),
};

/// A lease of ports and no device, which waits for nothing but the folder's lock.
pub fn ports_only(client: &Client, command: &str) -> Result<Ticket, Error> {
    let mut ticket = client.ticket(command)?;
    ask(client, &mut ticket, &NO_DEVICE, false)?;
    Ok(ticket)
}

/// [`ports_only`] for an event loop. `None` if another process has the folder's lock now.
pub fn try_ports_only(client: &Client, command: &str) -> Result<Option<Ticket>, Error> {
    let Some(mut ticket) = client.try_ticket(command)? else {
        return Ok(None);
    };
    let answer = ask_given(client, &mut ticket, &NO_DEVICE, false, &BTreeMap::new())?;
    Ok(matches!(answer, Answer::Granted).then_some(ticket))
}

/// Grants all of `ask` or nothing. With `queue`, a ticket that is refused joins the queue, or
/// keeps its place there. It waits for the driver and for the folder's lock.
pub fn ask(client: &Client, ticket: &mut Ticket, ask: &Ask, queue: bool) -> Result<Answer, Error> {
    let used = ask_driver(client, ask);
    let locked = client.ledger.folder.lock()?;
    decide(client, locked, ticket, ask, queue, &used)
}

/// [`ask`] for an event loop, which waits for neither. `used` is the MiB in use, by device id.
/// For a folder that is locked now, see [`Blocked::is_folder_busy`].
pub fn ask_given(
    client: &Client,
    ticket: &mut Ticket,
    ask: &Ask,
    queue: bool,
    used: &BTreeMap<String, u64>,
) -> Result<Answer, Error> {
    match client.ledger.folder.try_lock()? {
        Some(locked) => decide(client, locked, ticket, ask, queue, used),
        None => Ok(Answer::Wait(Blocked::by_folder_lock())),
    }
}

/// Inside a lease, what is in use is the outer holder's own.
fn minds_outsiders(client: &Client, ask: &Ask) -> bool {
    ask.groups.iter().any(|&size| size > 0) && !client.is_nested()
}

pub(crate) fn ask_driver(client: &Client, ask: &Ask) -> BTreeMap<String, u64> {
    match minds_outsiders(client, ask) {
        true => accelrun_devices::used_memory(&client.host, &client.pool),
        false => BTreeMap::new(),
    }
}

fn decide(
    client: &Client,
    locked: FolderLock,
    ticket: &mut Ticket,
    ask: &Ask,
    queue: bool,
    used: &BTreeMap<String, u64>,
) -> Result<Answer, Error> {
    let folder = &client.ledger.folder;
    let (own, entries): (Vec<_>, Vec<_>) = client
        .ledger
        .read_and_sweep(&locked)?
        .into_iter()
        .partition(|e| e.slot == ticket.descriptors.slot);
    let last = entries
        .iter()
        .filter_map(|entry| Some(entry.queued()?.0))
        .max();
    let order = ticket
        .order()
        .unwrap_or(last.map_or(0, |last| last.saturating_add(1)));
    let mut ahead = waiters(client, &entries);
    ahead.retain(|(entry, _)| {
        entry
            .queued()
            .is_some_and(|(theirs, _)| (theirs, entry.slot) < (order, ticket.descriptors.slot))
    });
    let names = names(client, &ahead);
    let asks = || ahead.iter().map(|(_, ask)| *ask);

    let leased = load(entries.iter(), &names);
    let mut taken = leased.clone();
    for (device, &mib) in used.iter().filter(|_| minds_outsiders(client, ask)) {
        taken.observe(device, mib);
    }
    if let Some(claims) = ask.allocate(&queue::behind(taken.clone(), asks())) {
        ticket.grant(folder, &locked, claims)?;
        return Ok(Answer::Granted);
    }
    if queue {
        let intact = own
            .first()
            .is_some_and(|entry| entry.record.as_ref() == Some(&ticket.record));
        ticket.enqueue(folder, &locked, order, ask, intact)?;
    }
    drop(locked);
    let in_the_way = |entry: &&Entry| {
        entry
            .claims(&names)
            .iter()
            .any(|claim| ask.could_use(&claim.device))
    };
    let holders: Vec<&Entry> = entries.iter().filter(in_the_way).collect();
    Ok(Answer::Wait(Blocked::new(
        ask,
        ticket.descriptors.slot,
        &holders,
        &ahead,
        leased,
        taken,
    )))
}

/// Which of this job's leases should end, so that other jobs can be served. None while
/// another process has the folder's lock.
pub fn in_the_way(client: &Client, own: &[&[Claim]]) -> Result<Vec<usize>, Error> {
    if !client.ledger.anyone_waits() {
        return Ok(Vec::new());
    }
    let entries = match client.ledger.folder.try_lock()? {
        Some(locked) => client.ledger.read_and_sweep(&locked)?,
        None => return Ok(Vec::new()),
    };
    let waiters = waiters(client, &entries);
    let others = entries
        .iter()
        .filter(|entry| entry.record.as_ref().is_none_or(|r| r.job != client.job));
    let others = load(others, &names(client, &waiters));
    Ok(queue::in_the_way(
        others,
        own,
        waiters.iter().map(|(_, ask)| *ask),
    ))
}

/// Other jobs' waiters in this scope, in order. A job's own requests do not hold each other up.
fn waiters<'a>(client: &Client, entries: &'a [Entry]) -> Vec<(&'a Entry, &'a Ask)> {
    let rival = |entry: &&Entry| {
        entry
            .record
            .as_ref()
            .is_some_and(|r| r.scope == client.scope.path() && r.job != client.job)
    };
    let mut waiters: Vec<_> = entries
        .iter()
        .filter(rival)
        .filter_map(|entry| Some((entry, entry.queued()?)))
        .collect();
    waiters.sort_by_key(|(entry, (order, _))| (*order, entry.slot));
    waiters
        .into_iter()
        .map(|(entry, (_, ask))| (entry, ask))
        .collect()
}

fn names<'a>(client: &'a Client, waiters: &[(&Entry, &'a Ask)]) -> DeviceNames<'a> {
    let theirs = waiters
        .iter()
        .flat_map(|(_, ask)| &ask.candidates)
        .map(|c| c.claim.device.as_str());
    DeviceNames::new(
        client.scope.path(),
        client
            .pool
            .devices
            .iter()
            .map(|d| d.id.as_str())
            .chain(theirs),
    )
}

fn load<'a>(entries: impl Iterator<Item = &'a Entry>, names: &DeviceNames) -> Load {
    let mut load = Load::default();
    for entry in entries.filter(|entry| entry.standing != EntryState::Waiting) {
        load.add(&entry.claims(names));
    }
    load
}
