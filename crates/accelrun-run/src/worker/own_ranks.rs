//! The ranks of a worker that are on this host, and so have their files here.

use std::ops::Range;

use accelrun_core::hosts::{Layout, RankNames};
use accelrun_core::model::gang::Gang;

/// A worker that is no gang counts as its own rank 0.
pub struct OwnRanks {
    pub numbers: Range<usize>,
    /// `None` for a worker that is no gang.
    names: Option<RankNames>,
}

impl OwnRanks {
    pub fn new(gang: Option<Gang>, layout: &Layout) -> Self {
        Self {
            numbers: gang.map_or(0..1, |gang| layout.own_ranks(gang)),
            names: gang.map(|gang| layout.rank_names(gang)),
        }
    }

    /// A heading such as "Rank 1, ", which ends in `separator`. It is empty for a worker that is no
    /// gang.
    pub fn heading(&self, rank: usize, separator: &str) -> String {
        let heading = |names: &RankNames| format!("Rank {}{separator}", names.of(rank));
        self.names.as_ref().map(heading).unwrap_or_default()
    }
}
