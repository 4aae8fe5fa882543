//! The messages between the binary and the plugin's three parts: controller, workers, and the
//! plugin in a pytest that accelrun does not drive.
//!
//! Reports never pass through the binary. A worker appends them to its spool file, and the
//! controller is told which bytes to replay, so holding one back costs nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::settings::declare::Marker;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const VERSION: u32 = 1;

/// The offset and length of a record in a spool file.
pub type Span = (u64, u64);

#[derive(Debug, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// Where to look for settings.
    pub folders: Vec<PathBuf>,
    pub vendor: Option<String>,
    pub require: Option<String>,
    pub variants: Vec<String>,
    /// In a worker of pytest-xdist: what undoes its placement.
    pub caller: Option<EnvChange>,
}

#[derive(Debug, Serialize)]
pub struct Welcome {
    /// The pool, for the header.
    pub pool: String,
    pub simulated: bool,
    pub remarks: Vec<String>,
    pub default_workers: usize,
    /// The limit where devices admit one process.
    pub most_workers: Option<usize>,
    /// Keeps the controller off the devices.
    pub controller: EnvChange,
    pub suite: SuiteRules,
}

/// What every process that collects must know.
#[derive(Debug, Clone, Serialize)]
pub struct SuiteRules {
    /// The markers that can give a need.
    pub markers: Vec<String>,
    /// Whether a rule could fit a test with none of those.
    pub patterns: bool,
    pub variants: Vec<String>,
    pub checkout: Vec<String>,
    pub root: Option<String>,
    pub masks: &'static [&'static str],
}

#[derive(Debug, Deserialize)]
pub struct Start {
    /// The command that starts a worker. The number of its socket is added.
    pub command: Vec<String>,
    /// A private folder for this run, which is removed at its end.
    pub folder: PathBuf,
    pub workers: Option<usize>,
    pub per_device: Option<usize>,
    pub max_failures: usize,
    pub keep_order: bool,
    pub keep_going_after_collection_errors: bool,
    /// pytest's `-s`.
    pub uncaptured: bool,
    pub strict: bool,
    pub history: Option<PathBuf>,
    /// The folder of the workers' JAX compile cache.
    pub cache: Option<PathBuf>,
    /// The command line picks out few tests, so no worker is started before the list is known.
    pub selective: bool,
    pub torch: Option<String>,
    pub uid: String,
    pub wanted: Box<crate::run::Wanted>,
}

