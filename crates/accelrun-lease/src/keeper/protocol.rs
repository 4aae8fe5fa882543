//! What a keeper and its owner tell each other.

use std::fmt;
use std::os::fd::RawFd;

use accelrun_sys::tree::Process;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary a keeper.
pub const COMMAND: &str = "keep";
/// On the control socket, a byte that is none of these four is a signal to pass on.
pub const END: u8 = 0;
pub const INTERRUPT_AND_END: u8 = 253;
pub const TAKE_STACKS: u8 = 254;
/// The command writes its own, if it has a handler for that.
pub const TAKE_STACKS_AND_DUMP: u8 = 255;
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
    /// The command's soft limit on open descriptors, where the owner has raised its own.
    #[serde(default)]
    pub descriptor_limit: Option<u64>,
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

/// How a command ended, and what it left running.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeeperReport {
    pub status: CommandExit,
    pub leaks: Vec<Leak>,
}

/// All that an owner learns at the end.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KeeperExit {
    /// `None` if the keeper was killed.
    pub report: Option<KeeperReport>,
    /// The tree as it was when stacks were last taken, and empty if they never were.
    pub stacks: String,
    /// The processes that SIGKILL did not end. The lease stays taken while they last.
    pub survivors: Vec<Process>,
}

/// One line of JSON, sent once the whole tree is gone or has outlasted SIGKILL.
#[derive(Debug, Serialize, Deserialize)]
pub struct LastMessage {
    pub ended: KeeperExit,
    /// The keeper does not exit now, but holds the lease until its tree is gone.
    pub stays: bool,
}

/// Such as "exited with status 3".
impl fmt::Display for CommandExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(number) => {
                let name = Signal::try_from(number).map_or("a signal", Signal::as_str);
                write!(f, "crashed with {name} (signal {number})")
            }
            Self::NotStarted(errno) => {
                write!(
                    f,
                    "could not be run: {}",
                    std::io::Error::from_raw_os_error(errno)
                )
            }
        }
    }
}
