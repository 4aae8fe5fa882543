//! In which order tests run.

use accelrun_core::scheduling::AttemptEnd;
use accelrun_core::scheduling::AttemptOutcome::*;
use accelrun_core::scheduling::history::Entry;

use crate::calm::*;
use crate::record::Attempt;
use crate::setup::{Setup, Spec};

#[test]
fn a_test_that_failed_last_time_goes_first_behind_the_same_tests_of_its_file() {
    for (kind, workers) in [(unmarked(1), 1), (unmarked(1), 4), (whole(1, 2), 4)] {
        let mut specs = [unmarked(35), vec![kind[0].clone(); 5]].concat();
        specs[38].failed_from = Some(36);
        let run = calm(4, specs, passes, |it| it.limits.workers = workers);
        let failed = run.attempts.iter().find(|it| it.test == 38).unwrap();
        assert_eq!((run.order()[0], &failed.before[..]), (36, &[36, 37][..]));
        assert_eq!(run.attempts.len(), 40);
    }
}

#[test]
fn a_file_that_needs_its_order_is_not_split_again() {
    let mut specs = unmarked(100);
    specs[50].history = Some(Entry {
        needs_its_file: true,
        ..Entry::default()
    });
    let run = calm(4, specs, passes, one_file);
    assert!(run.attempts.iter().all(|it| it.before.len() == it.test));
}

#[test]
fn stepwise_tests_run_in_one_process_and_stop_at_the_first_failure() {
    let mut specs = [unmarked(6), whole(2, 2), unmarked(6)].concat();
    specs[11].failed_from = Some(11);
    let run = calm(
        4,
        specs,
        |a| passes_unless(a.test > 8, Failed),
        |it| {
            guessing(it);
            (it.limits.workers, it.limits.max_failures) = (1, 1);
            (it.limits.is_stepwise, it.limits.keep_order) = (true, true);
        },
    );
    assert_eq!(run.order(), Vec::from_iter(0..10));
    assert_eq!(run.attempts[9].before.len(), 9);
}

#[test]
fn a_last_test_waits_for_all_others_and_their_retries() {
    let specs = with_traits(unmarked(9), 0, |it| it.last = true);
    let run = calm(
        2,
        specs,
        |a| passes_unless(a.test == 4 && a.tries == 0, Skipped),
        guessing,
    );
    assert_eq!(run.order()[8..], [4, 0]);
}

#[test]
fn history_moves_only_a_test_that_would_end_late() {
    let tests_ahead_of = |long_test: usize| {
        let spec = |test| Spec {
            history: Some(Entry {
                seconds: if test == long_test { 40.0 } else { 0.5 },
                ..Entry::default()
            }),
            ..Spec::default()
        };
        let two_workers = |setup: &mut Setup| setup.limits.workers = 2;
        let specs = (0..600).map(spec).collect();
        let run = calm(1, specs, |_| AttemptEnd::of(Passed), two_workers);
        let long = run.attempts.iter().find(|it| it.test == long_test);
        long.map(|attempt| attempt.before.len()).unwrap()
    };
    assert!(tests_ahead_of(100) > 20);
    assert!(tests_ahead_of(599) < 20);
}

#[test]
fn an_exit_on_the_whole_pool_ends_the_run_once_the_tests_before_it_have_run() {
    let ending = |a: &Attempt| match a.test {
        0 => needs_two(a),
        test => AttemptEnd {
            replace_worker: test == 1,
            ..passes_unless(test == 1, Exited)
        },
    };
    let run = calm(2, unmarked(2), ending, guessing);
    assert!(run.exit == Some(1) && run.is_green(0) && !run.verdicts.contains_key(&1));
}
