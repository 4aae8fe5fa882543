//! What sets the workers of one queue apart from those of another, and when each has its turn.

use super::ids::TestId;
use super::plan::{Plan, Sequence, Traits};
use super::retries::Retry;
use super::shapes::{Numbering, ShapeId};
use super::verdict::Reason;

/// No work begins while any of an earlier turn is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// With one worker, each stretch of first attempts with the same shape has a turn of its own.
    InOrder(usize),
    Any,
    Last,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    pub shape: ShapeId,
    /// Each unit needs a worker that has run nothing else.
    pub fresh: bool,
    /// Its workers only check failures, so no other test's set-up or damage can sway a check.
    pub checks: bool,
    /// Its one worker is the only one of the run.
    pub alone: bool,
    pub turn: Turn,
    /// The order of its devices, where that matters.
    pub numbering: Option<Numbering>,
    /// A device is kept out of use until its work is done, so other workers make way.
    pub is_prompt: bool,
}

impl Kind {
    /// For workers that start before the suite is known.
    pub fn early(shape: ShapeId, workers: usize) -> Self {
        Self {
            shape,
            fresh: false,
            checks: false,
            alone: false,
            numbering: None,
            is_prompt: false,
            turn: if workers == 1 {
                Turn::InOrder(0)
            } else {
                Turn::Any
            },
        }
    }

    /// For each sequence's first attempts.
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

    /// For a retry, with all the `tests` that run for it.
    pub fn of_retry(
        retry: &Retry,
        tests: impl Iterator<Item = TestId> + Clone,
        plan: &Plan,
    ) -> Self {
        let has = |key: fn(Traits) -> bool| tests.clone().any(|test| key(plan.traits(test)));
        Self {
            shape: retry.shape,
            fresh: retry.fresh || has(|traits| traits.isolate.is_some()),
            checks: matches!(
                retry.reason,
                Reason::WholePool | Reason::AsAtFirst | Reason::OtherDevice
            ),
            alone: retry.alone || has(|traits| traits.alone),
            numbering: retry.numbering,
            is_prompt: retry.is_prompt,
            turn: if has(|traits| traits.last) {
                Turn::Last
            } else {
                Turn::Any
            },
        }
    }
}
