//! The table of a run's shapes, and the larger or smaller shapes that are derived from them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::allocation::allocator::Ask;
use crate::allocation::shape::{Amount, DEFAULT_SHARE_MIB, Shape};
use crate::model::device::Pool;
use crate::model::gang::Gang;
use crate::model::need::Count;
use crate::scheduling::history::Entry;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(usize);

/// The shapes of one run, each stored once. A suite has many tests and few shapes.
#[derive(Debug, Clone)]
pub struct Shapes {
    pool: Pool,
    known: Vec<(Shape, Ask)>,
    ids: HashMap<Shape, ShapeId>,
    derived: HashMap<(ShapeId, Derivation), Option<ShapeId>>,
    /// The pool indices of the devices that no new lease may have. Shapes do not change for that.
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
            withdrawn: BTreeSet::new(),
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn intern(&mut self, shape: Shape) -> ShapeId {
        *self.ids.entry(shape).or_insert_with_key(|shape| {
            self.known.push((shape.clone(), shape.ask(&self.pool)));
            ShapeId(self.known.len() - 1)
        })
    }

    /// Takes over another table's pool and shapes, and returns the map from its ids to this
    /// table's.
    pub fn absorb(&mut self, other: Self) -> impl Fn(ShapeId) -> ShapeId + use<> {
        self.pool = other.pool;
        let shapes = other.known.into_iter().map(|(shape, _)| self.intern(shape));
        let own: Vec<ShapeId> = shapes.collect();
        move |id| own[id.0]
    }

    pub fn unmarked(&mut self, devices: Count, gang: Option<Gang>) -> ShapeId {
        let shape = Shape {
            gang,
            hosts: gang.map_or(1, |gang| gang.hosts),
            ..Shape::unmarked(&self.pool, devices)
        };
        self.intern(shape.normalized(&self.pool))
    }

    pub fn shape(&self, id: ShapeId) -> &Shape {
        &self.known[id.0].0
    }

    pub fn ask(&self, id: ShapeId) -> &Ask {
        &self.known[id.0].1
    }

    /// How many processes a worker of this shape has on this host.
    pub fn processes(&self, id: ShapeId) -> usize {
        self.shape(id).gang.map_or(1, Gang::ranks_per_host)
    }

    /// The shape on all the devices that are left, if those are more than its holder `had`.
    pub fn more_devices(&mut self, id: ShapeId, had: usize) -> Option<ShapeId> {
        let mut wide = self.derive(id, Derivation::Widened)?;
        if self.has_withdrawn(&self.shape(wide).eligible) {
            wide = self.narrowed(wide, &[])?;
        }
        (self.shape(wide).width() > had).then_some(wide)
    }

    pub fn whole(&mut self, id: ShapeId) -> ShapeId {
        self.derive(id, Derivation::With(Amount::Whole))
            .unwrap_or(id)
    }

    /// The next best lease while outsiders use the `busy` devices: shares of the same devices, or
    /// else the other devices, if those are at least `min` or as many as before.
    pub fn without_busy(&mut self, id: ShapeId, busy: &[usize], min: usize) -> Option<ShapeId> {
        let share = self.derive(id, Derivation::With(Amount::Guessed(DEFAULT_SHARE_MIB)));
        if !self.shape(id).is_share() && share != Some(id) {
            return share;
        }
        let (eligible, width) = (&self.shape(id).eligible, self.shape(id).width());
        let is_changed = busy.iter().any(|index| eligible.contains(index));
        let rest = self.restricted(id, |index| !busy.contains(index), true)?;
        (is_changed && self.shape(rest).width() >= min.min(width)).then_some(rest)
    }

    pub fn withdrawn(&self) -> &BTreeSet<usize> {
        &self.withdrawn
    }

    pub fn withdraw(&mut self, index: usize) {
        self.withdrawn.insert(index);
    }

    pub fn devices_left(&self) -> usize {
        self.pool.devices.len() - self.withdrawn.len()
    }

    pub fn has_withdrawn(&self, devices: &[usize]) -> bool {
        devices.iter().any(|index| self.withdrawn.contains(index))
    }

    /// Whether only withdrawals keep a test from the number of devices that it `wants`, when it
    /// `had` all that are left.
    pub fn has_lost(&self, wants: usize, had: usize) -> bool {
        had == self.devices_left() && (had + 1..=self.pool.devices.len()).contains(&wants)
    }

    /// Whether the devices that are left can make a lease of this shape.
    pub fn fits(&self, id: ShapeId) -> bool {
        !self.has_withdrawn(&self.shape(id).eligible)
            || self.ask_without_withdrawn(id).is_possible()
    }

    pub fn ask_without_withdrawn(&self, id: ShapeId) -> Ask {
        let mut ask = self.ask(id).clone();
        for &index in &self.withdrawn {
            (ask.candidates).retain(|it| it.claim.device != self.pool.devices[index].id);
        }
        ask
    }

