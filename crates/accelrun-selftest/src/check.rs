//! The list of checks, and the result of one.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Each lease shows the runtime the device that was booked.
    Lease,
    /// Two concurrent holders have different devices.
    Holders,
    Fork,
    Cap,
    OutOfMemory,
    StickyFault,
    /// Memory is free once a killed holder's lease has ended.
    Kill,
    Ranks,
}

impl Check {
    pub const ALL: [Self; 8] = [
        Self::Lease,
        Self::Holders,
        Self::Fork,
        Self::Cap,
        Self::OutOfMemory,
        Self::StickyFault,
        Self::Kill,
        Self::Ranks,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::Holders => "holders",
            Self::Fork => "fork",
            Self::Cap => "cap",
            Self::OutOfMemory => "out-of-memory",
            Self::StickyFault => "sticky-fault",
            Self::Kill => "kill",
            Self::Ranks => "ranks",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckOutcome {
    Passed,
    Failed,
    NotRun,
}

/// A check's outcome, with what was seen or why it was not run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CheckResult {
    pub outcome: CheckOutcome,
    pub text: String,
}

impl CheckResult {
    pub fn passed(text: impl Into<String>) -> Self {
        Self::new(CheckOutcome::Passed, text)
    }

    pub fn failed(text: impl Into<String>) -> Self {
        Self::new(CheckOutcome::Failed, text)
    }

    pub fn not_run(text: impl Into<String>) -> Self {
        Self::new(CheckOutcome::NotRun, text)
    }

    fn new(outcome: CheckOutcome, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { outcome, text }
    }
}
