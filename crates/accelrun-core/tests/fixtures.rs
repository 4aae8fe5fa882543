//! Suites with costly shared fixtures, replayed through the scheduler and split into shards.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::need::Count;
use accelrun_core::scheduling::fixtures::{Fixture, FixtureKey};
use accelrun_core::scheduling::history::{Entry, FixtureEntry, History};
use accelrun_core::scheduling::plan::Test;
use accelrun_core::scheduling::shapes::Shapes;
use accelrun_core::scheduling::simulate::{Simulation, simulate};
use accelrun_core::scheduling::{
    AttemptOutcome, FileId, FixtureId, FunctionId, Limits, TestId, shard,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;

use crate::common::{pool, seeded};

const WORKERS: usize = 4;
const START_SECONDS: f64 = 0.2;

/// Tests of one file that follow each other, and use one fixture.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    file: usize,
    fixture: usize,
    tests: usize,
    seconds_each: f64,
}

#[derive(Debug)]
struct Suite {
    setups: Vec<f64>,
    stretches: Vec<Stretch>,
}

impl Suite {
    /// A suite in which each file has a fixture of its own. Each item is the fixture's seconds, the
    /// number of tests and the seconds of each.
    fn of_files(files: &[(f64, usize, f64)]) -> Self {
        let stretch = |(file, &(_, tests, seconds_each))| Stretch {
            file,
            fixture: file,
            tests,
            seconds_each,
        };
        Self {
            setups: files.iter().map(|it| it.0).collect(),
            stretches: files.iter().enumerate().map(stretch).collect(),
        }
    }

    /// One file with 6, 10, 14 and 18 short tests for four servers.
    fn of_servers() -> Self {
        let mut suite = Self::of_files(&[6, 10, 14, 18].map(|tests| (10.0, tests, 0.1)));
        suite.stretches.iter_mut().for_each(|it| it.file = 0);
        suite
    }

    fn tests(&self) -> Vec<Stretch> {
        (self.stretches.iter().flat_map(|&it| vec![it; it.tests])).collect()
    }

    /// The run's length if every fixture is set up once, and the workers end together.
    fn lower_bound(&self) -> f64 {
        let tests: f64 = self.tests().iter().map(|it| it.seconds_each).sum();
        let even = (tests + self.setups.iter().sum::<f64>()) / WORKERS as f64;
        START_SECONDS + self.setups.iter().copied().fold(even, f64::max)
    }

    /// The run's length if whole files go to the worker that is free first, those with the most
    /// tests first.
    fn by_file(&self) -> f64 {
        let mut files = self.stretches.clone();
        files.sort_by_key(|it| std::cmp::Reverse(it.tests));
        let mut ends = [START_SECONDS; WORKERS];
        for it in files {
            ends[0] += self.setups[it.fixture] + it.tests as f64 * it.seconds_each;
            ends.sort_by(f64::total_cmp);
        }
        ends[WORKERS - 1]
    }

    fn simulate(&self, has_history: bool) -> Simulation {
        let mut shapes = Shapes::new(pool(WORKERS));
        let (shape, each) = (shapes.unmarked(Count::All, None), self.tests());
        let test = |(number, it): (usize, &Stretch)| Test {
            fixtures: [FixtureId(it.fixture)].into(),
            history: has_history.then(|| Entry {
                seconds: it.seconds_each,
                ..Entry::default()
            }),
            ..Test::unmarked(shape, FileId(it.file), FunctionId(number))
        };
        let fixture = |(number, &seconds): (usize, &f64)| {
            let history = has_history.then(|| FixtureEntry {
                seconds,
                ..FixtureEntry::default()
            });
            (
                Fixture {
                    name: number.to_string(),
                    history,
                },
                seconds,
            )
        };
        let fixtures: Vec<_> = self.setups.iter().enumerate().map(fixture).collect();
        let limits = Limits {
            workers: WORKERS,
            exact: true,
            ..Limits::default()
        };
        let attempt = |test: TestId| (each[test.0].seconds_each, AttemptOutcome::Passed);
        let tests = each.iter().enumerate().map(test).collect();
        let result = simulate(
            shapes,
            limits,
            tests,
            &fixtures,
            attempt,
            START_SECONDS,
            WORKERS,
        );
        assert_eq!(result.verdicts, each.len());
        result
    }

