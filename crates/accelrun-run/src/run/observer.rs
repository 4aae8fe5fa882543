//! Gathers the evidence about an attempt that its reports do not hold: signs in its texts, and
//! what the driver shows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::scheduling::Signs;
use accelrun_core::scheduling::classify::{self, SignReader};

use crate::context::Context;
use crate::worker::Handle;

/// The driver takes half a millisecond a device to answer, which is much after a very short test.
const WORTH_ASKING_THE_DRIVER: f64 = 0.02;
/// Some vendors answer only through a slow tool, so an answer serves for this many times its cost.
const ANSWER_LASTS: u32 = 10;

#[derive(Default)]
pub struct Observer {
    /// Compiled at the first error or skip.
    reader: Option<SignReader>,
    /// By device id, and until when it serves.
    used_mib: Option<(BTreeMap<String, u64>, Instant)>,
}

impl Observer {
    pub fn signs(&mut self, messages: &[String], output: &str, context: &Context) -> Signs {
        if messages.is_empty() && output.is_empty() {
            return Signs::default();
        }
        let compile = || SignReader::new(&context.settings.faults);
        self.reader
            .get_or_insert_with(compile)
            .read(messages, output)
    }

    /// Whether much is in use on a device that this worker shares, and that could explain `errors`.
    pub fn is_crowded(&mut self, worker: &Handle, errors: &[String], context: &Context) -> bool {
        if !worker.is_share
            || self
                .reader
                .as_ref()
                .is_some_and(|it| !it.may_be_crowding(errors))
        {
            return false;
        }
        let asked = Instant::now();
        self.used_mib.take_if(|(_, until)| *until <= asked);
        let (used, _) = self.used_mib.get_or_insert_with(|| {
            let used = accelrun_devices::used_memory(&context.client.host, context.pool());
            let cost: Duration = asked.elapsed();
            (used, asked + ANSWER_LASTS * cost)
        });
        worker.holder.devices.iter().any(|&place| {
            let device = &context.pool().devices[place];
            let figures = used.get(&device.id).zip(device.memory_mib);
            figures.is_some_and(|(&used, total)| classify::is_crowded(used, total))
        })
    }
}

/// The driver's figure for a worker, where the last test raised it: a warm worker keeps what
/// earlier ones took. On whole devices a framework may preallocate, which is no test's peak.
pub fn driver_peak(worker: &mut Handle, seconds: f64, context: &Context) -> Option<u64> {
    let is_telling = worker.is_share && seconds >= WORTH_ASKING_THE_DRIVER;
    let pid = worker.seen.pid.filter(|_| is_telling)?;
    let held = *accelrun_devices::process_memory(&context.client.host, context.pool()).get(&pid)?;
    let before = worker.seen.driver_mib;
    worker.seen.driver_mib = held.max(before);
    (held > before).then_some(held)
}
