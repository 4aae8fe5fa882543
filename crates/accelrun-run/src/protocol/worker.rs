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
use accelrun_core::scheduling::snapshots::{Missed, Seen, Watched};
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
        /// It has collected, and nothing stood in the way.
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
        /// From a template whose snapshot lacks some of its imports.
        #[serde(default)]
        missed: Option<Missed>,
        /// From a rank: the ids that it has collected.
        #[serde(default)]
        tests: Vec<String>,
        /// From a rank: the modules that it could not collect, each with the cause.
        #[serde(default)]
        uncollected: Vec<(String, String)>,
    },
    /// A framework has started. It comes before the end of the test that started it.
    Seen(Seen),
    /// It has set a shared fixture up, or torn it down.
    Fixture {
        key: FixtureKey,
        phase: FixturePhase,
        seconds: f64,
        /// After a set-up: the fixture has code to run at its end.
        has_teardown: bool,
    },
    /// Files of the suite that it has loaded since it last said so.
    Imported {
        files: Vec<String>,
    },
    Next {},
    /// The running test has failed. It comes at once, in case the worker does not live to say more.
    Failing(Failing),
    /// The first message on a rank's socket.
    Joined {
        rank: usize,
    },
    /// A rank's test has failed, and no plugin has made anything else of that.
    RankFailed(RankFailure),
    /// From a rank's parent, which has kept a copy of its socket.
    RankExited {
        /// Negative for a signal.
        status: i32,
        at: f64,
    },
    Finished(Finished),
    /// Follows a [`Finished`] that lacks them.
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
    /// pytest has ended, and its plugins leave this for the controller's.
    Exiting {
        output: String,
        /// What went wrong at the session's end.
        error: Option<String>,
    },
    /// An exit handler of the suite's is about to remove a file or to run a program.
    WaitsToCleanUp {
        /// Where it was registered.
        place: String,
    },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// The standby's, which is the binary's child by now.
    pub pid: u32,
    /// The shared variables that had been read.
    pub read: BTreeSet<String>,
    /// In seconds.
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
    /// The numbers and paths of files that only define tests.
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
    /// Leaves only the tests at these places, which rise.
    pub fn keep(&mut self, places: &[usize]) {
        let tests = std::mem::take(&mut self.tests).into_iter().enumerate();
        let kept = tests.filter(|(place, _)| places.binary_search(place).is_ok());
        self.tests = kept.map(|(_, test)| test).collect();
    }
}

/// It travels as a list of these values, since a suite has many.
#[derive(Debug, Deserialize)]
pub struct ListedTest {
    pub id: String,
    /// An index into [`Listing::markers`].
    pub markers: usize,
    pub variant: Option<String>,
    pub file: usize,
    /// A checksum of the names of all its function's cases.
    pub cases: u32,
    pub group: Option<usize>,
    /// A marker or decorator skips it, as the collector sees it.
    pub is_skipped: bool,
    /// How often a plugin lets it run again.
    pub reruns: usize,
    #[serde(default)]
    pub timeout: Option<PluginTimeout>,
    /// How many ranks an MPI plugin's marker asks for.
    #[serde(default)]
    pub mpi_ranks: Option<usize>,
    /// Its place among the settings' commands, if it is one of theirs.
    #[serde(default)]
    pub command: Option<usize>,
    /// Its set in [`Listing::fixtures`].
    #[serde(default)]
    pub fixtures: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RankFailure {
    pub failing: Failing,
    /// By the first host's monotonic clock.
    pub at: f64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failing {
    pub failure: Failure,
    /// As pytest would print it.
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
    /// The context was found to work after the test before.
    #[serde(default)]
    pub context_was_healthy: bool,
    #[serde(default)]
    pub failure: Option<Failure>,
    /// The end of what pytest captured, unless the test passed.
    #[serde(default)]
    pub output: String,
    /// How often a plugin ran it again within this attempt.
    #[serde(default)]
    pub reruns: usize,
    /// Left out where a runtime has started, since questions to that may hang.
    pub answers: Option<Answers>,
}

/// What a worker's frameworks say after a test.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answers {
    /// Why the context does not work now.
    pub context_fault: Option<String>,
    /// The exceptions behind that.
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
    /// In place of [`Self::Begin`]: it is to fork these ranks, each with its own connection to `socket`.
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
        /// As in [`ListedTest`]. With other cases, this id may name another one, so the test is absent.
        cases: Option<u32>,
        roles: BTreeMap<String, RoleView>,
        command: Option<Box<CommandRun>>,
    },
    Retire {
        /// It was forked for an isolated test or file, so its end must be cheap.
        is_disposable: bool,
    },
    /// The answer to [`FromWorker::WaitsToCleanUp`], once no test is running.
    CleanUp {},
}

/// What the worker needs to run one of a command's tests.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRun {
    pub env: EnvChange,
    /// For the process that runs the line. The worker does not look inside.
    pub terms: Terms,
    /// If the line only starts a Python script, that may be forked.
    pub may_fork: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terms {
    pub expect: Option<String>,
    pub gang: Option<Gang>,
    /// How many devices the gang's ranks divide among themselves for JAX.
    pub jax_gpus: usize,
    /// A file in which MPI's ranks can note that they skip.
    pub skips: PathBuf,
    /// For a gang over several hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routes: Option<Routes>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Begin {
    /// From the controller.
    pub data: String,
    /// The controller has not loaded its conftests yet, so [`ToWorker::Input`] is to follow.
    pub is_head_start: bool,
    pub template: Option<Template>,
    pub collector: bool,
    /// No other worker could have more devices, so it runs even a test that it has deselected.
    pub is_widest: bool,
    /// It is to send [`FromWorker::Imported`].
    pub tells_imports: bool,
    pub spool: String,
    /// Where to write its stacks when it gets the signal for that.
    pub stacks: String,
    /// A folder to make, for what the running test has written.
    pub last_output: String,
    /// Where to copy captured output, for a variant that looks for a line in it.
    pub captured: Option<String>,
    /// Files that it need not import.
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
    /// Its end of its keeper's gate. The standby's socket waits there, to be received.
    pub gate: RawFd,
    pub watched: Watched,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fork {
    /// From the template's environment to its own.
    pub env: EnvChange,
    /// The command that its parent turns into.
    pub keeper: Vec<String>,
    /// The numbers under which that must have the first three descriptors of the request.
    pub descriptors: [RawFd; 3],
    /// [`ToWorker::Lead`] follows.
    pub leads_gang: bool,
}
