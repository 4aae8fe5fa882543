//! What the scheduler does on a host with bad devices, little memory, and tests that hang.

use std::cell::Cell;

use accelrun_core::model::need::{Count, Need};
use accelrun_core::scheduling::Outcome::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::{
    Ending, Event, Evidence, HostMemory, Recheck, Resolution, Verdict, WorkerId,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::devices;
use crate::scenarios::{calm, fails_if, needing, passes_unless, unmarked};
use crate::world::{Attempt, Run, Setup, Spec};

pub fn whole(tests: usize, width: usize) -> Vec<Spec> {
    needing(vec![devices(width); tests])
}

fn hardware_error_if(condition: bool) -> Ending {
    Ending {
        replace_worker: condition,
        ..fails_if(condition, |signs| &mut signs.hardware)
    }
}

pub fn withdrawn(run: &Run) -> Vec<usize> {
    run.withdrawn.keys().copied().collect()
}

pub fn red(run: &Run) -> Vec<usize> {
    (0..run.tests)
        .filter(|&test| run.unfit.contains(&test) || !run.is_green(test))
        .collect()
}

fn driver_loses(device: usize) -> Event {
    let evidence = Evidence::Driver("the driver has lost it".into());
    Event::Withdraw { device, evidence }
}

#[test]
fn a_hardware_error_keeps_further_tests_off_its_device_and_withdraws_it() {
    for specs in [whole(40, 1), unmarked(40)] {
        let run = calm(4, specs, |a| hardware_error_if(a.devices == [2]), |_| ());
        assert_eq!((withdrawn(&run), red(&run)), (vec![2], vec![]));
        let on_it: Vec<_> = run.attempts.iter().filter(|it| it.devices == [2]).collect();
        assert_eq!(on_it.len(), 1);
        assert_eq!(run.reasons(on_it[0].test), [First, OtherDevice]);
        assert!(matches!(
            run.verdicts[&on_it[0].test].resolution,
            Resolution::BadDevice(_)
        ));
        assert_ne!(
            run.attempts.last().unwrap().reason,
            OtherDevice,
            "it waited to the end"
        );
    }
}

#[test]
fn the_bad_device_of_a_wide_lease_is_found_however_the_test_uses_them() {
    let every_device = Need {
        devices: Some(Count::All),
        ..Need::default()
    };
    let uses: [fn(&[usize], usize) -> bool; 4] = [
        |all, bad| all.contains(&bad),
        |all, bad| all[0] == bad,
        |all, bad| all[1] == bad,
        |all, bad| all.last() == Some(&bad),
    ];
    for need in [devices(2), devices(3), every_device] {
        for (bad, meets) in (0..4).flat_map(|bad| uses.map(|meets| (bad, meets))) {
            let ending = |a: &Attempt| hardware_error_if(meets(&a.devices, bad));
            let run = calm(4, needing(vec![need.clone(); 8]), ending, |_| ());
            let has_met = run.attempts.iter().any(|it| meets(&it.devices, bad));
            let expected = Vec::from_iter(has_met.then_some(bad));
            assert_eq!(
                (withdrawn(&run), red(&run)),
                (expected, vec![]),
                "{need:?}, {bad}"
            );
        }
    }
}

#[test]
fn a_test_that_meets_a_hardware_error_before_its_skip_is_skipped() {
    for width in 1..4 {
        let ending = |a: &Attempt| match a.devices[width - 1] == width - 1 {
            true => hardware_error_if(true),
            false => Ending::of(Skipped),
        };
        let run = calm(4, whole(4, width), ending, |_| ());
        assert_eq!((withdrawn(&run), red(&run)), (vec![width - 1], vec![]));
    }
}

#[test]
fn an_error_in_a_cards_words_withdraws_nothing_where_only_other_models_skip_the_test() {
    let ending = |a: &Attempt| match a.devices == [0] {
        true => hardware_error_if(true),
        false => Ending::of(Skipped),
    };
    let run = calm(2, whole(1, 1), ending, |setup| {
        setup.pool.devices[0].name = "newer".into()
    });
    assert_eq!((withdrawn(&run), red(&run)), (vec![], vec![0]));
}

#[test]
fn two_bad_devices_are_both_withdrawn() {
    let run = calm(
        4,
        whole(20, 1),
        |a| hardware_error_if(a.devices[0] < 2),
        |_| (),
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![0, 1], vec![]));
}

