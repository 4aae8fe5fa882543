//! Why discovery gave no answer. A vendor that is merely absent is not an error.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use accelrun_core::model::device::Vendor;
use accelrun_core::text::printable;
use nix::sys::signal::Signal;

/// The most characters that a message quotes from a driver or a tool.
const QUOTE_LIMIT: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Usage,
    Broken,
    Crashed,
    Stuck,
    Unreadable,
}

/// A discovery error: what failed, the offending value or output, and a hint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: Kind,
    vendor: Option<Vendor>,
    cause: String,
    hint: String,
    /// Whether the driver did respond, and said that it has no device.
    no_devices: bool,
}

impl Error {
    /// Whether the caller's settings are at fault, rather than the machine.
    pub fn is_usage(&self) -> bool {
        self.kind == Kind::Usage
    }

    /// The kind of failure, as `devices --json` names it. `broken`: a driver or tool reported a
    /// failure, or a library crashed. `stuck`: one timed out. `unreadable`: its output or a setting
    /// made no sense, or permission was denied.
    pub fn state(&self) -> &'static str {
        match self.kind {
            Kind::Broken | Kind::Crashed => "broken",
            Kind::Stuck => "stuck",
            Kind::Unreadable | Kind::Usage => "unreadable",
        }
    }

    /// The vendor whose discovery failed.
    pub fn vendor(&self) -> Option<Vendor> {
        self.vendor
    }

    pub(crate) fn usage(cause: impl Into<String>, hint: &str) -> Self {
        Self::new(Kind::Usage, cause.into(), hint)
    }

    pub(crate) fn broken(cause: impl Into<String>, hint: &str) -> Self {
        Self::new(Kind::Broken, cause.into(), hint)
    }

    /// The error for a helper process that died while it was calling a vendor's library.
    pub(crate) fn crashed(library: &str, status: Option<ExitStatus>) -> Self {
        let how = match status.map(|status| (status.signal(), status.code())) {
            Some((Some(number), _)) => Signal::try_from(number).map_or_else(
                |_| format!(" with signal {number}"),
                |signal| format!(" with {signal}"),
            ),
            Some((_, Some(code))) => format!(" with exit status {code}"),
            _ => String::new(),
        };
        let hint = "check that the driver and its libraries match, and look at LD_LIBRARY_PATH";
        Self::new(Kind::Crashed, format!("{library} crashed{how}"), hint)
    }

    pub(crate) fn stuck(cause: impl Into<String>, hint: &str) -> Self {
        Self::new(Kind::Stuck, cause.into(), hint)
    }

    pub(crate) fn unreadable(cause: impl Into<String>, hint: &str) -> Self {
        Self::new(Kind::Unreadable, cause.into(), hint)
    }

    fn new(kind: Kind, cause: String, hint: &str) -> Self {
        Self {
            kind,
            vendor: None,
            cause,
            hint: hint.to_owned(),
            no_devices: false,
        }
    }

    pub(crate) fn of(mut self, vendor: Vendor) -> Self {
        self.vendor = Some(vendor);
        self
    }

    /// Appends the failure of another source, such as the tool after the library.
    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.cause = format!("{}; {}", self.cause, other.cause);
        self.no_devices |= other.no_devices;
        self
    }

    pub(crate) fn with_no_devices(mut self, no_devices: bool) -> Self {
        self.no_devices = no_devices;
        self
    }

    pub(crate) fn found_no_devices(&self) -> bool {
        self.no_devices
    }

    /// Whether this is a hang or a crash, after which no other route to the same driver is tried.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.kind, Kind::Stuck | Kind::Crashed)
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        accelrun_sys::Error::from(self.clone()).fmt(f)
    }
}

impl From<Error> for accelrun_sys::Error {
    fn from(error: Error) -> Self {
        let cause = printable(&error.cause);
        let message = match error.vendor {
            Some(vendor) => format!("{vendor} discovery is {}: {cause}", error.state()),
            None => cause,
        };
        let converted = match error.is_usage() {
            true => Self::usage(message),
            false => Self::failure(message),
        };
        converted.with_inline_hint(printable(&error.hint))
    }
}

impl std::error::Error for Error {}

/// Quotes untrusted text, truncated and safe for a terminal.
pub(crate) fn quote(text: &str) -> String {
    let start: String = text.chars().take(QUOTE_LIMIT).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", printable(&start))
}
