//! Picks devices for a request: all of it or none, in integers, with no memory of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::device::Grouping;

/// What one holder has of one device.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub device: String,
    /// `None` is the whole device.
    pub mib: Option<u64>,
}

/// A device that would do, and what the request would book on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub claim: Claim,
    pub capacity: u64,
    /// Use by outsiders up to this much is a desktop, not a job: it blocks no sole holder.
    pub standing: u64,
    /// All the devices of a grant come from one island.
    pub island: u32,
    /// The selector as a number, for vendors that accept only runs.
    pub position: Option<usize>,
    pub solitary: bool,
    /// An integrated GPU, which is used only when no card has room.
    pub spare: bool,
}

/// A request that stands by itself, so that any process can tell whether it fits.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// How many devices each role gets. A request without roles has one group.
    pub groups: Vec<usize>,
    pub grouping: Grouping,
    pub candidates: Vec<Candidate>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Use {
    pub holders: usize,
    wholes: usize,
    pub booked: u64,
    /// Memory in use that no lease accounts for.
    pub outside: u64,
}

/// How much of each device is taken.
#[derive(Debug, Clone, Default)]
pub struct Load(BTreeMap<String, Use>);

impl Load {
    pub fn of(&self, device: &str) -> Use {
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

    /// Takes in the driver's figure for a device, once the holders have been added.
    pub fn observe(&mut self, device: &str, used_mib: u64) {
        let taken = self.0.entry(device.to_owned()).or_default();
        if taken.wholes == 0 {
            taken.outside = used_mib.saturating_sub(taken.booked);
        }
    }
}

impl Candidate {
    fn fits(&self, taken: Use) -> bool {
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
    /// The claims to grant now, group after group; `None` if any part does not fit.
    pub fn allocate(&self, load: &Load) -> Option<Vec<Claim>> {
        if self.groups.iter().all(|&size| size == 0) {
            return Some(Vec::new());
        }
        let mut free: Vec<(&Candidate, Use)> = self
            .candidates
            .iter()
            .map(|candidate| (candidate, load.of(&candidate.claim.device)))
            .filter(|(candidate, taken)| candidate.fits(*taken))
            .collect();
        // Emptiest first, which spreads shares and prefers idle devices. Ties keep the pool's order.
        free.sort_by_key(|(candidate, taken)| {
            (
                candidate.spare,
                taken.booked.saturating_add(taken.outside),
                taken.holders,
            )
        });
        let mut tried = BTreeSet::new();
        let islands = free.iter().map(|(candidate, _)| candidate.island);
        islands
            .filter(|&island| tried.insert(island))
            .find_map(|island| {
                let there = free.iter().map(|(candidate, _)| *candidate);
                self.fill(
                    there
                        .filter(|candidate| candidate.island == island)
                        .collect(),
                )
            })
    }

    /// Tells "not now" from "never".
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

    fn fill(&self, mut free: Vec<&Candidate>) -> Option<Vec<Claim>> {
        // The largest group is the hardest to place, so it chooses first.
        let mut order: Vec<usize> = (0..self.groups.len()).collect();
        order.sort_by_key(|&group| std::cmp::Reverse(self.groups[group]));
        let mut granted = vec![Vec::new(); order.len()];
        for group in order {
            let chosen = self.choose(self.groups[group], &free)?;
            let ids: BTreeSet<&str> = chosen.iter().map(|c| c.claim.device.as_str()).collect();
            free.retain(|candidate| !ids.contains(candidate.claim.device.as_str()));
            granted[group] = chosen.iter().map(|c| c.claim.clone()).collect();
        }
        Some(granted.concat())
    }

    fn choose<'a>(&self, size: usize, free: &[&'a Candidate]) -> Option<Vec<&'a Candidate>> {
        let usable = free.iter().copied().filter(|c| size == 1 || !c.solitary);
        let step = match &self.grouping {
            Grouping::Consecutive if size > 1 => 1,
            Grouping::Aligned(sizes) if size > 1 => sizes.contains(&size).then_some(size)?,
            _ => {
                let chosen: Vec<_> = usable.take(size).collect();
                return (chosen.len() == size).then_some(chosen);
            }
        };
        let at: BTreeMap<usize, &Candidate> =
            usable.filter_map(|c| Some((c.position?, c))).collect();
        let mut starts = at.keys().filter(|&start| start % step == 0);
        starts.find_map(|&start| {
            let run = start..start.checked_add(size)?;
            run.map(|position| at.get(&position).copied()).collect()
        })
    }
}