    /// For each shard: its fixtures, and its number of tests. `order` rearranges the collected list.
    fn shards(
        &self,
        count: usize,
        has_history: bool,
        order: fn(&mut [shard::Item]),
    ) -> Vec<(BTreeSet<usize>, usize)> {
        let each = self.tests();
        let key = |it: &Stretch| {
            let (node, parameter) = (format!("test_{}.py", it.file), it.fixture.to_string());
            FixtureKey {
                node,
                name: "server".into(),
                parameter,
            }
        };
        let keys: Vec<FixtureKey> = self.stretches.iter().map(key).collect();
        let fixtures = keys.iter().zip(&self.setups);
        let fixtures: Vec<_> = fixtures
            .map(|(key, &seconds)| shard::Fixture {
                key,
                seconds: has_history.then_some(seconds),
            })
            .collect();
        let ids: Vec<String> = (0..)
            .zip(&each)
            .map(|(n, it)| format!("test_{}.py::test[{n}]", it.file))
            .collect();
        let item = |(id, it)| -> shard::Item {
            let (id, it): (&String, &Stretch) = (id, it);
            shard::Item {
                id,
                group: None,
                seconds: has_history.then_some(it.seconds_each),
                fixtures: std::slice::from_ref(&it.fixture),
            }
        };
        let mut items: Vec<_> = ids.iter().zip(&each).map(item).collect();
        order(&mut items);
        let mut shards = vec![(BTreeSet::new(), 0); count];
        for (item, shard) in items.iter().zip(shard::split(&items, &fixtures, count)) {
            shards[shard].0.extend(item.fixtures);
            shards[shard].1 += 1;
        }
        shards
    }
}

fn both(suite: &Suite) -> [Simulation; 2] {
    [false, true].map(|has_history| suite.simulate(has_history))
}

#[test]
fn files_of_unlike_length_set_their_fixtures_up_once_and_end_near_the_bound() {
    let suite = Suite::of_files(&[4, 28, 8, 32, 12, 24, 16, 20].map(|tests| (10.0, tests, 0.25)));
    for run in both(&suite) {
        assert_eq!(run.setups, 8);
        assert!(run.seconds <= 1.1 * suite.lower_bound(), "{run:?}");
    }
}

#[test]
fn each_server_of_one_file_starts_once_in_a_worker_of_its_own() {
    for run in both(&Suite::of_servers()) {
        assert_eq!((run.setups, run.starts), (4, 4));
        assert!(run.seconds < 12.3, "{run:?}");
    }
}

#[test]
fn a_long_file_behind_a_cheap_fixture_is_shared_and_the_costly_ones_are_not() {
    let suite = Suite::of_files(&[
        (10.0, 5, 0.2),
        (10.0, 5, 0.2),
        (0.5, 200, 0.2),
        (10.0, 5, 0.2),
    ]);
    for run in both(&suite) {
        assert!(run.seconds <= 1.1 * suite.lower_bound(), "{run:?}");
    }
}

#[test]
fn with_history_one_costly_fixture_is_repeated_only_where_the_run_ends_sooner() {
    let setups = |tests| Suite::of_files(&[(10.0, tests, 0.1)]).simulate(true).setups;
    assert_eq!([setups(10), setups(1000)], [1, WORKERS]);
}

#[test]
fn files_that_share_a_parameter_of_the_session_go_to_the_worker_that_has_it() {
    let stretch = |n: usize| Stretch {
        file: n % 5,
        fixture: n / 5,
        tests: 4,
        seconds_each: 0.1,
    };
    let suite = Suite {
        setups: vec![10.0; 4],
        stretches: (0..20).map(stretch).collect(),
    };
    assert_eq!(both(&suite).map(|run| run.setups), [4, 4]);
}

