//! Why an attempt is made, and how a test's attempts become its verdict.

use serde::Deserialize;

use super::history::Escalation;
use super::ids::{AttemptId, TestId, WorkerId};

/// No test has more attempts of its own than this, beside its declared retries, the reruns
/// that a plugin asks for, and the checks of its devices.
pub const MOST_ATTEMPTS: usize = 20;

/// Why an attempt is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    First,
    /// It runs ahead of another test's retry, or in that test's group, and is not judged.
    ForAnother,
    /// A plugin allows it reruns.
    Rerun,
    /// It has declared retries.
    Declared,
    /// With every device in view.
    MoreDevices,
    /// With its devices whole.
    MoreMemory,
    /// Does the whole pool cure its failure?
    WholePool,
    /// Does it fail again under its first lease?
    AsAtFirst,
    /// Does it pass in a worker that has run nothing else?
    FreshWorker,
    /// Does it pass after the tests that plain pytest runs before it?
    PlainOrder,
    /// Does it fail again after the tests that ran before its failure?
    SameOrder,
    /// Does it pass without a device that may be bad, or that was withdrawn?
    OtherDevice,
    /// Does it fail again with that device?
    SameDevice,
    /// With no other worker, since the kernel killed its own for lack of memory.
    Alone,
}

impl Reason {
    /// As reports have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::ForAnother => "for-another-test",
            Self::Rerun => "rerun",
            Self::Declared => "retry",
            Self::MoreDevices => "more-devices",
            Self::MoreMemory => "more-memory",
            Self::WholePool => "whole-pool",
            Self::AsAtFirst => "as-at-first",
            Self::FreshWorker => "fresh-worker",
            Self::PlainOrder => "plain-order",
            Self::SameOrder => "same-order",
            Self::OtherDevice => "other-device",
            Self::SameDevice => "same-device",
            Self::Alone => "alone",
        }
    }
}

/// Which first attempts are checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recheck {
    #[default]
    All,
    /// Skips, and no failures but those that show their cause.
    Skips,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub test: TestId,
    /// The attempt to report.
    pub attempt: AttemptId,
    /// The lease to begin with next time.
    pub escalation: Escalation,
    pub resolution: Resolution,
}

/// How a verdict was reached. An attempt that is named here was set aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resolution {
    /// The attempt speaks for itself.
    Direct,
    /// It did not run on fewer devices, and passed with all in view.
    Widened,
    /// It fails on fewer devices, and not on the whole pool.
    NeedsDevices(AttemptId),
    /// It lacked memory that neighbours or earlier tests held.
    NeedsMemory(AttemptId),
    /// An earlier test broke its context. The run fails.
    Poisoned(AttemptId),
    /// It fails in the order that it got, and not in plain pytest's.
    Reordered(AttemptId),
    /// It ran on a device that was then withdrawn.
    BadDevice(AttemptId),
    /// The kernel killed it for lack of the host's memory, and not with no other worker.
    NeedsHostMemory(AttemptId),
    /// It failed, and passed on a declared retry.
    PassedOnRetry(AttemptId),
    /// It fails after the tests before it, as it does in plain pytest, and passes without them.
    AfterOthers,
    /// It failed, and also passed, with no cause found.
    Flaky,
    /// Its failure could not be checked, since the run was stopped or no worker started.
    Unconfirmed,
    /// It could not run again, since programs outside accelrun use the devices.
    Blocked,
}

impl Resolution {
    pub fn set_aside(self) -> Option<AttemptId> {
        match self {
            Self::NeedsDevices(attempt)
            | Self::NeedsMemory(attempt)
            | Self::Poisoned(attempt)
            | Self::BadDevice(attempt)
            | Self::NeedsHostMemory(attempt)
            | Self::PassedOnRetry(attempt)
            | Self::Reordered(attempt) => Some(attempt),
            _ => None,
        }
    }
}

/// Why a device is withdrawn for the rest of a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Evidence {
    /// The driver says this of it.
    Driver(String),
    /// This attempt met a hardware error on it, and the test did not on another device.
    HardwareError(AttemptId),
    /// This worker met one as it started, and others did not.
    FailedStart(WorkerId),
    /// This attempt's test fails on it again and again, and passes on devices like it.
    Failures(AttemptId),
    /// A process that cannot be killed keeps its lease.
    StuckProcess,
}
