//! The smaller lease that work falls back on when some of its devices cannot be had.

use super::plan::Plan;
use super::shapes::{ShapeId, Shapes};
use super::units::Step;

/// A lease without the `busy` devices, or with less of them, that still gives each step all that
/// its test has declared. `is_escalated` tells the steps whose lease accelrun chose. A recheck gets
/// none, since it would show nothing under another lease.
pub fn beside_outsiders(
    shape: ShapeId,
    steps: &[Step],
    is_escalated: impl Fn(Step) -> bool,
    busy: &[usize],
    min_devices: usize,
    plan: &Plan,
    shapes: &mut Shapes,
) -> Option<ShapeId> {
    let (escalated, declared): (Vec<Step>, Vec<Step>) =
        steps.iter().partition(|&&step| is_escalated(step));
    if escalated.is_empty() || escalated.iter().any(|step| step.reason.is_recheck()) {
        return None;
    }
    let narrowed = shapes.narrowed(shape, busy);
    let narrowed = narrowed.filter(|&it| it != shape && !declared.is_empty());
    let choices = shapes.without_busy(shape, busy, min_devices).into_iter();
    choices.chain(narrowed).find(|&smaller| {
        let serves =
            |step: &Step| shapes.also_serving(smaller, plan.shape(step.test)) == Some(smaller);
        declared.iter().all(serves)
    })
}

/// The lease that a step's test accepts among the devices that are not withdrawn, if there is one.
pub fn after_withdrawal(step: Step, plan: &Plan, shapes: &mut Shapes) -> Option<ShapeId> {
    let (own, traits) = (plan.shape(step.test), plan.traits(step.test));
    if step.reason.is_recheck() {
        None
    } else if traits.guessed || traits.is_elastic {
        shapes.narrowed(own, &[])
    } else {
        shapes.without(own, &[])
    }
}
