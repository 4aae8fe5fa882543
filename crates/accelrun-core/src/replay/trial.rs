//! A *trial* is one run of a recorded test, in a fresh process, under given conditions.

use std::sync::LazyLock;

use regex::Regex;

use super::recording::Recording;
use crate::allocation::shape::{Amount, DEFAULT_SHARE_MIB, Shape};
use crate::model::device::Pool;
use crate::model::need::Count;
use crate::report::Conditions;

#[derive(Debug, Clone, PartialEq)]
pub struct Trial {
    /// The pool indices of the devices, in the order in which the test numbers them.
    pub devices: Vec<usize>,
    pub conditions: Conditions,
    /// The ids of the tests that run before the recorded test in its process.
    pub earlier: Vec<String>,
    /// The index of the recording's neighbour that runs beside the test.
    pub neighbour: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TrialOutcome {
    Passed,
    /// The test failed, and this is the last line of its error.
    Failed(String),
    /// Why the test has neither passed nor failed.
    NotRun(String),
}

impl Trial {
    /// The trial that is as near to the recording as `pool` allows, but with no fork and no
    /// neighbours.
    pub fn as_it_ran(recording: &Recording, pool: &Pool) -> Self {
        let max = Shape::unmarked(pool, Count::Exactly(recording.worker.devices.len())).width();
        let mut trial = Self {
            devices: recording.own_devices(pool).unwrap_or((0..max).collect()),
            conditions: recording.worker.conditions.clone(),
            earlier: recording.worker.tests.clone(),
            neighbour: None,
        };
        trial.conditions.forked = false;
        if trial.shape(pool).is_none() {
            (trial.conditions.shared, trial.conditions.memory_mib) = (true, None);
        }
        trial
    }

    /// The lease of exactly the trial's devices, if the pool can give that.
    pub fn shape(&self, pool: &Pool) -> Option<Shape> {
        let mut eligible = self.devices.clone();
        eligible.sort_unstable();
        let shape = Shape {
            eligible,
            firsts: Vec::from_iter(self.devices.first().copied().filter(|_| pool.can_rotate())),
            ..self.shape_anywhere(pool)
        };
        Some(shape.normalized(pool)).filter(|it| it.ask(pool).is_possible())
    }

    /// The trial's lease, on whichever devices are free.
    pub fn shape_anywhere(&self, pool: &Pool) -> Shape {
        let shape = Shape {
            groups: vec![self.devices.len()],
            amount: match (self.conditions.memory_mib, self.conditions.shared) {
                (Some(mib), _) => Amount::Declared(mib),
                (None, true) => Amount::Guessed(DEFAULT_SHARE_MIB),
                (None, false) => Amount::Whole,
            },
            gang: self.conditions.gang,
            hosts: self.conditions.host_count(),
            ..Shape::one_share(pool)
        };
        shape.normalized(pool)
    }
}

impl TrialOutcome {
    /// Whether the trial failed with the same class of exception as `error`. Crashes and hangs have
    /// no class.
    pub fn is_like(&self, error: &str) -> bool {
        static CLASS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:rank [0-9]+: )?([A-Za-z0-9_.]+)(?::|$)").expect("a valid pattern")
        });
        let class = |text| {
            CLASS
                .captures(text)
                .and_then(|it| it.get(1))
                .map(|it| it.as_str())
        };
        matches!(self, Self::Failed(own) if class(own) == class(error))
    }
}
