//! What holds for any suite, pool and order of events. Each property counts the cases that
//! reached what it is about, so that it cannot pass because few did.

use std::cell::Cell;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::{Ending, Limits, Outcome, Resolution};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::common::{any_need, any_pool, seeded};
use crate::world::{self, Attempt, Run, Setup, Spec};

const CASES: u32 = 400;
/// Out of memory, a poisoned context, a fresh worker, a skip on a share, the whole pool, and a check.
const MOST_ATTEMPTS: usize = 6;
const OUTCOMES: [Option<Outcome>; 10] = {
    use Outcome::*;
    [
        Some(Passed),
        Some(Passed),
        Some(Skipped),
        Some(Absent),
        Some(Failed),
        Some(Failed),
        Some(OutOfMemory),
        Some(Forbidden),
        Some(Poisoned),
        None,
    ]
};

#[derive(Debug)]
struct Case {
    pool: Pool,
    limits: Limits,
    specs: Vec<Spec>,
    seed: u64,
    outcomes: Vec<Option<Outcome>>,
}

fn any_spec() -> impl Strategy<Value = Spec> {
    use Escalation::*;
    let width = prop::sample::select(vec![Own, Own, Whole, Wide, Pool]);
    let entry = (0.0..5.0, width, prop::option::of(0..40_000u64));
    let entry = entry.prop_map(|(seconds, width, peak_mib)| Entry {
        seconds,
        width,
        peak_mib,
        day: 0,
    });
    let group = prop::option::weighted(0.3, 0..4usize);
    (any_need(), group, prop::option::of(entry)).prop_map(|(need, group, history)| Spec {
        need,
        group,
        history,
    })
}

fn any_case() -> impl Strategy<Value = Case> {
    let limits = (
        1..7usize,
        any::<bool>(),
        prop::option::of(1..3usize),
        any::<bool>(),
    );
    let limits = limits.prop_map(|(workers, exact, per_device, has_maxfail)| Limits {
        workers,
        exact,
        per_device,
        max_failures: if has_maxfail { 1000 } else { 0 },
        keep_order: false,
    });
    let specs = prop::collection::vec(any_spec(), 0..70);
    let outcomes = prop::collection::vec(prop::sample::select(&OUTCOMES[..]), 1..40);
    (any_pool(), limits, specs, 1..u64::MAX, outcomes).prop_map(
        |(pool, limits, specs, seed, outcomes)| Case {
            pool,
            limits,
            specs,
            seed,
            outcomes,
        },
    )
}

/// Runs every case, once `change` has seen it, and gives how many of them `check` counted.
fn count(change: impl Fn(&mut Setup), check: impl Fn(&Run, &Limits) -> bool) -> u32 {
    let counted = Cell::new(0);
    let result = TestRunner::new(seeded(CASES)).run(&any_case(), |case| {
        let ending = |attempt: &Attempt| {
            case.outcomes[(attempt.test * 7 + attempt.tries) % case.outcomes.len()].map(Ending::of)
        };
        let mut setup = Setup {
            pool: case.pool,
            limits: case.limits,
            specs: case.specs,
            seed: case.seed,
            interrupts: false,
            ending: &ending,
            can_start: &|_| true,
        };
        change(&mut setup);
        let limits = setup.limits;
        counted.set(counted.get() + u32::from(check(&world::run(setup), &limits)));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    counted.get()
}

fn assert_complete(run: &Run) {
    assert!(!run.stopped, "the run stopped for no cause");
    assert_eq!(run.verdicts.len(), run.tests, "a test was lost");
}

#[test]
fn every_test_ends_with_one_verdict_under_any_order_of_events() {
    let with_retries = count(
        |_| (),
        |run, _| {
            assert_complete(run);
            run.attempts.len() > run.tests
        },
    );
    assert!(with_retries > CASES / 2, "{with_retries}");
}

#[test]
fn a_run_stops_early_only_when_told_to_or_at_its_limit_of_failures() {
    let stopped = count(
        |setup| {
            setup.interrupts = true;
            setup.limits.max_failures = setup.seed as usize % 4;
        },
        |run, limits| {
            if !run.interrupted && !(1..=run.failures).contains(&limits.max_failures) {
                assert_complete(run);
            }
            run.verdicts.len() < run.tests
        },
    );
    assert!((CASES / 2..CASES * 19 / 20).contains(&stopped), "{stopped}");
}

#[test]
fn a_tests_own_attempts_are_bounded() {
    let long = count(
        |setup| setup.specs.iter_mut().for_each(|spec| spec.group = None),
        |run, _| {
            let own = |attempt: &&Attempt| attempt.is_own;
            let mut counts = vec![0; run.tests];
            run.attempts
                .iter()
                .filter(own)
                .for_each(|a| counts[a.test] += 1);
            let most = counts.into_iter().max().unwrap_or(0);
            assert!(most <= MOST_ATTEMPTS, "{most} attempts");
            most >= 3
        },
    );
    assert!(long > CASES / 4, "{long}");
}

#[test]
fn a_queue_whose_workers_cannot_start_fails_only_its_own_tests() {
    fn can_start(shape: &Shape) -> bool {
        shape.width() != 2
    }
    let partly = count(
        |setup| setup.can_start = &can_start,
        |run, _| {
            assert_complete(run);
            let ran = |test| !run.not_started.contains(test);
            let mut unconfirmed = run.verdicts.iter();
            assert!(unconfirmed.all(|(t, v)| v.resolution != Resolution::Unconfirmed || !ran(t)));
            !run.not_started.is_empty() && run.verdicts.keys().any(ran)
        },
    );
    assert!(partly > CASES / 4, "{partly}");
}

/// The world checks at each test that its process sees just what it has leased.
#[test]
fn the_collector_runs_tests_only_under_a_lease_of_all_that_it_sees() {
    let stayed = count(|_| (), |run, _| run.adoptions > 0);
    assert!(stayed > CASES / 10, "{stayed}");
    let slices = count(
        |setup| {
            for device in &mut setup.pool.devices {
                (device.solitary, device.exclusive) = (true, false);
            }
        },
        |run, _| run.tests > 0 && run.adoptions == 0,
    );
    assert!(slices > CASES / 2, "{slices}");
}