#[derive(Debug, Deserialize)]
pub struct Infer {
    /// Each test's id, and its markers as an index into `markers`.
    pub tests: Vec<(String, usize)>,
    pub markers: Vec<Vec<Marker>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromPlugin {
    Start(Start),
    /// What other plugins want a worker to know. The binary does not look inside.
    Input {
        worker: usize,
        data: String,
    },
    Stop {},
    Interrupt {},
    Kill {},
    Place {
        policy: String,
        workers: usize,
    },
    Infer(Infer),
    /// Which of these ids, with their groups, are the shard's.
    Split {
        shard: accelrun_report::shards::Request,
        tests: Vec<(String, Option<usize>)>,
    },
    /// Whether this process can run a test with these markers.
    Check {
        markers: Vec<Marker>,
    },
    /// Leases ports and roles until `Release`.
    Lease {
        markers: Vec<Marker>,
    },
    Release {},
    /// Which of these ids and reasons `allow-skips` does not list.
    Unlisted {
        skips: Vec<(String, String)>,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToPlugin<'a> {
    Welcome(Welcome),
    Error {
        text: String,
        usage: bool,
    },
    Starting {
        worker: usize,
        slot: usize,
    },
    Collected {
        reports: Span,
        tests: usize,
    },
    /// The places of this shard's tests in the list.
    Shard {
        own: Vec<usize>,
    },
    Verdict(Replay<'a>),
    /// Reports that belong to no attempt, such as an error in the last teardown.
    Late {
        worker: usize,
        reports: Span,
    },
    Down {
        worker: usize,
        output: Option<String>,
        error: Option<String>,
    },
    Say {
        text: String,
    },
    /// A test or a plugin in a worker asked pytest to end.
    Abort(&'a Abort),
    Done {
        summary: Vec<Line>,
        failed: bool,
    },
    Placed {
        placements: Vec<Placement>,
    },
    Inferred {
        keywords: Vec<Option<Map<String, Value>>>,
    },
    Checked {
        skip: Option<String>,
    },
    Leased(View),
    Released {
        warnings: Vec<String>,
    },
    Unlisted {
        skips: Vec<(String, String)>,
    },
}

/// One test's verdict.
#[derive(Debug, Default, Serialize)]
pub struct Replay<'a> {
    pub id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<(usize, Span)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<&'a str>,
    /// The test fails with this text, whatever its reports say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail: Option<&'a str>,
    /// Titles and texts to show with a failure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sections: Vec<(&'a str, &'a str)>,
    /// A failure is to be reported as expected.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
    /// For the test's entry in a JUnit file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<(&'static str, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Line(pub Tone, pub String);

/// A lease as the `accel` fixture shows it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct View {
    pub devices: Vec<String>,
    pub ports: Vec<u16>,
    pub variant: Option<String>,
    pub own: Role,
    pub roles: BTreeMap<String, Role>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Role {
    #[serde(flatten)]
    pub env: EnvChange,
    pub exports: String,
}

impl From<EnvChange> for Role {
    fn from(env: EnvChange) -> Self {
        Self {
            exports: env.shell_prefix(),
            env,
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Collected {
    pub tests: Vec<CollectedTest>,
    /// The distinct lists of `accel` markers.
    pub markers: Vec<Vec<Marker>>,
    /// The ids and reasons of skipped modules.
    pub skips: Vec<(String, String)>,
    /// The families and files of modules that only define tests.
    pub inert: Vec<(usize, String)>,
    pub errors: usize,
    pub reports: Span,
}

/// Its id, index into the markers, variant, family and `--dist` group.
#[derive(Debug, Deserialize)]
pub struct CollectedTest(
    pub String,
    pub usize,
    pub Option<String>,
    pub usize,
    pub Option<usize>,
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    Passed,
    Skipped,
    Xfailed,
    Failed,
}

#[derive(Debug, Deserialize)]
pub struct Finished {
    pub outcome: Reported,
    pub reports: Span,
    pub seconds: f64,
    /// The worker did not collect the test, and the reports say why.
    #[serde(default)]
    pub absent: bool,
    #[serde(default)]
    pub failures: usize,
    /// The reasons of the test's skip, or of its subtests'.
    #[serde(default)]
    pub skips: Vec<String>,
    /// Each exception, as `module.Type: message`.
    #[serde(default)]
    pub errors: Vec<String>,
    /// The context was found to work after the test before, so a fault is this test's own.
    #[serde(default)]
    pub began_sound: bool,
    #[serde(default)]
    pub peak_mib: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Abort {
    pub kind: AbortKind,
    pub text: String,
    pub code: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AbortKind {
    /// `pytest.exit`.
    Exit,
    Interrupt,
    Usage,
    ShouldStop,
    ShouldFail,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromWorker {
    Infer(Infer),
    /// The collector has begun to load the suite's own code, or has found many unmarked tests.
    Collecting {
        many_unmarked: bool,
    },
    Collected(Collected),
    Ready {
        pid: u32,
    },
    Next {},
    Finished(Finished),
    Late {
        reports: Span,
    },
    Warn {
        text: String,
    },
    Abort(Abort),
    Bye {
        output: String,
    },
}

/// An id, and how many tests before it have the same.
pub type TestRef<'a> = (&'a str, usize);

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker<'a> {
    Begin {
        data: &'a str,
        collector: bool,
        spool: &'a str,
        /// Where to copy captured output, for a variant that looks for a line in it.
        captured: Option<&'a str>,
        /// Modules that it need not import.
        leave_out: &'a [String],
        lease: &'a View,
        suite: &'a SuiteRules,
    },
    Inferred {
        keywords: Vec<Option<Map<String, Value>>>,
    },
    Next {
        test: Option<TestRef<'a>>,
    },
    Run {
        test: TestRef<'a>,
        roles: BTreeMap<String, Role>,
    },
    Retire {},
}
