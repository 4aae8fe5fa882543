//! What the scheduler does with particular suites, in a calm world.

use accelrun_core::model::need::Need;
use accelrun_core::scheduling::Outcome::{self, *};
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::plan::Traits;
use accelrun_core::scheduling::{AttemptId, Ending, Limits, Recheck, Resolution, Signs};

use crate::common::{devices, pool};
use crate::world::{self, Attempt, Run, Setup, Spec};

const SHARE: &str = "2 GiB on 1 device";

pub fn calm(
    devices: usize,
    specs: Vec<Spec>,
    ending: impl Fn(&Attempt) -> Ending,
    change: impl FnOnce(&mut Setup),
) -> Run {
    let ending = |attempt: &Attempt| Some(ending(attempt));
    let mut setup = Setup {
        pool: pool(devices),
        limits: Limits {
            workers: 4,
            ..Limits::default()
        },
        specs,
        seed: 0,
        kills: true,
        interrupts: false,
        discards: false,
        is_selection: false,
        recheck: Recheck::All,
        outsiders: Vec::new(),
        news: Vec::new(),
        ending: &ending,
        can_start: &|_| true,
    };
    change(&mut setup);
    world::run(setup)
}

pub fn unmarked(tests: usize) -> Vec<Spec> {
    vec![Spec::default(); tests]
}

pub fn needing(needs: impl IntoIterator<Item = Need>) -> Vec<Spec> {
    let spec = |need| Spec {
        need,
        ..Spec::default()
    };
    needs.into_iter().map(spec).collect()
}

pub fn passes_unless(condition: bool, outcome: Outcome) -> Ending {
    Ending::of(if condition { outcome } else { Passed })
}

pub fn fails_if(condition: bool, sign: fn(&mut Signs) -> &mut bool) -> Ending {
    let mut ending = passes_unless(condition, Failed);
    *sign(&mut ending.signs) = condition;
    ending.replace_worker = ending.signs.poisoned;
    ending
}

fn needs_two(attempt: &Attempt) -> Ending {
    passes_unless(attempt.shape.width() < 2, Failed)
}

fn one_worker(setup: &mut Setup) {
    setup.limits.workers = 1;
}

fn with_traits(mut specs: Vec<Spec>, test: usize, change: fn(&mut Traits)) -> Vec<Spec> {
    change(&mut specs[test].traits);
    specs
}

#[test]
fn a_skip_goes_straight_to_a_share_of_every_device() {
    let short = |a: &Attempt| passes_unless(a.shape.width() < 2, Skipped);
    let run = calm(4, needing([Need::default(), devices(1)]), short, |_| ());
    assert_eq!(run.leases(0), [SHARE, "2 GiB on 4 devices"]);
    let verdict = run.verdicts[&0];
    assert_eq!(verdict.resolution, Resolution::Widened);
    assert_eq!(verdict.escalation, Escalation::Wide);
    assert_eq!(run.leases(1), ["1 whole device"]);
}

#[test]
fn what_the_collector_sees_skipped_needs_no_retry_and_never_passes() {
    let specs = with_traits(unmarked(1), 0, |it| it.skips_on_pool = true);
    let run = calm(2, specs.clone(), |_| Ending::of(Skipped), |_| ());
    assert_eq!(run.reasons(0), [First]);
    let run = calm(
        2,
        specs,
        |a| passes_unless(a.shape.width() > 1, Skipped),
        |_| (),
    );
    assert_eq!(run.reasons(0), [First, MoreDevices]);
}

#[test]
fn a_failure_is_put_down_to_devices_after_three_attempts_each_way() {
    let run = calm(2, unmarked(1), needs_two, |_| ());
    let whole = "2 whole devices";
    assert_eq!(run.leases(0), [SHARE, whole, whole, whole, SHARE, SHARE]);
    assert_eq!(
        run.verdicts[&0].resolution,
        Resolution::NeedsDevices(AttemptId(0))
    );
    assert_eq!(run.verdicts[&0].attempt, AttemptId(3));
}

