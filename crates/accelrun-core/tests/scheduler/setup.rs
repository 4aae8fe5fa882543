//! What a simulated run is made from: a suite, a pool, and the bad luck that it meets.

use std::collections::BTreeSet;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::Pool;
use accelrun_core::model::gang::Gang;
use accelrun_core::model::need::{Count, Need};
use accelrun_core::scheduling::fixtures::Fixture;
use accelrun_core::scheduling::history::{Entry, FixtureEntry};
use accelrun_core::scheduling::plan::{Test, Traits};
use accelrun_core::scheduling::resume::Resumed;
use accelrun_core::scheduling::shapes::Shapes;
use accelrun_core::scheduling::*;

use crate::record::Attempt;

/// One test of a simulated suite.
#[derive(Debug, Clone, Default)]
pub struct Spec {
    pub need: Need,
    pub group: Option<usize>,
    pub history: Option<Entry>,
    /// The test's traits. `guessed` and `is_elastic` are set from the need.
    pub traits: Traits,
    pub gang: Option<Gang>,
    pub failed_from: Option<usize>,
    /// Indices into [`FIXTURE_SECONDS`].
    pub fixtures: BTreeSet<usize>,
}

/// What each shared fixture takes. The history knows every other one.
pub const FIXTURE_SECONDS: [f64; 6] = [0.0, 0.01, 1.0, 5.0, 100.0, 1000.0];

pub fn fixtures() -> Vec<Fixture> {
    let fixture = |(index, seconds): (usize, f64)| Fixture {
        name: (index % 5).to_string(),
        history: index.is_multiple_of(2).then(|| FixtureEntry {
            seconds,
            ..FixtureEntry::default()
        }),
    };
    FIXTURE_SECONDS
        .into_iter()
        .enumerate()
        .map(fixture)
        .collect()
}

/// All that a simulated run is made from.
pub struct Setup<'a> {
    pub pool: Pool,
    pub limits: Limits,
    pub specs: Vec<Spec>,
    pub tests_in_a_file: usize,
    pub cases_of_a_function: usize,
    /// With 0 the world is calm. Any other seed brings refusals, kills and other jobs.
    pub seed: u64,
    pub kills: bool,
    pub interrupts: bool,
    /// Whether some workers turn out to be bad forks.
    pub discards: bool,
    /// Whether workers have exit handlers that remove what the others use.
    pub cleans_up: bool,
    pub is_selection: bool,
    pub recheck: RecheckMode,
    /// What earlier tries have left, given how many tests the pool can run.
    pub resumed: fn(usize) -> Resumed,
    /// The pool indices of the devices that an outsider has filled.
    pub outsiders: Vec<usize>,
    /// Events to send, each once that many attempts have begun.
    pub events: Vec<(usize, Event)>,
    /// How each attempt ends. `None` is a crash.
    pub ending: &'a dyn Fn(&Attempt) -> Option<AttemptEnd>,
    pub can_start: &'a dyn Fn(&Shape) -> bool,
}

impl<'a> Setup<'a> {
    /// A calm world, with five tests in each file.
    pub fn new(
        pool: Pool,
        limits: Limits,
        specs: Vec<Spec>,
        ending: &'a dyn Fn(&Attempt) -> Option<AttemptEnd>,
    ) -> Self {
        Self {
            pool,
            limits,
            specs,
            tests_in_a_file: 5,
            cases_of_a_function: 1,
            seed: 0,
            kills: true,
            interrupts: false,
            discards: false,
            cleans_up: false,
            is_selection: false,
            recheck: RecheckMode::All,
            resumed: |_| Resumed::default(),
            outsiders: Vec::new(),
            events: Vec::new(),
            ending,
            can_start: &|_| true,
        }
    }

    /// The tests whose needs the pool can meet, as the collector would list them.
    pub fn collect(&self) -> (Shapes, PerTest<Test>) {
        let mut shapes = Shapes::new(self.pool.clone());
        let mut tests = PerTest::default();
        for spec in &self.specs {
            if let Ok(shape) = Shape::of(&spec.need, &self.pool) {
                let default = (!spec.need.declares_size()).then_some(self.limits.default_devices);
                tests.push(Test {
                    shape: shapes.intern(Shape {
                        gang: spec.gang,
                        ..shape.for_test(default, &self.pool)
                    }),
                    traits: Traits {
                        guessed: !spec.need.declares_size(),
                        is_elastic: spec.need.devices == Some(Count::All),
                        ..spec.traits
                    },
                    group: spec.group.map(GroupId),
                    file: FileId(tests.len() / self.tests_in_a_file),
                    function: FunctionId(tests.len() / self.cases_of_a_function),
                    fixtures: spec.fixtures.iter().copied().map(FixtureId).collect(),
                    history: spec.history.clone(),
                    failed_from: spec.failed_from.map(|it| TestId(it.min(tests.len()))),
                });
            }
        }
        (shapes, tests)
    }
}
