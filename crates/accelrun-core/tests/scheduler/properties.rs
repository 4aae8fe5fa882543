//! What holds for any suite, pool and order of events. Each property counts the cases that
//! reached what it is about, so that it cannot pass because few did.

use std::cell::Cell;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::Pool;
use accelrun_core::model::gang::{Gang, Launcher};
use accelrun_core::model::need::Isolate;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::plan::Traits;
use accelrun_core::scheduling::{
    Ending, Event, Evidence, Limits, MOST_ATTEMPTS, MOST_HEALTH_ATTEMPTS, Outcome, Reason, Recheck,
    Resolution, Signature, Signs, Verdict,
};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::common::{any_need, any_pool, seeded};
use crate::world::{self, Attempt, Run, Setup, Spec};

const CASES: u32 = 300;

#[derive(Debug)]
struct Case {
    pool: Pool,
    limits: Limits,
    specs: Vec<Spec>,
    seed: u64,
    outcomes: Vec<Option<Ending>>,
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
    let rare = || prop::bool::weighted(0.05);
    let traits = (rare(), rare(), rare()).prop_map(|(skips_on_pool, alone, last)| Traits {
        skips_on_pool,
        alone,
        last,
        ..Traits::default()
    });
    (any_need(), group, prop::option::of(entry), traits).prop_map(
        |(need, group, history, traits)| Spec {
            need,
            group,
            history,
            traits,
            gang: None,
        },
    )
}

