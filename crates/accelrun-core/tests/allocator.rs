//! The allocator and the queue, judged by a ledger that the test keeps for itself.

mod common;

use std::collections::BTreeSet;

use accelrun_core::allocation::allocator::{Ask, Claim, Fewer, Load};
use accelrun_core::allocation::queue;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::{Grouping, Pool};
use accelrun_core::model::need::{Count, Need};
use accelrun_core::model::size::Mib;
use common::*;
use proptest::prelude::*;

fn ask(need: &Need, pool: &Pool) -> Ask {
    Shape::of(need, pool).unwrap().ask(pool)
}

fn load_of<'a>(leases: impl IntoIterator<Item = &'a Vec<Claim>>) -> Load {
    let mut load = Load::default();
    leases.into_iter().for_each(|claims| load.add(claims));
    load
}

fn ids(claims: Option<Vec<Claim>>) -> Vec<String> {
    claims
        .unwrap_or_default()
        .into_iter()
        .map(|claim| claim.device)
        .collect()
}

fn assert_sound(pool: &Pool, leases: &[Vec<Claim>]) {
    for device in &pool.devices {
        let here = leases
            .iter()
            .flatten()
            .filter(|claim| claim.device == device.id);
        let here: Vec<Option<u64>> = here.map(|claim| claim.mib).collect();
        if device.exclusive || here.contains(&None) {
            assert!(here.len() <= 1, "{} has two holders", device.id);
        }
        match device.memory_mib {
            Some(size) => assert!(
                here.iter().flatten().sum::<u64>() <= size,
                "{} is overbooked",
                device.id
            ),
            None => assert!(here.len() <= 4),
        }
    }
}

fn assert_legal_groups(pool: &Pool, groups: &[usize], mut claims: &[Claim]) {
    for &size in groups {
        let (group, rest) = claims.split_at(size);
        claims = rest;
        let cards: Vec<_> = group
            .iter()
            .map(|c| &pool.devices[pool.index_of(&c.device).unwrap()])
            .collect();
        let at: Vec<usize> = cards
            .iter()
            .map(|card| card.selector.parse().unwrap())
            .collect();
        assert!(size <= 1 || cards.iter().all(|card| !card.solitary));
        if size > 1 && size < pool.devices.len() && pool.grouping != Grouping::Any {
            assert!(
                at.windows(2).all(|pair| pair[1] == pair[0] + 1),
                "{at:?} has a gap"
            );
            if let Grouping::Aligned(sizes) = &pool.grouping {
                assert!(
                    sizes.contains(&size) && at[0].is_multiple_of(size),
                    "{at:?} is not aligned"
                );
            }
        }
    }
    assert!(claims.is_empty());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_device_is_granted_twice_and_no_memory_overbooked(
        pool in any_pool(),
        moves in prop::collection::vec((any_need(), prop::option::weighted(0.3, any::<usize>())), 1..60),
    ) {
        let (mut leases, mut load) = (Vec::<Vec<Claim>>::new(), Load::default());
        for (need, release) in moves {
            if let Some(pick) = release.filter(|_| !leases.is_empty()) {
                load.remove(&leases.swap_remove(pick % leases.len()));
            }
            let Ok(shape) = Shape::of(&need, &pool) else { continue };
            let Some(claims) = shape.ask(&pool).allocate(&load) else {
                prop_assert!(leases.iter().any(|claims| !claims.is_empty()), "a possible need was refused on an idle pool");
                continue;
            };
            let distinct: BTreeSet<_> = claims.iter().map(|claim| &claim.device).collect();
            prop_assert_eq!(distinct.len(), shape.width());
            assert_legal_groups(&pool, &shape.groups, &claims);
            load.add(&claims);
            leases.push(claims);
            assert_sound(&pool, &leases);
        }
    }

    #[test]
    fn nobody_takes_what_a_blocked_waiter_could_use(
        pool in any_pool(),
        held in prop::collection::vec(any_need(), 0..6),
        waiter in any_need(),
        newcomer in any_need(),
    ) {
        let mut load = Load::default();
        for shape in held.iter().filter_map(|need| Shape::of(need, &pool).ok()) {
            load.add(&shape.ask(&pool).allocate(&load).unwrap_or_default());
        }
        if let (Ok(waiter), Ok(newcomer)) = (Shape::of(&waiter, &pool), Shape::of(&newcomer, &pool)) {
            let waiter = waiter.ask(&pool);
            let passed = newcomer.ask(&pool).allocate(&queue::behind(load.clone(), [&waiter])).unwrap_or_default();
            if waiter.allocate(&load).is_some() {
                load.add(&passed);
                prop_assert!(pool.grouping != Grouping::Any || waiter.groups.len() > 1 || waiter.allocate(&load).is_some());
            } else {
                prop_assert!(passed.iter().all(|claim| !waiter.could_use(&claim.device)));
            }
        }
    }
}

