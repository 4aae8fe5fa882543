//! What the first host and an agent tell each other, in JSON lines.

use std::path::PathBuf;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::{Facts, Layout};
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange};
use accelrun_lease::keeper::CommandExit;
use accelrun_lease::output::Stream;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::bytes::Bytes;

/// The first argument that makes the binary an agent. The second is a folder of its own.
pub const COMMAND: &str = "agent";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartId(pub usize);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// The first message, which [`FromAgent::Joined`] answers.
    Join(Box<Join>),
    /// The second, which [`FromAgent::Probed`] answers.
    Probe {
        /// The address and port at which each host listens.
        targets: Vec<(String, u16)>,
        /// The first host's monotonic clock.
        clock: f64,
    },
    /// The third. No host tries its port any longer.
    Begin,
    Part(PartId, ToPart),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    /// The caller's. It travels here since it may hold secrets, which a command line would show.
    pub env: Env,
    pub current_folder: PathBuf,
    /// Where to look for settings.
    pub settings_folders: Vec<PathBuf>,
    pub python: String,
    /// The one that the user has chosen.
    pub vendor: Option<Vendor>,
    pub first_pool: Pool,
    /// As in [`Facts`].
    pub first_ledger: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAgent {
    Joined {
        facts: Box<Facts>,
        /// It listens here until [`ToAgent::Begin`].
        port: u16,
    },
    /// For each target, why it could not be reached.
    Probed(Vec<Option<String>>),
    Part(PartId, FromPart),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToPart {
    /// A part that has only ports may ask again, for devices.
    Lease {
        shape: Box<Shape>,
        /// Those of the worker's lease on the first host.
        ports: Vec<u16>,
        /// Join the host's queue if refused.
        wait: bool,
    },
    /// Start this host's ranks of a gang. The order is the run's own business.
    StartRanks(Value),
    /// Start a server that runs processes for [`crate::process`].
    Serve {
        layout: Layout,
        variant: Option<String>,
    },
    Tunnel(Frame),
    /// For `accelrun status`.
    NoteTest(Option<String>),
    Control(Control),
    /// End its processes, and give its lease back.
    Release,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Interrupt,
    Kill,
    InterruptAndKill,
    TakeStacks,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromPart {
    Answer(LeaseAnswer),
    /// Whether its lease keeps another job on that host waiting.
    InTheWay(bool),
    Tunnel(Frame),
    Output(Stream, Bytes),
    /// A piece of one of its files, for the copy on the first host.
    File {
        /// What follows the stem of the worker's files, and a dot.
        name: String,
        offset: u64,
        bytes: Bytes,
    },
    /// Why nothing that its forked ranks have seen of their devices can be trusted.
    WrongFork(String),
    Ended(PartEnd),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseAnswer {
    Granted(Grant),
    /// It is in the queue, behind these holders. Another answer follows.
    Waiting(String),
    Refused,
    PortsTaken,
    Failed(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    /// The ids of those that it has in view.
    pub devices: Vec<String>,
    /// The masks for a role of one device, of two, and so on.
    pub role_masks: Vec<EnvChange>,
}

/// What passes through a part's [`crate::tunnel::Tunnel`], for the connection with this number.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Open(u64),
    Message(u64, Value),
    Close(u64),
}

/// Its processes are gone, and its lease with them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PartEnd {
    /// Of the process at the top of its tree.
    pub status: Option<CommandExit>,
    /// Why it has no status, as the rest of a sentence that begins with its host.
    pub error: Option<String>,
    /// Its host is lost, so nothing is known of its processes.
    pub is_lost: bool,
    /// Its ranks' own, and its keeper's description of the tree.
    pub stacks: (String, String),
    /// What pytest had captured of its ranks' last test.
    pub captured: String,
    /// The name and the pid of each process that was left running, and was ended.
    pub leaks: Vec<String>,
    /// The same of each that SIGKILL did not end.
    pub survivors: Vec<String>,
}

impl PartEnd {
    pub fn failed(error: impl Into<String>) -> Self {
        Self {
            error: Some(error.into()),
            ..Self::default()
        }
    }
}