#[test]
fn shards_keep_each_server_to_themselves_unless_some_would_be_empty() {
    for has_history in [false, true] {
        let shards = Suite::of_servers().shards(4, has_history, |_| {});
        assert!(
            shards.iter().all(|(servers, _)| servers.len() == 1),
            "{shards:?}"
        );
    }
    let shards = Suite::of_servers().shards(6, false, |_| {});
    assert!(shards.iter().all(|&(_, tests)| tests == 8), "{shards:?}");
}

#[test]
fn shards_share_a_file_whose_tests_take_far_longer_than_its_fixture() {
    let suite = Suite::of_files(&[
        (1.0, 100, 1.0),
        (1.0, 20, 1.0),
        (1.0, 20, 1.0),
        (1.0, 20, 1.0),
    ]);
    for has_history in [false, true] {
        let shards = suite.shards(4, has_history, |_| {});
        assert!(shards.iter().all(|&(_, tests)| tests <= 55), "{shards:?}");
    }
}

#[test]
fn the_history_keeps_a_fixture_until_the_tests_of_its_day_have_gone() {
    let mut history = History::default();
    let mut record = |test: &str, fixture: &str, day| {
        let entry = FixtureEntry {
            seconds: 2.0,
            ..FixtureEntry::default()
        };
        history.record(
            "pool",
            [(test.into(), Entry::default())],
            [(fixture.into(), entry)],
            day,
        );
        let stored = History::parse(&serde_json::to_string(&history).unwrap()).unwrap();
        let fixtures: BTreeMap<_, _> = stored.into_entries("pool").fixtures;
        fixtures.into_keys().collect::<Vec<_>>()
    };
    assert_eq!(record("a", "model", 1), ["model"]);
    assert_eq!(record("b", "server", 2), ["model", "server"]);
    assert_eq!(record("a", "other", 3), ["other", "server"]);
}

fn any_files() -> impl Strategy<Value = Suite> {
    let file = (prop_oneof![0.0..0.5, 2.0..20.0], 1..60usize, 0.01..1.0);
    prop::collection::vec(file, 1..14).prop_map(|files| Suite::of_files(&files))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_run_ends_much_more_than_one_setup_after_the_bound(suite in any_files()) {
        let [first, later] = both(&suite);
        let longest = suite.setups.iter().copied().fold(0.0, f64::max) + 1.0 + START_SECONDS;
        prop_assert!(first.seconds <= suite.lower_bound() + 2.0 * longest, "{first:?}");
        prop_assert!(later.seconds <= suite.lower_bound() + 1.2 * longest, "{later:?}");
        prop_assert!(later.starts <= 2 * WORKERS, "{later:?}");
    }

    #[test]
    fn shards_do_not_depend_on_the_collected_order(suite in any_files(), count in 1..9usize, has_history: bool) {
        prop_assert_eq!(suite.shards(count, has_history, |_| {}), suite.shards(count, has_history, |it| it.reverse()));
    }
}

#[test]
fn a_history_brings_runs_nearer_to_the_bound() {
    let mut runner = proptest::test_runner::TestRunner::new(seeded(1));
    let mut sums = [0.0; 3];
    for _ in 0..200 {
        let suite = any_files().new_tree(&mut runner).unwrap().current();
        let [first, later] = both(&suite);
        for (sum, seconds) in sums
            .iter_mut()
            .zip([suite.by_file(), first.seconds, later.seconds])
        {
            *sum += seconds / suite.lower_bound() / 200.0;
        }
    }
    let [by_file, first, later] = sums;
    println!(
        "of the bound, in the mean: whole files {by_file:.3}, first run {first:.3}, with history {later:.3}"
    );
    assert!(later < first && first < by_file && later < 1.15, "{sums:?}");
}
