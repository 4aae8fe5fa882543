//! The messages between a keeper and its owner.

use std::fmt;
use std::os::fd::RawFd;

use accelrun_sys::tree::Process;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary a keeper.
pub const COMMAND: &str = "keep";
/// Ends the whole tree. On the control socket, any byte other than these four is a signal number to
/// forward.
pub const END: u8 = 0;
pub const INTERRUPT_AND_END: u8 = 253;
pub const TAKE_STACKS: u8 = 254;
/// Like [`TAKE_STACKS`], but a command that handles the dump signal writes its own stacks.
pub const TAKE_STACKS_AND_DUMP: u8 = 255;
/// The byte that opens the gate. Any other byte closes it.
pub const OPEN_GATE: u8 = 1;

/// The arguments of a keeper, apart from its command.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeeperArgs {
    pub slot: u16,
    pub locks: RawFd,
    pub file: RawFd,
    pub control: RawFd,
    pub own_group: bool,
    pub cpus: Option<Vec<usize>>,
    /// A socket on which the command may ask the keeper to pause and resume adopting orphans.
    #[serde(default)]
    pub gate: Option<RawFd>,
    /// Whether the command is already a child of the keeper's process, and is given as a pid.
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
    /// The command could not be started, with this errno.
    NotStarted(i32),
}

/// A process that was still there when the command had ended, and was ended with the lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leak {
    pub process: Process,
    /// The value of `PYTEST_CURRENT_TEST` that the process inherited.
    pub test: Option<String>,
}

/// How a command ended, and what it left running.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeeperReport {
    pub status: CommandExit,
    pub leaks: Vec<Leak>,
}

/// Everything that an owner learns when its keeper finishes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KeeperExit {
    /// The keeper's report. `None` if the keeper was killed.
    pub report: Option<KeeperReport>,
    /// The description of the tree from the last time that stacks were taken, or empty.
    pub stacks: String,
    /// The processes that SIGKILL did not end. The lease stays taken while they last.
    pub survivors: Vec<Process>,
}

/// The keeper's last message: one line of JSON, sent once its tree is gone or has survived SIGKILL.
#[derive(Debug, Serialize, Deserialize)]
pub struct LastMessage {
    pub ended: KeeperExit,
    /// Whether the keeper stays alive to hold the lease until the survivors are gone.
    pub stays: bool,
}

/// A phrase such as "exited with status 3".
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
