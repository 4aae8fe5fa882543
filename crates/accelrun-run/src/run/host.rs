//! What a run watches beside its workers: the driver and the host's memory. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use accelrun_core::allocation::own_use::{OwnUse, Owner};
use accelrun_core::model::fault::Fault;
use accelrun_core::scheduling::{Event, Evidence};
use accelrun_sys::Error;
use accelrun_sys::tree::{self, Process};

use super::memory_watch::MemoryWatch;
use crate::context::Context;
use crate::driver::Driver;

pub struct HostWatch {
    pub driver: Driver,
    pub memory: MemoryWatch,
    own_use: OwnUse,
    /// The faults in the driver's first reading, by device id.
    faults_at_start: Option<BTreeMap<String, Fault>>,
    /// The indices of the devices that were withdrawn for a fault that the driver reported.
    withdrawn: BTreeSet<usize>,
}

impl HostWatch {
    pub fn start(context: &Context) -> Result<Self, Error> {
        Ok(Self {
            driver: Driver::start(&context.client)?,
            memory: MemoryWatch::new(&context.bounds.memory),
            own_use: OwnUse::new(context.used_before.clone()),
            faults_at_start: None,
            withdrawn: BTreeSet::new(),
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.driver
            .deadline()
            .into_iter()
            .chain(self.memory.deadline())
            .min()
    }

    /// Call for each new reading. Returns an event for each device to withdraw, and a warning for
    /// each other faulty one.
    pub fn take_reading(&mut self, context: &mut Context) -> (Vec<Event>, Vec<(usize, String)>) {
        let reading = self.driver.reading();
        if let Some(devices) = &reading.devices {
            context.client.pool.devices.clone_from(devices);
        }
        if self.faults_at_start.is_none() && reading.stuck.is_none() {
            self.faults_at_start = Some(reading.faults.clone());
        }
        let (mut events, mut warnings) = (Vec::new(), Vec::new());
        for (device, it) in context.pool().devices.iter().enumerate() {
            if let Some(&used) = reading.used.get(&it.id) {
                self.own_use.observe(&it.id, used, it.memory_mib);
            }
            let at_start = self
                .faults_at_start
                .as_ref()
                .and_then(|all| all.get(&it.id));
            match reading.faults.get(&it.id) {
                Some(_) if self.withdrawn.contains(&device) => {}
                Some(fault) if fault.withdraws(at_start) => {
                    self.withdrawn.insert(device);
                    let evidence = Evidence::Driver(fault.to_string());
                    events.push(Event::Withdraw { device, evidence });
                }
                Some(fault) => warnings.push((device, fault.describe(&it.id))),
                None => {}
            }
        }
        (events, warnings)
    }

    /// The MiB in use by device id, without what the user's pytest holds, nor the process `also`.
    pub fn used_by_others(&self, also: Option<u32>) -> BTreeMap<String, u64> {
        let reading = self.driver.reading();
        let others = |(device, used): (&String, &u64)| {
            let processes = reading.processes.get(device).into_iter().flatten();
            let owned = processes.map(|(&pid, &mib)| match Some(pid) == also {
                true => (Owner::Run, mib),
                false => (owner(pid), mib),
            });
            let own = self.own_use.of(device, &Vec::from_iter(owned));
            (device.clone(), used.saturating_sub(own))
        };
        reading.used.iter().map(others).collect()
    }
}

/// Who a process on a device belongs to. Workers are below the user's pytest too, but count as
/// others, since they have leases.
fn owner(pid: u32) -> Owner {
    let (binary, pytest) = (tree::own_pid(), tree::parent_pid());
    let Some(process) = Process::read(pid) else {
        return Owner::Unknown;
    };
    let mut upward = std::iter::successors(Some(process), |it| Process::read(it.parent));
    match upward.find(|it| [binary, pytest].contains(&it.pid)) {
        Some(it) if it.pid == pytest => Owner::Run,
        _ => Owner::Other,
    }
}
