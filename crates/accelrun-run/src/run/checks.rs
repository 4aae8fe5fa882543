//! The recurring checks of the host, each of which gives the scheduler what it has found.

use accelrun_core::scheduling::Event;

use super::leases::Leases;
use super::state::Run;
use crate::reporter::RunEvent;

/// Call for each new reading of the driver's.
pub fn devices(run: &mut Run) {
    if let Some(why) = run.host.driver.reading().stuck.clone() {
        run.emit(RunEvent::Warning(format!(
            "{why}; meanwhile nothing was known of the devices' memory and health"
        )));
    }
    let (events, warnings) = run.host.take_reading(&mut run.context);
    for (device, warning) in warnings {
        run.emit(RunEvent::DeviceWarning(device, warning));
    }
    for event in events {
        run.schedule(event);
    }
}

/// Finds the workers whose leases keep another job waiting.
pub fn waiters(run: &mut Run, leases: &mut Leases) {
    if let Some(workers) = leases.in_the_way(&run.context.client, &run.workers) {
        run.schedule(Event::InTheWay(workers));
    }
}

/// Measures the host's memory and the workers' use of it, if that is due.
pub fn memory(run: &mut Run) {
    if let Some(memory) = run
        .host
        .memory
        .measure(&run.workers, &run.context.bounds.memory)
    {
        run.schedule(Event::Memory(memory));
    }
}
