//! Grants or refuses a request, from who holds what and who is ahead in the queue.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use accelrun_core::allocation::allocator::{Ask, Claim, Load};
use accelrun_core::allocation::queue;

use crate::ledger::entry::Entry;
use crate::ledger::folder::FolderLock;
use crate::other_jobs::{Enclosing, Waiter, asks, load, names, waiters};
use crate::{Blocked, Client, Error, Ticket, ports};

pub enum Answer {
    Granted,
    Wait(Blocked),
}

/// Takes a lease of ports and no device. This waits for nothing but the folder's lock.
pub fn ports_only(client: &Client, command: &str) -> Result<Ticket, Error> {
    let mut ticket = client.ticket(command)?;
    ask(client, &mut ticket, &Ask::NO_DEVICE, false)?;
    Ok(ticket)
}

/// Like [`ports_only`], with the `ports` of a lease on another host. `None` if they are not free
/// here. If that lease `is_in_this_ledger`, as for two containers of one machine, its lock serves
/// both.
pub fn same_ports(
    client: &Client,
    command: &str,
    ports: &[u16],
    is_in_this_ledger: bool,
) -> Result<Option<Ticket>, Error> {
    let mut ticket = client.ticket(command)?;
    let locked = client.ledger.folder.lock()?;
    if !is_in_this_ledger && !ports::take_same(ticket.descriptors.locks.as_fd(), ports)? {
        return Ok(None);
    }
    ticket.record.ports = ports.to_vec();
    ticket.grant(&client.ledger.folder, &locked, Vec::new(), &client.pool)?;
    Ok(Some(ticket))
}

/// Grants all of `ask` or nothing. With `queue`, a refused ticket joins the queue, or keeps its
/// position there. This blocks on the driver and on the folder's lock.
pub fn ask(client: &Client, ticket: &mut Ticket, ask: &Ask, queue: bool) -> Result<Answer, Error> {
    let used = ask_driver(client, ask);
    let locked = client.ledger.folder.lock()?;
    decide(client, locked, ticket, ask, queue, &used)
}

/// The non-blocking form of [`ask`]. `used` is the MiB in use, by device id. If the folder is
/// locked, the answer has [`Blocked::is_folder_busy`].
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

/// Whether memory that outsiders use can block `ask`. Inside a lease it cannot, since that memory
/// is the outer holder's own.
fn counts_outsiders(client: &Client, ask: &Ask) -> bool {
    ask.groups.iter().any(|&size| size > 0) && !client.is_nested()
}

/// The MiB in use by device id, if that matters to `ask`. This blocks on the driver.
pub fn ask_driver(client: &Client, ask: &Ask) -> BTreeMap<String, u64> {
    match counts_outsiders(client, ask) {
        true => accelrun_devices::used_memory(&client.host, &client.pool),
        false => BTreeMap::new(),
    }
}

/// Grants `ask` if it fits beside the holders and behind the waiters that are ahead of it. Waiters
/// that are stopped, or that wait for a lease which this process runs under, are passed.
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

    let leased = load(entries.iter(), &names);
    let mut taken = leased.clone();
    for (device, &mib) in used.iter().filter(|_| counts_outsiders(client, ask)) {
        taken.observe(device, mib);
    }
    let behind = |ahead: &[Waiter]| ask.allocate(&queue::behind(taken.clone(), asks(ahead)));
    let mut claims = behind(&ahead);
    if claims.is_none() {
        let enclosing = Enclosing::find(client, &entries, &names);
        if queue && enclosing.block_forever(ask) {
            let holders: Vec<String> = enclosing.holders.iter().map(|it| it.describe()).collect();
            return Err(Error::held_by_ancestor(&holders.join(" and ")));
        }
        let before = ahead.len();
        ahead.retain(|(_, theirs)| !enclosing.block_forever(theirs));
        skip_stopped_waiters(client, &mut ahead, ask, &taken);
        claims = (ahead.len() < before).then(|| behind(&ahead)).flatten();
    }
    if let Some(claims) = claims {
        ticket.grant(folder, &locked, claims, &client.pool)?;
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

/// Removes stopped waiters from `ahead`. If holders are in the way too, only the last running
/// waiter matters, so the check ends there. That keeps the folder's lock short for a long queue.
fn skip_stopped_waiters(client: &Client, ahead: &mut Vec<Waiter>, ask: &Ask, taken: &Load) {
    let is_stopped = |(entry, _): &Waiter| client.ledger.is_stopped(entry);
    if ask.allocate(taken).is_some() {
        ahead.retain(|waiter| !is_stopped(waiter));
    } else {
        while ahead.pop_if(|last| is_stopped(last)).is_some() {}
    }
}

/// The indices of the leases in `own` that should end so that other jobs can be served. Empty while
/// another process has the folder's lock.
pub fn in_the_way(client: &Client, own: &[&[Claim]]) -> Result<Vec<usize>, Error> {
    if !client.ledger.anyone_waits() {
        return Ok(Vec::new());
    }
    let entries = match client.ledger.folder.try_lock()? {
        Some(locked) => client.ledger.read_and_sweep(&locked)?,
        None => return Ok(Vec::new()),
    };
    let mut waiters = waiters(client, &entries);
    let names = names(client, &waiters);
    let enclosing = Enclosing::find(client, &entries, &names);
    waiters
        .retain(|(entry, ask)| !client.ledger.is_stopped(entry) && !enclosing.block_forever(ask));
    let others = entries
        .iter()
        .filter(|entry| entry.record.as_ref().is_none_or(|r| r.job != client.job));
    Ok(queue::in_the_way(load(others, &names), own, asks(&waiters)))
}
