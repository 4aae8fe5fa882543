//! Builds the environment that gives a process its devices: for a lease, a role within one, or a
//! policy.

use std::collections::BTreeMap;

use accelrun_core::allocation::allocator::{Claim, Load};
use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::policy::Policy;
use accelrun_core::allocation::shape::{Amount, DEFAULT_SHARE_MIB, Shape, usable_mib};
use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::variant::Variant;
use accelrun_devices::{Host, host_number, lease_variables, place};
use accelrun_sys::Error;
use serde::{Deserialize, Serialize};

use crate::ledger::FOLDER_VARIABLE;
use crate::{Client, LEASE_VARIABLE, Ticket};

/// Which of the frameworks' switches a holder gets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FrameworkOptions {
    /// Whether the installed PyTorch, if any, is new enough to accept a memory cap.
    pub torch_cap: bool,
    pub host_devices: bool,
    /// The values that the holder's own code is known to give the variables that can hold a cap.
    pub allocator_settings: EnvChange,
}

/// The devices and the environment with which a lease's holder is started.
#[derive(Debug, Clone)]
pub struct Holder {
    /// Indices into the pool, in the order in which the holder numbers the devices.
    pub devices: Vec<usize>,
    /// The mask, the ports, the lease's name, the frameworks' switches and the variant's variables.
    pub placement: Placement,
    options: FrameworkOptions,
}

impl Holder {
    /// A holder that sees exactly the devices that its ticket books.
    pub fn new(
        client: &Client,
        ticket: &Ticket,
        shape: &Shape,
        variant: Option<&Variant>,
        options: FrameworkOptions,
    ) -> Self {
        let devices = client
            .pool
            .arrange(device_indices(&client.pool, ticket.claims()), None);
        Self::seeing(devices, client, ticket, shape, variant, options)
    }

    /// A holder that sees `devices`, which come from [`Pool::arrange`].
    pub fn seeing(
        devices: Vec<usize>,
        client: &Client,
        ticket: &Ticket,
        shape: &Shape,
        variant: Option<&Variant>,
        options: FrameworkOptions,
    ) -> Self {
        let mut placement = under_lease(client, ticket, shape, &devices, &options);
        placement
            .env
            .extend(variant.map(Variant::env).unwrap_or_default());
        Self {
            devices,
            placement,
            options,
        }
    }

    /// The environment of a single role that takes `devices` of the holder's devices.
    pub fn first_devices(&self, client: &Client, devices: usize) -> EnvChange {
        let role = self.roles(client, &[(String::new(), devices)].into());
        role.into_values().next().unwrap_or_default()
    }

    /// Divides the devices among roles, given how many each role takes. A role's environment is the
    /// holder's with a mask of its own. If there are too few devices, roles share them.
    pub fn roles(
        &self,
        client: &Client,
        roles: &BTreeMap<String, usize>,
    ) -> BTreeMap<String, EnvChange> {
        if roles.is_empty() {
            return BTreeMap::new();
        }
        let pool = &client.pool;
        let mut eligible = self.devices.clone();
        eligible.sort_unstable();
        let shape = Shape {
            eligible,
            groups: roles.values().copied().collect(),
            amount: Amount::Whole,
            ..Shape::one_share(pool)
        };
        let claims = shape.ask(pool).allocate(&Load::default());
        let mut devices = claims
            .map_or(shape.eligible, |claims| device_indices(pool, &claims))
            .into_iter()
            .cycle();
        let amount = match roles.values().sum::<usize>() > self.devices.len() {
            true => Amount::Guessed(DEFAULT_SHARE_MIB),
            false => Amount::Whole,
        };
        let role = |(name, &count): (&String, &usize)| {
            let own: Vec<usize> = devices
                .by_ref()
                .take(count.min(self.devices.len()))
                .collect();
            let mut env = self.placement.env.clone();
            env.extend(confine(client, &own, amount, &self.options).env);
            (name.clone(), env)
        };
        roles.iter().map(role).collect()
    }
}

/// A worker's environment under a policy, which takes no lease.
pub fn by_policy(
    host: &Host,
    pool: &Pool,
    policy: Policy,
    worker: usize,
    host_devices: bool,
) -> Result<Placement, Error> {
    let devices = policy
        .devices(pool, worker, pool.vendor.honours_order())
        .map_err(Error::usage)?;
    let mut placement = place(host, pool, &devices);
    // Workers may share a device, so preallocation is off, unless the user has set those variables.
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

/// The ids of the devices at these indices of the pool.
pub fn ids(pool: &Pool, devices: &[usize]) -> Vec<String> {
    let ids = devices.iter().map(|&index| pool.devices[index].id.clone());
    ids.collect()
}

/// Sets `ACCELRUN_DEVICE_NUMBERS` to the host's indices for these devices, which the mask hides
/// from the process.
pub fn numbers<'a>(devices: impl Iterator<Item = &'a Device>) -> EnvChange {
    let numbers: Vec<String> = devices
        .filter_map(host_number)
        .map(|it| it.to_string())
        .collect();
    let mut env = EnvChange::default();
    env.set("ACCELRUN_DEVICE_NUMBERS", numbers.join(","));
    env
}

/// The indices in the pool of a lease's devices.
pub fn device_indices(pool: &Pool, claims: &[Claim]) -> Vec<usize> {
    let indices = claims
        .iter()
        .filter_map(|claim| pool.index_of(&claim.device));
    indices.collect()
}

pub(crate) fn under_lease(
    client: &Client,
    ticket: &Ticket,
    shape: &Shape,
    devices: &[usize],
    options: &FrameworkOptions,
) -> Placement {
    let seen = if shape.is_for_children { &[] } else { devices };
    let mut placement = confine(client, seen, shape.amount, options);
    let env = &mut placement.env;
    env.extend(ticket.port_variables());
    env.extend(lease_variables(&client.host, &client.pool, ticket.ports()));
    env.set(LEASE_VARIABLE, client.scope.path_of(ticket.id()));
    // A relative path would name another folder once the holder has moved.
    let folder = client.host.env().non_empty(FOLDER_VARIABLE);
    if folder.is_some_and(|path| !path.starts_with('/')) {
        env.set(FOLDER_VARIABLE, client.ledger.path().to_string_lossy());
    }
    placement
}

/// The mask for some devices of a lease, their ids, and the frameworks' switches.
pub(crate) fn confine(
    client: &Client,
    devices: &[usize],
    amount: Amount,
    options: &FrameworkOptions,
) -> Placement {
    let (pool, given) = (&client.pool, client.host.env());
    let mut placement = place(&client.host, pool, devices);
    let env = &mut placement.env;
    env.set("ACCELRUN_DEVICES", ids(pool, devices).join(","));
    env.extend(numbers(devices.iter().map(|&index| &pool.devices[index])));
    if amount != Amount::Whole {
        env.extend(frameworks::preallocation_off());
    }
    // One memory fraction applies to every device, so it is computed for the largest.
    let sizes = devices
        .iter()
        .filter_map(|&index| usable_mib(&pool.devices[index]));
    if let (Amount::Declared(mib), Some(total)) = (amount, sizes.max()) {
        let (torch, is_npu) = (options.torch_cap, pool.vendor == Vendor::Ascend);
        let given = &given.with(&options.allocator_settings);
        env.extend(options.allocator_settings.clone());
        env.extend(frameworks::caps(given, mib, total, torch && !is_npu));
        if torch && is_npu {
            env.extend(frameworks::torch_npu_cap(given, mib, total));
        }
    }
    if options.host_devices {
        env.extend(frameworks::host_devices(given, devices.len()));
    }
    placement
}
