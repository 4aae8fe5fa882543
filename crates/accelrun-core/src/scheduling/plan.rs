//! From collected tests to the jobs that the scheduler places: first shapes, groups, history.

use std::collections::HashMap;

use crate::allocation::allocator::Ask;
use crate::allocation::shape::{Amount, DEFAULT_SHARE_MIB, Shape};
use crate::model::device::Pool;
use crate::scheduling::history::{Entry, Escalation};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(usize);

/// The shapes of one run, each stored once. A suite has many tests and few shapes.
#[derive(Debug)]
pub struct Shapes {
    pool: Pool,
    known: Vec<(Shape, Ask)>,
    ids: HashMap<Shape, ShapeId>,
    derived: HashMap<(ShapeId, Derivation), Option<ShapeId>>,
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
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Takes the same devices again, once more is known of their capabilities.
    pub fn set_pool(&mut self, pool: Pool) {
        self.pool = pool;
    }

    pub fn intern(&mut self, shape: Shape) -> ShapeId {
        *self.ids.entry(shape).or_insert_with_key(|shape| {
            self.known.push((shape.clone(), shape.ask(&self.pool)));
            ShapeId(self.known.len() - 1)
        })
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

    pub fn widened(&mut self, id: ShapeId) -> Option<ShapeId> {
        self.derive(id, Derivation::Widened)
    }

    pub fn whole(&mut self, id: ShapeId) -> ShapeId {
        self.derive(id, Derivation::With(Amount::Whole))
            .unwrap_or(id)
    }

    fn derive(&mut self, id: ShapeId, how: Derivation) -> Option<ShapeId> {
        if let Some(&known) = self.derived.get(&(id, how)) {
            return known;
        }
        let (from, pool) = (self.shape(id), &self.pool);
        let shape = match how {
            Derivation::Widened => from.widened(pool),
            Derivation::With(amount) => Some(from.with_amount(amount, pool)),
            Derivation::Merged(other) => from.merged(self.shape(other), pool),
        };
        let result = shape.map(|shape| self.intern(shape));
        self.derived.insert((id, how), result);
        result
    }

    /// The lease that an unmarked test ended with last time.
    fn remembered(&mut self, mut id: ShapeId, entry: &Entry) -> ShapeId {
        if let Some(peak) = entry.peak_mib
            && self.shape(id).is_share()
        {
            let amount = Amount::Guessed(share_class(peak));
            id = self.derive(id, Derivation::With(amount)).unwrap_or(id);
        }
        if matches!(entry.width, Escalation::Wide | Escalation::Pool) {
            id = self.widened(id).unwrap_or(id);
        }
        if matches!(entry.width, Escalation::Whole | Escalation::Pool) {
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

/// A collected test whose need the pool can meet.
#[derive(Debug, Clone, Copy)]
pub struct Test {
    pub shape: ShapeId,
    /// It did not declare a size.
    pub guessed: bool,
    /// Tests with the same number run in one worker.
    pub group: Option<usize>,
    /// Neighbours with the same number share fixtures and compiled code, and stay together if they can.
    pub family: usize,
    pub history: Option<Entry>,
}

/// Tests that run one after another in one worker: a single test, or a `--dist` group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub tests: Vec<usize>,
    pub shape: ShapeId,
}

/// The jobs, in collected order. A group is split only where no one lease could serve it.
pub fn jobs(tests: &[Test], shapes: &mut Shapes) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    let mut parts_of_group: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, test) in tests.iter().enumerate() {
        let shape = match &test.history {
            Some(entry) if test.guessed => shapes.remembered(test.shape, entry),
            _ => test.shape,
        };
        if let Some(group) = test.group {
            let parts = parts_of_group.entry(group).or_default();
            let joined = parts.iter().find_map(|&part| {
                Some((
                    part,
                    shapes.derive(jobs[part].shape, Derivation::Merged(shape))?,
                ))
            });
            if let Some((part, merged)) = joined {
                jobs[part].tests.push(index);
                jobs[part].shape = merged;
                continue;
            }
            parts.push(jobs.len());
        }
        jobs.push(Job {
            tests: vec![index],
            shape,
        });
    }
    jobs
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
