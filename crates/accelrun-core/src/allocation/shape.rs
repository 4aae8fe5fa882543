//! Matches a need against a pool: the kind of lease that meets it, or why none ever can.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use super::capacity::{RESERVED_MIB, usable_mib};
use super::capacity::{room, standing_use};
pub use super::unmet::Unmet;
use super::unmet::{gate, too_small, unmet, why_no_group};
use crate::allocation::allocator::{Ask, Candidate, Claim, First};
use crate::model::device::{Device, Grouping, INTEGRATED, Pool, Vendor};
use crate::model::gang::Gang;
use crate::model::need::{Count, Need};
use crate::model::size::Mib;
use crate::text::count;

/// What an unmarked test books until its peak is known.
pub const DEFAULT_SHARE_MIB: u64 = 2048;
/// How many default shares a device of unknown size takes.
const SHARES_WHERE_UNKNOWN: u64 = 4;

/// How much of each device a lease has. The variants are ordered so that the larger of two serves
/// both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Amount {
    /// A booking without a cap, for a test that declared no memory. It applies to the first device,
    /// and each other device gets a context's worth.
    Guessed(u64),
    /// A booking that also caps the frameworks.
    Declared(u64),
    Whole,
}

impl Amount {
    pub fn declared(self) -> Option<u64> {
        match self {
            Self::Declared(mib) => Some(mib),
            _ => None,
        }
    }
}

/// A kind of lease. Tests of one shape can share a worker.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// The pool indices of the devices that meet the gate.
    pub eligible: Vec<usize>,
    /// The eligible devices that may come first in the holder's numbering. If this is empty, any
    /// may.
    pub firsts: Vec<usize>,
    /// How many devices each role gets; one group without roles.
    pub groups: Vec<usize>,
    pub amount: Amount,
    /// Capabilities that must join the devices to each other.
    pub links: Vec<String>,
    /// Whether the devices are for the holder's children, so that the holder itself must not see
    /// them.
    pub is_for_children: bool,
    pub variant: Option<String>,
    /// The gang that each worker of this shape is.
    pub gang: Option<Gang>,
    /// The number of hosts on which each worker holds such a lease.
    pub hosts: usize,
    /// Whether the lease takes fewer devices where other jobs or programs leave no room on some.
    pub is_elastic: bool,
}

impl Shape {
    /// The default share of any one device.
    pub fn one_share(pool: &Pool) -> Self {
        let groups = vec![pool.devices.len().min(1)];
        let eligible = (0..pool.devices.len()).collect();
        let amount = Amount::Guessed(DEFAULT_SHARE_MIB);
        let shape = Self {
            eligible,
            firsts: Vec::new(),
            groups,
            amount,
            links: Vec::new(),
            is_for_children: false,
            variant: None,
            gang: None,
            hosts: 1,
            is_elastic: false,
        };
        shape.normalized(pool)
    }

    /// A lease of ports only, with no device.
    pub fn without_devices(pool: &Pool) -> Self {
        let groups = vec![0];
        let shape = Self {
            groups,
            ..Self::one_share(pool)
        };
        shape.normalized(pool)
    }

    /// The shape of a test with no marker, where such tests get `devices`.
    pub fn unmarked(pool: &Pool, devices: Count) -> Self {
        Self::one_share(pool).for_test(Some(devices), pool)
    }

    /// Adapts the shape to a test. Its first device is then of the model that plain pytest would
    /// give it. `default` is the number of devices for a test that has declared no size.
    pub fn for_test(mut self, default: Option<Count>, pool: &Pool) -> Self {
        let is_usual = |&index: &usize| pool.devices[index].is_like(&pool.devices[0]);
        self.firsts = self.eligible.iter().copied().filter(is_usual).collect();
        self = self.normalized(pool);
        if !self.ask(pool).is_possible() {
            self.firsts.clear();
        }
        if let Some(default) = default {
            let max = match default {
                Count::Exactly(devices) => devices,
                Count::All => usize::MAX,
            };
            (self.groups, self.is_elastic) = (vec![self.widest(max, pool)], true);
            // Without rotation, all workers would compute on one device. Inside a share, no device
            // can be had whole.
            if self.width() > 1 && !pool.can_rotate() && pool.allotted_mib.is_empty() {
                self.amount = Amount::Whole;
            }
        }
        self.normalized(pool)
    }

