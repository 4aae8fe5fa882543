//! A report's entry for one run: its hosts, its fixtures, and what it waited for.

use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use super::results::rounded;
use super::workers::Worker;
use crate::model::device::Pool;
use crate::scheduling::history::FixtureEntry;
use crate::scheduling::shard::Part;
use crate::schema::is_default;

/// One `pytest --accel`. The times of its workers, waits and tests are seconds from `began`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub uid: String,
    pub host: String,
    pub pool: Pool,
    /// Under `--accel-hosts`: all the run's hosts, of which the first has `pool`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    pub shard: Option<Part>,
    /// When the run began, in seconds since 1970.
    pub began: f64,
    pub seconds: f64,
    pub complete: bool,
    /// pytest's exit code, unless it was killed.
    pub exit_code: Option<i32>,
    /// How many tests the run was to run.
    pub planned: usize,
    #[serde(default)]
    pub workers: Vec<Worker>,
    #[serde(default)]
    pub waits: Vec<Wait>,
    #[serde(default)]
    pub variants: Vec<VariantEvidence>,
    /// What failed the run without failing a test.
    #[serde(default)]
    pub errors: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The shared fixtures that the run's workers set up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixtures: Vec<Fixture>,
    /// The change that would have saved the run the most time, if that is at least a tenth of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
}

impl Run {
    /// A sentence for each device that the run withdrew.
    pub fn withdrawals(&self) -> impl Iterator<Item = String> {
        self.pool.devices.iter().filter_map(|device| {
            let evidence = device.withdrawn.as_ref()?;
            Some(format!("{} on {}: {evidence}", device.id, self.host))
        })
    }

    /// The run's name in a sentence.
    pub fn name(&self) -> String {
        let what =
            (self.shard.as_ref()).map_or("the run".into(), |part| format!("shard {}", part.shard));
        format!("{what} on {} ({})", self.host, self.pool)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub pool: Pool,
}

/// The name, in a list of devices, of a device that is not on the run's first host.
pub fn device_on(host: &str, id: &str) -> String {
    format!("{host}/{id}")
}

/// A fixture of class, module, package or session scope, for one parameter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fixture {
    pub id: String,
    pub setups: usize,
    /// The duration of all the fixture's set-ups and teardowns.
    pub seconds: f64,
    /// As [`FixtureEntry::peak_mib`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_mib: Option<u64>,
    /// As [`FixtureEntry::whole`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole: bool,
}

impl Fixture {
    /// The mean duration of one set-up and its teardown.
    pub fn mean_seconds(&self) -> f64 {
        self.seconds / self.setups.max(1) as f64
    }

    pub fn history_entry(&self) -> (String, FixtureEntry) {
        let entry = FixtureEntry {
            seconds: rounded(self.mean_seconds()),
            peak_mib: self.peak_memory_mib,
            whole: self.whole,
            day: 0,
        };
        (self.id.clone(), entry)
    }
}

/// A time in which tests waited for devices that another job had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub start: f64,
    pub seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VariantEvidence {
    pub name: String,
    pub probe: bool,
    pub evidence: String,
}
