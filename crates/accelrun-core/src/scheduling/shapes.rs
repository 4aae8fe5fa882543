//! The shapes of one run, and the larger ones that follow from each.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::allocation::allocator::Ask;
use crate::allocation::shape::{Amount, DEFAULT_SHARE_MIB, Shape};
use crate::model::device::Pool;
use crate::model::gang::Gang;
use crate::scheduling::history::Entry;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(usize);

/// An order in which a worker is to number its devices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Numbering(usize);

/// The shapes of one run, each stored once. A suite has many tests and few shapes. One that is a
/// gang's stays that gang's in all that is derived from it.
#[derive(Debug, Clone)]
pub struct Shapes {
    pool: Pool,
    known: Vec<(Shape, Ask, Option<Gang>)>,
    ids: HashMap<(Shape, Option<Gang>), ShapeId>,
    derived: HashMap<(ShapeId, Derivation), Option<ShapeId>>,
    numberings: Vec<Vec<usize>>,
    /// The places of the devices that no new lease may have. Shapes do not change for that.
    withdrawn: BTreeSet<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Derivation {
    Widened,
    With(Amount),
    Merged(ShapeId),
}

impl Shapes {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool,
            known: Vec::new(),
            ids: HashMap::new(),
            derived: HashMap::new(),
            numberings: Vec::new(),
            withdrawn: BTreeSet::new(),
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn intern(&mut self, shape: Shape) -> ShapeId {
        self.intern_for(shape, None)
    }

    pub fn intern_for(&mut self, shape: Shape, gang: Option<Gang>) -> ShapeId {
        *self
            .ids
            .entry((shape, gang))
            .or_insert_with_key(|(shape, _)| {
                self.known
                    .push((shape.clone(), shape.ask(&self.pool), gang));
                ShapeId(self.known.len() - 1)
            })
    }

    /// Takes another table's pool and shapes, and gives the ids that those have here.
    pub fn absorb(&mut self, other: Self) -> impl Fn(ShapeId) -> ShapeId + use<> {
        self.pool = other.pool;
        let shapes = other
            .known
            .into_iter()
            .map(|(shape, _, gang)| self.intern_for(shape, gang));
        let own: Vec<ShapeId> = shapes.collect();
        move |id| own[id.0]
    }

    pub fn unmarked(&mut self) -> ShapeId {
        self.intern(Shape::unmarked(&self.pool))
    }

    pub fn shape(&self, id: ShapeId) -> &Shape {
        &self.known[id.0].0
    }

    pub fn ask(&self, id: ShapeId) -> &Ask {
        &self.known[id.0].1
    }

    pub fn gang(&self, id: ShapeId) -> Option<Gang> {
        self.known[id.0].2
    }

    /// How many processes one of its workers is.
    pub fn processes(&self, id: ShapeId) -> usize {
        self.gang(id).map_or(1, |gang| gang.ranks)
    }

    pub fn widened(&mut self, id: ShapeId) -> Option<ShapeId> {
        self.derive(id, Derivation::Widened)
    }

    pub fn whole(&mut self, id: ShapeId) -> ShapeId {
        self.derive(id, Derivation::With(Amount::Whole))
            .unwrap_or(id)
    }

    /// As many devices as one process can have, whole.
    pub fn whole_pool(&mut self, id: ShapeId) -> ShapeId {
        let wide = self.widened(id).unwrap_or(id);
        self.whole(wide)
    }

    /// The next best lease while other programs use the `busy` devices: shares of the same ones,
    /// or else the rest, if those are at least `least` or as many as before.
    pub fn despite(&mut self, id: ShapeId, busy: &[usize], least: usize) -> Option<ShapeId> {
        let share = self.derive(id, Derivation::With(Amount::Guessed(DEFAULT_SHARE_MIB)));
        if !self.shape(id).is_share() && share != Some(id) {
            return share;
        }
        let (eligible, width) = (&self.shape(id).eligible, self.shape(id).width());
        let is_changed = busy.iter().any(|place| eligible.contains(place));
        let rest = self.restricted(id, |place| !busy.contains(place), true)?;
        (is_changed && self.shape(rest).width() >= least.min(width)).then_some(rest)
    }

    pub fn withdrawn(&self) -> &BTreeSet<usize> {
        &self.withdrawn
    }

    pub fn withdraw(&mut self, place: usize) {
        self.withdrawn.insert(place);
    }

    pub fn devices_left(&self) -> usize {
        self.pool.devices.len() - self.withdrawn.len()
    }

    pub fn has_withdrawn(&self, devices: &[usize]) -> bool {
        devices.iter().any(|place| self.withdrawn.contains(place))
    }

    /// Whether the devices that are left can make its lease.
    pub fn fits(&mut self, id: ShapeId) -> bool {
        !self.has_withdrawn(&self.shape(id).eligible) || self.without(id, &[]).is_some()
    }

    /// As many devices, and none of these.
    pub fn without(&mut self, id: ShapeId, places: &[usize]) -> Option<ShapeId> {
        self.restricted(id, |place| !places.contains(place), false)
    }

    /// The same, or else as many as can be had.
    pub fn narrowed(&mut self, id: ShapeId, places: &[usize]) -> Option<ShapeId> {
        self.restricted(id, |place| !places.contains(place), true)
    }

    /// Any so many of the devices that it may have.
    pub fn with_width(&mut self, id: ShapeId, width: usize) -> ShapeId {
        let shape = Shape {
            groups: vec![width],
            ..self.shape(id).clone()
        };
        self.intern_for(shape, self.gang(id))
    }