/// `None` is a crash.
fn any_ending() -> impl Strategy<Value = Option<Ending>> {
    use Outcome::*;
    let outcomes = vec![
        Passed, Passed, Passed, Skipped, Absent, Failed, Failed, Failed, Forbidden,
    ];
    let signs = prop::array::uniform8(prop::bool::weighted(0.15));
    let ending = (
        prop::sample::select(outcomes),
        signs,
        prop::bool::weighted(0.2),
    );
    let ending = ending.prop_map(|(outcome, signs, is_other_error)| {
        let [
            memory,
            crowded,
            poisoned,
            refused_fork,
            names_devices,
            timed_out,
            hardware,
            host_memory,
        ] = signs.map(|it| it && outcome != Passed);
        Ending {
            signs: Signs {
                memory,
                crowded,
                poisoned,
                refused_fork,
                names_devices,
                timed_out,
                hardware: hardware && timed_out,
                host_memory: host_memory && crowded,
                ..Signs::default()
            },
            signature: Signature {
                error: is_other_error.into(),
                ..Signature::default()
            },
            replace_worker: poisoned,
            ..Ending::of(outcome)
        }
    });
    prop::option::weighted(0.9, ending)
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
    let specs = prop::collection::vec(any_spec(), 0..40);
    let outcomes = prop::collection::vec(any_ending(), 1..40);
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
            case.outcomes[(attempt.test * 7 + attempt.tries) % case.outcomes.len()]
        };
        let mut setup = Setup {
            pool: case.pool,
            limits: case.limits,
            specs: case.specs,
            seed: case.seed,
            kills: true,
            interrupts: false,
            discards: false,
            is_selection: case.seed.is_multiple_of(5),
            recheck: Recheck::All,
            outsiders: Vec::new(),
            news: Vec::new(),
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
    assert_eq!(
        run.verdicts.len() + run.unfit.len(),
        run.tests,
        "a test was lost"
    );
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

fn is_about_health(reason: Reason) -> bool {
    matches!(reason, Reason::OtherDevice | Reason::SameDevice)
}

#[test]
fn a_tests_own_attempts_are_bounded() {
    let long = count(
        |setup| setup.specs.iter_mut().for_each(|spec| spec.group = None),
        |run, _| {
            let most_for = |counts: fn(Reason) -> bool| {
                let of = |test| {
                    run.reasons(test)
                        .into_iter()
                        .filter(|&it| counts(it))
                        .count()
                };
                (0..run.tests).map(of).max().unwrap_or(0)
            };
            let most = most_for(|it| it != Reason::ForAnother && !is_about_health(it));
            // A withdrawal lets a test begin anew.
            let rounds = 1 + run.withdrawn.len();
            assert!(most <= MOST_ATTEMPTS * rounds, "{most} attempts");
            assert!(most_for(is_about_health) <= 2 * MOST_HEALTH_ATTEMPTS * rounds);
            most >= 5
        },
    );
    assert!(long > CASES / 5, "{long}");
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

#[test]
fn a_test_that_has_failed_ends_green_only_with_a_cause() {
    let set_aside = count(
        |_| (),
        |run, _| {
            let green = run.verdicts.values().filter(|it| run.is_green(it.test.0));
            for verdict in green.filter(|it| it.resolution.set_aside().is_none()) {
                assert!(!run.has_failed.contains(&verdict.test.0), "{verdict:?}");
            }
            run.verdicts
                .values()
                .any(|it| it.resolution.set_aside().is_some())
        },
    );
    assert!(set_aside > CASES / 8, "{set_aside}");
}

#[test]
fn a_failure_that_overrules_a_reported_pass_is_dropped_only_with_a_device() {
    let checked = count(
        |setup| {
            for (number, spec) in setup.specs.iter_mut().enumerate() {
                *spec = Spec::default();
                spec.group = Some(number / 3);
            }
        },
        |run, _| {
            assert_complete(run);
            assert!(run.has_failed_late.is_subset(&run.late_failures) || !run.withdrawn.is_empty());
            !run.has_failed_late.is_empty()
        },
    );
    assert!(checked > CASES / 20, "{checked}");
}

#[test]
fn one_worker_makes_first_attempts_in_collected_order() {
    let mixed = count(
        |setup| {
            setup.limits.workers = 1;
            for spec in &mut setup.specs {
                (spec.group, spec.traits.last) = (None, false);
            }
        },
        |run, _| {
            let firsts = run.attempts.iter().filter(|it| it.reason == Reason::First);
            let firsts: Vec<&Attempt> = firsts.collect();
            let has_begun =
                |test: &usize| !run.unfit.contains(test) || !run.reasons(*test).is_empty();
            assert!(
                firsts
                    .iter()
                    .map(|it| it.test)
                    .eq((0..run.tests).filter(has_begun))
            );
            firsts.chunk_by(|a, b| a.shape == b.shape).count() > 2
        },
    );
    assert!(mixed > CASES / 2, "{mixed}");
}

#[test]
fn a_discarded_worker_costs_no_test_its_verdict() {
    let with_discards = count(
        |setup| setup.discards = true,
        |run, _| {
            assert_complete(run);
            run.discards > 0
        },
    );
    assert!(with_discards > CASES / 2, "{with_discards}");
}

#[test]
fn an_isolated_test_shares_its_process_with_no_other() {
    let isolated = count(
        |setup| {
            // With no need, each has the same number in the run.
            for spec in setup.specs.iter_mut() {
                spec.need = Default::default();
            }
            for spec in setup.specs.iter_mut().step_by(3) {
                spec.traits.isolate = Some(Isolate::Test);
            }
        },
        |run, _| {
            assert_complete(run);
            for attempt in &run.attempts {
                let mut together = attempt.before.iter().chain([&attempt.test]);
                let is_alone = attempt.before.iter().all(|&other| other == attempt.test);
                assert!(
                    is_alone || together.all(|test| test % 3 != 0),
                    "{attempt:?}"
                );
            }
            run.tests > 3
        },
    );
    assert!(isolated > CASES / 2, "{isolated}");
}

#[test]
fn no_test_is_lost_when_the_driver_withdraws_devices_and_one_always_stays() {
    let with_unfit = count(
        |setup| {
            for device in 0..setup.pool.devices.len() {
                let (at, evidence) = (
                    (setup.seed >> device) as usize % 60,
                    Evidence::Driver("lost".into()),
                );
                setup.news.push((at, Event::Withdraw { device, evidence }));
            }
        },
        |run, _| {
            assert_complete(run);
            let used = run.attempts.iter().flat_map(|it| &it.devices);
            assert!(used.max().is_none() || run.withdrawn.len() < run.devices);
            !run.unfit.is_empty()
        },
    );
    assert!(with_unfit > CASES / 10, "{with_unfit}");
}

#[test]
fn gangs_and_declared_retries_lose_no_test_and_earn_each_pass() {
    let flaky = count(
        |setup| {
            for (number, spec) in setup.specs.iter_mut().enumerate() {
                let (ranks, launcher) = (number % 4, Launcher::Torch);
                spec.gang = (ranks > 1).then_some(Gang { ranks, launcher });
                spec.traits.retries = 2;
            }
        },
        |run, _| {
            assert_complete(run);
            let is_flaky = |it: &&Verdict| matches!(it.resolution, Resolution::PassedOnRetry(_));
            for verdict in run.verdicts.values() {
                let reasons = run.reasons(verdict.test.0);
                let retries = reasons.iter().filter(|&&it| it == Reason::Declared).count();
                // One that the kernel kills is made again, and so is one that meets a hardware error.
                let is_plain = !reasons.iter().any(|&it| is_about_health(it));
                assert!(
                    retries <= 3 || !is_plain || !run.withdrawn.is_empty(),
                    "{reasons:?}"
                );
                let is_green = run.is_green(verdict.test.0);
                assert!(!is_flaky(&verdict) || (is_green && retries > 0));
                let is_unearned = is_green && verdict.resolution.set_aside().is_none();
                assert!(
                    !is_unearned || !run.has_failed.contains(&verdict.test.0),
                    "{verdict:?} {reasons:?}"
                );
            }
            run.verdicts.values().any(|it| is_flaky(&it))
        },
    );
    assert!(flaky > CASES / 4, "{flaky}");
}
