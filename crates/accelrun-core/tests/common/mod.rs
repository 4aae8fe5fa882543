//! Pools, needs and the seeded configuration that the property tests share.
#![allow(dead_code)]

use accelrun_core::model::device::{Device, Grouping, Pool, Vendor};
use accelrun_core::model::need::{Count, Need};
use accelrun_core::model::size::Mib;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn device(index: usize, memory_mib: Option<u64>) -> Device {
    Device {
        id: format!("card{index}"),
        selector: index.to_string(),
        memory_mib,
        ..Device::default()
    }
}

pub fn pool(devices: usize) -> Pool {
    Pool::new(
        Vendor::Nvidia,
        (0..devices)
            .map(|index| device(index, Some(16384)))
            .collect(),
    )
}

pub fn devices(count: usize) -> Need {
    Need {
        devices: Some(Count::Exactly(count)),
        ..Need::default()
    }
}

pub fn any_pool() -> impl Strategy<Value = Pool> {
    let memory = prop_oneof![
        Just(None),
        Just(Some(1024)),
        Just(Some(8192)),
        Just(Some(16384))
    ];
    let grouping = prop_oneof![3 => Just(Grouping::Any), 1 => Just(Grouping::Consecutive), 1 => Just(Grouping::Aligned(vec![1, 2, 4]))];
    let card = (memory, prop::bool::weighted(0.1), prop::bool::weighted(0.1));
    (prop::collection::vec(card, 0..7), grouping, 0..3usize).prop_map(
        |(cards, grouping, offset)| {
            let make = |(index, (memory, exclusive, solitary))| Device {
                exclusive,
                solitary,
                ..device(index + offset, memory)
            };
            Pool {
                grouping,
                ..Pool::new(
                    Vendor::Nvidia,
                    cards.into_iter().enumerate().map(make).collect(),
                )
            }
        },
    )
}

pub fn any_need() -> impl Strategy<Value = Need> {
    prop_oneof![
        5 => Just(Need::default()),
        3 => (0..5usize).prop_map(devices),
        1 => Just(Need { devices: Some(Count::All), ..Need::default() }),
        2 => (1..3usize, 1..14u64).prop_map(|(n, gib)| Need { memory: Some(Mib(gib * 1024)), ..devices(n) }),
        1 => (1..3usize, 1..3usize).prop_map(|(a, b)| Need { roles: [("a".into(), a), ("b".into(), b)].into(), ..Need::default() }),
    ]
}
