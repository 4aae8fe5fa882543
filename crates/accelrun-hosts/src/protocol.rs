//! The messages between the first host and an agent, which travel as JSON lines.

use std::path::PathBuf;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::{Facts, Layout};
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange};
use accelrun_lease::keeper::CommandExit;
use accelrun_lease::output::Stream;
use accelrun_lease::wait::Urgency;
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
    /// The second message, which [`FromAgent::Probed`] answers.
    Probe {
        /// The address and port at which each host listens.
        targets: Vec<(String, u16)>,
        /// The first host's monotonic clock.
        clock: f64,
    },
    /// The third message. All probes are done, so the agent can close its port.
    Begin,
    Part(PartId, ToPart),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    /// The caller's environment. It is sent here since it may hold secrets, which a command line
    /// would show.
    pub env: Env,
    pub current_folder: PathBuf,
    /// Where to look for settings.
    pub settings_folders: Vec<PathBuf>,
    pub python: String,
    /// The vendor that the user has chosen, if any.
    pub vendor: Option<Vendor>,
    pub first_pool: Pool,
    /// The first host's [`crate::facts::ledger_name`].
    pub first_ledger: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAgent {
    Joined {
        facts: Box<Facts>,
        /// The agent listens on this port until [`ToAgent::Begin`].
        port: u16,
    },
    /// For each target, why it could not be reached.
    Probed(Vec<Option<String>>),
    Part(PartId, FromPart),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToPart {
    /// Take a lease. A part whose lease has only ports may ask again, for devices.
    Lease {
        shape: Box<Shape>,
        /// The ports of the worker's lease on the first host.
        ports: Vec<u16>,
        urgency: Urgency,
    },
    /// The run has begun, or ceased, to stand still for a request that waits.
    SetUrgency(Urgency),
    /// Start this host's ranks of a gang. The value is the run crate's `RanksOrder`.
    StartRanks(Value),
    /// Start a server that runs processes for [`crate::process`].
    Serve {
        layout: Layout,
        variant: Option<String>,
    },
    Tunnel(Frame),
    /// Record the running test, for `accelrun status`.
    NoteTest(Option<String>),
    Control(Control),
    /// End the part's processes, and give its lease back.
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
    /// Whether the part's lease keeps another job on its host waiting.
    InTheWay(bool),
    Tunnel(Frame),
    Output(Stream, Bytes),
    /// A piece of one of the part's files, for the copy on the first host.
    File {
        /// The copy's name after the stem of the worker's files and a dot.
        name: String,
        offset: u64,
        bytes: Bytes,
    },
    /// A forked rank saw other devices than it had leased, as the text describes.
    WrongFork(String),
    Ended(PartEnd),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseAnswer {
    Granted(Grant),
    /// The request is queued behind the holders that the text names. Another answer follows.
    Waiting(String),
    Refused,
    PortsTaken,
    Failed(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    /// The ids of the devices that the part sees.
    pub devices: Vec<String>,
    /// The masks for a role of one device, of two, and so on.
    pub role_masks: Vec<EnvChange>,
}

/// What passes through a part's [`crate::tunnel::Tunnel`]. The number identifies the connection.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Open(u64),
    Message(u64, Value),
    Close(u64),
}

/// How a part has ended. Its processes are gone, and its lease with them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PartEnd {
    /// The status of the process at the top of the part's tree.
    pub status: Option<CommandExit>,
    /// Why there is no status, worded to follow the host's name in a sentence.
    pub error: Option<String>,
    /// The host is lost, so nothing is known of the part's processes.
    pub is_lost: bool,
    /// The ranks' Python stacks, and the keeper's description of the process tree.
    pub stacks: (String, String),
    /// What pytest had captured of the ranks' last test.
    pub captured: String,
    /// The name and the pid of each process that was left running, and was ended.
    pub leaks: Vec<String>,
    /// The name and the pid of each process that SIGKILL did not end.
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
