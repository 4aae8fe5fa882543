//! What follows from a failure with no known sign.

use accelrun_core::scheduling::AttemptOutcome::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::history::Escalation;
use accelrun_core::scheduling::{AttemptEnd, AttemptId, Cause, Resolution, Signature};
use xxhash_rust::xxh3::xxh3_64;

use crate::calm::*;
use crate::record::{Attempt, Run};
use crate::setup::Setup;

fn cause(run: &Run, test: usize) -> Option<Cause> {
    match run.verdicts[&test].resolution {
        Resolution::SetAside(cause, _) => Some(cause),
        _ => None,
    }
}

/// A suite in which one worker runs the second file before the first.
fn second_file_first(tests: usize) -> Vec<crate::setup::Spec> {
    let mut specs = unmarked(tests);
    specs[9].failed_from = Some(5);
    specs
}

#[test]
fn a_failure_that_came_as_in_plain_pytest_stands_at_once() {
    let run = calm(
        4,
        unmarked(20),
        |a| passes_unless(a.test == 12, Failed),
        one_worker,
    );
    assert_eq!((run.attempts.len(), run.red()), (20, vec![12]));
}

#[test]
fn a_real_failure_in_a_file_that_was_not_split_costs_one_attempt() {
    let ending = |a: &Attempt| passes_unless(a.test == 3, Failed);
    let run = calm(4, second_file_first(20), ending, one_worker);
    assert_eq!(
        (run.attempts.len(), run.reasons(3)),
        (21, vec![First, ByItself])
    );
}

#[test]
fn a_red_run_costs_one_recheck_however_many_tests_fail() {
    let mut rechecked = 0;
    for (every, seed) in [600, 20, 2, 1]
        .into_iter()
        .flat_map(|it| (0..20).map(move |seed| (it, seed)))
    {
        let fails = |test: usize| (test + 290).is_multiple_of(every);
        let run = calm(
            4,
            unmarked(600),
            |a| passes_unless(fails(a.test), Failed),
            |it| {
                [one_file, guessing][..1 + seed % 2]
                    .iter()
                    .for_each(|change| change(it));
                (it.seed, it.kills) = (seed as u64, false);
            },
        );
        assert_eq!(run.red(), Vec::from_iter((0..600).filter(|&it| fails(it))));
        assert!(
            run.attempts.len() <= 625,
            "{every}, {seed}: {}",
            run.attempts.len()
        );
        rechecked += usize::from(run.attempts.len() > 600);
    }
    assert!(rechecked > 20, "{rechecked}");
}

#[test]
fn a_failure_is_put_down_to_devices_after_seven_attempts_in_turn() {
    let run = calm(2, unmarked(1), needs_two, guessing);
    let wide = "2 GiB on 2 devices";
    assert_eq!(run.leases(0), [[SHARE, wide]; 4].concat());
    assert_eq!(
        run.verdicts[&0].resolution,
        Resolution::SetAside(Cause::FewerDevices, AttemptId(0))
    );
    assert_eq!(run.verdicts[&0].escalation, Escalation::Wide);
    assert!(run.attempts.iter().all(|it| it.before.is_empty()));
}

#[test]
fn a_failure_that_comes_again_as_another_error_stays_red() {
    let ending = |attempt: &Attempt| AttemptEnd {
        signature: Signature(attempt.tries as u64),
        ..needs_two(attempt)
    };
    assert_eq!(calm(2, unmarked(1), ending, guessing).red(), [0]);
}

#[test]
fn a_flaky_test_keeps_its_first_failure() {
    let run = calm(
        2,
        unmarked(1),
        |a| passes_unless(a.tries == 0, Failed),
        guessing,
    );
    let verdict = run.verdicts[&0];
    assert_eq!(
        (verdict.resolution, verdict.attempt),
        (Resolution::Flaky(AttemptId(0)), AttemptId(0))
    );
}

#[test]
fn at_most_one_coin_toss_in_a_hundred_that_first_fails_ends_green() {
    let ends_green = |run: &usize| {
        let is_tails =
            |a: &Attempt| xxh3_64(format!("{run} {}", a.tries).as_bytes()).is_multiple_of(2);
        let toss = |a: &Attempt| passes_unless(a.tries == 0 || is_tails(a), Failed);
        calm(2, unmarked(1), toss, guessing).is_green(0)
    };
    let green = (0..10_000).filter(ends_green).count();
    assert!((1..=100).contains(&green), "{green}");
}

#[test]
fn a_chain_that_was_split_runs_whole_once_and_is_green() {
    for cases in [1, 100] {
        let run = calm(4, unmarked(100), needs_those_before, |it| {
            one_file(it);
            it.cases_of_a_function = cases;
        });
        let rechecked = (0..100).filter(|&test| run.reasons(test).contains(&Replay));
        assert_eq!((run.red(), rechecked.count()), (vec![], 1));
        assert_eq!(run.attempts.last().unwrap().before.len(), 99);
    }
}

