//! From collected tests to the scheduler's plan: first shapes, groups, expected times.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::fixtures::Fixture;
use super::history::Entry;
use super::ids::{FileId, FixtureId, FunctionId, GroupId, PerTest, TestId};
use super::limits::Limits;
use super::shapes::{ShapeId, Shapes};
use crate::model::need::Isolate;
use crate::model::timeout::Timeout;

/// The least time that a test is expected to take, so that batches of very short tests split
/// evenly.
const MIN_SECONDS: f64 = 0.001;
/// A selection is small if it has at most this many tests, and is not known to take over
/// [`SMALL_SECONDS`].
const SMALL_TESTS: usize = 64;
pub(super) const SMALL_SECONDS: f64 = 5.0;

/// A collected test whose need the pool can meet.
#[derive(Debug, Clone)]
pub struct Test {
    pub shape: ShapeId,
    pub traits: Traits,
    pub group: Option<GroupId>,
    pub file: FileId,
    pub function: FunctionId,
    /// The shared fixtures that the test uses, in the order of their set-ups.
    pub fixtures: Rc<[FixtureId]>,
    pub history: Option<Entry>,
    /// Set if the test failed in the last run: the first test of its file that its worker had run.
    pub failed_from: Option<TestId>,
}

/// How a test is to be run, apart from its lease.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traits {
    /// Whether the test declared no size, or did so only through another project's marker.
    pub guessed: bool,
    /// Whether the collector sees the test skipped with the whole pool in view.
    pub skips_on_pool: bool,
    /// How many reruns a plugin allows the test. accelrun makes them after a crash, which the
    /// plugin cannot.
    pub reruns: u8,
    /// How often the test runs again after a failure, to pass as a flaky test.
    pub retries: u8,
    /// Whether the test's failure leaves the run green: it is quarantined, or its variant is a
    /// probe.
    pub may_fail: bool,
    /// Whether the test is a shell line, and so has a process of its own in any worker.
    pub is_command: bool,
    pub alone: bool,
    pub last: bool,
    pub has_roles: bool,
    pub isolate: Option<Isolate>,
    /// Whether the test accepts the devices that are left, as with `devices="all"` or `optional`.
    pub is_elastic: bool,
    pub timeout: Option<Timeout>,
}

impl Test {
    /// A test that declares no size, and has no history.
    pub fn unmarked(shape: ShapeId, file: FileId, function: FunctionId) -> Self {
        let traits = Traits {
            guessed: true,
            ..Traits::default()
        };
        Self {
            shape,
            traits,
            group: None,
            file,
            function,
            fixtures: Rc::default(),
            history: None,
            failed_from: None,
        }
    }
}

impl Traits {
    /// Whether no other test ever runs in the test's process.
    pub fn stands_alone(self) -> bool {
        self.is_command || self.isolate == Some(Isolate::Test)
    }

    /// Whether the test can run among other tests, whenever those do.
    fn can_run_anywhere(self) -> bool {
        !(self.alone || self.last || self.has_roles || self.stands_alone())
    }
}

/// Tests that run one after another in one worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    pub tests: Vec<TestId>,
    pub shape: ShapeId,
    /// Whether the tests depend on each other, so that they start again together when one is
    /// retried.
    pub is_group: bool,
    /// Whether one of the tests failed in the last run.
    pub goes_first: bool,
}

/// What keeps tests in one process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Bond {
    Group(GroupId),
    File(FileId),
    /// `--stepwise`.
    Suite,
    /// The tests of this shape that led up to this test's failure in the last run.
    Failure(TestId, ShapeId),
}

