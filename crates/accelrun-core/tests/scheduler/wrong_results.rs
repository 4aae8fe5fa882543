//! Devices that give wrong results with no sign, and what it costs to tell them from real failures.

use std::cell::Cell;

use accelrun_core::scheduling::Outcome::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::{Ending, Resolution};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::common::seeded;
use crate::hosts::{red, whole, withdrawn};
use crate::scenarios::{calm, fails_if, passes_unless, unmarked};
use crate::world::{Attempt, Run, Setup, Spec};

fn checks(run: &Run) -> usize {
    let is_check = |it: &&Attempt| it.reason == OtherDevice;
    run.attempts.iter().filter(is_check).count()
}

fn as_selection(setup: &mut Setup) {
    setup.is_selection = true;
}

#[test]
fn the_one_test_that_a_device_spoils_is_not_blamed_however_many_pass_on_it() {
    let mut found = 0;
    for (devices, tests) in (2..5).flat_map(|devices| [2, 5, 60].map(|tests| (devices, tests))) {
        for specs in [whole(tests, 1), unmarked(tests)] {
            for (bad, victim) in (0..devices).flat_map(|bad| [0, 1, tests - 1].map(|it| (bad, it)))
            {
                let meets = |a: &Attempt| a.test == victim && a.devices[0] == bad;
                let ending = |a: &Attempt| passes_unless(meets(a), Failed);
                let run = calm(devices, specs.clone(), ending, |_| ());
                let case = format!("{devices} devices, {bad}: {:?}", run.reasons(victim));
                assert_eq!(red(&run), [0; 0], "{case}");
                // It may be taken for a test that needs more devices, which passes too.
                let resolution = run.verdicts[&victim].resolution;
                let is_widened = matches!(resolution, Resolution::NeedsDevices(_));
                let is_found = run.attempts.iter().any(meets) && !is_widened;
                let expected = Vec::from_iter(is_found.then_some(bad));
                assert_eq!(withdrawn(&run), expected, "{case}");
                found += usize::from(is_found);
            }
        }
    }
    assert!(found > 40, "{found}");
}

#[test]
fn a_real_failure_costs_one_attempt_however_wide_it_is_and_many_cost_ten() {
    let is_broken = |a: &Attempt| passes_unless(a.test == 0, Failed);
    for width in 1..=4 {
        let run = calm(8, whole(20, width), is_broken, |_| ());
        assert_eq!(run.reasons(0), [First, OtherDevice], "{width}");
    }
    let run = calm(4, unmarked(20), is_broken, |_| ());
    assert_eq!(run.reasons(0), [First, WholePool, OtherDevice]);
    let run = calm(4, whole(100, 1), |_| Ending::of(Failed), |_| ());
    assert!((10..=14).contains(&checks(&run)), "{}", checks(&run));
}

#[test]
fn a_real_failure_on_the_whole_pool_costs_two_attempts_at_most_whatever_it_does_on_half() {
    for (on_half, halves) in [(Failed, 2), (Passed, 2), (Skipped, 1)] {
        let ending = |a: &Attempt| match a.devices.len() {
            1 => Ending::of(Skipped),
            8 => Ending::of(Failed),
            _ => Ending::of(on_half),
        };
        let run = calm(8, unmarked(1), ending, |_| ());
        let expected = [First, MoreDevices, OtherDevice, SameDevice];
        assert_eq!(run.reasons(0), expected[..2 + halves]);
        assert_eq!(run.verdicts[&0].attempt.0, 1);
        assert_eq!(run.verdicts[&0].resolution, Resolution::Direct);
    }
    let run = calm(8, whole(1, 8), |_| Ending::of(Failed), |_| ());
    assert_eq!(run.reasons(0), [First]);
}

