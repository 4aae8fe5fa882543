//! The greeting, and the single questions that any pytest process may ask after it.

use std::path::PathBuf;

use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::gang::Launcher;
use accelrun_core::settings::declare::Marker;
use accelrun_report::shards;
use serde::{Deserialize, Serialize};

use super::worker::CommandRun;
use super::{ErrorMessage, Infer, Keywords, LeaseView, SuiteRules};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Query {
    Hello(Box<Hello>),
    Place {
        policy: String,
        workers: usize,
    },
    Infer(Infer),
    /// Asks which of these tests belong to the shard.
    Split {
        shard: shards::Request,
        /// Each test's id, `--dist` group and set of fixtures.
        tests: Vec<(String, Option<usize>, usize)>,
        fixtures: super::FixtureTable,
    },
    /// Asks whether this process can run a test with these markers.
    Check {
        markers: Vec<Marker>,
        /// This process was given the test's ranks and its variant.
        is_placed: bool,
    },
    /// Leases ports and roles until `Release`.
    Lease {
        markers: Vec<Marker>,
    },
    Release {},
    /// Takes one lease that serves all these tests, for as long as the asking process lives.
    Hold {
        tests: Vec<WantedTest>,
    },
    /// Asks how to run the settings' command with this index, under the last [`Self::Lease`].
    Command {
        index: usize,
        markers: Vec<Marker>,
        skips: PathBuf,
    },
    /// Asks which of these skips, as ids and reasons, `allow-skips` does not list.
    Unlisted {
        skips: Vec<(String, String)>,
    },
}

/// A test that stands for all tests with the same markers, variant and kind.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WantedTest {
    pub id: String,
    pub markers: Vec<Marker>,
    pub variant: Option<String>,
    pub is_command: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hello {
    pub version: u32,
    /// Where to look for settings.
    pub folders: Vec<PathBuf>,
    pub vendor: Option<String>,
    pub require: Option<String>,
    pub default_devices: Option<String>,
    pub variants: Vec<String>,
    /// In a worker of pytest-xdist: the change that restores the caller's environment.
    pub caller: Option<EnvChange>,
    /// Where the run is to write its report.
    pub report: Option<PathBuf>,
    /// The sender is the controller of a run.
    #[serde(default)]
    pub will_run: bool,
    /// The sender has `--accel`, whether it will run tests or only list them.
    #[serde(default)]
    pub has_accel: bool,
    #[serde(default)]
    pub is_shard: bool,
    pub ranks: Option<usize>,
    pub launcher: Option<Launcher>,
    /// `--accel-hosts`, as it was written.
    pub hosts: Option<String>,
    /// The interpreter's path.
    #[serde(default)]
    pub python: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Welcome(Box<Welcome>),
    /// Replaces the welcome if the sender is one of a launcher's ranks. It should have been started
    /// alone, with these `flags`.
    InLauncher {
        ranks: usize,
        flags: String,
    },
    Error(ErrorMessage),
    Placed {
        placements: Vec<Placement>,
    },
    Inferred {
        keywords: Vec<Keywords>,
    },
    /// The indices of this shard's tests in the list.
    Shard {
        own: Vec<usize>,
    },
    Checked {
        skip: Option<String>,
    },
    Leased(LeaseView),
    Held {
        placement: Placement,
        variant: Option<String>,
        text: String,
    },
    Command(Box<CommandRun>),
    Released {
        warnings: Vec<String>,
    },
    Unlisted {
        skips: Vec<(String, String)>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// A description of the pool, for the header.
    pub pool: String,
    pub simulated: bool,
    pub remarks: Vec<String>,
    pub default_workers: usize,
    /// What sets `default_workers`.
    pub default_reason: String,
    /// The most workers that the host takes, and why.
    pub host_bound: (usize, String),
    /// Describes the cgroup's memory limit, which may leave room for fewer workers.
    pub memory_limit: Option<String>,
    /// The most workers that can have a device, if devices admit only one process.
    pub max_workers: Option<usize>,
    /// Keeps the controller off the devices.
    pub controller: EnvChange,
    /// Lets the controller load conftests that expect to be in a rank.
    pub lone_rank: EnvChange,
    pub suite: SuiteRules,
}
