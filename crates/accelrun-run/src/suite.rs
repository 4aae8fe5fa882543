//! Turns the collector's list into the tests that the scheduler runs, by fitting each to the pool.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use accelrun_core::allocation::fit::{Fit, ImpliedRanks};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::journal::TestName;
use accelrun_core::model::gang::{Gang, Launcher, MAX_RANKS};
use accelrun_core::model::need::{Count, Need};
use accelrun_core::model::timeout::Timeout;
use accelrun_core::report::QUARANTINED;
use accelrun_core::scheduling::deadlines::TimeoutSources;
use accelrun_core::scheduling::fixtures::{Fixture, FixtureKey};
use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::plan::{Test, Traits};
use accelrun_core::scheduling::proofs::Proofs;
use accelrun_core::scheduling::resume::Resumed;
use accelrun_core::scheduling::shapes::{ShapeId, Shapes};
use accelrun_core::scheduling::{
    Collected, FileId, FixtureId, FunctionId, GroupId, PerTest, TestId,
};
use accelrun_core::settings::declare;
use accelrun_core::text::printable;
use accelrun_sys::Error;

use crate::context::{Context, flag};
use crate::gangs;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::{ListedTest, Listing};

/// A test as pytest knows it.
pub struct Item {
    pub id: String,
    /// How many earlier tests have the same id.
    repeat: usize,
    need: usize,
    pub variant: Option<String>,
    pub is_probe: bool,
    pub is_quarantined: bool,
    pub is_isolated: bool,
    pub gang: Option<Gang>,
    /// If the test is a command's: that command's index in the settings.
    pub command: Option<usize>,
    pub file: FileId,
    /// The checksum from [`ListedTest`], if the test's size is a guess or it has ranks.
    pub cases: Option<u32>,
    /// The test's size is a guess, of fewer devices than the pool has.
    pub is_narrow: bool,
    /// From the history: the error for which the test gets more devices than it would otherwise.
    pub narrow_error: Option<Box<str>>,
    /// How the test failed in an earlier try of the job.
    pub earlier_error: Option<Box<str>>,
}

impl Item {
    /// Why a failure of this test does not fail the run. Nothing else decides that.
    pub fn xfail_reason(&self) -> Option<&'static str> {
        let probe = self
            .is_probe
            .then_some("a probe, which does not fail the run");
        self.is_quarantined.then_some(QUARANTINED).or(probe)
    }
}

/// What tests with the same markers, variant and kind have in common.
struct TestPlacement {
    shape: Result<ShapeId, String>,
    gang: Option<Gang>,
    declares_size: bool,
    takes_all: bool,
}

#[derive(Default)]
pub struct Suite {
    /// The tests to run.
    pub items: PerTest<Item>,
    /// Tests that this pool can never run, and why.
    pub unmet: Vec<(Item, String)>,
    needs: Vec<Need>,
    /// For each of `needs`: whether it comes from a marker, the test's own or a rule's.
    is_marked: Vec<bool>,
    fixtures: HashMap<FixtureKey, FixtureId>,
}

