//! Fairness among waiters: who may be served now, and who should make room.

use crate::allocation::allocator::{Ask, Claim, Load};

/// Simulates serving the waiters `ahead` in order, and returns the load that the next waiter meets.
///
/// A waiter that fits is about to take its devices. One that does not keeps everybody behind it off
/// every device that it could use, so that no stream of small needs can starve it.
pub fn behind<'a>(mut load: Load, ahead: impl IntoIterator<Item = &'a Ask>) -> Load {
    for ask in ahead {
        let claims = ask.allocate(&load).unwrap_or_else(|| everything(ask));
        load.add(&claims);
    }
    load
}

fn everything(ask: &Ask) -> Vec<Claim> {
    let devices = ask.candidates.iter().map(|c| c.claim.device.clone());
    devices.map(|device| Claim { device, mib: None }).collect()
}

/// Which of a run's own leases should end so that other jobs' waiters can be served.
///
/// `others` is the load without the run's `own` leases, and the result has indices into `own`. It
/// is as short as it can be, except that a waiter who is also blocked by other jobs gets all that
/// it could use: two runs that each waited for the other to go first would starve it.
pub fn in_the_way<'a>(
    mut others: Load,
    own: &[&[Claim]],
    waiters: impl IntoIterator<Item = &'a Ask>,
) -> Vec<usize> {
    let mut kept: Vec<usize> = (0..own.len()).collect();
    for ask in waiters {
        let mut load = others.clone();
        kept.retain(|&lease| {
            load.add(own[lease]);
            let apart = !own[lease].iter().any(|claim| ask.could_use(&claim.device));
            let keep = apart || ask.allocate(&load).is_some();
            if !keep {
                load.remove(own[lease]);
            }
            keep
        });
        others.add(&ask.allocate(&load).unwrap_or_else(|| everything(ask)));
    }
    (0..own.len())
        .filter(|lease| !kept.contains(lease))
        .collect()
}