fn needs_those_before(a: &Attempt) -> AttemptEnd {
    passes_unless(!a.before.iter().copied().eq(0..a.test), Failed)
}

#[test]
fn a_set_up_at_the_top_of_a_long_file_is_within_a_references_reach() {
    let ending = |a: &Attempt| passes_unless(a.test == 99 && !a.before.contains(&0), Failed);
    let run = calm(4, unmarked(100), ending, one_file);
    assert_eq!(cause(&run, 99), Some(Cause::SplitFile));
}

#[test]
fn a_whole_file_does_not_clear_a_failure_that_had_its_earlier_tests() {
    let ending = |a: &Attempt| match a.test {
        5 => passes_unless(a.reason == First, Failed),
        _ => needs_those_before(a),
    };
    let run = calm(4, unmarked(100), ending, |it| {
        one_file(it);
        guessing(it);
    });
    assert!(run.red().contains(&5));
}

#[test]
fn a_known_sign_in_a_whole_file_still_earns_its_attempt() {
    let ending = |a: &Attempt| match a.test {
        99 if a.shape.is_share() => fails_if(true, |it| &mut it.device_memory),
        _ => needs_those_before(a),
    };
    let run = calm(4, unmarked(100), ending, one_file);
    assert_eq!(run.red(), [0; 0]);
}

#[test]
fn a_recheck_makes_do_without_a_device_that_an_outsider_fills() {
    let run = calm(4, unmarked(40), needs_those_before, |it| {
        one_file(it);
        it.outsiders = vec![2];
    });
    assert!(run.red().is_empty() && !run.held.is_empty());
}

#[test]
fn a_test_that_has_passed_fails_the_run_where_it_fails_in_its_files_order() {
    // The first test spoils the second, and sets up the third.
    let ending = |a: &Attempt| {
        passes_unless(
            [false, true, false][a.test] == a.before.contains(&0) && a.test > 0,
            Failed,
        )
    };
    let run = calm(4, unmarked(3), ending, one_file);
    assert_eq!(Vec::from_iter(run.late_failures), [1]);
}

#[test]
fn a_failure_after_a_later_file_is_set_aside_and_one_after_an_earlier_file_is_not() {
    let broken_by = |culprit, victim| {
        move |a: &Attempt| passes_unless(a.test == victim && a.before.contains(&culprit), Failed)
    };
    let run = calm(4, second_file_first(15), broken_by(7, 2), one_worker);
    assert_eq!(
        (run.red(), cause(&run, 2)),
        (vec![], Some(Cause::EarlierTests))
    );
    let run = calm(4, second_file_first(15), broken_by(7, 12), one_worker);
    assert_eq!(
        (run.red(), run.verdicts[&12].resolution),
        (vec![12], Resolution::AfterOtherFiles)
    );
}

#[test]
fn a_device_that_computes_wrongly_does_not_pass_for_another_cause() {
    for change in [one_file as fn(&mut Setup), guessing] {
        let run = calm(
            4,
            unmarked(40),
            |a| passes_unless(a.devices[0] == 2, Failed),
            change,
        );
        let first = run
            .attempts
            .iter()
            .filter(|it| it.reason == First && it.devices[0] == 2);
        assert!(first.clone().count() > 0 && first.into_iter().all(|it| !run.is_green(it.test)));
        assert!(run.withdrawn.is_empty());
    }
}

#[test]
fn a_failure_that_may_not_fail_the_run_is_not_rechecked_and_ends_no_recheck() {
    let specs = with_traits(unmarked(2), 0, |it| it.may_fail = true);
    let run = calm(2, specs, needs_two, guessing);
    assert_eq!((run.reasons(0), run.red()), (vec![First], vec![0]));
}

#[test]
fn the_error_of_a_shared_teardown_is_never_set_aside() {
    let ending = |a: &Attempt| AttemptEnd {
        in_shared_teardown: true,
        ..needs_two(a)
    };
    assert_eq!(calm(2, unmarked(1), ending, guessing).red(), [0]);
}

#[test]
fn under_exitfirst_a_failure_is_rechecked_before_the_rest_run() {
    let run = calm(
        2,
        unmarked(200),
        |a| passes_unless(a.test == 0, Failed),
        |it| {
            guessing(it);
            it.limits.max_failures = 1;
        },
    );
    assert_eq!(run.reasons(0), [First, Reference]);
    assert!(run.stopped && run.attempts.len() < 12, "{:?}", run.order());
}

#[test]
fn a_recheck_does_not_wait_for_the_end_of_the_run() {
    let run = calm(
        4,
        unmarked(600),
        |a| passes_unless(a.test == 300, Failed),
        one_file,
    );
    let recheck = run.attempts.iter().position(|it| it.reason == Reference);
    assert!(recheck.unwrap() < 200, "{recheck:?}");
}
