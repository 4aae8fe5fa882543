//! What follows from a skip, or from a failure with a known sign.

use accelrun_core::model::need::Need;
use accelrun_core::scheduling::AttemptOutcome::*;
use accelrun_core::scheduling::Cause::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::history::Escalation;
use accelrun_core::scheduling::{AttemptEnd, AttemptId, RecheckMode, Resolution};

use crate::calm::*;
use crate::common::devices;
use crate::record::Attempt;

#[test]
fn a_skip_goes_straight_to_a_share_of_every_device() {
    let short = |a: &Attempt| passes_unless(a.shape.width() < 2, Skipped);
    let run = calm(4, needing([Need::default(), devices(1)]), short, guessing);
    assert_eq!(run.leases(0), [SHARE, "2 GiB on 4 devices"]);
    let verdict = run.verdicts[&0];
    assert_eq!(verdict.resolution, Resolution::Widened);
    assert_eq!(verdict.escalation, Escalation::Wide);
    assert_eq!(run.leases(1), ["1 whole device"]);
}

#[test]
fn what_the_collector_sees_skipped_needs_no_retry_and_never_passes() {
    let specs = with_traits(unmarked(1), 0, |it| it.skips_on_pool = true);
    let run = calm(2, specs.clone(), |_| AttemptEnd::of(Skipped), guessing);
    assert_eq!(run.reasons(0), [First]);
    let run = calm(
        2,
        specs,
        |a| passes_unless(a.shape.width() > 1, Skipped),
        guessing,
    );
    assert_eq!(run.reasons(0), [First, Without(FewerDevices)]);
}

#[test]
fn many_skips_cost_one_more_round_of_starts() {
    let run = calm(
        4,
        unmarked(2000),
        |a| passes_unless(a.test % 5 < 2, Skipped),
        guessing,
    );
    assert_eq!(run.attempts.len(), 2800);
    assert!(run.starts <= 1 + 4 + 4, "{} starts", run.starts);
}

#[test]
fn a_suite_that_exits_on_one_device_does_not_cost_a_start_for_each_test() {
    let ending = |a: &Attempt| AttemptEnd {
        replace_worker: a.shape.width() < 2,
        ..passes_unless(a.shape.width() < 2, Exited)
    };
    let run = calm(2, unmarked(100), ending, guessing);
    assert!(run.exit.is_none() && (0..100).all(|test| run.is_green(test)));
    assert!(run.starts < 15, "{} starts", run.starts);
}

#[test]
fn a_worker_that_ran_out_of_memory_is_replaced_and_its_test_gets_a_fresh_one() {
    let leaks = |a: &Attempt| fails_if(a.before.len() >= 2, |it| &mut it.device_memory);
    let run = calm(1, needing(vec![devices(1); 6]), leaks, one_worker);
    assert!((0..6).all(|test| run.is_green(test)));
    assert_eq!(run.order(), [0, 1, 2, 3, 4, 5, 2, 5]);
}

#[test]
fn an_invalid_ordinal_earns_one_attempt_on_all_devices_only_where_the_size_was_a_guess() {
    let ending = |a: &Attempt| fails_if(a.devices.len() < 2, |it| &mut it.ordinal);
    let run = calm(2, needing([Need::default()]), ending, guessing);
    assert_eq!(run.reasons(0), [First, Without(FewerDevices)]);
    assert_eq!(
        run.verdicts[&0].resolution,
        Resolution::SetAside(FewerDevices, AttemptId(0))
    );
    assert_eq!(calm(2, whole(1, 1), ending, guessing).reasons(0), [First]);
    let always = |_: &Attempt| fails_if(true, |it| &mut it.ordinal);
    assert_eq!(calm(2, unmarked(1), always, |_| ()).reasons(0), [First]);
}