#[test]
fn a_failure_that_another_check_has_met_on_another_device_needs_none_of_its_own() {
    let mut spared = 0;
    for broken in 0..12 {
        let ending = |a: &Attempt| passes_unless(a.test == broken, Failed);
        let run = calm(4, whole(12, 1), ending, |_| ());
        let own = run.attempts.iter().filter(|it| it.test == broken);
        let mut devices = Vec::from_iter(own.map(|it| it.devices[0]));
        devices.dedup();
        assert_eq!(devices.len(), 2, "{:?}", run.reasons(broken));
        spared += usize::from(checks(&run) == 0);
    }
    assert!(spared > 0);
}

#[test]
fn real_failures_that_have_used_up_the_checks_do_not_hide_a_device_that_fails_most() {
    for bad in 0..4 {
        for specs in [whole(80, 1), unmarked(80)] {
            let fails = |a: &Attempt| a.test < 16 || (a.test >= 40 && a.devices[0] == bad);
            let run = calm(4, specs, |a| passes_unless(fails(a), Failed), |_| ());
            assert_eq!(withdrawn(&run), [bad]);
            assert_eq!(red(&run), Vec::from_iter(0..16), "{bad}");
        }
    }
}

#[test]
fn a_test_that_was_picked_alone_or_with_exitfirst_gives_its_answer_at_once() {
    let run = calm(4, whole(1, 1), |_| Ending::of(Failed), as_selection);
    assert_eq!(run.reasons(0), [First]);
    let run = calm(4, whole(1, 1), |_| Ending::of(Failed), |_| ());
    assert_eq!(run.reasons(0), [First, OtherDevice]);
    let run = calm(
        4,
        unmarked(5),
        |_| Ending::of(Failed),
        |setup| (setup.is_selection, setup.limits.max_failures) = (true, 1),
    );
    assert_eq!(run.attempts.len(), 1);
}

#[test]
fn a_timeout_is_checked_only_once_a_second_test_has_failed_on_its_device() {
    let hangs_if = |condition| fails_if(condition, |signs| &mut signs.timed_out);
    let run = calm(2, whole(8, 1), |a| hangs_if(a.test == 0), |_| ());
    assert_eq!(run.reasons(0), [First]);
    let run = calm(2, whole(8, 1), |a| hangs_if(a.devices == [1]), |_| ());
    assert_eq!((withdrawn(&run), red(&run)), (vec![1], vec![]));
}

#[test]
fn a_small_selection_checks_its_devices_once_two_tests_have_failed() {
    let broken = |count| move |a: &Attempt| passes_unless(a.test < count, Failed);
    let run = calm(8, unmarked(6), broken(1), as_selection);
    assert_eq!((red(&run), checks(&run)), (vec![0], 0));
    let run = calm(8, unmarked(6), broken(2), as_selection);
    assert_eq!((red(&run), checks(&run)), (vec![0, 1], 2));
    let ending = |a: &Attempt| passes_unless(a.devices[0] == 0, Failed);
    let run = calm(8, unmarked(6), ending, as_selection);
    assert_eq!((withdrawn(&run), red(&run)), (vec![0], vec![]));
}

/// A group that passes at first, and runs again on every device since its third test skips on one.
fn widened_group(fails: impl Fn(&Attempt) -> bool) -> Run {
    let mut specs = unmarked(6);
    specs[1..].iter_mut().for_each(|spec| spec.group = Some(0));
    let ending = |a: &Attempt| match a.test {
        0 => Ending::of(Passed),
        3 => passes_unless(a.devices.len() < 2, Skipped),
        _ => passes_unless(a.reason != First && fails(a), Failed),
    };
    calm(4, specs, ending, |_| ())
}

#[test]
fn a_groups_passes_are_not_overruled_by_the_bad_first_device_of_a_wider_run() {
    let run = widened_group(|a| a.devices[0] == 0);
    assert_eq!((withdrawn(&run), red(&run)), (vec![0], vec![]));
    assert_eq!(run.late_failures.len(), 0);
    let run = widened_group(|a| a.devices.len() > 1);
    assert_eq!((withdrawn(&run), red(&run)), (vec![], vec![4, 5]));
    assert_eq!(Vec::from_iter(run.late_failures.clone()), [1, 2]);
    assert_eq!(run.reasons(1)[2..], [OtherDevice, SameDevice]);
}

