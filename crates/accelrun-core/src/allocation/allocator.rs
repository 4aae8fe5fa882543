//! Picks devices for a request. It grants all or nothing, counts in integers, and keeps no state.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::device::Grouping;

/// The memory that a process takes of a device that it only opens, as on an H100.
const CONTEXT_MIB: u64 = 520;
/// On a small card, a context is booked as at most the card's capacity divided by this.
const CONTEXT_DIVISOR: u64 = 32;

/// What one holder has of one device.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub device: String,
    /// The booked memory. `None` is the whole device.
    pub mib: Option<u64>,
}

/// A device that would do, and what the request would book on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub claim: Claim,
    pub capacity: u64,
    /// Outsiders that use up to this many MiB are taken for a desktop, and do not block a sole
    /// holder.
    pub standing: u64,
    /// All the devices of a grant come from one island.
    pub island: u32,
    /// The selector as a number, for vendors that accept only adjacent devices.
    pub position: Option<usize>,
    pub solitary: bool,
    /// An integrated GPU, which is used only when no card has room.
    pub spare: bool,
}

/// A request for devices. It is complete in itself, so that any process can tell whether it fits.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// How many devices each role gets. A request without roles has one group.
    pub groups: Vec<usize>,
    pub grouping: Grouping,
    pub candidates: Vec<Candidate>,
    /// Set where it matters which device the holder numbers first. That device's claim then comes
    /// first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<First>,
    /// Set where the holder accepts fewer devices than it asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fewer: Option<Fewer>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct First {
    /// The ids of the devices that may come first. Of those that have room, the lowest rank wins.
    pub ranks: BTreeMap<String, usize>,
    /// Whether only a context's worth is booked on each device but the first.
    pub is_rotated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fewer {
    pub min_devices: usize,
    /// The vendor's rule for a part of the pool.
    pub grouping: Grouping,
}

/// How much of one device is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeviceLoad {
    pub holders: usize,
    wholes: usize,
    pub booked: u64,
    /// Memory in use that no lease accounts for.
    pub outside: u64,
}

/// How much of each device is taken.
#[derive(Debug, Clone, Default)]
pub struct Load(BTreeMap<String, DeviceLoad>);

impl Load {
    pub fn of(&self, device: &str) -> DeviceLoad {
        self.0.get(device).copied().unwrap_or_default()
    }

    pub fn add(&mut self, claims: &[Claim]) {
        for claim in claims {
            let taken = self.0.entry(claim.device.clone()).or_default();
            taken.holders += 1;
            match claim.mib {
                Some(mib) => taken.booked = taken.booked.saturating_add(mib),
                None => taken.wholes += 1,
            }
        }
    }

    /// Takes back claims that were added.
    pub fn remove(&mut self, claims: &[Claim]) {
        for claim in claims {
            let taken = self.0.entry(claim.device.clone()).or_default();
            taken.holders -= 1;
            match claim.mib {
                Some(mib) => taken.booked = taken.booked.saturating_sub(mib),
                None => taken.wholes -= 1,
            }
        }
    }

    /// Records the driver's figure for a device's used memory. Call it after adding the holders.
    pub fn observe(&mut self, device: &str, used_mib: u64) {
        let taken = self.0.entry(device.to_owned()).or_default();
        if taken.wholes == 0 {
            taken.outside = used_mib.saturating_sub(taken.booked);
        }
    }
}

impl Candidate {
    fn as_context_only(&self) -> Self {
        let max = CONTEXT_MIB.min(self.capacity / CONTEXT_DIVISOR);
        let mut candidate = self.clone();
        candidate.claim.mib = self.claim.mib.map(|mib| mib.min(max).max(1));
        candidate
    }

    fn fits(&self, taken: DeviceLoad) -> bool {
        let alone = taken.holders == 0 && taken.outside <= self.standing;
        let Some(mib) = self.claim.mib else {
            return alone;
        };
        let room = self.capacity.saturating_sub(taken.booked);
        (alone && mib <= self.capacity)
            || (taken.wholes == 0 && mib <= room.saturating_sub(taken.outside))
    }
}

impl Ask {
    pub const NO_DEVICE: Self = Self {
        groups: Vec::new(),
        grouping: Grouping::Any,
        candidates: Vec::new(),
        first: None,
        fewer: None,
    };

    /// The claims to grant now, group after group; `None` if any part does not fit.
    pub fn allocate(&self, load: &Load) -> Option<Vec<Claim>> {
        if self.groups.iter().all(|&size| size == 0) {
            return Some(Vec::new());
        }
        let all = Request {
            groups: &self.groups,
            grouping: &self.grouping,
        };
        self.allocate_as(all, load).or_else(|| {
            let Fewer {
                min_devices,
                grouping,
            } = self.fewer.as_ref()?;
            let mut sizes = (*min_devices.max(&1)..self.groups.iter().sum()).rev();
            sizes.find_map(|size| {
                self.allocate_as(
                    Request {
                        groups: &[size],
                        grouping,
                    },
                    load,
                )
            })
        })
    }

