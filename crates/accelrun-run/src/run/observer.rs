//! Gathers the evidence about an attempt that its reports do not hold: signs in its texts, and
//! what the driver shows.

use std::collections::BTreeMap;

use accelrun_core::scheduling::Signs;
use accelrun_core::scheduling::classify::{self, SignReader, Texts};

use crate::context::Context;
use crate::driver::Reading;
use crate::worker::Handle;

#[derive(Default)]
pub struct Observer {
    /// The reader's patterns are compiled at the first error or skip.
    reader: Option<SignReader>,
}

impl Observer {
    pub fn signs(&mut self, texts: Texts, context: &Context) -> Signs {
        match texts.errors.is_empty() && texts.skip_reasons.is_empty() && !texts.is_crowded {
            true => Signs::default(),
            false => self.reader(context).read(texts),
        }
    }

    pub fn reader(&mut self, context: &Context) -> &SignReader {
        let compile = || SignReader::new(&context.settings.faults);
        self.reader.get_or_insert_with(compile)
    }
}

/// Whether other processes than those with these `pids` use much of one of the `devices`.
pub fn is_crowded(devices: &[usize], pids: &[u32], driver: &Reading, context: &Context) -> bool {
    devices.iter().any(|&index| {
        let device = &context.pool().devices[index];
        let processes = driver.processes.get(&device.id);
        let own: u64 = pids.iter().filter_map(|pid| processes?.get(pid)).sum();
        let figures = driver.used.get(&device.id).zip(device.memory_mib);
        figures.is_some_and(|(used, total)| classify::is_crowded(used.saturating_sub(own), total))
    })
}

/// The device memory that the driver shows for a worker, if the last test raised it: a warm worker
/// keeps what earlier ones took. On whole devices a framework may preallocate, which is no test's
/// peak.
pub fn driver_peak(worker: &mut Handle, driver: &Reading) -> Option<u64> {
    let pids = worker.conditions.shared.then(|| worker.pids())?;
    let on_device = |used: &BTreeMap<u32, u64>| {
        let each = pids.iter().filter_map(|pid| used.get(pid).copied());
        each.reduce(|sum, mib| sum + mib)
    };
    let held = driver.processes.values().filter_map(on_device).max()?;
    let before = worker.observed.driver_mib;
    worker.observed.driver_mib = held.max(before);
    (held > before).then_some(held)
}