fn bonds(tests: &PerTest<Test>, limits: &Limits) -> Vec<Option<Bond>> {
    let needs_order = |test: &&Test| test.history.as_ref().is_some_and(|it| it.needs_its_file);
    let ordered: BTreeSet<FileId> = tests
        .values()
        .filter(needs_order)
        .map(|it| it.file)
        .collect();
    // For each file, read from its end: the last failure that is in reach, and how far back it reaches.
    let mut reach: HashMap<FileId, (TestId, TestId)> = HashMap::new();
    let mut bonds = vec![None; tests.len()];
    for id in (0..tests.len()).rev().map(TestId) {
        let test = &tests[id];
        let known = reach.get(&test.file).copied().filter(|it| it.1 <= id);
        let stretch = match (known, test.failed_from) {
            (Some((failed, from)), Some(own)) => Some((failed, from.min(own))),
            (None, Some(own)) => Some((id, own)),
            (known, None) => known,
        };
        reach.extend(stretch.map(|it| (test.file, it)));
        bonds[id.0] = match (test.traits.isolate, test.group) {
            (Some(Isolate::Test), _) => None,
            (Some(Isolate::File), _) => Some(Bond::File(test.file)),
            _ if limits.is_stepwise => Some(Bond::Suite),
            (None, Some(group)) => Some(Bond::Group(group)),
            _ if !test.traits.can_run_anywhere() => None,
            _ if ordered.contains(&test.file) => Some(Bond::File(test.file)),
            _ => stretch.map(|(failed, _)| Bond::Failure(failed, test.shape)),
        };
    }
    bonds
}

/// Whether workers are likely to cost these tests more than they gain.
pub(super) fn is_small(tests: &PerTest<Test>, fixtures: &[Fixture]) -> bool {
    if tests.len() > SMALL_TESTS {
        return false;
    }
    let used: BTreeSet<&FixtureId> = tests.values().flat_map(|it| it.fixtures.iter()).collect();
    let setups = (used.into_iter()).filter_map(|it| fixtures[it.0].history.as_ref()?.seconds());
    let known = tests
        .values()
        .filter_map(|test| test.history.as_ref()?.known_seconds());
    known.chain(setups).sum::<f64>() <= SMALL_SECONDS
}

/// For each fixture: whether all its tests are in one file.
pub(super) fn are_of_one_file(tests: &PerTest<Test>) -> Vec<bool> {
    let mut files: Vec<Option<FileId>> = Vec::new();
    let mut are_of_one = Vec::new();
    for test in tests.values() {
        for &FixtureId(index) in test.fixtures.iter() {
            files.resize(files.len().max(index + 1), None);
            are_of_one.resize(files.len(), true);
            are_of_one[index] &= *files[index].get_or_insert(test.file) == test.file;
        }
    }
    are_of_one
}

/// Joins tests into sequences, in collected order but for those that go first. A group is split
/// only where no single lease could serve it.
pub fn sequences(tests: &PerTest<Test>, limits: &Limits, shapes: &mut Shapes) -> Vec<Sequence> {
    let mut sequences: Vec<Sequence> = Vec::new();
    let mut parts_of_bond: HashMap<Bond, Vec<usize>> = HashMap::new();
    for ((id, test), bond) in tests.iter().zip(bonds(tests, limits)) {
        let shape = match &test.history {
            Some(entry) if test.traits.guessed => shapes.remembered(test.shape, entry),
            _ => test.shape,
        };
        let goes_first = test.failed_from.is_some() && !test.traits.last && !limits.keep_order;
        if let Some(bond) = bond {
            let parts = parts_of_bond.entry(bond).or_default();
            parts.retain(|&part| bond != Bond::Suite || part + 1 == sequences.len());
            let join = |&part: &usize| Some((part, shapes.merged(sequences[part].shape, shape)?));
            if let Some((part, merged)) = parts.iter().find_map(join) {
                sequences[part].tests.push(id);
                sequences[part].shape = merged;
                sequences[part].goes_first |= goes_first;
                continue;
            }
            parts.push(sequences.len());
        }
        sequences.push(Sequence {
            tests: vec![id],
            shape,
            is_group: !matches!(bond, None | Some(Bond::Failure(..))),
            goes_first,
        });
    }
    sequences.sort_by_key(|it| !it.goes_first);
    sequences
}