impl Suite {
    /// Makes the suite, and the same tests as the scheduler takes them. Adds their variants to
    /// `proofs`.
    pub fn plan(
        listing: Listing,
        context: &Context,
        proofs: &mut Proofs,
        history: &Entries,
        options: &RunOptions,
    ) -> Result<(Self, Collected), Error> {
        let needs = read_needs(&listing, context)?;
        let run_timeout = run_timeout(options, context)?;
        for name in listing.tests.iter().filter_map(|t| t.variant.as_deref()) {
            if proofs.variant(Some(name)).is_none() {
                let variant = context.settings.variant(name).map_err(Error::usage)?;
                proofs.add(name.to_owned(), variant);
            }
        }
        let is_marked = |(markers, it): (&Vec<_>, &Need)| !markers.is_empty() && !it.is_inferred();
        let mut suite = Self {
            is_marked: listing.markers.iter().zip(&needs).map(is_marked).collect(),
            needs,
            ..Self::default()
        };
        let (mut shapes, mut tests) = (Shapes::new(context.pool().clone()), PerTest::default());
        let mut placements = HashMap::new();
        let numbered = |set: &Vec<usize>| set.iter().copied().map(FixtureId).collect();
        let sets: Vec<Rc<[FixtureId]>> = listing.fixtures.sets.iter().map(numbered).collect();
        let (repeats, functions) = (repeats(&listing.tests), functions(&listing.tests));
        for ((listed, repeat), function) in listing.tests.into_iter().zip(repeats).zip(functions) {
            let need = &suite.needs[listed.markers];
            let implied = implied_ranks(&listed, context);
            let key = (
                listed.markers,
                listed.variant.clone(),
                implied,
                listed.command.is_some(),
            );
            let placement = match placements.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let fit = context.fit(need, implied);
                    let fit = fit.map_err(|why| bad_marker(&listed.id, why))?;
                    unknown.insert(place_test(fit, &listed, &mut shapes, proofs, context)?)
                }
            };
            // A command has a process of its own anyway, and shares its file with all the others.
            let isolate = need.isolate.or(options.isolate);
            let isolate = isolate.filter(|_| listed.command.is_none());
            let guessed = !placement.declares_size || need.is_inferred();
            let entry = history.tests.get(&listed.id);
            let is_narrow = |&shape: &ShapeId| {
                guessed && shapes.shape(shape).width() < context.pool().devices.len()
            };
            let is_narrow = placement.shape.as_ref().is_ok_and(is_narrow);
            let item = Item {
                file: FileId(listed.file),
                cases: (guessed || placement.gang.is_some()).then_some(listed.cases),
                narrow_error: (entry.and_then(|it| it.narrow_error.clone())).filter(|_| is_narrow),
                is_narrow,
                earlier_error: None,
                is_isolated: isolate.is_some(),
                is_probe: proofs.is_probe(listed.variant.as_deref()),
                is_quarantined: context.settings.quarantines(&listed.id),
                gang: placement.gang,
                command: listed.command,
                id: listed.id,
                repeat,
                need: listed.markers,
                variant: listed.variant,
            };
            // A plugin would run one rank again by itself, so in a gang its reruns become retries.
            let (reruns, min_retries) = match placement.gang.filter(|_| listed.command.is_none()) {
                Some(_) => (0, listed.reruns),
                None => (listed.reruns, 0),
            };
            let retries = need.retries.unwrap_or(options.retries.max(min_retries));
            match &placement.shape {
                Ok(shape) => {
                    tests.push(Test {
                        shape: *shape,
                        traits: Traits {
                            guessed,
                            may_fail: item.xfail_reason().is_some(),
                            skips_on_pool: listed.is_skipped && item.variant.is_none(),
                            reruns: reruns.try_into().unwrap_or(u8::MAX),
                            retries: retries.try_into().unwrap_or(u8::MAX),
                            is_command: item.command.is_some(),
                            alone: need.is_alone(),
                            last: need.is_last(),
                            has_roles: !need.roles.is_empty(),
                            isolate,
                            is_elastic: need.is_optional() || placement.takes_all,
                            timeout: TimeoutSources {
                                marker: need.timeout,
                                plugin: listed.timeout,
                                run: run_timeout,
                                reruns,
                                fixture_seconds: context.timeouts().start,
                            }
                            .chosen(),
                        },
                        group: listed.group.map(GroupId),
                        file: item.file,
                        function,
                        fixtures: sets.get(listed.fixtures).cloned().unwrap_or_default(),
                        history: entry.cloned(),
                        failed_from: None,
                    });
                    suite.items.push(item);
                }
                Err(reason) => suite.unmet.push((item, reason.clone())),
            }
        }
        suite.find_last_failures(&mut tests);
        let fixture = |key: &FixtureKey| Fixture {
            name: key.name.clone(),
            history: history.fixtures.get(&key.to_string()).cloned(),
        };
        let fixtures = listing.fixtures.keys.iter().map(fixture).collect();
        suite.fixtures = (listing.fixtures.keys.into_iter().zip((0..).map(FixtureId))).collect();
        let collected = Collected {
            tests,
            fixtures,
            shapes,
            failures: listing.errors.len(),
            recheck: options.recheck,
            is_selection: options.launch.selective,
            resumed: Resumed::default(),
            wants_files: !listing.inert.is_empty(),
        };
        Ok((suite, collected))
    }

    /// Resolves each test's `failed_from` from the history. If the test that it names is gone, the
    /// first of the file stands in.
    fn find_last_failures(&self, tests: &mut PerTest<Test>) {
        let failed_from = |test: &Test| test.history.as_ref()?.failed_from.clone();
        let wanted: HashSet<Box<str>> = tests.values().filter_map(failed_from).collect();
        let (mut found, mut starts) = (HashMap::new(), HashMap::new());
        for (id, item) in self.items.iter().filter(|_| !wanted.is_empty()) {
            let start = *starts.entry(item.file).or_insert(id);
            if wanted.contains(item.id.as_str()) {
                found.insert(item.id.as_str(), id);
            }
            let from = |name: Box<str>| found.get(&*name).copied().unwrap_or(start);
            tests[id].failed_from = failed_from(&tests[id]).map(from);
        }
    }

    pub fn id(&self, test: TestId) -> &str {
        &self.items[test].id
    }

    /// Returns `None` for a fixture that no test declares.
    pub fn fixture(&self, key: &FixtureKey) -> Option<FixtureId> {
        self.fixtures.get(key).copied()
    }

    pub fn fixtures(&self) -> impl Iterator<Item = (&FixtureKey, FixtureId)> {
        self.fixtures.iter().map(|(key, &id)| (key, id))
    }

    pub fn name(&self, test: TestId) -> TestName {
        (self.id(test).to_owned(), self.items[test].repeat)
    }

    pub fn has(&self, id: &str) -> bool {
        let unmet = self.unmet.iter().map(|(item, _)| item);
        self.items.values().chain(unmet).any(|item| item.id == id)
    }

    pub fn is_unmarked(&self, test: TestId) -> bool {
        !self.is_marked[self.items[test].need]
    }

    pub fn roles(&self, test: TestId) -> &BTreeMap<String, usize> {
        &self.needs[self.items[test].need].roles
    }
}

