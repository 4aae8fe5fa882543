//! How an attempt ended: its outcome, and the evidence by which a failure may be set aside.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// Skipped or xfailed, in whole or in a subtest.
    Skipped,
    Failed,
    /// This worker did not collect the test, or deselected it.
    Absent,
    /// It called `pytest.exit`.
    Exited,
    /// No worker could be started for it.
    NotStarted,
    /// It took a path that its variant forbids, which no other lease can undo. Or it left a process
    /// that cannot be killed, and would cost a device with each further attempt.
    Forbidden,
}

impl Outcome {
    pub fn is_green(self) -> bool {
        matches!(self, Self::Passed | Self::Skipped)
    }
}

/// Hints at a cause other than the test itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signs {
    /// Its errors, reasons or output speak of too little device memory.
    pub memory: bool,
    /// The driver showed much of its shared device in use.
    pub crowded: bool,
    /// It met a broken context, which an earlier test may have broken unnoticed.
    pub poisoned: bool,
    /// A runtime that was already started refused to work in a forked child.
    pub refused_fork: bool,
    /// Its error names a device count or ordinal.
    pub names_devices: bool,
    /// Its worker died.
    pub crashed: bool,
    /// Its errors or output have the words of a device that is broken.
    pub hardware: bool,
    /// It ran past its deadline, or past pytest-timeout's.
    pub timed_out: bool,
    /// Its worker or a child ended by SIGKILL, as the kernel ends one when memory runs out.
    pub killed: bool,
    /// The kernel did kill a process for lack of memory then.
    pub host_memory: bool,
    /// How many devices the reason of its skip asks for.
    pub wanted_devices: Option<u16>,
}

/// Tells whether two attempts failed in the same way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signature {
    /// Of the first exception and its line.
    pub error: u64,
    /// That exception came in the teardown.
    pub in_teardown: bool,
    /// Of an error in a teardown that also ended fixtures of other tests.
    pub shared_teardown: Option<u64>,
}

impl Signature {
    /// A shared fixture is torn down after whichever test comes last, so a repeat may meet its
    /// error by chance. Only one that the first attempt had must come again.
    pub fn repeats(&self, first: &Self) -> bool {
        self.error == first.error
            && (first.shared_teardown).is_none_or(|_| self.shared_teardown == first.shared_teardown)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    /// What this attempt adds to the count for `--maxfail`, if it becomes the verdict.
    pub failures: usize,
    /// Its code has run, and may have left something behind in the worker.
    pub has_run: bool,
    /// The worker must not run another test.
    pub replace_worker: bool,
    pub signs: Signs,
    pub signature: Signature,
}

impl Ending {
    pub fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            failures: usize::from(!outcome.is_green()),
            has_run: matches!(
                outcome,
                Outcome::Passed | Outcome::Failed | Outcome::Forbidden
            ),
            replace_worker: false,
            signs: Signs::default(),
            signature: Signature::default(),
        }
    }

    /// The worker may hold memory that only its exit frees.
    pub fn ran_out_of_memory(&self) -> bool {
        self.signs.memory && !self.outcome.is_green()
    }
}
