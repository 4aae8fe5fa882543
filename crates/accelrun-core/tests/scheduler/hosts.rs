//! What the scheduler does on a host with bad devices or little memory.

use accelrun_core::model::need::Need;
use accelrun_core::scheduling::AttemptOutcome::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::{
    AttemptEnd, Cause, Event, Evidence, HostMemory, Resolution, WorkerId,
};

use crate::calm::*;
use crate::common::devices;
use crate::record::{Attempt, Run};
use crate::setup::Setup;

fn hardware_error_if(condition: bool) -> AttemptEnd {
    fails_if(condition, |signs| &mut signs.hardware)
}

fn withdrawn(run: &Run) -> Vec<usize> {
    run.withdrawn.keys().copied().collect()
}

fn driver_loses(device: usize) -> Event {
    let evidence = Evidence::Driver("the driver has lost it".into());
    Event::Withdraw { device, evidence }
}

#[test]
fn a_hardware_error_keeps_further_tests_off_its_device_and_withdraws_it() {
    for specs in [whole(40, 1), unmarked(40)] {
        let run = calm(4, specs, |a| hardware_error_if(a.devices[0] == 2), |_| ());
        assert_eq!((withdrawn(&run), run.red()), (vec![2], vec![]));
        let on_it: Vec<_> = run
            .attempts
            .iter()
            .filter(|it| it.devices[0] == 2)
            .collect();
        assert_eq!(on_it.len(), 1);
        assert_eq!(
            run.reasons(on_it[0].test),
            [First, Without(Cause::BadDevice)]
        );
        let resolution = run.verdicts[&on_it[0].test].resolution;
        assert!(matches!(
            resolution,
            Resolution::SetAside(Cause::BadDevice, _)
        ));
        assert_eq!(
            run.attempts.last().unwrap().reason,
            First,
            "it waited to the end"
        );
    }
}

#[test]
fn a_test_that_uses_all_its_devices_never_has_a_healthy_one_withdrawn() {
    for (width, bad) in (2..=4).flat_map(|width| (0..4).map(move |bad| (width, bad))) {
        let ending = |a: &Attempt| hardware_error_if(a.devices.contains(&bad));
        let run = calm(4, whole(8, width), ending, |_| ());
        assert!(
            withdrawn(&run).iter().all(|&it| it == bad),
            "{width}, {bad}"
        );
    }
}

#[test]
fn a_hardware_error_that_follows_its_test_or_is_skipped_withdraws_nothing() {
    let run = calm(4, whole(5, 1), |_| hardware_error_if(true), |_| ());
    assert_eq!((withdrawn(&run), run.attempts.len()), (vec![], 10));
    let ending = |a: &Attempt| match a.devices == [0] {
        true => hardware_error_if(true),
        false => AttemptEnd::of(Skipped),
    };
    assert_eq!(withdrawn(&calm(2, whole(1, 1), ending, |_| ())), [0; 0]);
}

#[test]
fn a_group_on_a_bad_device_runs_again_as_a_whole() {
    let mut specs = whole(12, 1);
    (0..)
        .zip(&mut specs)
        .for_each(|(test, spec)| spec.group = Some(test / 3));
    let ending = |a: &Attempt| match a.test % 3 {
        1.. if a.before.last() != Some(&(a.test - 1)) => AttemptEnd::of(Failed),
        index => hardware_error_if(index == 1 && a.devices == [1]),
    };
    let run = calm(4, specs, ending, |_| ());
    assert_eq!((withdrawn(&run), run.red()), (vec![1], vec![]));
}

#[test]
fn an_outsider_holds_no_group_up_whose_lease_is_accelruns_choice() {
    let mut specs = grouped([unmarked(2), whole(2, 1)].concat());
    let beside_outsider = |setup: &mut Setup| setup.outsiders = vec![0];
    assert_eq!(
        calm(3, specs.clone(), passes, beside_outsider).attempts[3].devices,
        [1, 2]
    );
    specs[0].history = Some(Entry {
        width: Escalation::Wide,
        ..Entry::default()
    });
    let run = calm(3, specs, passes, |setup| {
        guessing(setup);
        beside_outsider(setup);
    });
    assert_eq!(run.leases(3), ["2 whole devices"]);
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
        setup.events = vec![(0, driver_loses(1))]
    });
    assert_eq!(run.red(), [0, 3]);
    assert_eq!(run.leases(2).last().unwrap(), "2 GiB on 3 devices");
    assert!(run.attempts.iter().all(|it| !it.devices.contains(&1)));
}

#[test]
fn the_last_device_stays_unless_a_stuck_process_holds_it() {
    let both = vec![(0, driver_loses(0)), (0, driver_loses(1))];
    let run = calm(
        2,
        whole(4, 1),
        |_| AttemptEnd::of(Passed),
        |setup| setup.events = both,
    );
    assert_eq!((withdrawn(&run), run.red()), (vec![0], vec![]));
    let (device, evidence) = (0, Evidence::StuckProcess);
    let stuck = vec![(0, Event::Withdraw { device, evidence })];
    let run = calm(
        1,
        needing([devices(1), devices(0)]),
        |_| AttemptEnd::of(Passed),
        |setup| setup.events = stuck,
    );
    assert_eq!(run.red(), [0]);
}

#[test]
fn two_bad_devices_are_both_withdrawn() {
    let run = calm(
        4,
        whole(20, 1),
        |a| hardware_error_if(a.devices[0] < 2),
        |_| (),
    );
    assert_eq!((withdrawn(&run), run.red()), (vec![0, 1], vec![]));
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
        |_| AttemptEnd::of(Passed),
        |setup| {
            setup.limits.workers = 32;
            setup.events = vec![(0, memory(1, 400)), (30, memory(32, 1200))];
        },
    );
    assert_eq!(
        run.attempts[..30].iter().map(|it| it.workers).max(),
        Some(7)
    );
    assert_eq!(
        run.attempts[120..].iter().map(|it| it.workers).max(),
        Some(2)
    );
}
