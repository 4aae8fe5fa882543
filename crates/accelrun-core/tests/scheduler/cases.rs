//! Random suites, pools and endings for the properties.

use std::cell::Cell;

use accelrun_core::model::device::Pool;
use accelrun_core::model::need::Count;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::plan::Traits;
use accelrun_core::scheduling::{AttemptEnd, AttemptOutcome, Limits, Signature, Signs};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::common::{any_need, any_pool, seeded};
use crate::record::{Attempt, Run};
use crate::setup::{FIXTURE_SECONDS, Setup, Spec};
use crate::world;

pub const CASES: u32 = 300;

#[derive(Debug)]
struct Case {
    pool: Pool,
    limits: Limits,
    specs: Vec<Spec>,
    seed: u64,
    outcomes: Vec<Option<AttemptEnd>>,
}

fn any_spec() -> impl Strategy<Value = Spec> {
    use Escalation::*;
    let width = prop::sample::select(vec![Own, Own, Whole, Wide, Pool]);
    let rare = || prop::bool::weighted(0.05);
    let entry = (0.0..5.0, width, prop::option::of(0..40_000u64), rare());
    let entry = entry.prop_map(|(seconds, width, peak_mib, needs_its_file)| Entry {
        seconds,
        width,
        peak_mib,
        needs_its_file,
        ..Entry::default()
    });
    let group = prop::option::weighted(0.3, 0..4usize);
    let failed_from = prop::option::weighted(0.05, 0..40usize);
    let traits = (rare(), rare(), rare()).prop_map(|(skips_on_pool, alone, last)| Traits {
        skips_on_pool,
        alone,
        last,
        ..Traits::default()
    });
    (
        any_need(),
        group,
        prop::option::of(entry),
        traits,
        failed_from,
        prop::collection::btree_set(0..FIXTURE_SECONDS.len(), 0..3),
    )
        .prop_map(
            |(need, group, history, traits, failed_from, fixtures)| Spec {
                need,
                group,
                history,
                traits,
                gang: None,
                failed_from,
                fixtures,
            },
        )
}

/// Any ending of an attempt. `None` is a crash.
fn any_ending() -> impl Strategy<Value = Option<AttemptEnd>> {
    use AttemptOutcome::*;
    let outcomes = vec![
        Passed, Passed, Passed, Skipped, Absent, Failed, Failed, Failed, NoRetry,
    ];
    let signs = prop::array::uniform5(prop::bool::weighted(0.15));
    let ending = (
        prop::sample::select(outcomes),
        signs,
        prop::bool::weighted(0.2),
    );
    let ending = ending.prop_map(|(outcome, signs, is_other_error)| {
        let [device_memory, host_resource, ordinal, poisoned, hardware] =
            signs.map(|it| it && outcome != Passed);
        AttemptEnd {
            signs: Signs {
                device_memory,
                host_resource,
                ordinal,
                poisoned,
                hardware,
                ..Signs::default()
            },
            signature: Signature(is_other_error.into()),
            replace_worker: poisoned,
            ..AttemptEnd::of(outcome)
        }
    });
    prop::option::weighted(0.9, ending)
}

fn any_case() -> impl Strategy<Value = Case> {
    let limits = (
        1..7usize,
        any::<bool>(),
        prop::option::of(1..3usize),
        any::<bool>(),
        prop::sample::select(vec![
            Count::All,
            Count::All,
            Count::Exactly(1),
            Count::Exactly(2),
        ]),
    );
    let limits = limits.prop_map(
        |(workers, exact, per_device, has_maxfail, default_devices)| Limits {
            workers,
            exact,
            per_device,
            max_failures: if has_maxfail { 1000 } else { 0 },
            default_devices,
            ..Limits::default()
        },
    );
    let specs = prop::collection::vec(any_spec(), 0..40);
    let outcomes = prop::collection::vec(any_ending(), 1..40);
    (any_pool(), limits, specs, 1..u64::MAX, outcomes).prop_map(
        |(pool, limits, specs, seed, outcomes)| Case {
            pool,
            limits,
            specs,
            seed,
            outcomes,
        },
    )
}

/// Runs every case after `change` has adapted it, and returns for how many `check` was true.
pub fn count(change: impl Fn(&mut Setup), check: impl Fn(&Run, &Limits) -> bool) -> u32 {
    let counted = Cell::new(0);
    let result = TestRunner::new(seeded(CASES)).run(&any_case(), |case| {
        let ending = |attempt: &Attempt| {
            case.outcomes[(attempt.test * 7 + attempt.tries) % case.outcomes.len()]
        };
        let mut setup = Setup {
            tests_in_a_file: 1 + case.seed as usize % 30,
            cases_of_a_function: 1 + case.seed as usize % 3,
            seed: case.seed,
            is_selection: case.seed.is_multiple_of(5),
            ..Setup::new(case.pool, case.limits, case.specs, &ending)
        };
        change(&mut setup);
        let limits = setup.limits;
        counted.set(counted.get() + u32::from(check(&world::run(setup), &limits)));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    counted.get()
}
