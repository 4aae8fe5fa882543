//! What sets the workers of one queue apart from those of another, and when each has its turn.

use super::ids::TestId;
use super::plan::{Plan, Sequence, Traits};
use super::retries::Retry;
use super::shapes::ShapeId;

/// When a queue may run. No work begins while any work of an earlier turn is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// With one worker, each stretch of first attempts with the same shape has a turn of its own.
    InOrder(usize),
    Any,
    Last,
}

/// The properties that all workers of one queue share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueKind {
    pub shape: ShapeId,
    /// Whether each unit needs a worker that has run nothing else.
    pub fresh: bool,
    /// Whether the queue's worker must be the run's only one.
    pub alone: bool,
    pub turn: Turn,
    /// Whether other tests' verdicts wait for this work, so that other workers end to make room for
    /// it.
    pub has_priority: bool,
}

impl QueueKind {
    /// The kind for workers that start before the suite is known.
    pub fn early(shape: ShapeId, workers: usize) -> Self {
        Self {
            shape,
            fresh: false,
            alone: false,
            has_priority: false,
            turn: if workers == 1 {
                Turn::InOrder(0)
            } else {
                Turn::Any
            },
        }
    }

    /// The kind for each sequence's first attempts.
    pub fn of_sequences(sequences: &[Sequence], plan: &Plan, workers: usize) -> Vec<Self> {
        let mut stretch: Option<(usize, (ShapeId, bool))> = None;
        let kind = |sequence: &Sequence| {
            let has = |key: fn(Traits) -> bool| sequence.tests.iter().any(|&t| key(plan.traits(t)));
            let fresh = has(|traits| traits.isolate.is_some());
            let turn = if has(|traits| traits.last) {
                Turn::Last
            } else if workers == 1 {
                let next = |(number, last)| number + usize::from(last != (sequence.shape, fresh));
                let number = stretch.map_or(0, next);
                stretch = Some((number, (sequence.shape, fresh)));
                Turn::InOrder(number)
            } else {
                Turn::Any
            };
            Self {
                fresh,
                alone: workers > 1 && has(|traits| traits.alone),
                turn,
                ..Self::early(sequence.shape, workers)
            }
        };
        sequences.iter().map(kind).collect()
    }

    /// The kind for a retry. `tests` are all that run for it, and `turn` is the earliest that it
    /// may have.
    pub fn of_retry(
        retry: &Retry,
        tests: impl Iterator<Item = TestId> + Clone,
        turn: Turn,
        plan: &Plan,
    ) -> Self {
        let has = |key: fn(Traits) -> bool| tests.clone().any(|test| key(plan.traits(test)));
        Self {
            shape: retry.shape,
            fresh: retry.fresh || has(|traits| traits.isolate.is_some()),
            alone: retry.alone || has(|traits| traits.alone),
            has_priority: retry.has_priority(),
            turn: if has(|traits| traits.last) {
                Turn::Last
            } else {
                turn
            },
        }
    }
}
