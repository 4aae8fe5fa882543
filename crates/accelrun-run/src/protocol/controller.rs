//! Between the binary and the user's pytest, during a run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use accelrun_core::allocation::compilers::{Cache, Compilers};
use accelrun_core::model::env::Env;
use accelrun_core::model::need::Isolate;
use accelrun_core::pytest_command::{OPTIONS_VARIABLE, PytestCommand};
use accelrun_core::report::Invocation;
use accelrun_core::scheduling::RecheckMode;
use accelrun_core::scheduling::snapshots::StartMethod;
use accelrun_report::shards;
use serde::{Deserialize, Serialize};

use super::{Abort, ErrorMessage, Span};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FromController {
    /// Comes before the controller loads its conftests, so that the collector can load them meanwhile.
    HeadStart {
        launch: Box<LaunchOptions>,
        /// As much of the collector's input as is known by then.
        data: String,
    },
    /// The controller begins to import the conftests.
    LoadingConftests {
        /// The run's private folder.
        folder: PathBuf,
        /// The file to which the controller writes its stacks on a signal.
        stacks: PathBuf,
    },
    ConftestsLoaded {},
    Start(Box<RunOptions>),
    /// What other plugins want a worker to know. The binary does not look inside.
    WorkerInput {
        worker: usize,
        data: String,
    },
    Stop {},
    Interrupt {},
    Kill {},
    /// pytest's session has ended. This follows [`ToController::Done`].
    SessionEnded {
        exit_code: i32,
    },
}

/// All that a worker's process depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchOptions {
    /// The command that starts a worker. The number of its socket is added.
    pub command: Vec<String>,
    pub method: StartMethod,
    /// A private folder for this run, which is removed at its end.
    pub folder: PathBuf,
    pub workers: Option<usize>,
    /// pytest-xdist's cap on a number that the user has not given.
    pub max_workers: Option<usize>,
    pub per_device: Option<usize>,
    pub caches: Option<Caches>,
    /// The variables that the conftests have set.
    pub suite_variables: BTreeSet<String>,
    /// The command line picks out few tests, so no worker is started before the list is known.
    pub selective: bool,
    pub is_shard: bool,
    pub has_journal: bool,
    /// The installed version of PyTorch.
    pub torch: Option<String>,
    /// The interpreter's tag, such as `cpython-311`.
    pub python: String,
    pub uid: String,
}

impl LaunchOptions {
    pub fn compilers(&self, env: &Env) -> Compilers {
        let wanted: &[Cache] = match self.caches {
            None => &[],
            // The other compilers have a cache even if they are given none.
            Some(Caches { keep: false, .. }) => &[Cache::Jax],
            Some(Caches { keep: true, .. }) => &Cache::ALL,
        };
        Compilers::new(wanted, env, &self.suite_variables)
    }

    /// Whether both sets of options give the same workers. Most of the suite's variables make no
    /// difference.
    pub fn is_like(&self, other: &Self, env: &Env) -> bool {
        let rest = |options: &Self| Self {
            suite_variables: BTreeSet::new(),
            ..options.clone()
        };
        self.compilers(env) == other.compilers(env) && rest(self) == rest(other)
    }
}

/// Where the workers' compile caches go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caches {
    pub folder: PathBuf,
    /// Whether the caches outlast the run.
    pub keep: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunOptions {
    pub launch: LaunchOptions,
    pub max_failures: usize,
    pub max_restarts: Option<usize>,
    pub keep_order: bool,
    pub stepwise: bool,
    pub keep_going_after_collection_errors: bool,
    /// pytest's `-s`.
    pub uncaptured: bool,
    pub strict: bool,
    pub recheck: RecheckMode,
    /// The default for tests whose markers do not set it.
    pub isolate: Option<Isolate>,
    /// `--accel-timeout`, as it was written.
    pub timeout: Option<String>,
    /// The default for tests whose markers do not set it.
    pub retries: usize,
    pub history: Option<PathBuf>,
    pub outputs: Outputs,
    pub shard: Option<shards::Request>,
    /// How pytest was started. The arguments lack those from `PYTEST_ADDOPTS`.
    pub invocation: Invocation,
    /// Options that repeat what plugins have chosen at random.
    pub seeds: Vec<String>,
    pub resume: Option<Resume>,
}

/// What `--accel-resume` needs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub journal: PathBuf,
    /// Where the installed packages are.
    pub python_path: Vec<PathBuf>,
    /// The file with pytest's settings.
    pub ini_file: Option<PathBuf>,
}

impl RunOptions {
    pub fn whole_invocation(&self, env: &Env) -> Invocation {
        let mut invocation = self.invocation.clone();
        let options = PytestCommand::from_line(env.get(OPTIONS_VARIABLE).unwrap_or_default());
        (invocation.arguments).splice(0..0, options.into_words());
        invocation
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outputs {
    pub report: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub step_summary: Option<PathBuf>,
    /// Where to write a report of only the failures, if no other report is written.
    pub failures: Option<PathBuf>,
    /// Whether to record each test's devices and variant, for a JUnit file.
    pub properties: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToController {
    Error(ErrorMessage),
    /// Answered with [`FromController::WorkerInput`].
    WorkerStarting {
        worker: usize,
        slot: usize,
    },
    /// The indices of this shard's tests in the collector's list.
    Shard {
        own: Vec<usize>,
    },
    WorkerReady {
        worker: usize,
    },
    Collected {
        /// The worker whose spool file has the list.
        worker: usize,
        reports: Span,
        tests: usize,
    },
    Verdict(Playback),
    /// A test has failed for the first time.
    Failed {
        id: String,
        line: String,
        /// The failed attempt, if its test has no verdict yet.
        held: Option<Playback>,
    },
    /// The run was cancelled during this test, which has no verdict. Only a JUnit file shows it.
    Cancelled {
        id: String,
        text: String,
    },
    /// The failures among these reports come after their test's verdict, as in the last teardown.
    LateReports {
        worker: usize,
        rank: Option<usize>,
        reports: Span,
        /// The test whose verdict these reports replace. With `None` they add to the verdict.
        replaces: Option<String>,
    },
    WorkerExited {
        worker: usize,
        /// What the worker's plugins left for the controller's plugins.
        output: Option<String>,
        error: Option<String>,
    },
    Notice {
        text: String,
    },
    Abort(Abort),
    Done {
        summary: Vec<Line>,
        failed: bool,
        /// How many results were reused from an earlier try.
        reused: usize,
    },
}

/// One test's verdict, for the controller to play back through pytest's hooks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Playback {
    pub id: String,
    /// The worker that has the reports, and their span in its spool file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<(usize, Span)>,
    /// In a gang: the rank that made the reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    /// The rank's name in a gang over several hosts, such as "1 on node-b".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<String>,
    /// The test fails with this text, whatever its reports say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail: Option<String>,
    /// Titles and texts to show with a failure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sections: Vec<(String, String)>,
    /// The crashes of earlier attempts, which a plugin's reruns have made up for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reruns: Vec<String>,
    /// For a JUnit file: the other attempts that failed, where it had declared retries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retried: Vec<Playback>,
    /// A failure is to be reported as expected, for this reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xfail_reason: Option<String>,
    /// Properties for the test's entry in a JUnit file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line(pub Tone, pub String);
