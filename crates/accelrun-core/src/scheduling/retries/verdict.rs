//! Why an attempt is made, and how a test's attempts became its verdict.

use serde::Deserialize;

use crate::scheduling::history::Escalation;
use crate::scheduling::ids::{AttemptId, TestId};

/// The most attempts that a test has of its own, beside the retries and reruns that its user asked
/// for.
pub const MAX_ATTEMPTS: usize = 10;

/// Why an attempt is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    First,
    /// The test runs ahead of another test's attempt, and gets no verdict from that.
    ForAnother,
    /// The test crashed, and a plugin allows it reruns.
    Rerun,
    /// The test failed, and has declared retries.
    Declared,
    /// The previous attempt showed a sign of this cause, which this attempt removes.
    Without(Cause),
    /// In a recheck: with no test ahead of it.
    ByItself,
    /// In a recheck: as plain pytest would run it.
    Reference,
    /// In a recheck: as it ran when it failed.
    Replay,
    /// The test has passed, and now follows the tests after which it failed in an earlier try of
    /// the job.
    AsBefore,
}

impl Reason {
    /// The reason's name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::ForAnother => "for-another-test",
            Self::Rerun => "rerun",
            Self::Declared => "retry",
            Self::Without(Cause::FewerDevices) => "more-devices",
            Self::Without(Cause::DeviceMemory) => "more-memory",
            Self::Without(Cause::Neighbours) => "alone",
            Self::Without(Cause::PoisonedContext) => "fresh-worker",
            Self::Without(Cause::BadDevice) => "other-device",
            Self::Without(Cause::SplitFile | Cause::EarlierTests) => "whole-file",
            Self::ByItself => "by-itself",
            Self::Reference => "plain-order",
            Self::Replay => "same-order",
            Self::AsBefore => "as-before",
        }
    }

    pub fn is_recheck(self) -> bool {
        matches!(self, Self::ByItself | Self::Reference | Self::Replay)
    }
}

/// What can make a test fail under accelrun, and not in plain pytest on a healthy host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The test saw fewer devices than the pool has.
    FewerDevices,
    /// Other tests held device memory.
    DeviceMemory,
    /// Tests that ran at the same time held a port, shared memory or the host's memory.
    Neighbours,
    /// An earlier test left the device context unusable. The run fails.
    PoisonedContext,
    BadDevice,
    /// The test ran apart from the earlier tests of its file.
    SplitFile,
    /// The test ran after tests that plain pytest runs after it.
    EarlierTests,
}

/// The value of `--accel-recheck`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecheckMode {
    #[default]
    All,
    /// A failure with no known sign stands at once.
    Skips,
    /// A failure with no known sign stands at once, and so does a skip.
    None,
}

/// A test's result. It is given once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub test: TestId,
    /// The attempt to report.
    pub attempt: AttemptId,
    /// The lease to begin with in the next run.
    pub escalation: Escalation,
    pub resolution: Resolution,
    /// Whether the test is unmarked, and the host could not give it all the devices that such tests
    /// get.
    pub saw_fewer_devices: bool,
}

/// How a verdict was reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resolution {
    /// The attempt's outcome is the verdict, with nothing to add.
    Direct,
    /// The test did not run on fewer devices, and passed with all in view.
    Widened,
    /// The failure of this earlier attempt had this cause.
    SetAside(Cause, AttemptId),
    /// The test failed, first in this attempt, and also passed, with no cause found. It is green
    /// only if the pass came on a declared retry.
    Flaky(AttemptId),
    /// The test passes after its own file's tests, and fails after those of earlier files.
    AfterOtherFiles,
    /// The failure came in other conditions than plain pytest's, and was not rechecked.
    Unchecked {
        is_split: bool,
        had_fewer_devices: bool,
    },
    /// The test could not run again, since programs outside accelrun use the devices.
    Blocked,
}

impl Resolution {
    /// The failed attempt that a green verdict stands in place of.
    pub fn set_aside(self) -> Option<AttemptId> {
        match self {
            Self::SetAside(_, attempt) | Self::Flaky(attempt) => Some(attempt),
            _ => None,
        }
    }
}
