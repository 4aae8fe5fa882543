//! When a skip or a known sign fits its situation, and what the next attempt has instead.
//! The wordings of the signs are in [`crate::faults`].

use super::attempt::{Attempt, Retry};
use super::verdict::{Cause, Reason, RecheckMode};
use crate::scheduling::attempt_end::AttemptOutcome;
use crate::scheduling::plan::Traits;
use crate::scheduling::shapes::Shapes;

/// The causes, in the order in which they are tried where an attempt shows several.
const CAUSES: [Cause; 5] = [
    Cause::BadDevice,
    Cause::PoisonedContext,
    Cause::Neighbours,
    Cause::DeviceMemory,
    Cause::FewerDevices,
];

/// The first cause that fits the attempt and has not been `tried`, with a retry that removes that
/// cause.
pub fn find(
    attempt: &Attempt,
    tried: &[Cause],
    (traits, mode): (Traits, RecheckMode),
    shapes: &mut Shapes,
) -> Option<(Cause, Retry)> {
    let (outcome, signs, on) = (attempt.ending.outcome, attempt.ending.signs, attempt.shape);
    // What the collector has seen skipped with the whole pool in view must not end as a pass.
    let is_final = match traits.skips_on_pool {
        true => outcome == AttemptOutcome::Skipped,
        false => outcome == AttemptOutcome::Passed,
    };
    let is_left_alone = mode == RecheckMode::None && attempt.is_green();
    if is_final || is_left_alone || outcome == AttemptOutcome::NoRetry {
        return None;
    }
    let (is_warm, is_share) = (!attempt.before.is_empty(), shapes.shape(on).is_share());
    let mut lease_without = |cause| match cause {
        Cause::BadDevice if shapes.has_withdrawn(&attempt.devices) => Some(on),
        Cause::BadDevice if signs.hardware => shapes.with_another_first(on, &attempt.devices),
        Cause::PoisonedContext if signs.poisoned && is_warm => Some(on),
        Cause::Neighbours if signs.host_resource || signs.killed_for_memory => {
            attempt.had_neighbours.then_some(on)
        }
        Cause::DeviceMemory if signs.device_memory && !attempt.devices.is_empty() => {
            (is_share || (is_warm && !attempt.is_green())).then(|| shapes.whole(on))
        }
        Cause::FewerDevices => {
            // A test that has not run at all would be lost, so it goes wide whatever it declared.
            let has_not_run =
                matches!(outcome, AttemptOutcome::Absent | AttemptOutcome::NotStarted);
            let fits = has_not_run || (traits.guessed && (signs.ordinal || !attempt.is_failure()));
            fits.then(|| shapes.more_devices(on, attempt.devices.len()))?
        }
        _ => None,
    };
    let mut untried = CAUSES.into_iter().filter(|cause| !tried.contains(cause));
    let (cause, shape) = untried.find_map(|cause| Some((cause, lease_without(cause)?)))?;
    let retry = Retry {
        reason: Reason::Without(cause),
        shape,
        // Only skips for too few devices share their next workers: they can be thousands.
        fresh: attempt.is_failure()
            || (tried.iter().chain([&cause])).any(|&it| it != Cause::FewerDevices),
        alone: cause == Cause::Neighbours || tried.contains(&Cause::Neighbours),
    };
    Some((cause, retry))
}

/// The device to blame for a hardware error that did not recur in `retry`. If the test had several
/// devices, that is known only if the retry had all the others.
pub fn bad_device(failure: &Attempt, retry: &Attempt) -> Option<usize> {
    let (&first, others) = failure.devices.split_first()?;
    let is_gone = failure.ending.signs.hardware && !retry.ending.signs.hardware;
    let has_moved = retry.devices.first() != Some(&first);
    let had_others = has_moved && others.iter().all(|it| retry.devices.contains(it));
    (is_gone && retry.is_green() && retry.ending.has_run && had_others).then_some(first)
}