#[test]
fn once_each_way_is_enough_where_the_error_names_a_device() {
    let ending = |a: &Attempt| fails_if(a.shape.width() < 2, |it| &mut it.names_devices);
    let run = calm(2, unmarked(1), ending, |_| ());
    assert!(run.reasons(0) == [First, WholePool] && run.is_green(0));
}

#[test]
fn a_failure_that_comes_again_as_another_error_stays_red() {
    let ending = |attempt: &Attempt| {
        let mut ending = needs_two(attempt);
        ending.signature.error = attempt.tries as u64;
        ending
    };
    assert!(!calm(2, unmarked(1), ending, |_| ()).is_green(0));
}

#[test]
fn a_test_that_cannot_run_twice_in_one_process_is_checked_in_fresh_ones() {
    let ending = |attempt: &Attempt| match attempt.before.contains(&attempt.test) {
        false => needs_two(attempt),
        true => {
            let mut ending = Ending::of(Failed);
            ending.signature.error = 1;
            ending
        }
    };
    let run = calm(2, unmarked(6), ending, |_| ());
    assert!((0..6).all(|test| run.is_green(test)));
}

#[test]
fn at_most_one_coin_toss_in_twenty_that_first_fails_ends_green() {
    const TESTS: usize = 1000;
    for (devices, workers) in [(1, 1), (1, 4), (2, 1), (4, 4)] {
        let toss = |a: &Attempt| {
            let draw = xxhash_rust::xxh3::xxh3_64(format!("{} {}", a.test, a.tries).as_bytes());
            passes_unless(a.tries == 0 || draw.is_multiple_of(2), Failed)
        };
        let run = calm(devices, unmarked(TESTS), toss, |it| {
            it.limits.workers = workers
        });
        let green = (0..TESTS).filter(|&test| run.is_green(test)).count();
        println!("{devices} devices, {workers} workers: {green} of {TESTS} green");
        assert!(green <= TESTS / 20, "{green} on {devices} devices");
    }
}

#[test]
fn a_hundred_tests_that_need_more_devices_cost_three_rounds_of_starts() {
    let run = calm(4, unmarked(100), needs_two, |_| ());
    assert!((0..100).all(|test| run.is_green(test)));
    let rounds = run.attempts.chunk_by(|a, b| a.reason == b.reason);
    let rounds: Vec<_> = rounds.map(|round| round[0].reason).collect();
    assert_eq!(rounds, [First, WholePool, AsAtFirst]);
    assert!(run.starts <= 1 + 4 + 1 + 4, "{} starts", run.starts);
}

#[test]
fn a_flaky_test_keeps_its_first_failure() {
    let run = calm(
        2,
        unmarked(1),
        |a| passes_unless(a.tries == 0, Failed),
        |_| (),
    );
    assert_eq!(run.verdicts[&0].resolution, Resolution::Flaky);
    assert_eq!(run.verdicts[&0].attempt, AttemptId(0));
}

#[test]
fn many_real_failures_do_not_hide_one_that_needs_devices() {
    let ending = |a: &Attempt| passes_unless(a.test < 99 || a.shape.width() < 2, Failed);
    let run = calm(2, unmarked(100), ending, one_worker);
    assert!(run.is_green(99) && run.reasons(50) == [First, WholePool]);
}

#[test]
fn recheck_chooses_what_runs_on_more_devices() {
    for (recheck, attempts) in [
        (Recheck::All, [3, 2, 2]),
        (Recheck::Skips, [1, 2, 2]),
        (Recheck::None, [1, 1, 2]),
    ] {
        let ending = |a: &Attempt| Ending::of([Failed, Skipped, Absent][a.test]);
        let run = calm(2, unmarked(3), ending, |it| it.recheck = recheck);
        assert_eq!([0, 1, 2].map(|test| run.reasons(test).len()), attempts);
    }
}