/// The timeout of the tests that have none of their own.
pub fn run_timeout(options: &RunOptions, context: &Context) -> Result<Option<Timeout>, Error> {
    let flag = flag("--accel-timeout", options.timeout.as_deref())?;
    Ok(flag.or(context.settings.timeout))
}

/// Whether a need or a variant names a capability. Some of those cost a process to find.
pub fn needs_capabilities(listing: &Listing, context: &Context) -> bool {
    let variants: BTreeSet<&str> = listing
        .tests
        .iter()
        .filter_map(|it| it.variant.as_deref())
        .collect();
    let mut variants = variants
        .into_iter()
        .flat_map(|name| context.settings.variant(name));
    let needs = read_needs(listing, context).unwrap_or_default();
    needs.iter().any(|need| !need.needs.is_empty()) || variants.any(|it| !it.needs().is_empty())
}

/// The ranks that a test gets without an `accel` marker. `--accel-ranks` does not apply to
/// commands.
fn implied_ranks(test: &ListedTest, context: &Context) -> ImpliedRanks {
    let suites = context.ranks.implied;
    match test.mpi_ranks {
        Some(ranks) => ImpliedRanks {
            ranks: Some(ranks.clamp(1, MAX_RANKS)),
            launcher: Launcher::Mpi,
            spans_hosts: false,
        },
        None => ImpliedRanks {
            ranks: suites.ranks.filter(|_| test.command.is_none()),
            ..suites
        },
    }
}

/// Finds the lease that a test needs, or why this pool has none.
fn place_test(
    mut fit: Fit,
    test: &ListedTest,
    shapes: &mut Shapes,
    proofs: &Proofs,
    context: &Context,
) -> Result<TestPlacement, Error> {
    if let Some(variant) = proofs.variant(test.variant.as_deref()) {
        fit.need.needs.extend_from_slice(variant.needs());
    }
    let shape = worker_shape(&fit, test.variant.clone(), test.command.is_some(), context);
    if let Some(gang) = fit.gang.filter(|_| shape.is_ok()) {
        gangs::check_launcher(gang, context.env(), &printable(&test.id))?;
    }
    Ok(TestPlacement {
        shape: shape.map(|shape| shapes.intern(shape)),
        gang: fit.gang,
        declares_size: fit.need.declares_size(),
        takes_all: fit.need.devices == Some(Count::All),
    })
}

/// The shape of a worker that can run a test, or why this pool has none.
pub fn worker_shape(
    fit: &Fit,
    variant: Option<String>,
    is_command: bool,
    context: &Context,
) -> Result<Shape, String> {
    let shape = (fit.shape(context.pool())).map_err(|unmet| context.client.explain(&unmet))?;
    let default = (!fit.need.declares_size()).then_some(context.default_devices);
    Ok(Shape {
        variant,
        // A command's ranks run only its line, so one ordinary worker starts them.
        gang: fit.gang.filter(|_| !is_command),
        ..shape.for_test(default, context.pool())
    })
}

fn bad_marker(test: &str, why: String) -> Error {
    Error::usage(format!("bad accel marker on {test}: {why}"))
}

fn read_needs(listing: &Listing, context: &Context) -> Result<Vec<Need>, Error> {
    let read = |(index, markers): (usize, &Vec<_>)| {
        declare::declared(markers, &context.settings).map_err(|error| {
            let test = listing.tests.iter().find(|test| test.markers == index);
            bad_marker(test.map_or("", |test| &test.id), error)
        })
    };
    listing.markers.iter().enumerate().map(read).collect()
}

/// The id up to its function's name, without the parameters.
pub fn function_of(id: &str) -> &str {
    let path = id.find("::").unwrap_or(0);
    &id[..id[path..].find('[').map_or(id.len(), |at| path + at)]
}

fn functions(tests: &[ListedTest]) -> Vec<FunctionId> {
    let mut known = HashMap::new();
    let mut function = |id| {
        let next = FunctionId(known.len());
        *known.entry(function_of(id)).or_insert(next)
    };
    tests.iter().map(|test| function(&test.id)).collect()
}

fn repeats(tests: &[ListedTest]) -> Vec<usize> {
    let mut seen: HashMap<&str, usize> = HashMap::with_capacity(tests.len());
    let repeat = |id| *seen.entry(id).and_modify(|count| *count += 1).or_default();
    tests.iter().map(|t| t.id.as_str()).map(repeat).collect()
}
