//! Between the binary and a worker.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::RawFd;
use std::path::PathBuf;

use accelrun_core::journal::TestName;
use accelrun_core::model::env::EnvChange;
use accelrun_core::model::gang::Gang;
use accelrun_core::scheduling::classify::{Failure, Reported};
use accelrun_core::scheduling::deadlines::PluginTimeout;
use accelrun_core::scheduling::fixtures::{FixtureKey, FixturePhase};
use accelrun_core::scheduling::snapshots::{DevicesSeen, Missed, Watched};
use accelrun_core::settings::declare::Marker;
use accelrun_hosts::Routes;
use serde::{Deserialize, Serialize};

use super::{Abort, FixtureTable, Infer, Keywords, LeaseView, RoleView, Span, SuiteRules};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FromWorker {
    Infer(Infer),
    /// The collector has begun to load the suite's own code, or has found many unmarked tests.
    Collecting {
        many_unmarked: bool,
    },
    Collected(Listing),
    /// A collector with a head start has loaded the conftests.
    Loaded {},
    /// A template takes no further snapshot.
    Settled {
        snapshot: Option<Snapshot>,
        /// The template has collected, and nothing stood in the way of its snapshot.
        is_ready: bool,
    },
    /// A private name that forks or their checks rely on is not as the plugin knows it.
    Unforkable {
        unknown: String,
    },
    /// The first message of a fork.
    Forked {
        keeper: u32,
    },
    Ready {
        pid: u32,
        /// From a template: the imports that its snapshot lacks.
        #[serde(default)]
        missed: Option<Missed>,
        /// From a rank: the ids that it has collected.
        #[serde(default)]
        tests: Vec<String>,
        /// From a rank: the modules that it could not collect, each with the cause.
        #[serde(default)]
        uncollected: Vec<(String, String)>,
    },
    /// A framework has started, and found these devices. This comes before the end of the test that
    /// started it.
    DevicesSeen(DevicesSeen),
    /// A shared fixture has been set up, or torn down.
    Fixture {
        key: FixtureKey,
        phase: FixturePhase,
        seconds: f64,
        /// After a set-up: the fixture has code to run at its end.
        has_teardown: bool,
    },
    /// The suite's files that the worker has loaded since its last such message.
    Imported {
        files: Vec<String>,
    },
    Next {},
    /// The running test has failed. This is sent at once, in case the worker does not live to say
    /// more.
    Failing(Failing),
    /// The first message on a rank's socket.
    Joined {
        rank: usize,
    },
    /// A rank's test has failed, and no plugin has changed that outcome.
    RankFailed(RankFailure),
    /// A rank has ended. Its parent sends this, on a copy of the rank's socket.
    RankExited {
        /// The exit code, or the negated number of a signal.
        status: i32,
        at: f64,
    },
    Finished(Finished),
    /// Follows a [`Finished`] that has no `answers`.
    Answers(Answers),
    LateReports {
        reports: Span,
    },
    Warn {
        text: String,
    },
    /// The suite's own code has changed the mask.
    MaskRewritten {
        text: String,
    },
    Abort(Abort),
    /// pytest has ended. `output` is what the worker's plugins leave for the controller's.
    Exiting {
        output: String,
        /// What went wrong at the session's end.
        error: Option<String>,
    },
    /// An exit handler of the suite's is about to remove a file or to run a program.
    WaitsToCleanUp {
        /// The file and line that registered the handler.
        location: String,
    },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// The pid of the standby, which is the binary's child by now.
    pub pid: u32,
    /// The shared variables that had been read.
    pub read: BTreeSet<String>,
    /// How many seconds ago the snapshot was taken.
    pub age: f64,
}

/// The collector's list.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub tests: Vec<ListedTest>,
    /// The distinct lists of `accel` markers.
    pub markers: Vec<Vec<Marker>>,
    /// The ids and reasons of skipped modules.
    pub skips: Vec<(String, String)>,
    /// The numbers and paths of the files that only define tests, which a worker need not import.
    pub inert: Vec<(usize, String)>,
    /// The message of each error in collection.
    pub errors: Vec<String>,
    pub reports: Span,
    /// What the suite has left in the variables that can hold a cap.
    #[serde(default)]
    pub allocator_settings: BTreeMap<String, String>,
    #[serde(default)]
    pub fixtures: FixtureTable,
}

impl Listing {
    /// Keeps only the tests with these `indices`, which must be sorted.
    pub fn keep(&mut self, indices: &[usize]) {
        let tests = std::mem::take(&mut self.tests).into_iter().enumerate();
        let kept = tests.filter(|(index, _)| indices.binary_search(index).is_ok());
        self.tests = kept.map(|(_, test)| test).collect();
    }
}