    /// The shape on as many devices, none of which is in `indices`.
    pub fn without(&mut self, id: ShapeId, indices: &[usize]) -> Option<ShapeId> {
        self.restricted(id, |index| !indices.contains(index), false)
    }

    /// As [`Self::without`], but with fewer devices if no more can be had.
    pub fn narrowed(&mut self, id: ShapeId, indices: &[usize]) -> Option<ShapeId> {
        self.restricted(id, |index| !indices.contains(index), true)
    }

    /// The shape on exactly these devices, with the same first one. `None` if one of them is
    /// withdrawn.
    pub fn pinned(&mut self, id: ShapeId, devices: &[usize]) -> Option<ShapeId> {
        let mut shape = self.shape(id).clone();
        if shape.width() != devices.len() {
            shape.groups = vec![devices.len()];
        }
        shape.eligible = Vec::from_iter(BTreeSet::from_iter(devices.iter().copied()));
        (shape.firsts, shape.is_elastic) = (devices.iter().take(1).copied().collect(), false);
        self.if_possible(shape)
            .filter(|_| !self.has_withdrawn(devices))
    }

    /// The shape with as free a choice of devices as `own` has.
    pub fn unpinned(&mut self, id: ShapeId, own: ShapeId) -> ShapeId {
        let Shape {
            eligible, firsts, ..
        } = self.shape(own).clone();
        let shape = Shape {
            eligible,
            firsts,
            ..self.shape(id).clone()
        };
        self.if_possible(shape).unwrap_or(id)
    }

    /// The shape with `first` as its first device, if that is possible.
    pub fn starting_at(&mut self, id: ShapeId, first: Option<usize>) -> ShapeId {
        let firsts = first.into_iter().collect();
        let shape = Shape {
            firsts,
            ..self.shape(id).clone()
        };
        self.if_possible(shape).unwrap_or(id)
    }

    /// For a holder that had these `devices`: a lease without the first of them, or else one in
    /// which that does not come first.
    pub fn with_another_first(&mut self, id: ShapeId, devices: &[usize]) -> Option<ShapeId> {
        let first = devices.get(..1)?;
        self.without(id, first).or_else(|| {
            let mut shape = self.shape(id).clone();
            shape.firsts.retain(|index| index != &first[0]);
            if shape.firsts.is_empty() {
                shape.firsts = devices[1..].to_vec();
            }
            let can_rotate = self.pool.can_rotate() && devices.len() > 1;
            self.if_possible(shape).filter(|_| can_rotate)
        })
    }

    /// A lease of as many devices that also serves a test of the `other` shape. An unmarked test
    /// takes as many as there are.
    pub fn also_serving(&mut self, id: ShapeId, mut other: ShapeId) -> Option<ShapeId> {
        let width = self.shape(id).width();
        if self.shape(other).is_elastic && (1..self.shape(other).width()).contains(&width) {
            let groups = vec![width];
            other = self.if_possible(Shape {
                groups,
                ..self.shape(other).clone()
            })?;
        }
        let both = self.merged(id, other)?;
        let is_elastic = self.shape(id).is_elastic;
        let both = Shape {
            is_elastic,
            ..self.shape(both).clone()
        };
        (both.width() == width).then(|| self.intern(both))
    }

    fn if_possible(&mut self, shape: Shape) -> Option<ShapeId> {
        let id = self.intern(shape.normalized(&self.pool));
        self.ask(id).is_possible().then_some(id)
    }

    fn restricted(
        &mut self,
        id: ShapeId,
        is_kept: impl Fn(&usize) -> bool,
        may_narrow: bool,
    ) -> Option<ShapeId> {
        let mut rest = self.shape(id).clone();
        (rest.eligible).retain(|index| is_kept(index) && !self.withdrawn.contains(index));
        rest.firsts.retain(|index| rest.eligible.contains(index));
        while !rest.ask(&self.pool).is_possible() {
            let fewer = rest.eligible.len().min(rest.width() - 1);
            rest.groups = (may_narrow && fewer > 0).then(|| vec![fewer])?;
        }
        Some(self.intern(rest))
    }

    /// Maps each shape to the one whose workers run it. Each size needs workers of its own, so a
    /// declared size is rounded up to the largest other that is at most a quarter more.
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
            let larger = largest.entry(rest).or_insert((mib, id));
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
            Derivation::Widened => (!from.is_for_children).then(|| from.widened(pool)),
            Derivation::With(amount) => Some(from.with_amount(amount, pool)),
            Derivation::Merged(other) => from.merged(self.shape(other), pool),
        };
        let result = shape.map(|shape| self.intern(shape));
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
            id = self.more_devices(id, self.shape(id).width()).unwrap_or(id);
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
