//! The process that asks the driver on a run's behalf. A library, a tool or a driver's file may
//! take seconds to answer or never do so, and the run's own process waits for nothing.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use accelrun_core::model::device::{Device, Pool};
use accelrun_core::model::env::Env;
use accelrun_core::model::fault::Fault;
use accelrun_devices::Host;
use accelrun_sys::Error;
use accelrun_sys::channel::Channel;
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary this helper.
pub const COMMAND: &str = "ask-driver";
/// Some vendors report the memory in use only through a slow tool, so that figure is reused for
/// this many times as long as it took to get.
pub const REUSE_FACTOR: u32 = 10;

/// What the run can ask. The answer to each question includes the answers to those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Question {
    Processes,
    /// Faults, and a recent figure of the memory in use.
    Health,
    /// The memory in use now.
    Memory,
    Capabilities,
}

/// The driver's answer. The maps are keyed by device id, and memory is in MiB.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub processes: BTreeMap<String, BTreeMap<u32, u64>>,
    pub faults: BTreeMap<String, Fault>,
    pub used: BTreeMap<String, u64>,
    /// The pool's devices with all their capabilities, if those were asked for.
    pub devices: Option<Vec<Device>>,
    /// Why the driver could not answer.
    pub stuck: Option<String>,
}

/// The helper's entry point. Its stdin is a socket, on which the first message is the pool.
pub fn serve(env: Env) -> Result<(), Error> {
    let socket = io::stdin().as_fd().try_clone_to_owned();
    let mut run = Channel::new(socket.map_err(Error::io("set up a socket"))?.into())?;
    let host = Host::new(env)?;
    let Some(mut pool) = run.receive::<Pool>()? else {
        return Ok(());
    };
    let (mut reading, mut used_until) = (Reading::default(), Instant::now());
    while let Some(question) = run.receive::<Question>()? {
        reading.processes = accelrun_devices::memory_by_process(&host, &pool);
        if question >= Question::Health {
            reading.faults = accelrun_devices::faults(&host, &pool);
        }
        let asked = Instant::now();
        if question > Question::Health || (question == Question::Health && asked >= used_until) {
            reading.used = accelrun_devices::used_memory(&host, &pool);
            used_until = asked + REUSE_FACTOR * asked.elapsed();
        }
        reading.devices = (question == Question::Capabilities).then(|| {
            accelrun_devices::probe_capabilities(&host, &mut pool);
            pool.devices.clone()
        });
        reading.stuck = accelrun_devices::driver_failure(&host).map(|error| error.to_string());
        run.send(&reading);
    }
    Ok(())
}