#[test]
fn on_a_pool_of_one_only_memory_earns_a_retry() {
    let ending = |a: &Attempt| match a.test {
        2 => fails_if(true, |it| &mut it.memory),
        test => Ending::of([Failed, Skipped][test]),
    };
    let run = calm(1, unmarked(3), ending, one_worker);
    assert_eq!(
        [0, 1, 2].map(|test| run.leases(test)),
        [vec![SHARE], vec![SHARE], vec![SHARE, "1 whole device"]]
    );
}

#[test]
fn a_worker_that_ran_out_of_memory_is_replaced_and_its_test_gets_a_fresh_one() {
    let leaks = |a: &Attempt| fails_if(a.before.len() >= 2, |it| &mut it.memory);
    let run = calm(1, needing(vec![devices(1); 6]), leaks, one_worker);
    assert!((0..6).all(|test| run.is_green(test)));
    assert_eq!(run.order(), [0, 1, 2, 3, 4, 5, 2, 5]);
}

#[test]
fn the_drivers_word_alone_takes_five_passes() {
    let crowded = |a: &Attempt| fails_if(a.shape.is_share(), |it| &mut it.crowded);
    let run = calm(1, unmarked(1), crowded, |_| ());
    assert!(run.is_green(0) && run.reasons(0)[1..] == [MoreMemory; 5]);
}

#[test]
fn a_poisoned_context_is_checked_after_the_same_tests() {
    let victim =
        |a: &Attempt| fails_if(a.test == 2 && a.before.contains(&1), |it| &mut it.poisoned);
    let run = calm(1, unmarked(3), victim, one_worker);
    assert_eq!(run.order(), [0, 1, 2, 2, 0, 1, 2]);
    assert_eq!(run.verdicts[&2].attempt, AttemptId(3));
    assert_eq!(
        run.verdicts[&2].resolution,
        Resolution::Poisoned(AttemptId(2))
    );
}

#[test]
fn a_fork_that_plain_pytests_order_refuses_too_stays_red() {
    let forks = |a: &Attempt| {
        fails_if(a.test == 1 && a.before.contains(&0), |it| {
            &mut it.refused_fork
        })
    };
    let run = calm(1, unmarked(2), forks, one_worker);
    assert_eq!(run.reasons(1), [First, FreshWorker, SameOrder]);
    assert!(!run.is_green(1) && run.verdicts[&1].resolution == Resolution::AfterOthers);
}

#[test]
fn a_test_that_was_parted_from_its_set_up_gets_plain_pytests_verdict() {
    let needs_first = |a: &Attempt| passes_unless(a.test == 1 && !a.before.contains(&0), Failed);
    for devices in [1, 2] {
        let run = calm(devices, unmarked(2), needs_first, |it| {
            it.limits.exact = true
        });
        assert!(matches!(
            run.verdicts[&1].resolution,
            Resolution::Reordered(_)
        ));
        assert!(run.is_green(1) && run.verdicts[&1].escalation == Escalation::Own);
    }
}

#[test]
fn a_retry_does_not_wait_for_an_outsider() {
    let run = calm(4, unmarked(1), needs_two, |it| it.outsiders = vec![3]);
    assert!(run.is_green(0) && run.leases(0)[1] == "2 GiB on 3 devices");
    let run = calm(2, unmarked(1), needs_two, |it| it.outsiders = vec![1]);
    assert!(!run.is_green(0) && run.verdicts[&0].resolution == Resolution::Blocked);
}

#[test]
fn under_exitfirst_a_failure_is_confirmed_before_the_rest_run() {
    let first_fails = |a: &Attempt| passes_unless(a.test == 0, Failed);
    let run = calm(2, unmarked(200), first_fails, |s| s.limits.max_failures = 1);
    assert_eq!(run.reasons(0), [First, WholePool, OtherDevice]);
    assert!(run.stopped && run.attempts.len() < 12, "{:?}", run.order());
}