    /// As many devices, chosen from these.
    pub fn among(&mut self, id: ShapeId, mut places: Vec<usize>) -> ShapeId {
        places.sort_unstable();
        let shape = Shape {
            eligible: places,
            ..self.shape(id).clone()
        };
        self.intern_for(shape, self.gang(id))
    }

    /// Just these devices.
    pub fn pinned(&mut self, id: ShapeId, places: Vec<usize>) -> Option<ShapeId> {
        let pinned = self.among(id, places);
        self.without(pinned, &[])
    }

    pub fn numbering(&mut self, places: &[usize]) -> Numbering {
        let known = self.numberings.iter().position(|it| it == places);
        Numbering(known.unwrap_or_else(|| {
            self.numberings.push(places.to_vec());
            self.numberings.len() - 1
        }))
    }

    /// Puts a worker's devices in order. Without a `numbering`, its `slot` says which comes first.
    pub fn numbered(
        &self,
        places: Vec<usize>,
        numbering: Option<Numbering>,
        slot: usize,
    ) -> Vec<usize> {
        let mut places = self.pool.arrange(places, slot);
        if let Some(Numbering(id)) = numbering.filter(|_| self.pool.vendor.honours_order()) {
            places.sort_by_key(|place| self.numberings[id].iter().position(|it| it == place));
        }
        places
    }

    fn restricted(
        &mut self,
        id: ShapeId,
        is_kept: impl Fn(&usize) -> bool,
        may_narrow: bool,
    ) -> Option<ShapeId> {
        let mut rest = self.shape(id).clone();
        (rest.eligible).retain(|place| is_kept(place) && !self.withdrawn.contains(place));
        while !rest.ask(&self.pool).is_possible() {
            let fewer = rest.eligible.len().min(rest.width() - 1);
            rest.groups = (may_narrow && fewer > 0).then(|| vec![fewer])?;
        }
        Some(self.intern_for(rest, self.gang(id)))
    }

    /// Gives each shape the one whose workers run it. Each size needs workers of its own, so a
    /// declared one takes the largest that is at most a quarter more.
    pub fn rounded_up(&self) -> impl Fn(ShapeId) -> ShapeId + use<> {
        let declared = |id| match self.shape(id).amount {
            Amount::Declared(mib) => Some((Reverse(mib), id)),
            _ => None,
        };
        let mut served_by: Vec<ShapeId> = (0..self.known.len()).map(ShapeId).collect();
        let mut sizes: Vec<_> = served_by.iter().copied().filter_map(declared).collect();
        sizes.sort_unstable();
        let mut largest: HashMap<_, (u64, ShapeId)> = HashMap::new();
        for (Reverse(mib), id) in sizes {
            let rest = Shape {
                amount: Amount::Whole,
                ..self.shape(id).clone()
            };
            let larger = largest.entry((rest, self.gang(id))).or_insert((mib, id));
            if larger.0 > mib + mib / 4 {
                *larger = (mib, id);
            }
            served_by[id.0] = larger.1;
        }
        move |id| served_by[id.0]
    }

    /// One lease that serves the tests of both shapes, if there is one.
    pub fn merged(&mut self, id: ShapeId, other: ShapeId) -> Option<ShapeId> {
        self.derive(id, Derivation::Merged(other))
    }

    fn derive(&mut self, id: ShapeId, how: Derivation) -> Option<ShapeId> {
        if let Some(&known) = self.derived.get(&(id, how)) {
            return known;
        }
        let (from, pool) = (self.shape(id), &self.pool);
        let shape = match how {
            Derivation::Widened => from.widened(pool),
            Derivation::With(amount) => Some(from.with_amount(amount, pool)),
            Derivation::Merged(other) if self.gang(other) != self.gang(id) => None,
            Derivation::Merged(other) => from.merged(self.shape(other), pool),
        };
        let result = shape.map(|shape| self.intern_for(shape, self.gang(id)));
        self.derived.insert((id, how), result);
        result
    }

    /// The lease that an unmarked test ended with last time.
    pub fn remembered(&mut self, mut id: ShapeId, entry: &Entry) -> ShapeId {
        if let Some(peak) = entry.peak_mib
            && matches!(self.shape(id).amount, Amount::Guessed(_))
        {
            let amount = Amount::Guessed(share_class(peak));
            id = self.derive(id, Derivation::With(amount)).unwrap_or(id);
        }
        if entry.width.has_every_device() {
            id = self.widened(id).unwrap_or(id);
        }
        if entry.width.has_whole_devices() {
            id = self.whole(id);
        }
        id
    }
}

/// Rounds a peak up to 2, 3, 4, 6, 8, 12, ... GiB, since each size needs workers of its own.
fn share_class(peak_mib: u64) -> u64 {
    let power = peak_mib
        .clamp(DEFAULT_SHARE_MIB, crate::model::size::MAX_MIB)
        .next_power_of_two();
    if power > DEFAULT_SHARE_MIB && peak_mib <= power / 4 * 3 {
        power / 4 * 3
    } else {
        power
    }
}

#[cfg(test)]
mod tests {
    use super::share_class;

    #[test]
    fn a_share_covers_the_peak_in_few_sizes() {
        let classes = [0, 2048, 2049, 3073, 5000, 9000, 13000].map(share_class);
        assert_eq!(classes, [2048, 2048, 3072, 4096, 6144, 12288, 16384]);
    }
}
