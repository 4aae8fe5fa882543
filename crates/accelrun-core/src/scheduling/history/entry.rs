//! What the history holds for one test, and for one shared fixture.

use serde::{Deserialize, Serialize};

/// The lease under which a test's last verdict was reached, relative to the lease that it declared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Escalation {
    #[default]
    Own,
    /// The test's own devices, whole.
    Whole,
    /// A share of every device.
    Wide,
    /// Every device, whole.
    Pool,
}

impl Escalation {
    pub fn has_every_device(self) -> bool {
        matches!(self, Self::Wide | Self::Pool)
    }

    pub fn has_whole_devices(self) -> bool {
        matches!(self, Self::Whole | Self::Pool)
    }

    pub fn with_every_device(self) -> Self {
        if self.has_whole_devices() {
            Self::Pool
        } else {
            Self::Wide
        }
    }

    pub fn with_whole_devices(self) -> Self {
        if self.has_every_device() {
            Self::Pool
        } else {
            Self::Whole
        }
    }
}

/// What is known of one test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The test's duration, without its shared fixtures.
    pub seconds: f64,
    #[serde(default)]
    pub width: Escalation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_mib: Option<u64>,
    /// When the test last ran, in days since 1970.
    #[serde(default)]
    pub day: u64,
    /// Set if the test failed: the id of the first test of its file that its worker had run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_from: Option<Box<str>>,
    /// Whether the test has passed only after the earlier tests of its file. That file then runs
    /// whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_its_file: bool,
    /// Set if the test gets every device because it failed on fewer: the last line of that error.
    #[serde(skip)]
    pub narrow_error: Option<Box<str>>,
}

impl Entry {
    /// The entry of a test that is new, but whose fixtures are known.
    pub fn untimed() -> Self {
        Self {
            seconds: f64::NAN,
            ..Self::default()
        }
    }

    pub fn known_seconds(&self) -> Option<f64> {
        plausible(self.seconds)
    }
}

/// What is known of a shared fixture.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FixtureEntry {
    /// The duration of one set-up and its teardown.
    pub seconds: f64,
    /// For a costly fixture: the lowest peak among the tests that set it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_mib: Option<u64>,
    /// Whether the set-up has run out of memory in a share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole: bool,
    /// When the fixture was last set up, in days since 1970.
    #[serde(default)]
    pub day: u64,
}

impl FixtureEntry {
    pub fn seconds(&self) -> Option<f64> {
        plausible(self.seconds)
    }
}

fn plausible(seconds: f64) -> Option<f64> {
    (0.0..1e7).contains(&seconds).then_some(seconds)
}