/// What stays true of each test for the whole run.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Each test's expected duration: from history, or else the mean of the tests that have one.
    seconds: PerTest<f64>,
    files: PerTest<FileId>,
    functions: PerTest<FunctionId>,
    fixtures: PerTest<Rc<[FixtureId]>>,
    /// For each fixture: whether all its tests are in one file.
    are_of_one_file: Vec<bool>,
    /// Each file's tests, in collected order.
    tests_of_file: BTreeMap<FileId, Vec<TestId>>,
    /// Each test's index within its file.
    positions: PerTest<usize>,
    shapes: PerTest<ShapeId>,
    traits: PerTest<Traits>,
    has_history: bool,
}

impl Plan {
    pub fn new(tests: &PerTest<Test>, sequences: &[Sequence]) -> Self {
        let mut traits: PerTest<Traits> = tests.values().map(|test| test.traits).collect();
        // A test may skip or fail because another of its group had too few devices.
        for Sequence { tests, .. } in sequences.iter().filter(|it| it.is_group) {
            let is_guess = tests.iter().any(|&test| traits[test].guessed);
            tests
                .iter()
                .for_each(|&test| traits[test].guessed = is_guess);
        }
        let known = |test: &Test| test.history.as_ref()?.known_seconds();
        let (count, sum) = tests
            .values()
            .filter_map(known)
            .fold((0, 0.0), |(n, sum), s| (n + 1, sum + s));
        let usual = if count > 0 { sum / count as f64 } else { 1.0 };
        let seconds = |test| known(test).unwrap_or(usual).max(MIN_SECONDS);
        let mut tests_of_file: BTreeMap<FileId, Vec<TestId>> = BTreeMap::new();
        let add = |(id, test): (TestId, &Test)| {
            let of_file = tests_of_file.entry(test.file).or_default();
            of_file.push(id);
            of_file.len() - 1
        };
        Self {
            positions: tests.iter().map(add).collect(),
            tests_of_file,
            functions: tests.values().map(|test| test.function).collect(),
            fixtures: tests.values().map(|test| test.fixtures.clone()).collect(),
            are_of_one_file: are_of_one_file(tests),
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

    pub fn function(&self, test: TestId) -> FunctionId {
        self.functions[test]
    }

    pub fn fixtures(&self, test: TestId) -> &[FixtureId] {
        &self.fixtures[test]
    }

    pub fn is_of_one_file(&self, fixture: FixtureId) -> bool {
        self.are_of_one_file[fixture.0]
    }

    pub fn position(&self, test: TestId) -> usize {
        self.positions[test]
    }

    pub fn tests_of_file(&self, test: TestId) -> &[TestId] {
        &self.tests_of_file[&self.files[test]]
    }

    /// The tests of its file and of its `group` that plain pytest runs before `test`.
    pub fn earlier(&self, test: TestId, group: &[TestId]) -> Vec<TestId> {
        let related = self.tests_of_file(test).iter().chain(group).copied();
        Vec::from_iter(BTreeSet::from_iter(related.filter(|&it| it < test)))
    }

    /// The shape that the test declared, whatever history says.
    pub fn shape(&self, test: TestId) -> ShapeId {
        self.shapes[test]
    }

    pub fn traits(&self, test: TestId) -> Traits {
        self.traits[test]
    }

    /// Whether it is useful and harmless to run `other` in the worker of `test`, if the lease
    /// allows that.
    pub fn can_run_with(&self, other: TestId, test: TestId) -> bool {
        let (other, test) = (self.traits[other], self.traits[test]);
        let is_useless = other.skips_on_pool || other.may_fail || test.stands_alone();
        other.can_run_anywhere() && other.isolate == test.isolate && !is_useless
    }

    /// Whether most of the expected times were measured.
    pub fn has_history(&self) -> bool {
        self.has_history
    }
}