#[test]
fn a_device_that_gives_wrong_results_is_withdrawn_and_only_real_failures_stay() {
    for bad in 0..4 {
        for specs in [whole(40, 1), unmarked(40)] {
            let ending = |a: &Attempt| {
                passes_unless(
                    a.devices.contains(&bad) || a.test.is_multiple_of(13),
                    Failed,
                )
            };
            let run = calm(4, specs, ending, |_| ());
            assert_eq!(
                (withdrawn(&run), red(&run)),
                (vec![bad], vec![0, 13, 26, 39])
            );
            assert!(matches!(run.withdrawn[&bad], Evidence::Failures(_)));
        }
    }
}

#[test]
fn a_group_on_a_bad_device_runs_again_as_a_whole() {
    let mut specs = whole(12, 1);
    (0..)
        .zip(&mut specs)
        .for_each(|(test, spec)| spec.group = Some(test / 3));
    let lacks_its_group =
        |a: &Attempt| !a.test.is_multiple_of(3) && a.before.last() != Some(&(a.test - 1));
    let run = calm(
        4,
        specs,
        |a| passes_unless(a.devices == [1] || lacks_its_group(a), Failed),
        |_| (),
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![1], vec![]));
}

#[test]
fn a_groups_earlier_passes_fail_on_more_devices_only_if_no_bad_one_is_the_cause() {
    for (is_the_device, late) in [(true, 0), (false, 1)] {
        let mut specs = unmarked(5);
        specs.iter_mut().for_each(|spec| spec.group = Some(0));
        // The first and the last test pass at first, before and after the failures.
        let fails = |a: &Attempt| match is_the_device {
            _ if a.reason == First && [0, 4].contains(&a.test) => false,
            true => a.devices[0] == 0,
            false => a.devices.len() > 1 || ![0, 4].contains(&a.test),
        };
        let run = calm(
            4,
            specs,
            |a| passes_unless(fails(a), Failed),
            |it| it.limits.workers = 1,
        );
        let expected = if is_the_device {
            vec![]
        } else {
            vec![1, 2, 3, 4]
        };
        assert_eq!((red(&run), run.late_failures.len()), (expected, late));
    }
}

#[test]
fn a_group_that_one_test_makes_wide_finds_its_bad_device() {
    let mut specs = [unmarked(4), whole(1, 2)].concat();
    specs.iter_mut().for_each(|spec| spec.group = Some(0));
    let ending = |a: &Attempt| passes_unless(a.test < 4 && a.devices[0] == 0, Failed);
    let run = calm(2, specs, ending, |_| ());
    assert_eq!(withdrawn(&run), [0]);
    assert!((0..4).all(|test| run.is_green(test)));
}

#[test]
fn no_bug_of_a_test_withdraws_a_device() {
    let bugs: [fn(&Attempt) -> Ending; 7] = [
        |_| Ending::of(Failed),
        |_| hardware_error_if(true),
        |a| Ending {
            signs: hardware_error_if(a.tries == 0).signs,
            ..Ending::of(Failed)
        },
        |a| passes_unless(a.tries == 0, Failed),
        |a| passes_unless(a.tries.is_multiple_of(2), Failed),
        |a| passes_unless(a.devices != [0], Failed),
        |a| fails_if(a.devices == [3], |signs| &mut signs.crowded),
    ];
    for (bug, ending) in bugs.into_iter().enumerate() {
        for tests in [1, 5, 40] {
            let run = calm(4, whole(tests, 1), ending, |_| ());
            assert_eq!(withdrawn(&run), [0; 0], "bug {bug}, {tests} tests");
        }
    }
}

#[test]
fn tests_that_toss_coins_hardly_ever_withdraw_a_device() {
    let has_withdrawn = |&seed: &usize| {
        let toss = |a: &Attempt| {
            xxh3_64(format!("{seed} {} {}", a.test, a.tries).as_bytes()).is_multiple_of(2)
        };
        let run = calm(4, whole(10, 1), |a| passes_unless(toss(a), Failed), |_| ());
        !run.withdrawn.is_empty()
    };
    let runs = (0..100).filter(has_withdrawn).count();
    assert!(runs <= 1, "{runs} of 100");
}

#[test]
fn a_bad_device_is_found_beside_one_that_an_outsider_fills() {
    let ending = |a: &Attempt| passes_unless(a.devices.contains(&1), Failed);
    let run = calm(3, whole(8, 1), ending, |setup| setup.outsiders = vec![0]);
    assert_eq!((withdrawn(&run), red(&run)), (vec![1], vec![]));
}