    fn allocate_as(&self, request: Request, load: &Load) -> Option<Vec<Claim>> {
        let mut free = with_room(&self.candidates, load);
        let Some(First { ranks, is_rotated }) = &self.first else {
            let mut tried = BTreeSet::new();
            let islands = free.iter().map(|it| it.island);
            let on = |island| free.iter().copied().filter(move |it| it.island == island);
            return (islands.filter(|&island| tried.insert(island)))
                .find_map(|island| request.fill(on(island).collect(), false));
        };
        let contexts = self.candidates.iter().filter(|_| *is_rotated);
        let contexts: Vec<Candidate> = contexts.map(Candidate::as_context_only).collect();
        let others = match is_rotated {
            true => with_room(&contexts, load),
            false => free.clone(),
        };
        free.retain(|it| ranks.contains_key(&it.claim.device));
        free.sort_by_key(|it| (it.spare, ranks[&it.claim.device]));
        free.into_iter().find_map(|first| {
            let is_other = |it: &&Candidate| {
                it.island == first.island && it.claim.device != first.claim.device
            };
            let others = others.iter().copied().filter(is_other);
            let mut claims = request.fill([first].into_iter().chain(others).collect(), true)?;
            let at = claims.iter().position(|it| *it == first.claim)?;
            claims[..=at].rotate_right(1);
            Some(claims)
        })
    }

    /// Whether the request fits an idle pool, which tells "not now" from "never".
    pub fn is_possible(&self) -> bool {
        self.allocate(&Load::default()).is_some()
    }

    pub fn could_use(&self, device: &str) -> bool {
        self.groups.iter().any(|&size| size > 0)
            && self
                .candidates
                .iter()
                .any(|candidate| candidate.claim.device == device)
    }
}

/// The candidates that have room, emptiest first, which spreads shares and prefers idle devices.
/// Ties keep the pool's order.
fn with_room<'a>(candidates: &'a [Candidate], load: &Load) -> Vec<&'a Candidate> {
    let taken = |candidate: &Candidate| load.of(&candidate.claim.device);
    let mut free: Vec<&Candidate> = candidates.iter().filter(|it| it.fits(taken(it))).collect();
    free.sort_by_cached_key(|candidate| {
        let DeviceLoad {
            holders,
            booked,
            outside,
            ..
        } = taken(candidate);
        (candidate.spare, booked.saturating_add(outside), holders)
    });
    free
}

/// The sizes of the groups to fill, and which sets of devices may form one.
#[derive(Clone, Copy)]
struct Request<'a> {
    groups: &'a [usize],
    grouping: &'a Grouping,
}

impl Request<'_> {
    /// Fills every group from `free`. With `needs_head`, the first of those devices must be
    /// granted.
    fn fill(self, mut free: Vec<&Candidate>, mut needs_head: bool) -> Option<Vec<Claim>> {
        // The largest group is the hardest to fit, so it chooses first.
        let mut order: Vec<usize> = (0..self.groups.len()).collect();
        order.sort_by_key(|&group| std::cmp::Reverse(self.groups[group]));
        let mut granted = vec![Vec::new(); order.len()];
        for group in order {
            let head = free.first().filter(|_| std::mem::take(&mut needs_head));
            let chosen = self.choose(self.groups[group], &free, head.copied())?;
            let ids: BTreeSet<&str> = chosen.iter().map(|c| c.claim.device.as_str()).collect();
            free.retain(|candidate| !ids.contains(candidate.claim.device.as_str()));
            granted[group] = chosen.iter().map(|c| c.claim.clone()).collect();
        }
        Some(granted.concat())
    }

    fn choose<'a>(
        self,
        size: usize,
        free: &[&'a Candidate],
        needed: Option<&Candidate>,
    ) -> Option<Vec<&'a Candidate>> {
        let will_do = |chosen: &Vec<&Candidate>| {
            chosen.len() == size && needed.is_none_or(|it| chosen.contains(&it))
        };
        let usable = free.iter().copied().filter(|c| size == 1 || !c.solitary);
        let step = match self.grouping {
            Grouping::Consecutive if size > 1 => 1,
            Grouping::Aligned(sizes) if size > 1 => sizes.contains(&size).then_some(size)?,
            _ => return Some(usable.take(size).collect()).filter(will_do),
        };
        let at: BTreeMap<usize, &Candidate> =
            usable.filter_map(|c| Some((c.position?, c))).collect();
        let starts = at.keys().filter(|&start| start % step == 0);
        let mut runs = starts.filter_map(|&start| {
            let run = start..start.checked_add(size)?;
            run.map(|position| at.get(&position).copied()).collect()
        });
        runs.find(will_do)
    }
}
