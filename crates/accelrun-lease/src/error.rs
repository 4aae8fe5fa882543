//! What can go wrong with a lease.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot {action} the lock folder {path:?}: {source}\nhint: set ACCELRUN_LOCK_DIR to a writable folder on a local file system, the same for every job on this host"
    )]
    Folder {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error(
        "another process has kept the lock folder {0:?} locked for {1} s\nhint: look for a stopped accelrun process"
    )]
    Jammed(PathBuf, u64),
    #[error("no block of free TCP ports is left from {0} to {1}")]
    NoPorts(u16, u16),
    #[error("{name}={value:?} is not a duration; write it like 30s or 10m")]
    BadDuration { name: &'static str, value: String },
    #[error("gave up after {waited}, waiting for {blocked}")]
    TimedOut { waited: String, blocked: String },
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    #[error(transparent)]
    Devices(#[from] accelrun_devices::Error),
}

impl Error {
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Devices(error) => error.is_usage(),
            other => matches!(other, Self::BadDuration { .. }),
        }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::System(action, error.into())
    }
}
