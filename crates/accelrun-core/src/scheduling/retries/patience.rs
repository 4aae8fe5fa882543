//! Checks that nothing speaks for cost much. When they keep finding nothing, no more are made.

use std::collections::BTreeSet;

use crate::scheduling::ids::TestId;
use crate::scheduling::queues::Step;
use crate::scheduling::verdict::Reason;

/// In a row, in which plain pytest's order cured nothing. Each costs a worker's start.
const VAIN_ORDER_CHECKS: usize = 10;
/// Tests whose timeout came again. Each costs a whole deadline.
const VAIN_TIMEOUTS: usize = 3;

#[derive(Debug, Default)]
pub struct Patience {
    vain_order_checks: usize,
    vain_timeouts: BTreeSet<TestId>,
}

impl Patience {
    pub fn checks_order(&self) -> bool {
        self.vain_order_checks < VAIN_ORDER_CHECKS
    }

    pub fn checks_timeouts(&self) -> bool {
        self.vain_timeouts.len() < VAIN_TIMEOUTS
    }

    pub fn note(&mut self, step: Step, timed_out: bool) {
        let was_to_cure = matches!(
            step.reason,
            Reason::WholePool | Reason::PlainOrder | Reason::OtherDevice
        );
        self.vain_timeouts
            .extend((timed_out && was_to_cure).then_some(step.test));
    }

    pub fn note_order_check(&mut self, was_speculative: bool, has_cured: bool) {
        match has_cured && self.checks_order() {
            true => self.vain_order_checks = 0,
            false => self.vain_order_checks += usize::from(was_speculative),
        }
    }
}
