//! Failures of tests that had passed, met when their group ran again on more devices.
//!
//! That run is nearer to plain pytest's, so such a failure stands, unless a bad device was its cause.

use std::rc::Rc;

use super::device_records::DeviceRecords;
use super::groups::Counted;
use crate::scheduling::ids::AttemptId;
use crate::scheduling::shapes::Shapes;

#[derive(Debug)]
pub struct LateFailure {
    pub attempt: AttemptId,
    /// What it adds to the run's count.
    pub failures: usize,
    pub devices: Rc<[usize]>,
}

#[derive(Debug, Default)]
pub struct LateFailures {
    /// Of tests whose verdicts are out.
    waiting: Vec<LateFailure>,
    /// Verdicts that their groups still held, as they were before a failure on these devices.
    replaced: Vec<(Counted, Rc<[usize]>)>,
}

impl LateFailures {
    pub fn add(&mut self, failure: LateFailure) {
        self.waiting.push(failure);
    }

    pub fn note_replaced(&mut self, verdict: Counted, devices: Rc<[usize]>) {
        self.replaced.push((verdict, devices));
    }

    /// The verdicts that are to be put back, now that a device is withdrawn.
    pub fn withdraw(&mut self, place: usize) -> Vec<Counted> {
        let spoilt = self
            .replaced
            .extract_if(.., |(_, devices)| devices.contains(&place));
        spoilt.map(|(verdict, _)| verdict).collect()
    }

    /// Those on whose devices no other failure is being checked any more.
    pub fn take_due(
        &mut self,
        is_over: bool,
        records: &DeviceRecords,
        shapes: &Shapes,
    ) -> Vec<LateFailure> {
        self.waiting.retain(|it| !shapes.has_withdrawn(&it.devices));
        let is_due =
            |it: &mut LateFailure| is_over || records.open_failures(&it.devices).next().is_none();
        self.waiting.extract_if(.., is_due).collect()
    }
}