    pub fn of(need: &Need, pool: &Pool) -> Result<Self, Unmet> {
        let mut shape = Self::one_share(pool);
        shape.eligible = gate(need, pool)?;
        if !need.declares_size() {
            return Ok(shape.normalized(pool));
        }
        shape.links = need.needs.iter().map(|c| c.name().to_owned()).collect();
        shape.amount = need
            .memory
            .map_or(Amount::Whole, |mib| Amount::Declared(mib.0));
        shape.groups = match need.devices {
            None if !need.roles.is_empty() => need.roles.values().copied().collect(),
            Some(Count::Exactly(n)) => vec![n],
            Some(Count::All) => vec![shape.widest(usize::MAX, pool).max(1)],
            None => vec![1],
        };
        let wanted = match need.devices {
            Some(Count::All) => "every device".to_owned(),
            _ => count(shape.width(), "device"),
        };
        if shape.width() > 0 && pool.is_fallback() {
            return unmet(wanted, "this host has no accelerator");
        }
        if shape.width() > pool.devices.len() {
            return unmet(wanted, format!("the pool has {pool}"));
        }
        if shape.width() > shape.eligible.len() {
            let supply = format!(
                "only {} of the pool's {pool} meet its gate",
                shape.eligible.len()
            );
            return unmet(wanted, supply);
        }
        if shape.width() > 0 && need.memory.is_none() && !pool.allotted_mib.is_empty() {
            return unmet(
                format!("{wanted}, whole"),
                "the lease around it has only a share",
            );
        }
        if let Some(memory) = need.memory {
            let size = |&index: &usize| room(pool, &pool.devices[index]);
            let largest = Mib(shape.eligible.iter().filter_map(size).max().unwrap_or(0));
            shape
                .eligible
                .retain(|index| size(index).is_none_or(|mib| mib >= memory.0));
            match shape.eligible.len() {
                0 => return unmet(memory, too_small(memory, largest, pool)),
                n if n < shape.width() => {
                    let supply = format!("only {n} of the pool's {pool} have that much");
                    return unmet(format!("{memory} on {wanted}"), supply);
                }
                _ => {}
            }
        }
        let alone = |&index: &usize| pool.devices[index].exclusive || pool.devices[index].solitary;
        shape.is_for_children = !need.roles.is_empty() && shape.eligible.iter().any(alone);
        let is_exclusive = |&index: &usize| pool.devices[index].exclusive;
        if (1..need.roles.values().sum()).contains(&shape.width())
            && shape.eligible.iter().any(is_exclusive)
        {
            let supply = format!("each of the pool's {pool} admits one process");
            return unmet("devices that its roles can share", supply);
        }
        let shape = shape.normalized(pool);
        if shape.ask(pool).is_possible() {
            Ok(shape)
        } else {
            unmet(wanted, why_no_group(&shape.links, pool))
        }
    }

    /// Gives equal leases equal shapes, so that their tests share workers.
    pub fn normalized(mut self, pool: &Pool) -> Self {
        self.firsts.retain(|index| self.eligible.contains(index));
        if self.firsts.len() == self.eligible.len() || self.width() == 0 {
            self.firsts.clear();
        }
        self.is_elastic &= self.width() > 1 && self.hosts == 1;
        let devices = || self.eligible.iter().map(|&index| &pool.devices[index]);
        self.links
            .retain(|link| devices().any(|device| device.islands.contains_key(link)));
        self.links.sort();
        self.links.dedup();
        if self.width() <= 1 {
            self.links.clear();
        }
        if self.width() == 0 {
            self.eligible = (0..pool.devices.len()).collect();
            self.amount = Amount::Whole;
        } else if devices().all(|device| self.booking(device, pool).is_none()) {
            self.amount = Amount::Whole;
        }
        self
    }

    pub fn width(&self) -> usize {
        self.groups.iter().sum()
    }

    pub fn is_share(&self) -> bool {
        self.amount != Amount::Whole
    }

    /// Whether the holder books, and counts, as a user of its first device only.
    pub fn is_rotated(&self) -> bool {
        matches!(self.amount, Amount::Guessed(_)) && self.width() > 1
    }

    pub fn with_amount(&self, amount: Amount, pool: &Pool) -> Self {
        Self {
            amount,
            ..self.clone()
        }
        .normalized(pool)
    }

    /// The shape that one rank sees. Ranks that share a device share its declared memory too, so
    /// each is capped at a part of it.
    pub fn per_rank(&self) -> Self {
        let ranks = self.gang.map_or(1, Gang::ranks_per_host);
        let mut shape = self.clone();
        if let Amount::Declared(mib) = &mut shape.amount {
            *mib /= ranks.div_ceil(self.width().max(1)) as u64;
        }
        shape
    }

