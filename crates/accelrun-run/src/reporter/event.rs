//! The events of a run, which the reporters receive.

use std::rc::Rc;

use accelrun_core::report::Conditions;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::fixtures::{FixtureKey, FixtureTime};
use accelrun_core::scheduling::shard::Part;
use accelrun_core::scheduling::{AttemptId, QueueId, Reason, Signature, TestId, Verdict, WorkerId};

use crate::journal::Reused;
use crate::protocol::{Abort, ErrorMessage, Span};
use crate::suite::Suite;

pub enum RunEvent {
    WorkerStarted {
        worker: WorkerId,
        slot: usize,
        /// Indices into the pool.
        devices: Rc<[usize]>,
        /// The worker counts as using only its first device.
        is_rotated: bool,
        /// The devices on the worker's other hosts, as a report names them.
        other_devices: Vec<String>,
        conditions: Conditions,
        /// The worker's age in seconds. A collector with a head start is older than the run's loop.
        age: f64,
    },
    /// Why workers cannot share their slow imports, and what would let them.
    ImportsMissed {
        cause: String,
        cure: String,
    },
    WorkerReady(WorkerId),
    WorkerExited {
        worker: WorkerId,
        /// The output of the worker's plugins, or else how it ended. `None` if it was stopped as it
        /// started.
        for_plugins: Option<Result<String, String>>,
    },
    /// Another job has the devices of a queue that no worker serves.
    WaitBegan(QueueId),
    WaitEnded(QueueId),
    /// A line to show at once.
    Notice(String),
    ShardTaken {
        own: Vec<usize>,
        part: Part,
    },
    Collected {
        suite: Rc<Suite>,
        collector: WorkerId,
        /// The span of the list in the collector's spool file.
        reports: Span,
    },
    ModuleSkipped {
        id: String,
        reason: String,
    },
    /// The pool cannot run the test at this index of [`Suite::unmet`].
    TestUnmet(usize),
    AttemptBegan {
        attempt: AttemptId,
        test: TestId,
        worker: WorkerId,
        reason: Reason,
    },
    /// The worker has set a shared fixture up, or torn it down.
    Fixture {
        worker: WorkerId,
        key: FixtureKey,
        time: FixtureTime,
        has_teardown: bool,
    },
    /// The paths of files that a worker has loaded.
    Imported(Vec<String>),
    /// A variant's proof has been seen for the first time.
    Proven {
        variant: String,
        line: String,
    },
    /// Why the journal's results are not reused.
    StartedAnew(String),
    /// A result from an earlier try, which replaces the test's attempts and its verdict.
    Reused(TestId, Reused),
    AttemptEnded(AttemptId, AttemptReport),
    Verdict {
        verdict: Verdict,
        /// Why the test fails, although its attempt passed.
        overruled: Option<String>,
    },
    /// The run has ended, and a test has no verdict.
    TestLost(TestId),
    /// The test fails, since too few devices are left for it.
    TooFewDevices(TestId),
    /// The device with this index is out of use, perhaps because of what `attempt` met on it.
    Withdrawn {
        device: usize,
        evidence: String,
        attempt: Option<AttemptId>,
    },
    /// How many workers the host's memory has room for, in words.
    Bounded(String),
    /// The stacks of a test that a cancellation found running, or else of the collector.
    Cancelled(Option<TestId>, String),
    /// This attempt has failed, and its test is to run again before it has a verdict.
    Held(AttemptId),
    /// A test whose verdict is green has failed in this attempt.
    LateFailure(AttemptId),
    /// Reports that belong to no attempt.
    LateReports {
        worker: WorkerId,
        rank: Option<usize>,
        reports: Span,
    },
    VariantJudged(VariantFinding),
    Aborted(Abort),
    /// An error for pytest to raise once the run has ended.
    Fatal(ErrorMessage),
    /// An error that fails the run without failing a test.
    Error(String),
    Warning(String),
    /// A warning about the device with this index, which is dropped if the device is withdrawn.
    DeviceWarning(usize, String),
}

pub struct AttemptReport {
    pub outcome: Reported,
    /// The time that the worker measured, if it lived to report one.
    pub seconds: Option<f64>,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    pub details: Details,
}

impl AttemptReport {
    /// The report of an attempt that failed without any reports from pytest.
    pub fn failed(why: String) -> Self {
        Self {
            outcome: Reported::Failed,
            seconds: None,
            reports: None,
            peak_mib: None,
            details: Details {
                error: Some(why.clone()),
                fail: Some(why),
                ..Details::default()
            },
        }
    }
}

/// The facts that few attempts have, kept apart to save memory.
#[derive(Default, PartialEq)]
pub struct Details {
    /// The last line of the attempt's error.
    pub error: Option<String>,
    pub signature: Option<Signature>,
    /// In a gang: the rank whose reports count.
    pub rank: Option<usize>,
    /// The rank's name, such as "1 on node-b", if that says more than its number.
    pub rank_name: Option<String>,
    pub skips: Vec<String>,
    /// Why the attempt fails, if its reports do not say so.
    pub fail: Option<String>,
    /// Titles and texts to show with a failure.
    pub sections: Vec<(&'static str, String)>,
    /// How often a plugin ran the test again within the attempt.
    pub reruns: usize,
    pub broke_context: bool,
    /// The test asked for a device that it did not see.
    pub invalid_ordinal: bool,
    pub lacked_device_memory: bool,
}

impl Details {
    pub const NONE: &Self = &Self {
        error: None,
        signature: None,
        rank: None,
        rank_name: None,
        skips: Vec::new(),
        fail: None,
        sections: Vec::new(),
        reruns: 0,
        broke_context: false,
        invalid_ordinal: false,
        lacked_device_memory: false,
    };
}

/// What a variant's output showed, over the whole run.
pub struct VariantFinding {
    pub variant: String,
    pub is_probe: bool,
    pub holds: bool,
    pub evidence: String,
}
