//! Why a command or a run cannot go on.

/// The two kinds have different exit codes.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A bad flag, marker, rig or setting.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failure(String),
}

impl Error {
    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn io(action: &'static str) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::Failure(format!("cannot {action}: {error}"))
    }
}

impl From<accelrun_lease::Error> for Error {
    fn from(error: accelrun_lease::Error) -> Self {
        if error.is_usage() {
            Self::usage(error)
        } else {
            Self::Failure(error.to_string())
        }
    }
}

impl From<accelrun_devices::Error> for Error {
    fn from(error: accelrun_devices::Error) -> Self {
        accelrun_lease::Error::from(error).into()
    }
}
