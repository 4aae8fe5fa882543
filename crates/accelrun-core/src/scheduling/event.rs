//! The scheduler's inputs, which are events, and its outputs, which are commands.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::attempt_end::AttemptEnd;
use super::deadlines::Deadline;
use super::evidence::Evidence;
use super::fixtures::{Fixture, FixtureTime};
use super::ids::{AttemptId, FileId, PerTest, QueueId, TestId, WorkerId};
use super::limits::Limits;
use super::plan::Test;
use super::resume::Resumed;
use super::retries::{Reason, RecheckMode, Verdict};
use super::shapes::Shapes;
use crate::allocation::allocator::{Ask, Claim};
use crate::allocation::shape::Shape;

#[derive(Debug, Clone)]
pub enum Event {
    /// Workers for unmarked tests may start before the suite is known.
    ExpectUnmarked(EarlyStart),
    /// The suite, once the collector is ready.
    Collected(Box<Collected>),
    /// The collector lacked memory that early workers may have held, so it is to start again alone.
    CollectAgain,
    LeaseGranted {
        queue: QueueId,
        claims: Vec<Claim>,
    },
    /// Another job has the devices.
    LeaseRefused {
        queue: QueueId,
        /// Set if no lease is in the way: the pool indices of the devices that outsiders use.
        outsiders: Option<Vec<usize>>,
    },
    /// Something changed in the host's ledger, so refused queues may ask again.
    LedgerChanged,
    /// These workers, and no others, are in the way of another job.
    InTheWay(Vec<WorkerId>),
    /// Workers can be forked from the collector as it was `age` seconds ago.
    Snapshot {
        age: f64,
        /// Whether the collector had collected by then, and so has opened no device.
        is_complete: bool,
    },
    /// The worker was not created correctly, as with a wrong fork. Other workers are to run its
    /// tests.
    Discard(WorkerId),
    /// The worker has the controller's input, and its start is timed from now: a user who stops
    /// pytest with Ctrl-Z stops only the controller.
    InputSent(WorkerId),
    /// The worker has collected, and can run tests.
    Ready(WorkerId),
    /// The worker is about to tear its test down, and must know which fixtures to keep.
    AsksNext(WorkerId),
    /// The worker has set a shared fixture up, or torn it down.
    Fixture(WorkerId, FixtureTime),
    /// The running test has failed, and a plugin may run it again.
    Failing(WorkerId),
    /// A rank of this gang has failed for good, or is gone.
    RankFailed(WorkerId),
    /// The test has ended, and the worker asks its frameworks about it.
    Asking(WorkerId),
    Finished(WorkerId, AttemptEnd),
    /// The worker is ending its session by itself, and the run with it, as after `pytest.exit`.
    Aborted(WorkerId),
    /// pytest has ended in the worker, so only the interpreter's exit is left.
    Exiting(WorkerId),
    /// An exit handler of the worker is about to remove something that other workers may use.
    WaitsToCleanUp(WorkerId),
    /// The worker and all its children are gone.
    Exited {
        worker: WorkerId,
        /// Whether a signal ended the worker, which may have been bad luck.
        killed: bool,
        /// The ending of the test that the worker was running, or of the tests that it was started
        /// for.
        ending: AttemptEnd,
    },
    /// The device with this pool index is not to be used again. The last device stays in use,
    /// unless no lease of it can be had.
    Withdraw {
        device: usize,
        evidence: Evidence,
    },
    /// The host's memory, and what workers have been seen to use of it.
    Memory(HostMemory),
    /// Start nothing more; running tests finish.
    Stop,
    /// Start nothing more; running tests are cut short and get no verdict.
    Interrupt,
    /// As [`Self::Interrupt`], with no time for fixtures to be torn down.
    Kill,
    /// The time of the scheduler's deadline has come.
    Tick,
}

impl Event {
    /// The worker that the event is about, which may have exited meanwhile.
    pub(super) fn worker(&self) -> Option<WorkerId> {
        match *self {
            Self::InputSent(id)
            | Self::Ready(id)
            | Self::AsksNext(id)
            | Self::Fixture(id, _)
            | Self::Failing(id)
            | Self::RankFailed(id)
            | Self::Asking(id)
            | Self::Finished(id, _)
            | Self::Aborted(id)
            | Self::Discard(id)
            | Self::Exiting(id)
            | Self::WaitsToCleanUp(id)
            | Self::Exited { worker: id, .. } => Some(id),
            _ => None,
        }
    }
}

/// Workers for unmarked tests, to start while the collector is still at work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EarlyStart {
    pub workers: usize,
    pub after_seconds: f64,
}

impl EarlyStart {
    /// Few workers are started on a guess, since the suite may have one test.
    const FEW: usize = 2;
    const AT_ONCE: Self = Self {
        workers: 8,
        after_seconds: 0.0,
    };
    /// A collection that takes fewer seconds is over before an early start could gain anything.
    const SLOW_COLLECTION: f64 = 0.25;

    /// The early start for a user who chose the number of workers. On one device there is little
    /// else to start.
    pub fn before_collection(devices: usize, limits: &Limits) -> Option<Self> {
        (limits.exact && devices <= 1).then_some(Self::AT_ONCE)
    }