#[test]
fn a_spoilt_attempt_is_made_again_though_an_outsider_blocks_the_check_that_was_queued() {
    let ending = |a: &Attempt| passes_unless(a.devices.contains(&2), Failed);
    let mut lost = 0;
    for (tests, at) in (2..9).flat_map(|tests| (1..20).map(move |at| (tests, at))) {
        let run = calm(3, unmarked(tests), ending, |setup| {
            (setup.outsiders, setup.news) = (vec![0], vec![(at, driver_loses(2))]);
        });
        let is_blocked = |it: &Verdict| it.resolution == Resolution::Blocked;
        if run.withdrawn.contains_key(&2) && at <= tests + 1 {
            lost += 1;
            assert!(!run.verdicts.values().any(is_blocked), "{tests}, {at}");
        }
    }
    assert!(lost > 20);
}

#[test]
fn an_outsider_holds_no_group_up_whose_lease_is_accelruns_choice() {
    let mut specs = [unmarked(2), whole(2, 1)].concat();
    specs.iter_mut().for_each(|spec| spec.group = Some(0));
    let beside_outsider = |setup: &mut Setup| setup.outsiders = vec![0];
    // Each of the other devices is in doubt.
    let run = calm(
        3,
        specs.clone(),
        |a| hardware_error_if(a.test < 2),
        beside_outsider,
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![], vec![0, 1]));
    let width = Escalation::Wide;
    specs[0].history = Some(Entry {
        width,
        ..Entry::default()
    });
    let run = calm(3, specs, |_| Ending::of(Passed), beside_outsider);
    assert_eq!(run.leases(3), ["2 whole devices"]);
}

#[test]
fn a_bad_device_is_not_taken_for_an_order_of_tests_however_the_checks_fall() {
    let mut checked = 0;
    for (tests, bad) in (4..9).flat_map(|tests| (0..3).map(move |bad| (tests, bad))) {
        // It goes bad with its second test, which one other has run ahead of.
        let is_bad = Cell::new(false);
        let ending = |a: &Attempt| {
            let is_on_it = a.devices == [bad];
            let fails = is_on_it && is_bad.replace(true);
            passes_unless(fails, Failed)
        };
        let run = calm(3, whole(tests, 1), ending, |_| ());
        let is_reordered = |it: &Verdict| matches!(it.resolution, Resolution::Reordered(_));
        assert!(!run.verdicts.values().any(is_reordered), "{tests}, {bad}");
        checked += usize::from(run.attempts.iter().any(|it| it.reason == SameOrder));
    }
    assert!(checked > 0);
}

