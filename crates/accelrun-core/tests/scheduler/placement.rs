//! Which devices a test's first attempt gets.

use std::collections::BTreeSet;

use accelrun_core::model::device::Vendor;
use accelrun_core::model::need::Need;
use accelrun_core::model::size::Mib;
use accelrun_core::scheduling::AttemptOutcome::*;

use crate::calm::*;
use crate::common::devices;
use crate::record::{Attempt, Run};
use crate::setup::Setup;

fn firsts(run: &Run) -> BTreeSet<usize> {
    run.attempts.iter().map(|it| it.devices[0]).collect()
}

#[test]
fn unmarked_tests_see_every_device_once_and_their_first_ones_are_spread() {
    let ending = |a: &Attempt| passes_unless(a.test.is_multiple_of(3), Skipped);
    let run = calm(4, unmarked(40), ending, |_| ());
    assert_eq!((run.attempts.len(), firsts(&run).len()), (40, 4));
    for Attempt { devices, .. } in &run.attempts {
        assert_eq!(*devices, [0, 1, 2, 3].map(|it| (it + devices[0]) % 4));
    }
}

#[test]
fn a_bound_for_each_device_counts_an_unmarked_worker_on_its_first() {
    let run = calm(4, unmarked(200), passes, |it| {
        (it.limits.workers, it.limits.per_device) = (16, Some(2))
    });
    assert_eq!(run.attempts.iter().map(|it| it.workers).max(), Some(8));
}

#[test]
fn unmarked_tests_have_one_worker_where_devices_cannot_be_shared_or_rotated() {
    let pools: [fn(&mut Setup); 2] = [
        |it| (it.pool.devices.iter_mut()).for_each(|it| it.exclusive = true),
        |it| it.pool.vendor = Vendor::Xpu,
    ];
    for change in pools {
        let run = calm(4, unmarked(40), passes, change);
        let is_alone = |it: &Attempt| it.workers == 1 && it.devices == [0, 1, 2, 3];
        assert!(run.attempts.iter().all(is_alone));
        let run = calm(4, unmarked(40), passes, |it| {
            [change, guessing].iter().for_each(|f| f(it))
        });
        assert_eq!(firsts(&run).len(), 4);
    }
}

#[test]
fn an_unmarked_test_gets_one_slice() {
    let slices = |it: &mut Setup| (it.pool.devices.iter_mut()).for_each(|it| it.solitary = true);
    let run = calm(4, unmarked(40), passes, slices);
    assert!(firsts(&run).len() == 4 && run.attempts.iter().all(|it| it.devices.len() == 1));
}

#[test]
fn a_tests_first_device_is_like_the_pools_first_unless_only_another_will_do() {
    let unlike = |it: &mut Setup| {
        for index in [1, 3] {
            it.pool.devices[index].memory_mib = Some(81920);
        }
    };
    for specs in [unmarked(40), whole(40, 1), whole(40, 2), whole(40, 3)] {
        assert!(firsts(&calm(4, specs, passes, unlike)).is_subset(&[0, 2].into()));
    }
    let large = Need {
        memory: Some(Mib(40960)),
        ..Need::default()
    };
    let run = calm(4, needing(vec![large; 40]), passes, unlike);
    assert_eq!(firsts(&run), [1, 3].into());
}

#[test]
fn unmarked_tests_and_whole_devices_take_turns_each_kind_together() {
    let needs = (0..60).map(|test| {
        if test % 2 == 0 {
            devices(1)
        } else {
            Need::default()
        }
    });
    let run = calm(4, needing(needs), passes, |_| ());
    let turns = run.attempts.chunk_by(|a, b| a.shape == b.shape).count();
    assert_eq!(turns, 2);
}

#[test]
fn unmarked_tests_go_on_without_a_device_that_an_outsider_fills() {
    let run = calm(4, unmarked(20), passes, |it| it.outsiders = vec![2]);
    assert!(
        run.attempts
            .iter()
            .all(|it| it.devices.len() == 3 && !it.devices.contains(&2))
    );
    assert!(run.verdicts.values().all(|it| it.saw_fewer_devices));
    let run = calm(4, unmarked(20), passes, guessing);
    assert!(run.verdicts.values().all(|it| !it.saw_fewer_devices));
}

#[test]
fn a_small_selection_stays_in_the_collector_and_a_large_one_does_not() {
    let picked = |it: &mut Setup| {
        guessing(it);
        it.is_selection = true;
    };
    let run = |tests| calm(4, unmarked(tests), passes, picked);
    let small = run(40);
    assert_eq!((small.starts, small.attempts.len()), (1, 40));
    assert_eq!(small.leases(39), ["2 GiB on 4 devices"]);
    assert_eq!(run(65).leases(0)[0], SHARE);
}

#[test]
fn the_other_queues_go_on_when_one_cannot_start_a_worker() {
    let specs = needing([devices(2), devices(1), devices(2), Need::default()]);
    let run = calm(4, specs, passes, |s| {
        s.can_start = &|shape| shape.is_share() || shape.width() < 2
    });
    assert_eq!(Vec::from_iter(run.not_started), [0, 2]);
    assert_eq!(
        (run.verdicts.len(), run.failures, run.stopped),
        (4, 2, false)
    );
}
