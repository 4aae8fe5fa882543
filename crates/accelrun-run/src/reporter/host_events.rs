//! What the host did to a run: withdrawn devices, memory bounds and cancellations.

use std::collections::BTreeMap;

use accelrun_core::model::device::Pool;
use accelrun_core::scheduling::TestId;

pub const CANCELLED: &str = "the run was cancelled while this test was running";

#[derive(Default)]
pub struct HostEvents {
    /// The evidence against each withdrawn device, by its index in the pool.
    pub withdrawn: BTreeMap<usize, String>,
    /// The driver's latest complaint about each device, where that did not withdraw it.
    pub warnings: BTreeMap<usize, String>,
    pub too_few_devices: Vec<TestId>,
    /// The latest message on how many workers the memory has room for.
    pub bound: Option<String>,
    /// The stacks of each test that a cancellation found running, or else of the collector.
    pub cancelled: Vec<(Option<TestId>, String)>,
}

impl HostEvents {
    pub fn withdrawal(&self, index: usize, pool: &Pool) -> String {
        let (device, evidence) = (&pool.devices[index], &self.withdrawn[&index]);
        format!(
            "device {} ({}) was withdrawn: {evidence}",
            device.selector, device.id
        )
    }

    pub fn stacks_of(&self, test: TestId) -> Option<&str> {
        let (_, stacks) = self.cancelled.iter().find(|it| it.0 == Some(test))?;
        Some(stacks)
    }
}