    /// The early start once collection has begun. `many_unmarked` says that there will be work for
    /// it.
    pub fn during_collection(many_unmarked: bool) -> Self {
        if many_unmarked {
            return Self::AT_ONCE;
        }
        Self {
            workers: Self::FEW,
            after_seconds: Self::SLOW_COLLECTION,
        }
    }
}

/// The host's memory and the workers' use of it, in MiB.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostMemory {
    /// The memory that is free now, within the host's size and any cgroup's limit.
    pub available: u64,
    /// Each worker's peak.
    pub peaks: Vec<(WorkerId, u64)>,
}

/// How many workers the host's memory has room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bound {
    pub workers: usize,
    /// The memory that an average worker needs.
    pub mib: u64,
}

#[derive(Debug, Clone)]
pub struct Collected {
    pub tests: PerTest<Test>,
    /// The shared fixtures that `tests` use, indexed by their ids.
    pub fixtures: Vec<Fixture>,
    /// The shapes that `tests` use, and the pool as it is known by now.
    pub shapes: Shapes,
    /// Collection errors, which count towards [`Limits::max_failures`].
    pub failures: usize,
    /// Whether workers would start sooner with [`Start::files`].
    pub wants_files: bool,
    pub recheck: RecheckMode,
    /// Whether the command line selects single tests.
    pub is_selection: bool,
    pub resumed: Resumed,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Answer with [`Event::LeaseGranted`] or [`Event::LeaseRefused`]. Other events may come first.
    RequestLease(LeaseRequest),
    /// Leave the host's queue, or give back a lease that no worker has taken.
    CancelRequest(QueueId),
    Start(Start),
    /// The answer to [`Event::AsksNext`].
    Next {
        worker: WorkerId,
        test: Option<TestId>,
    },
    Run {
        worker: WorkerId,
        test: TestId,
        attempt: AttemptId,
        reason: Reason,
    },
    /// Let the worker end in good order.
    Retire(WorkerId),
    /// Let the worker's exit handlers go on: every other worker has gone, or is in its own.
    CleanUp(WorkerId),
    /// The run stops, since more than this many tests have crashed their workers.
    TooManyCrashes(usize),
    /// Interrupt a worker that is starting or running, so that it tears its fixtures down.
    Interrupt(WorkerId),
    /// End the worker's whole process tree.
    Kill(WorkerId),
    /// Take the stacks of the worker's tree, and end it. Nothing that it reports from now on counts.
    TimedOut(WorkerId, Deadline),
    /// The worker has not answered the questions about its test. Send [`Event::Finished`] without
    /// the answers, and then [`Event::Discard`].
    Unanswered(WorkerId, Deadline),
    /// The worker has outlasted its kill. Send [`Event::Exited`] without waiting for it.
    Abandon(WorkerId),
    /// The worker's test has run for this many seconds.
    Slow(WorkerId, f64),
    /// This attempt was ended because its device is withdrawn. Another worker repeats it.
    CutShort(AttemptId),
    Withdrawn {
        device: usize,
        evidence: Evidence,
    },
    /// There is evidence against the only device that is left, which stays in use.
    KeptLast {
        device: usize,
        evidence: Evidence,
    },
    /// The test fails, since too few devices are left for it.
    TooFewDevices(TestId),
    /// The host's memory has room for this many workers, and more were wanted.
    Bounded(Bound),
    /// The worker ended before it could run a test.
    CannotStart(WorkerId),
    /// An attempt that failed because `worker` could not start.
    NotStarted {
        worker: WorkerId,
        test: TestId,
        attempt: AttemptId,
        reason: Reason,
    },
    Verdict(Verdict),
    /// The test's verdict is that of an earlier try.
    Reuse(TestId),
    /// This attempt has failed, and its test is to run again before it has a verdict.
    Held(AttemptId),
    /// A test whose verdict is green has failed where plain pytest would have run it.
    LateFailure(AttemptId),
    /// This attempt's `pytest.exit` ends the run, once the tests before it have their verdicts.
    Exit(AttemptId),
    /// Retries get smaller leases than they should, since outsiders use these devices.
    Shortfall(Vec<usize>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseRequest {
    pub queue: QueueId,
    /// The request to this host's ledger.
    pub ask: Ask,
    /// What is asked of the worker's other hosts, if it has any.
    pub shape: Shape,
    /// A worker without a lease that is to get this one, so that no other is started.
    pub adopt: Option<WorkerId>,
    /// Whether to join the host's queue if refused. Only a queue with no worker does: two runs that
    /// queued for more workers would take turns for ever.
    pub wait: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub worker: WorkerId,
    pub is_collector: bool,
    /// The lowest number that no live worker has. It gives the worker its name.
    pub slot: usize,
    pub shape: Shape,
    /// Whether no other worker could have more devices.
    pub is_widest: bool,
    /// The queue whose lease was just granted. Without one the worker books nothing.
    pub lease: Option<QueueId>,
    /// The pool indices of the devices that the process is to see, in the order in which it numbers
    /// them.
    pub devices: Vec<usize>,
    /// How many workers of this kind can run at once, and so share the cores.
    pub peers: usize,
    /// The only files whose tests the worker will be given, if those are known.
    pub files: Option<BTreeSet<FileId>>,
}
