//! How an attempt ended: its outcome, and the evidence by which a failure may be set aside.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttemptOutcome {
    Passed,
    /// The test was skipped or xfailed, in whole or in a subtest.
    Skipped,
    Failed,
    /// This worker did not collect the test, or deselected it.
    Absent,
    /// The test called `pytest.exit`.
    Exited,
    /// No worker could be started for the test.
    NotStarted,
    /// The test failed, and must not run again. Either it took a path that its variant forbids,
    /// which no other lease can undo, or it left a process that cannot be killed, and would cost a
    /// device with each further attempt.
    NoRetry,
}

impl AttemptOutcome {
    pub fn is_green(self) -> bool {
        matches!(self, Self::Passed | Self::Skipped)
    }
}

/// What an attempt showed of a cause other than the test itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signs {
    /// The test ran out of device memory, or was skipped for lack of it.
    pub device_memory: bool,
    /// The test found a port in use or `/dev/shm` full.
    pub host_resource: bool,
    /// The kernel killed the test or its child for lack of host memory.
    pub killed_for_memory: bool,
    /// The test asked for a device that it does not see.
    pub ordinal: bool,
    /// The test met a broken context, which an earlier test may have broken unnoticed.
    pub poisoned: bool,
    /// The test met an error that only a faulty device gives.
    pub hardware: bool,
    /// The worker died before the test's deadline.
    pub crashed: bool,
    /// How many devices the reason of a skip asks for.
    pub wanted_devices: Option<u16>,
}

impl Signs {
    /// Whether the same tests in the same order might pass on an idle, healthy host.
    pub fn point_to_the_host(self) -> bool {
        self.device_memory || self.host_resource || self.killed_for_memory || self.hardware
    }
}

/// A hash of an attempt's first exception and its line, by which two failures are known to be alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signature(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttemptEnd {
    pub outcome: AttemptOutcome,
    /// What this attempt adds to the count for `--maxfail`, if it becomes the verdict.
    pub failures: usize,
    /// Whether the test's code has run, and so may have left something behind in the worker.
    pub has_run: bool,
    /// Whether the worker must not run another test.
    pub replace_worker: bool,
    pub signs: Signs,
    pub signature: Signature,
    /// Whether the attempt had an error in a teardown that also ended fixtures of other tests.
    pub in_shared_teardown: bool,
}

impl AttemptEnd {
    pub fn of(outcome: AttemptOutcome) -> Self {
        Self {
            outcome,
            failures: usize::from(!outcome.is_green()),
            has_run: matches!(
                outcome,
                AttemptOutcome::Passed | AttemptOutcome::Failed | AttemptOutcome::NoRetry
            ),
            replace_worker: false,
            signs: Signs::default(),
            signature: Signature::default(),
            in_shared_teardown: false,
        }
    }

    /// Whether the attempt ran out of device memory. Its worker may then hold memory that only its
    /// exit frees.
    pub fn ran_out_of_memory(&self) -> bool {
        self.signs.device_memory && !self.outcome.is_green()
    }
}
