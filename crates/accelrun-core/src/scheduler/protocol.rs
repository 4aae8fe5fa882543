//! What the scheduler hears and what it says.

use std::collections::BTreeSet;

use crate::allocation::allocator::{Ask, Claim};
use crate::scheduling::history::Escalation;
use crate::scheduling::plan::ShapeId;

/// A worker process. Numbers are never used twice; the first is the collector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub usize);

/// A queue of tests that the same workers can run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub(super) usize);

/// One run of one test. Attempts are numbered from 0 as they begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub usize);

#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub workers: usize,
    /// The user chose that number, so workers are started even where they would not pay.
    pub exact: bool,
    pub per_device: Option<usize>,
    /// Stop after this many failures; 0 never stops.
    pub max_failures: usize,
    /// The collected order means something (`--failed-first`), so history may not change it.
    pub keep_order: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// Skipped or xfailed, in whole or in a subtest.
    Skipped,
    /// This worker did not collect the test.
    Absent,
    Failed,
    OutOfMemory,
    /// It failed on a broken context, which an earlier test may have broken unnoticed.
    Poisoned,
    /// It took a path that its variant forbids, which no other lease can undo.
    Forbidden,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    /// What this attempt adds to the count for `--maxfail`, if it becomes the verdict.
    pub failures: usize,
    /// The worker must not run another test.
    pub spoiled: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The answer to [`Command::Lease`]. It comes before any other event.
    Granted(Vec<Claim>),
    /// The other answer: another job has the devices.
    Refused,
    /// Something changed in the host's ledger, so refused lanes may ask again.
    HostChanged,
    /// These workers, and no others, are in the way of another job.
    InTheWay(Vec<WorkerId>),
    /// The worker has collected, and can run tests.
    Ready(WorkerId),
    /// The worker is about to tear its test down, and must know which fixtures to keep.
    AsksNext(WorkerId),
    Finished(WorkerId, Ending),
    /// The worker and all its children are gone. `failures` counts for a test that it was running.
    Exited {
        worker: WorkerId,
        killed: bool,
        failures: usize,
    },
    /// Start nothing more; running tests finish.
    Stop,
    /// Start nothing more; running tests are cut short and get no verdict.
    Interrupt,
    /// The time that [`super::Scheduler::deadline`] named has come.
    Tick,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// Take a lease now; for `adopt`, add it to the collector's empty one. Only a lane with no
    /// worker is to `queue` when refused: two runs that queued for more would take turns for ever.
    Lease {
        lane: LaneId,
        ask: Ask,
        adopt: Option<WorkerId>,
        queue: bool,
    },
    /// Leave the host's queue.
    Withdraw(LaneId),

    Start(Start),
    /// The answer to [`Event::AsksNext`].
    Next {
        worker: WorkerId,
        test: Option<usize>,
    },
    Run {
        worker: WorkerId,
        test: usize,
        attempt: AttemptId,
    },
    /// Let the worker end in good order.
    Retire(WorkerId),
    /// End a worker that is starting or running.
    Cancel(WorkerId),
    Verdict(Verdict),
    /// The worker ended before it could run a test, and the run is stopping.
    CannotStart(WorkerId),
}

/// Start a worker that sees `shape`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub worker: WorkerId,
    pub slot: usize,
    pub shape: ShapeId,
    /// Under the lease that was just granted. Otherwise it books nothing.
    pub booked: bool,
    /// How many workers like it can run at once, and so share the cores.
    pub peers: usize,
    /// Where it is known: the only families whose tests it will be given.
    pub families: Option<BTreeSet<usize>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub test: usize,
    /// The attempt to report.
    pub attempt: AttemptId,
    /// The lease to begin with next time.
    pub width: Escalation,
    pub route: Route,
}

/// How a verdict was reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// As plain pytest would have.
    Direct,
    /// It passed only with more devices, or more memory.
    Widened,
    /// It failed, and then passed under the same lease.
    Flaky,
    /// It failed on one device, and the run was stopped before that was checked.
    Unconfirmed,
}
