//! What holds for any suite, pool and order of events. Each property counts the cases that
//! reached what it is about, so that it cannot pass because few did.

use std::collections::BTreeSet;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::gang::{Gang, Launcher};
use accelrun_core::model::need::Isolate;
use accelrun_core::scheduling::resume::{EarlierFailure, Resumed};
use accelrun_core::scheduling::{
    AttemptEnd, AttemptOutcome, Cause, Event, Evidence, Limits, Reason, RecheckMode, Resolution,
    Signature, TestId, Verdict,
};

use crate::cases::{CASES, count};
use crate::common::pool;
use crate::record::{Attempt, Run};
use crate::setup::Setup;

fn assert_complete(run: &Run) {
    assert!(!run.stopped, "the run stopped for no cause");
    assert_eq!(
        run.verdicts.len() + run.too_few_devices.len(),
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

/// The world itself checks that no worker is at work, or is started, beside such a handler.
#[test]
fn exit_handlers_that_clean_up_wait_for_every_test_and_cost_none_its_verdict() {
    let early = count(
        |setup| setup.cleans_up = true,
        |run, _| {
            assert_complete(run);
            run.early_clean_ups > 0
        },
    );
    assert!(early > CASES / 2, "{early}");
}

#[test]
fn a_run_stops_once_more_tests_have_crashed_than_it_allows() {
    let stopped = count(
        |setup| {
            setup.kills = false;
            setup.limits.max_restarts = Some(setup.seed as usize % 3);
        },
        |run, limits| {
            let crashes = run.attempts.iter().filter(|it| it.ending.is_none());
            let crashed = BTreeSet::from_iter(crashes.map(|it| it.test)).len();
            let max = limits.max_restarts.unwrap();
            assert!(crashed <= max + limits.workers || !run.withdrawn.is_empty());
            if crashed <= max {
                assert_complete(run);
            }
            run.stopped
        },
    );
    assert!(stopped > CASES / 5, "{stopped}");
}

/// The ending of tests that fail only because of how accelrun runs them, so that rechecks run to
/// their end.
fn sensitive(attempt: &Attempt) -> Option<AttemptEnd> {
    let (test, before) = (attempt.test, &attempt.before);
    let mut ending = AttemptEnd::of(AttemptOutcome::Failed);
    match test % 11 {
        2 if !before.contains(&(test - 1)) => {}
        4 if before.iter().any(|&other| other > test) => {}
        6 if attempt.devices.len() == 1 => {}
        8 if attempt.tries < 2 => {
            (ending.outcome, ending.signs.device_memory) =
                (AttemptOutcome::Skipped, attempt.tries == 0)
        }
        8 if !before.contains(&(test - 1)) => {}
        _ => ending = AttemptEnd::of(AttemptOutcome::Passed),
    }
    Some(ending)
}

fn with_sensitive_tests(setup: &mut Setup) {
    setup.pool = pool(3);
    (setup.ending, setup.kills) = (&sensitive, false);
    for spec in &mut setup.specs {
        (spec.need, spec.traits) = Default::default();
    }
}

#[test]
fn no_test_has_more_than_ten_attempts_of_its_own() {
    let check = |run: &Run, _: &Limits| {
        assert_complete(run);
        // An attempt on a device that is then withdrawn may be cut short, and is made again.
        let counts = |it: &&Attempt| it.reason != Reason::ForAnother && it.ending.is_some();
        let own = |test| {
            (run.attempts.iter().filter(counts))
                .filter(|it| it.test == test)
                .count()
        };
        let max = (0..run.tests).map(own).max().unwrap_or(0);
        assert!(max <= 10, "{max} attempts");
        max >= 8
    };
    count(|_| (), check);
    let long = count(with_sensitive_tests, check);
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

/// Whether the attempts themselves show the cause that the verdict names.
fn is_earned(run: &Run, test: usize, cause: Cause, failure: &Attempt) -> bool {
    let signs = failure.ending.map(|it| it.signs).unwrap_or_default();
    let has_sign = match cause {
        Cause::DeviceMemory => signs.device_memory,
        Cause::Neighbours => signs.host_resource,
        Cause::PoisonedContext => signs.poisoned && !failure.before.is_empty(),
        Cause::BadDevice => {
            signs.hardware
                || failure
                    .devices
                    .iter()
                    .any(|it| run.withdrawn.contains_key(it))
        }
        Cause::FewerDevices => signs.ordinal && failure.devices.len() < run.devices,
        Cause::SplitFile | Cause::EarlierTests => false,
    };
    let outcomes = |reason| {
        let own = (run.attempts.iter()).filter(move |it| it.test == test && it.reason == reason);
        own.filter_map(|it| Some(it.ending?.outcome.is_green()))
            .collect::<Vec<_>>()
    };
    let was_rechecked =
        outcomes(Reason::Reference).ends_with(&[true; 4]) && outcomes(Reason::Replay) == [false; 3];
    let has_split_file = run.attempts.iter().any(|it| it.reason == Reason::Replay);
    has_sign || was_rechecked || (cause == Cause::SplitFile && has_split_file)
}

#[test]
fn a_test_that_has_failed_ends_green_only_with_a_cause_that_its_attempts_show() {
    let check = |run: &Run, _: &Limits| {
        let has_failed = |it: &&Attempt| {
            it.reason != Reason::ForAnother
                && it
                    .ending
                    .is_some_and(|it| it.outcome == AttemptOutcome::Failed)
        };
        // A step that was void when it began or ended can follow its test's verdict.
        let counts = |(id, it): &(usize, &Attempt)| {
            has_failed(it)
                && run
                    .verdicts
                    .get(&it.test)
                    .is_some_and(|verdict| *id < verdict.attempt.0)
        };
        let failures = run.attempts.iter().enumerate().filter(counts);
        let mut set_aside = failures
            .map(|it| it.1.test)
            .filter(|&test| run.is_green(test))
            .peekable();
        let is_counted = set_aside.peek().is_some();
        for test in set_aside {
            let Resolution::SetAside(cause, failure) = run.verdicts[&test].resolution else {
                panic!("{:?} {:?}", run.verdicts[&test], run.reasons(test));
            };
            assert!(
                is_earned(run, test, cause, &run.attempts[failure.0]),
                "{cause:?}"
            );
            assert!(run.held.contains(&test), "the failure was not shown");
        }
        is_counted
    };
    let (by_sign, by_recheck) = (count(|_| (), check), count(with_sensitive_tests, check));
    assert!(
        by_sign > CASES / 8 && by_recheck > CASES / 4,
        "{by_sign}, {by_recheck}"
    );
}

#[test]
fn one_worker_makes_first_attempts_in_collected_order() {
    let mixed = count(
        |setup| {
            (setup.limits.workers, setup.recheck) = (1, RecheckMode::Skips);
            for spec in &mut setup.specs {
                (spec.group, spec.traits.last, spec.failed_from) = (None, false, None);
                spec.history
                    .iter_mut()
                    .for_each(|it| it.needs_its_file = false);
            }
        },
        |run, _| {
            let firsts = run.attempts.iter().filter(|it| it.reason == Reason::First);
            let firsts: Vec<&Attempt> = firsts.collect();
            let has_begun = |test: &usize| {
                !run.too_few_devices.contains(test) || !run.reasons(*test).is_empty()
            };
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
    let with_too_few_devices = count(
        |setup| {
            for device in 0..setup.pool.devices.len() {
                let (at, evidence) = (
                    (setup.seed >> device) as usize % 60,
                    Evidence::Driver("lost".into()),
                );
                setup
                    .events
                    .push((at, Event::Withdraw { device, evidence }));
            }
        },
        |run, _| {
            assert_complete(run);
            let used = run.attempts.iter().flat_map(|it| &it.devices);
            assert!(used.max().is_none() || run.withdrawn.len() < run.devices);
            !run.too_few_devices.is_empty()
        },
    );
    assert!(with_too_few_devices > CASES / 10, "{with_too_few_devices}");
}

#[test]
fn gangs_and_declared_retries_lose_no_test_and_earn_each_pass() {
    let flaky = count(
        |setup| {
            for (number, spec) in setup.specs.iter_mut().enumerate() {
                let (ranks, launcher) = (number % 4, Launcher::Torch);
                spec.gang = (ranks > 1).then_some(Gang::on_one_host(ranks, launcher));
                spec.traits.retries = 2;
            }
        },
        |run, _| {
            assert_complete(run);
            let is_flaky = |it: &&Verdict| {
                matches!(it.resolution, Resolution::Flaky(_)) && run.is_green(it.test.0)
            };
            for verdict in run.verdicts.values() {
                let reasons = run.reasons(verdict.test.0);
                let retries = reasons.iter().filter(|&&it| it == Reason::Declared).count();
                assert!(retries <= 2 || !run.withdrawn.is_empty(), "{reasons:?}");
                let last = &run.attempts[verdict.attempt.0];
                let has_passed = last
                    .ending
                    .is_some_and(|it| it.outcome == AttemptOutcome::Passed);
                assert!(!is_flaky(&verdict) || (last.reason == Reason::Declared && has_passed));
            }
            run.verdicts.values().any(|it| is_flaky(&it))
        },
    );
    assert!(flaky > CASES / 4, "{flaky}");
}

/// Of each four tests two are reusable, and one has failed behind the three before it.
fn after_a_red_try(tests: usize) -> Resumed {
    let failure = |test: usize| EarlierFailure {
        stood_as: test.is_multiple_of(3).then_some(Signature(0)),
        before: (test - 3..test).map(TestId).collect(),
    };
    Resumed {
        reusable: (0..tests).filter(|it| it % 4 < 2).map(TestId).collect(),
        failures: (3..tests)
            .step_by(4)
            .map(|it| (TestId(it), failure(it)))
            .collect(),
        unfinished: Vec::from_iter((tests > 0).then_some((None, TestId(0)))),
    }
}

#[test]
fn a_resumed_run_reuses_or_judges_each_test_once_and_reuses_only_what_it_may() {
    let reached = count(
        |setup| setup.resumed = after_a_red_try,
        |run, _| {
            for test in 0..run.tests {
                let is_judged =
                    run.verdicts.contains_key(&test) || run.too_few_devices.contains(&test);
                let is_reused = run.reused.contains(&test);
                assert!(is_judged != is_reused || (run.stopped && !is_judged));
                let ran_for_itself = run.reasons(test).iter().any(|it| *it != Reason::ForAnother);
                assert!(!is_reused || (test % 4 < 2 && test > 0 && !ran_for_itself));
            }
            run.attempts.iter().any(|it| it.reason == Reason::AsBefore)
        },
    );
    assert!(reached > CASES / 4, "{reached}");
}
