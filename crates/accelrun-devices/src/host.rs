//! The host on which a pool is discovered: the machine, and perhaps a rig that simulates its
//! devices.

use std::time::Duration;

use accelrun_core::model::env::Env;

use crate::Error;
use crate::machine::Machine;
use crate::rig::Rig;

/// Create one host for the life of the process. It owns NVML's helper process, and remembers which
/// tools hang.
#[derive(Debug)]
pub struct Host {
    pub(crate) machine: Machine,
    pub(crate) rig: Option<Rig>,
}

impl Host {
    /// Reads `ACCELRUN_ROOT`, `ACCELRUN_RIG` and `ACCELRUN_TOOL_TIMEOUT` from `env`, where an
    /// empty value is an absent one. Every error is a usage error.
    pub fn new(env: Env) -> Result<Self, Error> {
        let machine = Machine::new(env)?;
        let rig = machine.env().non_empty("ACCELRUN_RIG");
        let rig = rig.map(Rig::load).transpose()?;
        Ok(Self { machine, rig })
    }

    /// How long a driver or a vendor's tool may take to answer.
    pub fn tool_timeout(&self) -> Duration {
        self.machine.tool_timeout()
    }

    pub fn env(&self) -> &Env {
        self.machine.env()
    }
}