#[test]
fn shares_spread_over_the_devices() {
    let (pool, mut load) = (pool(2), Load::default());
    let share = ask(&Need::default(), &pool);
    let mut taken = Vec::new();
    for _ in 0..4 {
        let claims = share.allocate(&load).unwrap();
        load.add(&claims);
        taken.extend(ids(Some(claims)));
    }
    assert_eq!(taken, ["card0", "card1", "card0", "card1"]);
}

#[test]
fn an_outsiders_memory_is_taken_but_a_desktop_blocks_nobody() {
    let pool = pool(2);
    let memory = |gib: u64| {
        ask(
            &Need {
                memory: Some(Mib(gib * 1024)),
                ..Need::default()
            },
            &pool,
        )
    };
    let mut load = Load::default();
    load.observe("card0", 600);
    assert_eq!(ids(ask(&devices(1), &pool).allocate(&load)), ["card1"]);
    load.observe("card1", 10_000);
    assert_eq!(ids(ask(&devices(1), &pool).allocate(&load)), ["card0"]);
    assert_eq!(ids(memory(16).allocate(&load)), ["card0"]);
    assert_eq!(ask(&devices(2), &pool).allocate(&load), None);
    load.add(&[Claim {
        device: "card0".into(),
        mib: None,
    }]);
    assert_eq!(ids(memory(4).allocate(&load)), ["card1"]);
    assert_eq!(memory(8).allocate(&load), None);
}

#[test]
fn linked_devices_come_from_one_island() {
    let mut pool = pool(4);
    for (index, device) in pool.devices.iter_mut().enumerate() {
        device.capabilities.insert("xgmi".into());
        device.islands.insert("xgmi".into(), index as u32 % 2);
    }
    let linked = |n| Need {
        needs: vec!["xgmi".parse().unwrap()],
        ..devices(n)
    };
    assert_eq!(
        ids(ask(&linked(2), &pool).allocate(&Load::default())),
        ["card0", "card2"]
    );
    assert!(
        Shape::of(&linked(3), &pool)
            .unwrap_err()
            .supply
            .contains("joined by xgmi")
    );
}

#[test]
fn a_run_gives_back_no_more_than_the_waiter_needs() {
    let pool = pool(4);
    let own: Vec<Vec<Claim>> = (0..4)
        .map(|n| {
            vec![Claim {
                device: format!("card{n}"),
                mib: None,
            }]
        })
        .collect();
    let slices: Vec<&[Claim]> = own.iter().map(Vec::as_slice).collect();
    assert_eq!(
        queue::in_the_way(Load::default(), &slices, [&ask(&devices(1), &pool)]),
        [3]
    );
    // Another run holds the other two, and both must go for a waiter that needs all four.
    let wide = ask(&devices(4), &pool);
    assert_eq!(
        queue::in_the_way(load_of(&own[2..]), &slices[..2], [&wide]),
        [0, 1]
    );
}

#[test]
fn a_rotated_share_books_a_context_on_all_but_its_first_device() {
    let pool = pool(3);
    let unmarked = Shape::unmarked(&pool, Count::All).ask(&pool);
    let mut leases = Vec::new();
    while let Some(claims) = unmarked.allocate(&load_of(&leases)) {
        let booked: Vec<_> = claims.iter().map(|claim| claim.mib).collect();
        assert_eq!(booked, [Some(2048), Some(512), Some(512)]);
        assert_eq!(claims[0].device, format!("card{}", leases.len() % 3));
        leases.push(claims);
    }
    assert_eq!(leases.len(), 15);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn unmarked_tests_that_take_what_is_left_never_overbook(
        pool in any_pool(),
        needs in prop::collection::vec(any_need(), 1..30),
        min_devices in 1..4usize,
    ) {
        let mut leases = Vec::new();
        for need in needs {
            let Ok(shape) = Shape::of(&need, &pool) else { continue };
            let shape = shape.for_test((!need.declares_size()).then_some(Count::All), &pool);
            let (mut ask, grouping) = (shape.ask(&pool), pool.grouping.clone());
            prop_assert!(ask.is_possible());
            ask.fewer = shape.is_elastic.then_some(Fewer { min_devices, grouping });
            if let Some(claims) = ask.allocate(&load_of(&leases)) {
                let min = if shape.is_elastic { min_devices.min(shape.width()) } else { shape.width() };
                prop_assert!((min..=shape.width()).contains(&claims.len()));
                leases.push(claims);
            }
            let of_known_size = |claim: &Claim| pool.devices[pool.index_of(&claim.device).unwrap()].memory_mib.is_some() || claim.mib.is_none();
            let known = leases.iter().map(|it| it.iter().filter(|it| of_known_size(it)).cloned().collect());
            assert_sound(&pool, &known.collect::<Vec<_>>());
        }
    }
}