/// One test in the collector's list. It is sent as a JSON array, since a suite has many.
#[derive(Debug, Deserialize)]
pub struct ListedTest {
    pub id: String,
    /// An index into [`Listing::markers`].
    pub markers: usize,
    pub variant: Option<String>,
    pub file: usize,
    /// A checksum of the names of all cases of the test's function.
    pub cases: u32,
    pub group: Option<usize>,
    /// A marker or decorator skips the test, as the collector sees it.
    pub is_skipped: bool,
    /// How often a plugin lets the test run again.
    pub reruns: usize,
    #[serde(default)]
    pub timeout: Option<PluginTimeout>,
    /// How many ranks an MPI plugin's marker asks for.
    #[serde(default)]
    pub mpi_ranks: Option<usize>,
    /// If the test is a command's: that command's index in the settings.
    #[serde(default)]
    pub command: Option<usize>,
    /// An index into the sets of [`Listing::fixtures`].
    #[serde(default)]
    pub fixtures: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RankFailure {
    pub failing: Failing,
    /// When the rank failed, by the first host's monotonic clock.
    pub at: f64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failing {
    pub failure: Failure,
    /// The failure as pytest would print it.
    pub text: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// The device context was found to work after the previous test, so a fault is this test's own.
    #[serde(default)]
    pub context_was_healthy: bool,
    #[serde(default)]
    pub failure: Option<Failure>,
    /// The end of what pytest captured, unless the test passed.
    #[serde(default)]
    pub output: String,
    /// How often a plugin ran the test again within this attempt.
    #[serde(default)]
    pub reruns: usize,
    /// `None` if a runtime has started. Questions to it may hang, so the answers follow in a
    /// message of their own.
    pub answers: Option<Answers>,
}

/// What a worker's frameworks say after a test.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answers {
    /// Why the device context does not work now.
    pub context_fault: Option<String>,
    /// The exceptions behind `context_fault`.
    pub errors: Vec<String>,
    pub peak_mib: Option<u64>,
    /// A later test could use other devices than those of the lease.
    pub lost_mask: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker {
    /// Comes before a fork's [`Self::Begin`].
    Fork(Fork),
    /// Replaces [`Self::Begin`]: fork these ranks, each with its own connection to `socket`.
    Lead {
        socket: String,
        ranks: Vec<usize>,
    },
    Begin(Box<Begin>),
    /// The controller's whole input, for a collector with a head start.
    Input {
        data: String,
    },
    Inferred {
        keywords: Vec<Keywords>,
    },
    Next {
        test: Option<TestName>,
    },
    Run {
        test: TestName,
        /// The checksum from [`ListedTest`]. If the worker's differs, the id may name another case,
        /// so the test counts as absent.
        cases: Option<u32>,
        roles: BTreeMap<String, RoleView>,
        command: Option<Box<CommandRun>>,
    },
    Retire {
        /// The worker was forked for an isolated test or file, so its end must be cheap.
        is_disposable: bool,
    },
    /// The answer to [`FromWorker::WaitsToCleanUp`], once no test is running.
    CleanUp {},
}

/// What the worker needs to run one of a command's tests.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRun {
    pub env: EnvChange,
    /// Passed on unread to the process that runs the line.
    pub line_options: LineOptions,
    /// Whether a line that only starts a Python script may be forked from a server.
    pub may_fork: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LineOptions {
    pub expect: Option<String>,
    pub gang: Option<Gang>,
    /// How many devices the gang's ranks divide among themselves for JAX.
    pub jax_gpus: usize,
    /// A file in which MPI's ranks can note that they skip.
    pub skips: PathBuf,
    /// Set for a gang over several hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routes: Option<Routes>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Begin {
    /// The worker's setup, packed by the controller.
    pub data: String,
    /// The controller has not loaded its conftests yet, so [`ToWorker::Input`] is to follow.
    pub is_head_start: bool,
    pub template: Option<Template>,
    pub collector: bool,
    /// No other worker could have more devices, so this one runs even a test that it has
    /// deselected.
    pub is_widest: bool,
    /// Whether the worker is to send [`FromWorker::Imported`].
    pub reports_imports: bool,
    pub spool: String,
    /// The file to which the worker writes its stacks on a signal.
    pub stacks: String,
    /// A folder for the worker to make, in which it keeps the running test's output.
    pub last_output: String,
    /// Where to copy captured output, for a variant that looks for a line in it.
    pub captured: Option<String>,
    /// Test modules that the worker need not import.
    pub leave_out: Vec<String>,
    pub lease: LeaseView,
    pub caps: Option<Caps>,
    /// What sets a rank apart from the others of its gang.
    pub rank_env: EnvChange,
    pub suite: SuiteRules,
}

/// The variables that a worker is to keep as they are while it loads the suite.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caps {
    pub env: EnvChange,
    /// A framework fails if more than one of these variables is set.
    pub exclusive: Vec<String>,
}

/// What a worker needs in order to leave a snapshot behind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Template {
    /// The worker's end of the socket to its keeper. The standby's socket is waiting on it, to be
    /// received.
    pub gate: RawFd,
    pub watched: Watched,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fork {
    /// The change from the template's environment to the fork's.
    pub env: EnvChange,
    /// The keeper's command, which the fork's parent executes.
    pub keeper: Vec<String>,
    /// The numbers under which the keeper expects the first three descriptors of the request.
    pub descriptors: [RawFd; 3],
    /// Whether [`ToWorker::Lead`] follows.
    pub leads_gang: bool,
}
