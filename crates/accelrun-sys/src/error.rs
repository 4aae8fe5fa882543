//! The shared error type: a message, an optional hint, and whether it is a usage error.

use std::{fmt, io};

/// Decides the exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Usage,
    Failure,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Hint {
    text: String,
    /// The text that is printed between the message and the hint.
    separator: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: Kind,
    message: String,
    hint: Option<Hint>,
}

impl Error {
    /// A bad flag, marker, rig or setting.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(Kind::Usage, message.to_string())
    }

    pub fn failure(message: impl ToString) -> Self {
        Self::new(Kind::Failure, message.to_string())
    }

    /// Wraps an I/O error, for use in `map_err`. `action` completes "cannot ...".
    pub fn io<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| CallError::of(action)(error).into()
    }

    /// The error for a system call that the kernel does not support. It has no hint, since no
    /// setting would help.
    pub fn kernel_lacks(feature: &str) -> io::Error {
        let message = format!("this kernel or sandbox lacks {feature}");
        io::Error::new(io::ErrorKind::Unsupported, Self::failure(message))
    }

    fn new(kind: Kind, message: String) -> Self {
        Self {
            kind,
            message,
            hint: None,
        }
    }

    /// Adds advice on what to try, which is shown on a line of its own.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        self.hinted("\nhint: ", hint.into())
    }

    /// Adds advice on what to try, for an error that must fit on one line, such as a pool's
    /// problem.
    pub fn with_inline_hint(self, hint: impl Into<String>) -> Self {
        self.hinted("; ", hint.into())
    }

    fn hinted(mut self, separator: &'static str, text: String) -> Self {
        self.hint = Some(Hint { text, separator });
        self
    }

    pub fn is_usage(&self) -> bool {
        self.kind == Kind::Usage
    }

    /// What went wrong, without the hint.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_ref().map(|hint| hint.text.as_str())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(Hint { text, separator }) => write!(f, "{separator}{text}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// A failed system call. It keeps the `io::Error`, for crates with an error type of their own.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
pub struct CallError {
    pub action: &'static str,
    pub source: io::Error,
}

impl CallError {
    pub(crate) fn of<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self {
            action,
            source: error.into(),
        }
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::failure(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_is_shown_after_the_message_and_kept_apart_from_it() {
        let error = Error::failure("no room").with_hint("make some");
        assert_eq!(error.to_string(), "no room\nhint: make some");
        assert_eq!(error.message(), "no room");
        assert_eq!(error.hint(), Some("make some"));
        let error = Error::usage("no room").with_inline_hint("make some");
        assert_eq!(error.to_string(), "no room; make some");
        assert!(error.is_usage());
    }
}
