//! NVML, loaded at the first question and kept open. Every question has a deadline.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::Error;
use crate::deadline::{Deadline, Missed};

pub(crate) struct Library {
    started: Arc<OnceLock<Result<Nvml, NvmlError>>>,
    deadline: Deadline,
}

impl Library {
    pub fn new(limit: Duration) -> Self {
        Self {
            started: Arc::default(),
            deadline: Deadline::new(limit),
        }
    }

    /// `Ok(None)` where the library is not installed.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Nvml) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let started = Arc::clone(&self.started);
        let call = move || match started.get_or_init(Nvml::init) {
            Ok(nvml) => Ok(Some(question(nvml))),
            Err(NvmlError::LibloadingError(_)) => Ok(None),
            Err(error) => Err(broken(error)),
        };
        match self.deadline.call(call) {
            Ok(answer) => answer,
            Err(Missed::Deadline) => Err(self.missed_deadline()),
            Err(Missed::Thread(error)) => Err(Error::broken(
                format!("no thread could be started to ask NVML: {error}"),
                "raise this user's or this container's limit on processes",
            )),
        }
    }

    /// The error of a question that is still unanswered.
    pub fn stuck(&self) -> Option<Error> {
        self.deadline.is_overdue().then(|| self.missed_deadline())
    }

    fn missed_deadline(&self) -> Error {
        let limit = humantime::format_duration(self.deadline.limit());
        Error::stuck(
            format!("the driver did not answer NVML within {limit}"),
            "run nvidia-smi and look for Xid lines in dmesg, or raise ACCELRUN_TOOL_TIMEOUT",
        )
    }
}

impl Drop for Library {
    /// Shutting down is a call into the driver too. Beside an overdue question it is left to that
    /// question's thread, which shares the library.
    fn drop(&mut self) {
        let started = std::mem::take(&mut self.started);
        if matches!(started.get(), Some(Ok(_))) {
            let _ = self.deadline.call(move || drop(started));
        }
    }
}

pub fn broken(why: impl std::fmt::Display) -> Error {
    Error::broken(
        format!("NVML failed: {why}"),
        "run nvidia-smi, and check that the driver and its libraries match",
    )
}
