//! The search of `explain`, against tests whose causes are known.

mod common;

use std::collections::BTreeMap;
use std::convert::Infallible;

use accelrun_core::replay::{Cause, Recording, Trial, TrialOutcome, explain};
use accelrun_core::report::{Conditions, HASH_SEED, Invocation, Neighbour, Worker};
use common::{pool, seeded};
use proptest::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

fn recording(earlier: usize, devices: &[usize]) -> Recording {
    let neighbour = |id: &str| Neighbour {
        id: id.into(),
        worker: 1,
        lead: 0.0,
    };
    Recording {
        id: "victim".into(),
        invocation: Invocation::default(),
        pool: pool(4),
        worker: Worker {
            devices: devices.iter().map(|it| format!("card{it}")).collect(),
            tests: (0..earlier).map(|it| it.to_string()).collect(),
            conditions: Conditions {
                shared: true,
                memory_mib: Some(1024),
                forked: true,
                variables: [(HASH_SEED.to_owned(), 7)].into(),
                ..Conditions::default()
            },
            ..Worker::default()
        },
        rank: 0,
        error: Some("rank 1: ValueError: 3".into()),
        seconds: 1.0,
        neighbours: ["near", "far"]
            .map(|id| (neighbour(id), Worker::default()))
            .into(),
        is_flaky: false,
    }
}

/// Runs `explain`, and returns the cause and how many runs it took.
fn search(recording: &Recording, mut fails: impl FnMut(&Trial) -> bool) -> (Cause, usize) {
    let mut runs = 0;
    let Ok(cause) = explain::<Infallible>(recording, &pool(4), &mut |trial, _| {
        runs += 1;
        Ok(match fails(trial) {
            true => TrialOutcome::Failed(format!("ValueError: {runs}")),
            false => TrialOutcome::Passed,
        })
    });
    (cause, runs)
}

fn has(trial: &Trial, test: usize) -> bool {
    trial.earlier.contains(&test.to_string())
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_polluter_among_up_to_512_tests_takes_15_runs_at_most(tests in 1..=512usize, at: prop::sample::Index) {
        let polluter = at.index(tests);
        let (cause, runs) = search(&recording(tests, &[0]), |it| has(it, polluter));
        prop_assert_eq!(cause, Cause::EarlierTest(polluter.to_string()));
        prop_assert!(runs <= 15);
    }
}

#[test]
fn each_planted_cause_is_named() {
    let card = |bad: &[&str], good: &[&str]| Cause::Card {
        bad: bad.iter().map(|it| it.to_string()).collect(),
        good: good.iter().map(|it| it.to_string()).collect(),
    };
    type Fails = fn(&Trial) -> bool;
    let cases: [(&[usize], Fails, Cause); 12] = [
        (
            &[2],
            |it| it.devices.contains(&2),
            card(&["card2"], &["card0"]),
        ),
        (
            &[2, 3, 0, 1],
            |it| it.devices[0] == 2,
            card(&["card2"], &["card3"]),
        ),
        (
            &[0, 1],
            |it| it.devices.contains(&1),
            card(&["card0", "card1"], &["card2", "card3"]),
        ),
        (
            &[2],
            |it| it.devices.len() < 2,
            Cause::Devices { bad: 1, good: 2 },
        ),
        (
            &[0, 1, 2, 3],
            |it| it.devices.len() > 1,
            Cause::Devices { bad: 4, good: 1 },
        ),
        (
            &[0],
            |it| it.conditions.memory_mib.is_some(),
            Cause::MemoryCap(1024),
        ),
        (
            &[0],
            |it| it.conditions.variables[HASH_SEED] != 9,
            Cause::HashSeed { bad: 7, good: 9 },
        ),
        (
            &[0],
            |it| it.neighbour == Some(1),
            Cause::Neighbour("far".into()),
        ),
        (&[0], |it| it.conditions.forked, Cause::Fork),
        (&[0], |it| has(it, 1) && has(it, 8), Cause::EarlierTests(10)),
        (&[], |_| true, Cause::Always(10)),
        (&[0], |_| false, Cause::Never(23)),
    ];
    for (devices, fails, cause) in cases {
        assert_eq!(search(&recording(10, devices), fails).0, cause);
    }
}

#[test]
fn a_coin_toss_is_seldom_taken_for_anything_else() {
    for (earlier, min) in [(0, 990), (20, 985), (500, 970)] {
        let (recording, mut found) = (recording(earlier, &[0]), BTreeMap::new());
        let mut tosses = (0u64..).map(|it| xxh3_64(&it.to_le_bytes()).is_multiple_of(2));
        for _ in 0..1000 {
            let (cause, _) = search(&recording, |_| tosses.next().unwrap());
            *found.entry(cause.name()).or_insert(0) += 1;
        }
        assert!(found["flaky"] >= min, "after {earlier} tests: {found:?}");
    }
}