#[test]
fn a_lack_of_memory_earns_one_attempt_on_whole_devices_which_is_the_verdict() {
    let shared = |a: &Attempt| fails_if(a.shape.is_share(), |it| &mut it.device_memory);
    let run = calm(2, unmarked(1), shared, |_| ());
    assert_eq!(run.leases(0), ["2 GiB on 2 devices", "2 whole devices"]);
    assert!(run.is_green(0) && run.held.contains(&0));
    let always = |_: &Attempt| fails_if(true, |it| &mut it.device_memory);
    assert_eq!(calm(2, unmarked(1), always, |_| ()).attempts.len(), 2);
    assert_eq!(calm(2, whole(1, 1), always, |_| ()).attempts.len(), 1);
    let then_fails = |a: &Attempt| match a.tries {
        0 => shared(a),
        tries => passes_unless(tries == 1, Failed),
    };
    let run = calm(2, unmarked(1), then_fails, guessing);
    assert_eq!((run.attempts.len(), run.red()), (2, vec![0]));
}

#[test]
fn a_skip_for_memory_runs_again_where_no_other_test_has_kept_any() {
    let skips = |a: &Attempt| {
        let mut ending = passes_unless(a.shape.is_share() || !a.before.is_empty(), Skipped);
        ending.signs.device_memory = ending.outcome == Skipped;
        ending
    };
    let run = calm(1, unmarked(3), skips, |_| ());
    let passed = |a: &&Attempt| a.ending.is_some_and(|it| it.outcome == Passed);
    assert_eq!(run.attempts.iter().filter(passed).count(), 3);
}

#[test]
fn a_clash_earns_one_attempt_with_no_other_worker_only_if_there_was_one() {
    let clashes = |a: &Attempt| fails_if(a.test == 3 && a.tries == 0, |it| &mut it.host_resource);
    let run = calm(4, unmarked(12), clashes, |_| ());
    let last = run.attempts.last().unwrap();
    assert_eq!(
        (last.reason, last.workers, run.red()),
        (Without(Neighbours), 1, vec![])
    );
    let run = calm(4, unmarked(12), clashes, one_worker);
    assert_eq!((run.reasons(3), run.red()), (vec![First], vec![3]));
}

#[test]
fn the_victim_of_a_poisoned_context_passes_in_a_new_one() {
    let victim =
        |a: &Attempt| fails_if(a.test == 2 && a.before.contains(&1), |it| &mut it.poisoned);
    for specs in [unmarked(3), grouped(unmarked(3))] {
        let run = calm(1, specs, victim, one_worker);
        assert_eq!(run.order(), [0, 1, 2, 2]);
        assert_eq!(
            run.verdicts[&2].resolution,
            Resolution::SetAside(PoisonedContext, AttemptId(2))
        );
    }
}

#[test]
fn the_mode_chooses_what_runs_again() {
    for (recheck, attempts) in [
        (RecheckMode::All, [2, 2, 2]),
        (RecheckMode::Skips, [1, 2, 2]),
        (RecheckMode::None, [1, 1, 2]),
    ] {
        let ending = |a: &Attempt| AttemptEnd::of([Failed, Skipped, Absent][a.test]);
        let run = calm(2, unmarked(3), ending, |it| {
            guessing(it);
            it.recheck = recheck;
        });
        assert_eq!([0, 1, 2].map(|test| run.reasons(test).len()), attempts);
    }
}

#[test]
fn a_group_starts_again_with_a_retry_and_what_fails_on_more_devices_is_not_lost() {
    let ending = |a: &Attempt| match (a.test, a.devices.len()) {
        (2, 1) => AttemptEnd::of(Skipped),
        (test, devices) => passes_unless((test, devices) == (1, 2), Failed),
    };
    let run = calm(2, grouped(unmarked(4)), ending, guessing);
    assert_eq!(run.order(), [0, 1, 2, 0, 1, 2, 3]);
    assert_eq!(
        (run.red(), Vec::from_iter(run.late_failures)),
        (vec![1], vec![1])
    );
}

#[test]
fn the_retry_of_a_skip_does_not_wait_for_an_outsider() {
    let ending = |a: &Attempt| passes_unless(a.devices.len() < 2, Skipped);
    let beside = |devices, busy| {
        calm(devices, unmarked(1), ending, |it| {
            guessing(it);
            it.outsiders = vec![busy];
        })
    };
    assert_eq!(beside(4, 3).leases(0)[1], "2 GiB on 3 devices");
    assert_eq!(beside(2, 1).verdicts[&0].resolution, Resolution::Blocked);
}
