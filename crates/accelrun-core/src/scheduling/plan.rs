//! From collected tests to what the scheduler places: first shapes, groups, expected times.

use std::collections::HashMap;

use super::history::Entry;
use super::ids::{FileId, GroupId, PerTest, TestId};
use super::shapes::{ShapeId, Shapes};
use crate::model::need::Isolate;
use crate::model::timeout::Timeout;

/// Every test takes some time, which also makes batches split evenly among very short ones.
const LEAST_SECONDS: f64 = 0.001;
/// A selection is small if it has no more tests than this, and is not known to take longer.
const SMALL_TESTS: usize = 64;
pub(super) const SMALL_SECONDS: f64 = 5.0;

/// A collected test whose need the pool can meet.
#[derive(Debug, Clone, Copy)]
pub struct Test {
    pub shape: ShapeId,
    pub traits: Traits,
    pub group: Option<GroupId>,
    pub file: FileId,
    pub history: Option<Entry>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traits {
    /// It did not declare a size, or only through another project's marker.
    pub guessed: bool,
    /// The collector can see that it is skipped with the whole pool in view.
    pub skips_on_pool: bool,
    /// How often a plugin lets it run again, which the plugin cannot do after a crash.
    pub reruns: u8,
    /// How often it runs again after a failure, to pass as a flaky test.
    pub retries: u8,
    /// It is a shell line, so it has a process of its own in any worker.
    pub is_command: bool,
    pub alone: bool,
    pub last: bool,
    pub has_roles: bool,
    pub isolate: Option<Isolate>,
    /// It can do with the devices that are left, as with `devices="all"` or `optional`.
    pub is_elastic: bool,
    pub timeout: Option<Timeout>,
}

impl Traits {
    pub fn has_own_process(self) -> bool {
        self.is_command || self.isolate.is_some()
    }

    pub fn guessed(guessed: bool) -> Self {
        Self {
            guessed,
            ..Self::default()
        }
    }
}

/// Tests that run one after another in one worker: a single test, or a group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    pub tests: Vec<TestId>,
    pub shape: ShapeId,
}

/// What keeps tests in one process.
#[derive(PartialEq, Eq, Hash)]
enum Bond {
    Group(GroupId),
    File(FileId),
}

impl Test {
    fn bond(&self) -> Option<Bond> {
        match self.traits.isolate {
            Some(Isolate::Test) => None,
            Some(Isolate::File) => Some(Bond::File(self.file)),
            None => self.group.map(Bond::Group),
        }
    }
}

/// Whether workers are likely to cost these tests more than they gain.
pub(super) fn is_small(tests: &PerTest<Test>) -> bool {
    let known = tests
        .values()
        .filter_map(|test| Some(test.history?.seconds));
    tests.len() <= SMALL_TESTS && known.sum::<f64>() <= SMALL_SECONDS
}

/// The sequences, in collected order. A group is split only where no one lease could serve it.
pub fn sequences(tests: &PerTest<Test>, shapes: &mut Shapes) -> Vec<Sequence> {
    let mut sequences: Vec<Sequence> = Vec::new();
    let mut parts_of_group: HashMap<Bond, Vec<usize>> = HashMap::new();
    for (id, test) in tests.iter() {
        let shape = match &test.history {
            Some(entry) if test.traits.guessed => shapes.remembered(test.shape, entry),
            _ => test.shape,
        };
        if let Some(group) = test.bond() {
            let parts = parts_of_group.entry(group).or_default();
            let join = |&part: &usize| Some((part, shapes.merged(sequences[part].shape, shape)?));
            if let Some((part, merged)) = parts.iter().find_map(join) {
                sequences[part].tests.push(id);
                sequences[part].shape = merged;
                continue;
            }
            parts.push(sequences.len());
        }
        sequences.push(Sequence {
            tests: vec![id],
            shape,
        });
    }
    sequences
}

/// What stays true of each test for the whole run.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// From history, or else the mean of the tests that have one.
    seconds: PerTest<f64>,
    files: PerTest<FileId>,
    shapes: PerTest<ShapeId>,
    traits: PerTest<Traits>,
    has_history: bool,
}

impl Plan {
    pub fn new(tests: &PerTest<Test>, sequences: &[Sequence]) -> Self {
        let mut traits: PerTest<Traits> = tests.values().map(|test| test.traits).collect();
        // A test may skip or fail because another of its group had too few devices.
        for Sequence { tests, .. } in sequences {
            let is_guess = tests.iter().any(|&test| traits[test].guessed);
            tests
                .iter()
                .for_each(|&test| traits[test].guessed = is_guess);
        }
        let known = |test: &Test| Some(test.history?.seconds).filter(|s| (0.0..1e7).contains(s));
        let (count, sum) = tests
            .values()
            .filter_map(known)
            .fold((0, 0.0), |(n, sum), s| (n + 1, sum + s));
        let usual = if count > 0 { sum / count as f64 } else { 1.0 };
        let seconds = |test| known(test).unwrap_or(usual).max(LEAST_SECONDS);
        Self {
            seconds: tests.values().map(seconds).collect(),
            files: tests.values().map(|test| test.file).collect(),
            shapes: tests.values().map(|test| test.shape).collect(),
            traits,
            has_history: 2 * count > tests.len(),
        }
    }

    pub fn seconds(&self, test: TestId) -> f64 {
        self.seconds[test]
    }

    pub fn file(&self, test: TestId) -> FileId {
        self.files[test]
    }

    /// As it was declared, whatever history says.
    pub fn shape(&self, test: TestId) -> ShapeId {
        self.shapes[test]
    }

    pub fn traits(&self, test: TestId) -> Traits {
        self.traits[test]
    }

    /// Whether it may run ahead of any other test whose lease is large enough.
    pub fn can_run_anywhere(&self, test: TestId) -> bool {
        let traits = self.traits[test];
        !(traits.alone || traits.last || traits.has_roles || traits.has_own_process())
    }

    /// Whether most of the expected times were measured.
    pub fn has_history(&self) -> bool {
        self.has_history
    }
}
