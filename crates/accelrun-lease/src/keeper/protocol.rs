//! What a keeper and its owner tell each other.

use std::os::fd::RawFd;

use accelrun_sys::tree::Process;
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary a keeper.
pub const COMMAND: &str = "keep";
/// On the control socket, any other byte is a signal to pass on.
pub const END: u8 = 0;
/// On the gate, any other byte closes it.
pub const OPEN_GATE: u8 = 1;

/// What a keeper is started with, beside its command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub slot: u16,
    pub locks: RawFd,
    pub file: RawFd,
    pub control: RawFd,
    pub own_group: bool,
    pub cpus: Option<Vec<usize>>,
    /// A socket on which the command may ask the keeper to let orphans pass, and to stop that.
    #[serde(default)]
    pub gate: Option<RawFd>,
    /// The command is a child of the keeper's process already, and is named by its id.
    #[serde(default)]
    pub is_forked: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandExit {
    Code(i32),
    Signal(i32),
    /// With the number of the system's error.
    NotStarted(i32),
}

/// A process that was still there when the command had ended, and was ended with the lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leak {
    pub process: Process,
    /// pytest's note of the running test, as the process inherited it.
    pub test: Option<String>,
}

/// A keeper's last message, sent once its whole tree is gone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeeperReport {
    pub status: CommandExit,
    pub leaks: Vec<Leak>,
}