#[test]
fn a_declared_test_is_checked_on_fewer_devices_where_its_group_takes_the_whole_pool() {
    let mut specs = [whole(2, 1), whole(1, 4)].concat();
    specs.iter_mut().for_each(|spec| spec.group = Some(0));
    let ending = |a: &Attempt| passes_unless(a.test == 1 && a.devices[0] == 0, Failed);
    let run = calm(4, specs, ending, |_| ());
    assert_eq!((withdrawn(&run), red(&run)), (vec![0], vec![]));
}

/// What a generated test does.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Test {
    /// It fails where its first device is bad.
    Sums,
    /// It declares two devices, and fails where either is bad.
    SumsOnTwo,
    /// It declares two devices, and uses only the second.
    SumsOnTheSecond,
    /// It needs two devices without saying so, and fails where the first is bad.
    WideSums,
    /// The same, but on one device it fails with another error.
    WideSumsThatFailOnOne,
    Idle,
    Broken,
    SkipsOnOne,
    FailsOnOne,
}

#[test]
fn only_broken_tests_end_red_beside_a_bad_device_whatever_the_suite_and_the_order_of_events() {
    use Test::*;
    let kind = prop::sample::select(vec![
        Sums,
        Sums,
        SumsOnTwo,
        SumsOnTheSecond,
        WideSums,
        WideSumsThatFailOnOne,
        Idle,
        Broken,
        SkipsOnOne,
        FailsOnOne,
    ]);
    let test = (kind, any::<bool>(), prop::option::weighted(0.4, 0..2usize));
    // The bad device, and how many sums it gets right first.
    let host = (3..6usize, 0..3usize, 0..3usize, 1..6usize, any::<u64>());
    let cases = (prop::collection::vec(test, 1..12), host);
    let found = Cell::new(0);
    let result = TestRunner::new(seeded(2000)).run(&cases, |(tests, host)| {
        let (devices, bad, right_sums, workers, seed) = host;
        let spec = |&(kind, is_declared, group)| {
            let spec = match kind {
                SumsOnTwo | SumsOnTheSecond => whole(1, 2),
                Sums | Idle | Broken if is_declared => whole(1, 1),
                _ => unmarked(1),
            };
            Spec {
                group,
                ..spec[0].clone()
            }
        };
        let sums = Cell::new(0);
        let ending = |a: &Attempt| match tests[a.test].0 {
            Sums => passes_unless(
                a.devices[0] == bad && sums.replace(sums.get() + 1) >= right_sums,
                Failed,
            ),
            SumsOnTwo => passes_unless(a.devices.iter().take(2).any(|&it| it == bad), Failed),
            SumsOnTheSecond => passes_unless(a.devices.get(1) == Some(&bad), Failed),
            WideSums if a.devices.len() < 2 => Ending::of(Skipped),
            WideSumsThatFailOnOne if a.devices.len() < 2 => {
                let mut ending = Ending::of(Failed);
                ending.signature.error = 1;
                ending
            }
            WideSums | WideSumsThatFailOnOne => passes_unless(a.devices[0] == bad, Failed),
            Idle => Ending::of(Passed),
            Broken => Ending::of(Failed),
            SkipsOnOne => passes_unless(a.devices.len() < 2, Skipped),
            FailsOnOne => passes_unless(a.devices.len() < 2, Failed),
        };
        let run = calm(devices, tests.iter().map(spec).collect(), ending, |setup| {
            (setup.seed, setup.kills, setup.limits.workers) = (seed, false, workers);
        });
        let broken = Vec::from_iter((0..tests.len()).filter(|&it| tests[it].0 == Broken));
        prop_assert_eq!(red(&run), broken);
        prop_assert!(run.late_failures.is_empty());
        prop_assert!(withdrawn(&run).iter().all(|&it| it == bad));
        found.set(found.get() + run.withdrawn.len());
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    assert!(found.get() > 500, "{found:?}");
}
