//! The errors of the ledger, of waiting for a lease, and of starting a keeper.

use std::path::PathBuf;
use std::{fmt, io};

use accelrun_sys::CallError;

#[derive(Debug)]
pub enum Error {
    Folder {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// The lock folder, and the seconds for which another process has kept it locked.
    LockTimeout(PathBuf, u64),
    NoPorts(u16, u16),
    BadDuration {
        name: &'static str,
        value: String,
    },
    TimedOut {
        waited: String,
        blocked: String,
    },
    System(&'static str, io::Error),
    Devices(accelrun_devices::Error),
}

impl Error {
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::System(action, error.into())
    }

    /// The error for a request that would deadlock, waiting for leases that its own ancestors hold.
    pub(crate) fn held_by_ancestor(holders: &str) -> Self {
        let cause = accelrun_sys::Error::failure(format!(
            "they are held by {holders}, which is an ancestor of this process"
        ))
        .with_hint(
            "something in between removed ACCELRUN_LEASE from the environment; pass it on, \
             and this lease is carved out of that one",
        );
        Self::System("wait for the devices", io::Error::other(cause))
    }

    /// Converts to the shared error type, which has the message and the hint.
    fn to_sys_error(&self) -> accelrun_sys::Error {
        let failure = |message: String| accelrun_sys::Error::failure(message);
        match self {
            Self::Folder {
                action,
                path,
                source,
            } => {
                let error = failure(format!(
                    "cannot {action} the lock folder {path:?}: {source}"
                ));
                match explanation(source) {
Some(_) => error,
None => error.with_hint(
"set ACCELRUN_LOCK_DIR to a writable folder on a local file system, the same \
                         for every job on this host",
),
}
            }
            Self::LockTimeout(path, seconds) => failure(format!(
                "another process has kept the lock folder {path:?} locked for {seconds} s"
            ))
            .with_hint("look for a stopped accelrun process"),
            Self::NoPorts(first, last) => failure(format!(
                "no block of free TCP ports is left from {first} to {last}"
            )),
            Self::BadDuration { name, value } => {
                accelrun_sys::Error::usage(format!("{name}={value:?} is not a duration"))
                    .with_inline_hint("write it like 30s or 10m")
            }
            Self::TimedOut { waited, blocked } => {
                failure(format!("gave up after {waited}, waiting for {blocked}"))
            }
            Self::System(action, source) => {
                match explanation(source).and_then(|it| Some((it.message(), it.hint()?))) {
                    Some((cause, hint)) => {
                        failure(format!("cannot {action}: {cause}")).with_hint(hint)
                    }
                    None => failure(format!("cannot {action}: {source}")),
                }
            }
            Self::Devices(error) => error.clone().into(),
        }
    }
}

/// The accelrun error inside an `io::Error`, if there is one. It has its own hint, or needs none.
fn explanation(source: &io::Error) -> Option<&accelrun_sys::Error> {
    source.get_ref()?.downcast_ref()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_sys_error().fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Folder { source, .. } => Some(source),
            _ => None,
        }
    }
}

impl From<accelrun_devices::Error> for Error {
    fn from(error: accelrun_devices::Error) -> Self {
        Self::Devices(error)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::System(error.action, error.source)
    }
}

impl From<Error> for accelrun_sys::Error {
    fn from(error: Error) -> Self {
        error.to_sys_error()
    }
}
