//! What a run asks the ledger for, for one more worker of a queue.

use std::collections::BTreeMap;

use super::ids::QueueId;
use super::limits::Limits;
use super::shapes::{ShapeId, Shapes};
use super::situation::Situation;
use super::worker::Worker;
use crate::allocation::allocator::{Ask, Claim, Fewer, Load};

/// The request for one more worker, or `None` while the run's own workers leave no room. `avoided`
/// devices are used only if the lease cannot do without them. A collector that is `adopted` keeps
/// the numbering that it started with.
pub fn ask_for(queue: QueueId, adopted: bool, avoided: &[usize], run: &Situation) -> Option<Ask> {
    let (id, pool) = (run.queues[queue].kind().shape, run.shapes.pool());
    let name = |&index: &usize| pool.devices[index].id.as_str();
    // A collector must have the whole pool in view, or the suite would be another.
    let is_collector = adopted || run.workers.collector().is_none();
    let mut ask = match run.workers.collector() {
        Some(_) => run.shapes.ask_without_withdrawn(id),
        None => run.shapes.ask(id).clone(),
    };
    if !avoided.is_empty() {
        let mut trusted = ask.clone();
        leave_out(&mut trusted, &Vec::from_iter(avoided.iter().map(name)));
        ask = Some(trusted).filter(Ask::is_possible).unwrap_or(ask);
    }
    let mut users: BTreeMap<&str, usize> = BTreeMap::new();
    for worker in run
        .workers
        .iter()
        .filter(|it| !adopted || it.lease().is_some())
    {
        for index in used_devices(worker, run) {
            *users.entry(name(index)).or_default() += 1;
        }
    }
    if let Some(max) = run.limits.per_device {
        let full = users.iter().filter(|(_, workers)| **workers >= max);
        leave_out(&mut ask, &Vec::from_iter(full.map(|(&device, _)| device)));
    }
    if let Some(first) = &mut ask.first {
        first
            .ranks
            .retain(|device, _| !adopted || device == name(&0));
        for (device, rank) in &mut first.ranks {
            *rank = users.get(device.as_str()).copied().unwrap_or(0);
        }
    }
    ask.allocate(run.workers.load())?;
    if run.shapes.shape(id).is_elastic && !is_collector {
        ask.fewer = min_devices(run).map(|min_devices| Fewer {
            min_devices,
            grouping: pool.grouping.clone(),
        });
    }
    Some(ask)
}

/// The devices on which a worker counts. A collector without a lease may yet run on its first.
fn used_devices<'a>(worker: &'a Worker, run: &Situation) -> &'a [usize] {
    let (shape, devices) = (run.queues[worker.queue()].kind().shape, worker.devices());
    match (run.shapes.shape(shape).is_rotated(), worker.lease()) {
        (true, _) => &devices[..1],
        (false, Some(_)) => devices,
        (false, None) => &[],
    }
}

/// Keeps a request from computing on `devices`. A rotated lease may still have them in view.
fn leave_out(ask: &mut Ask, devices: &[&str]) {
    let is_kept = |device: &str| !devices.contains(&device);
    match &mut ask.first {
        Some(first) if first.is_rotated => first.ranks.retain(|device, _| is_kept(device)),
        _ => ask.candidates.retain(|it| is_kept(&it.claim.device)),
    }
}

/// The fewest devices that an unmarked worker may start with. The memory of the run's other workers
/// may look like an outsider's, so it gets no fewer devices than the other unmarked workers have.
fn min_devices(run: &Situation) -> Option<usize> {
    let mut leased = run
        .workers
        .iter()
        .filter(|it| it.lease().is_some())
        .peekable();
    if leased.peek().is_none() {
        return Some(run.limits.min_devices);
    }
    let is_elastic =
        |it: &&Worker| (run.shapes.shape(run.queues[it.queue()].kind().shape)).is_elastic;
    leased.filter(is_elastic).map(|it| it.devices().len()).max()
}

/// The pool indices of a new worker's devices, in the order in which it numbers them. A worker
/// without a `lease` sees the whole pool.
pub fn device_order(
    shape: ShapeId,
    lease: Option<&[Claim]>,
    slot: usize,
    shapes: &Shapes,
) -> Vec<usize> {
    let (ask, pool) = (shapes.ask(shape), shapes.pool());
    let index = |claim: &Claim| pool.index_of(&claim.device);
    let devices: Vec<usize> = match lease {
        Some(claims) => claims.iter().filter_map(index).collect(),
        None => (0..pool.devices.len()).collect(),
    };
    // Where the ledger has not chosen a first device, the holders of the same ones take turns.
    // Over several hosts they do not, since equal local ranks should be on the same network rail.
    let first = if ask.first.is_none() && lease.is_some() && shapes.shape(shape).hosts == 1 {
        let sorted = pool.arrange(devices.clone(), None);
        sorted.get(slot % devices.len().max(1)).copied()
    } else {
        devices.first().copied()
    };
    pool.arrange(devices, first)
}

/// How many workers with this lease could run at once on an empty pool.
pub fn room_for(ask: &Ask, limits: &Limits) -> usize {
    let max = limits.per_device.unwrap_or(limits.workers);
    let workers = match &ask.first {
        Some(first) => {
            let mut load = Load::default();
            let grants = std::iter::from_fn(|| ask.allocate(&load).map(|it| load.add(&it)));
            grants
                .take(limits.workers.min(max * first.ranks.len()))
                .count()
        }
        None => {
            let capacities = ask.candidates.iter().map(|candidate| {
                let shares = |mib: u64| candidate.capacity / mib.max(1);
                (candidate.claim.mib.map_or(1, shares) as usize).min(max)
            });
            let width: usize = ask.groups.iter().sum();
            (capacities.sum::<usize>().checked_div(width)).unwrap_or(usize::MAX)
        }
    };
    workers.clamp(1, limits.workers)
}
