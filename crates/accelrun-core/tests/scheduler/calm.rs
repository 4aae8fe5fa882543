//! Suites for a simulated host with no bad luck, and the ways in which their tests end.

use accelrun_core::model::need::{Count, Need};
use accelrun_core::scheduling::plan::Traits;
use accelrun_core::scheduling::{AttemptEnd, AttemptOutcome, Limits, Signs};

use crate::common::{devices, pool};
use crate::record::{Attempt, Run};
use crate::setup::{Setup, Spec};
use crate::world;

pub const SHARE: &str = "2 GiB on 1 device";

pub fn calm(
    devices: usize,
    specs: Vec<Spec>,
    ending: impl Fn(&Attempt) -> AttemptEnd,
    change: impl FnOnce(&mut Setup),
) -> Run {
    let ending = |attempt: &Attempt| Some(ending(attempt));
    let limits = Limits {
        workers: 4,
        ..Limits::default()
    };
    let mut setup = Setup::new(pool(devices), limits, specs, &ending);
    change(&mut setup);
    world::run(setup)
}

pub fn unmarked(tests: usize) -> Vec<Spec> {
    vec![Spec::default(); tests]
}

pub fn whole(tests: usize, width: usize) -> Vec<Spec> {
    needing(vec![devices(width); tests])
}

pub fn needing(needs: impl IntoIterator<Item = Need>) -> Vec<Spec> {
    let spec = |need| Spec {
        need,
        ..Spec::default()
    };
    needs.into_iter().map(spec).collect()
}

pub fn grouped(mut specs: Vec<Spec>) -> Vec<Spec> {
    specs.iter_mut().for_each(|spec| spec.group = Some(0));
    specs
}

pub fn with_traits(mut specs: Vec<Spec>, test: usize, change: fn(&mut Traits)) -> Vec<Spec> {
    change(&mut specs[test].traits);
    specs
}

pub fn passes(_: &Attempt) -> AttemptEnd {
    AttemptEnd::of(AttemptOutcome::Passed)
}

pub fn passes_unless(condition: bool, outcome: AttemptOutcome) -> AttemptEnd {
    AttemptEnd::of(if condition {
        outcome
    } else {
        AttemptOutcome::Passed
    })
}

pub fn fails_if(condition: bool, sign: fn(&mut Signs) -> &mut bool) -> AttemptEnd {
    let mut ending = passes_unless(condition, AttemptOutcome::Failed);
    *sign(&mut ending.signs) = condition;
    ending.replace_worker = ending.signs.poisoned || ending.signs.hardware;
    ending
}

pub fn needs_two(attempt: &Attempt) -> AttemptEnd {
    passes_unless(attempt.devices.len() < 2, AttemptOutcome::Failed)
}

pub fn one_worker(setup: &mut Setup) {
    setup.limits.workers = 1;
}

/// Sets `--accel-default-devices 1`.
pub fn guessing(setup: &mut Setup) {
    setup.limits.default_devices = Count::Exactly(1);
}

/// Makes the suite one file, which all the workers share.
pub fn one_file(setup: &mut Setup) {
    (setup.tests_in_a_file, setup.limits.exact) = (usize::MAX, true);
}
