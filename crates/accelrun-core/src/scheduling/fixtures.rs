//! Shared fixtures: what each costs, and which ones a worker holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;

use super::history::FixtureEntry;
use super::ids::FixtureId;

/// A fixture that takes fewer seconds than this is set up again wherever that is convenient.
pub const COSTLY_SECONDS: f64 = 0.1;

/// What names a shared fixture in every process, and in the history.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct FixtureKey {
    /// The id of the class, module or package that the fixture lasts for. It is empty for the
    /// session.
    pub node: String,
    pub name: String,
    /// The fixture's parameter, and those of the fixtures that it takes. It is empty if there are
    /// none.
    pub parameter: String,
}

impl fmt::Display for FixtureKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.node.is_empty() {
            write!(f, "{}::", self.node)?;
        }
        match self.parameter.is_empty() {
            true => write!(f, "{}", self.name),
            false => write!(f, "{}[{}]", self.name, self.parameter),
        }
    }
}

/// A shared fixture of the collected suite.
#[derive(Debug, Clone, Default)]
pub struct Fixture {
    /// Until the fixture has been timed, it is assumed to cost what others of this name do.
    pub name: String,
    pub history: Option<FixtureEntry>,
}

/// What a worker has done with a shared fixture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FixturePhase {
    Setup,
    /// pytest keeps the error, and raises it for each later test of the fixture.
    FailedSetup,
    Teardown,
}

/// One set-up or teardown of a shared fixture, and how long it took.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FixtureTime {
    /// `None` for a fixture that no test declares, as with `request.getfixturevalue`.
    pub fixture: Option<FixtureId>,
    pub phase: FixturePhase,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Mean {
    seconds: f64,
    setups: u32,
}

impl Mean {
    fn add(&mut self, phase: FixturePhase, seconds: f64) {
        self.seconds += seconds;
        self.setups += u32::from(phase != FixturePhase::Teardown);
    }

    fn get(self) -> Option<f64> {
        (self.setups > 0).then(|| self.seconds / f64::from(self.setups))
    }
}

#[derive(Debug)]
struct Cost {
    seen: Mean,
    remembered: Option<f64>,
    /// An index into [`Costs::by_name`].
    name: usize,
}

/// The seconds that one more set-up of each fixture would take, with its teardown.
#[derive(Debug, Default)]
pub struct Costs {
    each: Vec<Cost>,
    by_name: Vec<Mean>,
}

impl Costs {
    pub fn new(fixtures: &[Fixture]) -> Self {
        let (mut costs, mut names) = (Self::default(), BTreeMap::new());
        for fixture in fixtures {
            let next = names.len();
            let name = *names.entry(&fixture.name).or_insert(next);
            costs.by_name.resize(names.len(), Mean::default());
            let remembered = fixture.history.as_ref().and_then(FixtureEntry::seconds);
            if let Some(seconds) = remembered {
                costs.by_name[name].add(FixturePhase::Setup, seconds);
            }
            costs.each.push(Cost {
                seen: Mean::default(),
                remembered,
                name,
            });
        }
        costs
    }

    pub fn record(&mut self, time: FixtureTime) {
        if let Some(cost) = time.fixture.and_then(|it| self.each.get_mut(it.0)) {
            cost.seen.add(time.phase, time.seconds);
            self.by_name[cost.name].add(time.phase, time.seconds);
        }
    }

    /// A fixture's cost, or `None` if neither it nor another of its name has ever been timed.
    pub fn seconds(&self, fixture: FixtureId) -> Option<f64> {
        let cost = &self.each[fixture.0];
        (cost.seen.get().or(cost.remembered)).or_else(|| self.by_name[cost.name].get())
    }

    pub fn is_costly(&self, fixture: FixtureId) -> bool {
        self.seconds(fixture).is_some_and(|it| it >= COSTLY_SECONDS)
    }
}

/// The shared fixtures of one worker.
#[derive(Debug, Default)]
pub struct HeldFixtures {
    held: BTreeSet<FixtureId>,
    /// The fixtures that the running test has yet to set up, in order.
    pending: Vec<FixtureId>,
    /// The part of the running test's time that has gone to shared fixtures.
    seconds: f64,
    /// The fixtures whose set-up has failed, and whether that was in the worker's first test.
    failed: BTreeMap<FixtureId, bool>,
}

impl HeldFixtures {
    pub fn begin_test(&mut self, fixtures: &[FixtureId]) {
        self.pending.clear();
        let missing = fixtures.iter().filter(|it| !self.held.contains(it));
        self.pending.extend(missing);
        self.seconds = 0.0;
    }

    /// Notes that the running test has reached its teardown.
    pub fn end_setups(&mut self) {
        self.pending.clear();
    }

    pub fn record(&mut self, time: FixtureTime, is_first_test: bool) {
        self.seconds += time.seconds;
        let Some(fixture) = time.fixture else {
            return;
        };
        self.pending.retain(|&it| it != fixture);
        match time.phase {
            FixturePhase::Setup => {
                self.held.insert(fixture);
                self.failed.remove(&fixture);
            }
            FixturePhase::FailedSetup => {
                self.held.insert(fixture);
                self.failed.insert(fixture, is_first_test);
            }
            FixturePhase::Teardown => _ = self.held.remove(&fixture),
        }
    }

    pub fn held(&self) -> &BTreeSet<FixtureId> {
        &self.held
    }

    pub fn pending(&self) -> &[FixtureId] {
        &self.pending
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// The first of `fixtures` whose set-up has failed in this worker, and whether the worker was
    /// fresh then.
    pub fn first_failed(&self, fixtures: &[FixtureId]) -> Option<(FixtureId, bool)> {
        let failed = |&it: &FixtureId| Some((it, *self.failed.get(&it)?));
        fixtures.iter().find_map(failed)
    }
}