#[test]
fn tests_that_fail_ahead_of_another_put_their_device_in_doubt() {
    let mut checked = 0;
    for bad in 0..3 {
        let run = calm(
            3,
            whole(4, 1),
            |a| passes_unless(a.devices == [bad], Failed),
            |_| (),
        );
        let failed_ahead = |it: &Attempt| it.reason == ForAnother && it.devices == [bad];
        if run.attempts.iter().any(failed_ahead) {
            assert_eq!((withdrawn(&run), red(&run)), (vec![bad], vec![]));
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn failures_on_a_bad_first_device_are_not_put_down_to_too_few_devices() {
    // It has the bad device to itself only under its guess.
    let ending = |a: &Attempt| passes_unless(a.devices == [0], Failed);
    let run = calm(3, unmarked(12), ending, |setup| setup.limits.workers = 2);
    assert_eq!((withdrawn(&run), red(&run)), (vec![0], vec![]));
    assert!(
        run.verdicts
            .values()
            .all(|it| it.escalation == Escalation::Own)
    );
}

#[test]
fn a_failure_on_every_device_waits_for_what_the_checks_of_others_find() {
    let (mut specs, width) = (unmarked(12), Escalation::Wide);
    specs[0].history = Some(Entry {
        width,
        ..Entry::default()
    });
    let run = calm(
        3,
        specs,
        |a| passes_unless(a.devices.contains(&1), Failed),
        |_| (),
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![1], vec![]));
}

#[test]
fn without_rechecks_only_a_hardware_error_is_followed_up() {
    let no_checks = |setup: &mut Setup| setup.recheck = Recheck::None;
    let run = calm(
        2,
        whole(6, 1),
        |a| passes_unless(a.devices == [1], Failed),
        no_checks,
    );
    assert_eq!((run.attempts.len(), withdrawn(&run)), (6, vec![]));
    let run = calm(
        2,
        whole(6, 1),
        |a| hardware_error_if(a.devices == [1]),
        no_checks,
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![1], vec![]));
}

#[test]
fn a_test_that_no_longer_fits_fails_and_one_that_guessed_makes_do() {
    let specs = needing([
        devices(4),
        devices(3),
        Need::default(),
        Need::default(),
        Need::default(),
    ]);
    let ending = |a: &Attempt| {
        let wanted = [0, 0, 2, 4, 8][a.test];
        let mut ending = passes_unless(a.devices.len() < wanted, Skipped);
        ending.signs.wanted_devices = Some(wanted as u16);
        ending
    };
    let run = calm(4, specs, ending, |setup| {
        setup.news = vec![(0, driver_loses(1))]
    });
    assert_eq!(red(&run), [0, 3]);
    assert_eq!(run.leases(2).last().unwrap(), "2 GiB on 3 devices");
    assert!(run.attempts.iter().all(|it| !it.devices.contains(&1)));
}

#[test]
fn the_last_device_stays_unless_a_stuck_process_holds_it() {
    let both = vec![(0, driver_loses(0)), (0, driver_loses(1))];
    let run = calm(
        2,
        whole(4, 1),
        |_| Ending::of(Passed),
        |setup| setup.news = both,
    );
    assert_eq!((withdrawn(&run), red(&run)), (vec![0], vec![]));
    let (device, evidence) = (0, Evidence::StuckProcess);
    let stuck = vec![(0, Event::Withdraw { device, evidence })];
    let run = calm(
        1,
        needing([devices(1), devices(0)]),
        |_| Ending::of(Passed),
        |setup| setup.news = stuck,
    );
    assert_eq!(red(&run), [0]);
}

#[test]
fn timeouts_stand_at_once_after_three_that_more_devices_did_not_cure() {
    let hangs = |_: &Attempt| fails_if(true, |signs| &mut signs.timed_out);
    let run = calm(2, unmarked(8), hangs, |_| ());
    assert_eq!(run.attempts.len(), 8 + 3);
    let needs_two = |a: &Attempt| fails_if(a.devices.len() < 2, |signs| &mut signs.timed_out);
    assert_eq!(red(&calm(2, unmarked(8), needs_two, |_| ())), [0; 0]);
}

#[test]
fn a_test_that_has_cost_its_worker_does_not_run_ahead_of_anothers_retry() {
    let mut others_ahead = 0;
    for seed in 0..400 {
        let ending = |a: &Attempt| match a.test {
            1 => {
                let mut ending = Ending::of(Failed);
                (ending.replace_worker, ending.signs.timed_out) = (true, seed % 2 == 0);
                ending
            }
            test => Ending::of(if test > 2 { Failed } else { Passed }),
        };
        let run = calm(4, whole(5, 1), ending, |setup| setup.seed = seed);
        let ahead = run.attempts.iter().filter(|it| it.reason == ForAnother);
        let (fatal, others): (Vec<_>, Vec<_>) = ahead.partition(|it| it.test == 1);
        others_ahead += others.len();
        // Its first attempt may still be running, and then nothing is known.
        assert!(
            fatal.iter().all(|it| it.reported == 0),
            "seed {seed}: {fatal:?}"
        );
    }
    assert!(others_ahead > 0);
}

#[test]
fn a_test_that_the_kernel_killed_runs_again_with_no_other_worker() {
    let kills = Cell::new(0);
    let ending = |a: &Attempt| {
        let is_killed = a.test == 9 || (a.test == 3 && a.reason != Alone);
        kills.set(kills.get() + usize::from(is_killed));
        fails_if(is_killed, |signs| &mut signs.host_memory)
    };
    let run = calm(4, unmarked(12), ending, |_| ());
    assert_eq!((red(&run), kills.get()), (vec![9], 3));
    assert!(matches!(
        run.verdicts[&3].resolution,
        Resolution::NeedsHostMemory(_)
    ));
    let again = run.attempts.iter().position(|it| it.reason == Alone);
    assert_eq!(run.company[again.unwrap()], 1);
}

#[test]
fn workers_retire_once_they_are_seen_to_use_more_than_there_is() {
    let memory = |workers, mib| {
        let peaks = (0..workers).map(|id| (WorkerId(id), mib)).collect();
        Event::Memory(HostMemory {
            available: 4000,
            peaks,
        })
    };
    let run = calm(
        4,
        unmarked(200),
        |_| Ending::of(Passed),
        |setup| {
            setup.limits.workers = 32;
            setup.news = vec![(0, memory(1, 400)), (30, memory(32, 1200))];
        },
    );
    assert_eq!(run.company[..30].iter().max(), Some(&7));
    assert_eq!(run.company[120..].iter().max(), Some(&2));
}
