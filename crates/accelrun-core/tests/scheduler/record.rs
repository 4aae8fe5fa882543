//! The record of a simulated run, which the tests make their assertions on.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduling::{AttemptEnd, AttemptId, Evidence, Reason, Verdict};

/// An attempt, and the conditions in which it runs.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub test: usize,
    pub shape: Shape,
    /// The pool indices of the devices, in the order in which the test numbers them.
    pub devices: Vec<usize>,
    /// The tests that the worker has run before.
    pub before: Vec<usize>,
    /// How often the test has run.
    pub tries: usize,
    pub reason: Reason,
    /// How many workers there were as the attempt began.
    pub workers: usize,
    /// What the attempt reported, unless it crashed or was cut short.
    pub ending: Option<AttemptEnd>,
}

/// The record of a simulated run.
#[derive(Default)]
pub struct Run {
    pub tests: usize,
    pub devices: usize,
    pub verdicts: BTreeMap<usize, Verdict>,
    pub reused: BTreeSet<usize>,
    pub attempts: Vec<Attempt>,
    pub not_started: BTreeSet<usize>,
    pub starts: usize,
    pub adoptions: usize,
    pub discards: usize,
    /// How many exit handlers ran while tests were still to come.
    pub early_clean_ups: usize,
    pub late_failures: BTreeSet<usize>,
    pub stopped: bool,
    pub interrupted: bool,
    /// The test whose `pytest.exit` stands.
    pub exit: Option<usize>,
    /// The attempts that were green.
    pub green: BTreeSet<AttemptId>,
    /// The tests whose failures were announced ahead of their verdicts.
    pub held: BTreeSet<usize>,
    /// The number of failures in the attempts that became verdicts.
    pub failures: usize,
    pub withdrawn: BTreeMap<usize, Evidence>,
    pub too_few_devices: BTreeSet<usize>,
}

impl Run {
    pub fn leases(&self, test: usize) -> Vec<String> {
        let own = self.attempts.iter().filter(|attempt| attempt.test == test);
        own.map(|attempt| attempt.shape.to_string()).collect()
    }

    pub fn reasons(&self, test: usize) -> Vec<Reason> {
        let own = self.attempts.iter().filter(|attempt| attempt.test == test);
        own.map(|attempt| attempt.reason).collect()
    }

    pub fn is_green(&self, test: usize) -> bool {
        self.reused.contains(&test) || self.green.contains(&self.verdicts[&test].attempt)
    }

    /// The tests that make the run fail.
    pub fn red(&self) -> Vec<usize> {
        let has_failed = |test: &usize| {
            self.too_few_devices.contains(test)
                || self.late_failures.contains(test)
                || !self.is_green(*test)
        };
        (0..self.tests).filter(has_failed).collect()
    }

    pub fn order(&self) -> Vec<usize> {
        self.attempts.iter().map(|attempt| attempt.test).collect()
    }
}
