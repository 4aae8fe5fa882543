//! What other crates need from this one to keep the paths and types of release 0.1.

use crate::tree::Process;
use crate::{CallError, Error};

/// `accelrun_run::Error`. Its text includes the hint.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReleasedError {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failure(String),
}

impl ReleasedError {
    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn io(action: &'static str) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Error::from(CallError { action, source }).into()
    }
}

impl From<Error> for ReleasedError {
    fn from(error: Error) -> Self {
        match error.is_usage() {
            true => Self::Usage(error.to_string()),
            false => Self::Failure(error.to_string()),
        }
    }
}

impl From<ReleasedError> for Error {
    fn from(error: ReleasedError) -> Self {
        match error {
            ReleasedError::Usage(text) => Self::usage(text),
            ReleasedError::Failure(text) => Self::failure(text),
        }
    }
}

impl Process {
    #[doc(hidden)]
    pub fn carries(&self, lease: &str) -> bool {
        self.variable("ACCELRUN_LEASE")
            .is_some_and(|path| path.split('/').any(|id| id == lease))
    }
}
