//! The client of the helper process that loads NVML. A driver that hangs or crashes takes only that
//! process with it.
//!
//! The process starts at the first query and then stays, since starting NVML can take seconds.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::helper::{Helper, NoAnswer};

/// The first argument that runs the binary as NVML's helper. The second is the library's path.
pub const NVML_COMMAND: &str = "ask-nvml";
pub const LIBRARY: &str = "libnvidia-ml.so.1";

#[derive(Serialize, Deserialize)]
pub enum Reply<T> {
    Answer(T),
    NotInstalled,
    Failed(String),
}

#[derive(Default)]
enum State {
    #[default]
    Unstarted,
    Idle(Helper),
    /// A query has timed out. It cannot be cancelled, so no other is sent until it returns.
    Overdue(Helper),
    NotInstalled,
    Crashed(Error),
}

pub(crate) struct NvmlProcess {
    library: PathBuf,
    timeout: Duration,
    state: Mutex<State>,
}

impl NvmlProcess {
    pub fn new(library: PathBuf, timeout: Duration) -> Self {
        Self {
            library,
            timeout,
            state: Mutex::default(),
        }
    }

    /// Sends a query and waits for the answer. `Ok(None)` if the library is not installed.
    pub fn ask<T: DeserializeOwned>(&self, query: &impl Serialize) -> Result<Option<T>, Error> {
        if let Some(error) = self.failure() {
            return Err(error);
        }
        let mut state = self.state();
        let mut helper = match std::mem::take(&mut *state) {
            State::Idle(helper) => helper,
            State::Unstarted => self.start()?,
            other => {
                *state = other;
                return Ok(None);
            }
        };
        helper.send(&serde_json::to_string(query).expect("questions are plain data"));
        let (next, line) = self.receive(helper, self.timeout);
        *state = next;
        match serde_json::from_slice(&line?).map_err(broken)? {
            Reply::Answer(answer) => Ok(Some(answer)),
            Reply::Failed(why) => Err(broken(why)),
            Reply::NotInstalled => {
                *state = State::NotInstalled;
                Ok(None)
            }
        }
    }

    /// The error of a crash, or of a query that is still unanswered.
    pub fn failure(&self) -> Option<Error> {
        let mut state = self.state();
        let (next, error) = match std::mem::take(&mut *state) {
            State::Overdue(helper) => {
                let (next, late_line) = self.receive(helper, Duration::ZERO);
                (next, late_line.err())
            }
            State::Crashed(error) => (State::Crashed(error.clone()), Some(error)),
            healthy => (healthy, None),
        };
        *state = next;
        error
    }

    fn start(&self) -> Result<Helper, Error> {
        Helper::start(&[NVML_COMMAND.as_ref(), self.library.as_ref()]).map_err(|error| {
            Error::broken(
                format!("no process could be started to ask NVML: {error}"),
                "raise this user's or this container's limits on processes and open files",
            )
        })
    }

    fn receive(&self, mut helper: Helper, timeout: Duration) -> (State, Result<Vec<u8>, Error>) {
        match helper.receive(timeout) {
            Ok(line) => (State::Idle(helper), Ok(line)),
            Err(NoAnswer::TimedOut) => (State::Overdue(helper), Err(self.missed_deadline())),
            Err(NoAnswer::Exited(status)) => {
                let error = Error::crashed(&format!("NVML ({LIBRARY})"), status);
                (State::Crashed(error.clone()), Err(error))
            }
        }
    }

    fn missed_deadline(&self) -> Error {
        let timeout = humantime::format_duration(self.timeout);
        Error::stuck(
            format!("the driver did not answer NVML within {timeout}"),
            "run nvidia-smi and look for Xid lines in dmesg, or raise ACCELRUN_TOOL_TIMEOUT",
        )
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn broken(why: impl std::fmt::Display) -> Error {
    Error::broken(
        format!("NVML failed: {why}"),
        "run nvidia-smi, and check that the driver and its libraries match",
    )
}