    /// The shape with the same amount, on as many devices as one process can have.
    pub fn widened(&self, pool: &Pool) -> Self {
        let mut wide = Self {
            links: Vec::new(),
            is_elastic: false,
            ..self.clone()
        };
        if self.width() == 0 {
            wide.amount = Amount::Guessed(DEFAULT_SHARE_MIB);
        }
        wide.groups = vec![wide.widest(usize::MAX, pool)];
        wide.normalized(pool)
    }

    fn widest(&self, max: usize, pool: &Pool) -> usize {
        let possible = |&n: &usize| {
            Self {
                groups: vec![n],
                ..self.clone()
            }
            .ask(pool)
            .is_possible()
        };
        let sizes = 1..=self.eligible.len().min(max);
        sizes.rev().find(possible).unwrap_or(0)
    }

    /// One lease that serves the tests of both shapes, if there is one.
    pub fn merged(&self, other: &Self, pool: &Pool) -> Option<Self> {
        if (&self.variant, self.is_for_children, self.gang, self.hosts)
            != (
                &other.variant,
                other.is_for_children,
                other.gang,
                other.hosts,
            )
        {
            return None;
        }
        let mut both = if other.width() > self.width() {
            other.clone()
        } else {
            self.clone()
        };
        both.eligible = self
            .eligible
            .iter()
            .copied()
            .filter(|i| other.eligible.contains(i))
            .collect();
        both.firsts = [&self.firsts, &other.firsts]
            .into_iter()
            .find(|it| !it.is_empty())
            .cloned()
            .unwrap_or_default();
        // The merged lease may shrink only if that leaves neither test short of what it declared.
        both.is_elastic = [self, other]
            .iter()
            .all(|it| it.is_elastic || it.width() <= 1);
        both.links = [self.links.clone(), other.links.clone()].concat();
        if self.width() > 0 && other.width() > 0 {
            if self.groups != other.groups {
                both.groups = vec![both.width()];
            }
            both.amount = match (self.amount.min(other.amount), self.amount.max(other.amount)) {
                (Amount::Guessed(a), Amount::Declared(b)) => Amount::Declared(a.max(b)),
                (_, larger) => larger,
            };
        }
        Some(both.normalized(pool)).filter(|it| it.ask(pool).is_possible())
    }

    fn booking(&self, device: &Device, pool: &Pool) -> Option<u64> {
        match (self.amount, room(pool, device)) {
            _ if device.exclusive => None,
            // A socket has no memory of its own to fill; the cores bound the workers.
            (Amount::Guessed(_), None) if pool.vendor == Vendor::Cpu && !pool.simulated => Some(1),
            (Amount::Guessed(mib), Some(size)) => Some(mib.min(size)),
            (Amount::Guessed(mib), None) => (mib <= DEFAULT_SHARE_MIB).then_some(DEFAULT_SHARE_MIB),
            (Amount::Declared(mib), Some(_)) => Some(mib),
            (Amount::Declared(_), None) | (Amount::Whole, _) => None,
        }
    }

    pub fn ask(&self, pool: &Pool) -> Ask {
        let mut islands = BTreeMap::new();
        let candidate = |&index: &usize| {
            let device = &pool.devices[index];
            let capacity = room(pool, device).unwrap_or(SHARES_WHERE_UNKNOWN * DEFAULT_SHARE_MIB);
            let joined: Vec<_> = self
                .links
                .iter()
                .map(|link| device.islands.get(link))
                .collect();
            let next = islands.len() as u32;
            Candidate {
                claim: Claim {
                    device: device.id.clone(),
                    mib: self.booking(device, pool),
                },
                capacity,
                standing: standing_use(device, capacity),
                island: *islands.entry(joined).or_insert(next),
                position: device.selector.parse().ok(),
                solitary: device.solitary,
                spare: device.details.contains_key(INTEGRATED),
            }
        };
        let whole_pool = self.groups == [pool.devices.len()];
        let firsts = match self.firsts.is_empty() {
            true => &self.eligible,
            false => &self.firsts,
        };
        let rank = |&index: &usize| (pool.devices[index].id.clone(), 0);
        Ask {
            first: (self.is_rotated() || !self.firsts.is_empty()).then(|| First {
                ranks: firsts.iter().map(rank).collect(),
                is_rotated: self.is_rotated(),
            }),
            fewer: None,
            groups: self.groups.clone(),
            grouping: if whole_pool {
                Grouping::Any
            } else {
                pool.grouping.clone()
            },
            candidates: self.eligible.iter().map(candidate).collect(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.amount {
            Amount::Whole => f.write_str(&count(self.width(), "whole device")),
            Amount::Guessed(mib) | Amount::Declared(mib) => {
                write!(f, "{} on {}", Mib(mib), count(self.width(), "device"))
            }
        }
    }
}