#[test]
fn an_exit_on_the_whole_pool_ends_the_run_once_the_tests_before_it_have_run() {
    let ending = |a: &Attempt| match a.test {
        0 => needs_two(a),
        test => Ending {
            replace_worker: test == 1,
            ..passes_unless(test == 1, Exited)
        },
    };
    let run = calm(2, unmarked(2), ending, |_| ());
    assert!(run.exit == Some(1) && run.is_green(0) && !run.verdicts.contains_key(&1));
}

#[test]
fn a_suite_that_exits_on_one_device_does_not_cost_a_start_for_each_test() {
    let ending = |a: &Attempt| Ending {
        replace_worker: a.shape.width() < 2,
        ..passes_unless(a.shape.width() < 2, Exited)
    };
    let run = calm(2, unmarked(100), ending, |_| ());
    assert!(run.exit.is_none() && (0..100).all(|test| run.is_green(test)));
    assert!(run.starts < 15, "{} starts", run.starts);
}

#[test]
fn a_last_test_waits_for_all_others_and_their_retries() {
    let specs = with_traits(unmarked(9), 0, |it| it.last = true);
    let run = calm(
        2,
        specs,
        |a| passes_unless(a.test == 4 && a.tries == 0, Skipped),
        |_| (),
    );
    assert_eq!(run.order()[8..], [4, 0]);
}

#[test]
fn many_skips_cost_one_more_round_of_starts() {
    let run = calm(
        4,
        unmarked(2000),
        |a| passes_unless(a.test % 5 < 2, Skipped),
        |_| (),
    );
    assert_eq!(run.attempts.len(), 2800);
    assert!(run.starts <= 1 + 4 + 4, "{} starts", run.starts);
}

#[test]
fn a_group_runs_again_whole_and_what_fails_there_is_not_lost() {
    let grouped = Spec {
        group: Some(0),
        ..Spec::default()
    };
    let ending = |a: &Attempt| match (a.test, a.shape.width()) {
        (1, 1) => Ending::of(Skipped),
        (test, width) => passes_unless((test, width) == (3, 2), Failed),
    };
    let run = calm(2, vec![grouped; 4], ending, |_| ());
    // The last two runs are to see whether the first device is bad.
    assert_eq!(run.order(), [0, 1, 2, 3].repeat(4));
    assert_eq!(
        [0, 1, 2, 3].map(|t| run.verdicts[&t].attempt.0),
        [0, 5, 2, 7]
    );
}

#[test]
fn the_other_queues_go_on_when_one_cannot_start_a_worker() {
    let specs = needing([devices(2), devices(1), devices(2), Need::default()]);
    let run = calm(
        4,
        specs,
        |_| Ending::of(Passed),
        |s| s.can_start = &|shape| shape.width() < 2,
    );
    assert_eq!(Vec::from_iter(run.not_started), [0, 2]);
    assert_eq!(
        (run.verdicts.len(), run.failures, run.stopped),
        (4, 2, false)
    );
}

#[test]
fn a_small_selection_stays_in_the_collector_and_a_large_one_does_not() {
    let run = |tests| calm(4, unmarked(tests), needs_two, |it| it.is_selection = true);
    let small = run(40);
    assert_eq!((small.starts, small.attempts.len()), (1, 40));
    assert_eq!(small.leases(39), ["2 GiB on 4 devices"]);
    assert_eq!(run(65).leases(0)[0], SHARE);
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
        let run = calm(1, specs, |_| Ending::of(Passed), two_workers);
        let long = run.attempts.iter().find(|it| it.test == long_test);
        long.map(|attempt| attempt.before.len()).unwrap()
    };
    assert!(tests_ahead_of(100) > 20);
    assert!(tests_ahead_of(599) < 20);
}
