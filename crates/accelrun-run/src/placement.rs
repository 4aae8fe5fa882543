//! Environments that are not a lease's own: a policy's workers, and the roles within a lease.

use std::collections::BTreeMap;

use accelrun_core::allocation::allocator::Load;
use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::policy::Policy;
use accelrun_core::allocation::shape::{Amount, Shape};
use accelrun_core::model::device::Pool;
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_devices::{Host, honours_order, place};
use accelrun_lease::{Site, Terms};
use accelrun_sys::Error;

use crate::protocol::Role;

/// A worker's environment under a policy.
pub fn by_policy(
    host: &Host,
    pool: &Pool,
    policy: Policy,
    worker: usize,
    host_devices: bool,
) -> Result<Placement, Error> {
    let devices = policy
        .devices(pool, worker, honours_order(pool.vendor))
        .map_err(Error::usage)?;
    let mut placement = place(host, pool, &devices);
    // Workers may share a device. Those who tune the frameworks themselves keep their choice.
    let mut sharing = frameworks::preallocation_off();
    sharing.set.retain(|name, _| host.env().get(name).is_none());
    placement.env.extend(sharing);
    if host_devices {
        placement
            .env
            .extend(frameworks::host_devices(host.env(), devices.len()));
    }
    Ok(placement)
}

/// Divides a lease's devices among roles. Each role's environment is `base` with its own mask.
pub(crate) fn roles(
    site: &Site,
    roles: &BTreeMap<String, usize>,
    devices: &[usize],
    base: &EnvChange,
    terms: Terms,
) -> BTreeMap<String, Role> {
    if roles.is_empty() {
        return BTreeMap::new();
    }
    let mut eligible = devices.to_vec();
    eligible.sort_unstable();
    let groups = roles.values().copied().collect();
    let shape = Shape {
        eligible,
        groups,
        amount: Amount::Whole,
        ..Shape::unmarked(&site.pool)
    };
    let claims = shape.ask(&site.pool).allocate(&Load::default());
    let mut devices = claims
        .map_or(shape.eligible, |claims| site.places(&claims))
        .into_iter();
    let role = |(name, &count): (&String, &usize)| {
        let own: Vec<usize> = devices.by_ref().take(count).collect();
        let mut env = base.clone();
        env.extend(site.confine(&own, Amount::Whole, terms).env);
        (name.clone(), env.into())
    };
    roles.iter().map(role).collect()
}
