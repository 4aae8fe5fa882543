//! Tests that must run together. A retry waits until its group has run to its end, and then runs
//! all of it again. Meanwhile the others' verdicts wait too, since that run may be the truer one.

use std::collections::BTreeMap;

use super::check::Retry;
use crate::scheduling::ids::TestId;
use crate::scheduling::plan::Sequence;
use crate::scheduling::queues::Step;
use crate::scheduling::verdict::{Reason, Verdict};

/// With the failures that it adds to the run's count.
pub type Counted = (Verdict, usize);

#[derive(Debug)]
pub struct Group {
    tests: Vec<TestId>,
    steps_left: usize,
    retries: Vec<(Retry, TestId)>,
    /// It has had a retry, so what is left of it will run at least once more.
    runs_again: bool,
    held: BTreeMap<TestId, Counted>,
    /// The most devices that each test has had.
    widths: BTreeMap<TestId, usize>,
}

impl Group {
    pub fn add_retry(&mut self, retry: Retry, test: TestId) {
        self.retries.push((retry, test));
        self.runs_again = true;
    }

    /// Gives a verdict back, unless it must wait. A failure never does.
    pub fn settle(&mut self, verdict: Counted, is_green: bool) -> Option<Counted> {
        if !(is_green && self.runs_again && self.steps_left > 0) {
            return Some(verdict);
        }
        self.held.insert(verdict.0.test, verdict);
        None
    }

    /// The verdicts that waited, once it has run for the last time.
    pub fn release_if_done(&mut self) -> Vec<Counted> {
        match self.steps_left {
            0 => self.release().collect(),
            _ => Vec::new(),
        }
    }

    pub fn take_held(&mut self, test: TestId) -> Option<Counted> {
        self.held.remove(&test)
    }

    fn release(&mut self) -> impl Iterator<Item = Counted> + use<> {
        std::mem::take(&mut self.held).into_values()
    }

    /// Notes an attempt, and says whether the test has never had so many devices.
    pub fn is_widest(&mut self, test: TestId, width: usize) -> bool {
        let most = self.widths.entry(test).or_insert(width);
        std::mem::replace(most, width.max(*most)) < width
    }

    /// After the last step: one run of the whole group for each kind of retry.
    pub fn step_ended(&mut self, step: Step) -> Vec<(Retry, Vec<Step>)> {
        self.steps_left -= usize::from(step.is_with_group);
        if self.steps_left > 0 {
            return Vec::new();
        }
        let mut retries = std::mem::take(&mut self.retries);
        retries.sort_unstable();
        let again = |alike: &[(Retry, TestId)]| {
            let retry = alike[0].0.clone();
            let step = |&test: &TestId| match alike.binary_search_by_key(&test, |it| it.1) {
                Ok(_) => Step::new(test, retry.reason),
                Err(_) => Step::new(test, Reason::ForAnother),
            };
            let steps = self.tests.iter().map(step).collect();
            self.steps_left += self.tests.len();
            (retry, steps)
        };
        retries.chunk_by(|a, b| a.0 == b.0).map(again).collect()
    }
}

#[derive(Debug, Default)]
pub struct Groups {
    all: Vec<Group>,
    of_test: BTreeMap<TestId, usize>,
}

impl Groups {
    pub fn new(sequences: &[Sequence]) -> Self {
        let mut groups = Self::default();
        for Sequence { tests, .. } in sequences.iter().filter(|s| s.tests.len() > 1) {
            let place = groups.all.len();
            groups
                .of_test
                .extend(tests.iter().map(|&test| (test, place)));
            groups.all.push(Group {
                tests: tests.clone(),
                steps_left: tests.len(),
                retries: Vec::new(),
                runs_again: false,
                held: BTreeMap::new(),
                widths: BTreeMap::new(),
            });
        }
        groups
    }

    pub fn has(&self, test: TestId) -> bool {
        self.of_test.contains_key(&test)
    }

    pub fn of(&mut self, test: TestId) -> Option<&mut Group> {
        Some(&mut self.all[*self.of_test.get(&test)?])
    }

    pub fn release_all(&mut self) -> impl Iterator<Item = Counted> {
        self.all.iter_mut().flat_map(Group::release)
    }
}
