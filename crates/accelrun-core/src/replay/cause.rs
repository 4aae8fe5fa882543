//! What `explain` can find, and how it says so.

use crate::model::size::Mib;
use crate::text::count;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    EarlierTest(String),
    /// The test fails after this many earlier tests, of which none is enough by itself.
    EarlierTests(usize),
    /// The ids of the devices on which the test fails, and of those on which it passes.
    Card {
        bad: Vec<String>,
        good: Vec<String>,
    },
    /// The number of devices with which the test fails, and that with which it passes.
    Devices {
        bad: usize,
        good: usize,
    },
    MemoryCap(u64),
    HashSeed {
        bad: u32,
        good: u32,
    },
    Neighbour(String),
    Fork,
    /// The test failed in every condition, in this many runs.
    Always(usize),
    Flaky {
        failures: usize,
        runs: usize,
    },
    /// The test did not fail here, in this many runs.
    Never(usize),
    /// How the test ends here, in place of its recorded failure.
    Unlike(String),
    /// The time ran out after this many runs.
    OutOfTime(usize),
}

impl Cause {
    /// The cause's name in `--json`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::EarlierTest(_) => "earlier-test",
            Self::EarlierTests(_) => "earlier-tests",
            Self::Card { .. } => "card",
            Self::Devices { .. } => "number-of-devices",
            Self::MemoryCap(_) => "memory-cap",
            Self::HashSeed { .. } => "hash-seed",
            Self::Neighbour(_) => "neighbour",
            Self::Fork => "fork",
            Self::Always(_) => "always",
            Self::Flaky { .. } => "flaky",
            Self::Never(_) => "not-reproduced",
            Self::Unlike(_) => "unlike",
            Self::OutOfTime(_) => "out-of-time",
        }
    }

    /// Whether the cause says anything about the recorded failure.
    pub fn is_answer(&self) -> bool {
        !matches!(self, Self::Never(_) | Self::Unlike(_) | Self::OutOfTime(_))
    }

    /// The ids of the tests or devices that are to blame.
    pub fn culprits(&self) -> &[String] {
        match self {
            Self::EarlierTest(id) | Self::Neighbour(id) => std::slice::from_ref(id),
            Self::Card { bad, .. } => bad,
            _ => &[],
        }
    }

    pub fn sentence(&self) -> String {
        match self {
            Self::EarlierTest(id) => format!("It fails only after {id}, and passes by itself."),
            Self::EarlierTests(tests) => format!(
                "It fails after its worker's {tests} earlier tests, and passes by itself. No single one of them was enough."
            ),
            Self::Card { bad, good } => format!(
                "It fails only on {}, and passes on {}.",
                bad.join(", "),
                good.join(", ")
            ),
            Self::Devices { bad, good } => format!(
                "It fails with {}, and passes with {good}.",
                count(*bad, "device")
            ),
            Self::MemoryCap(mib) => format!("It fails only under its cap of {}.", Mib(*mib)),
            Self::HashSeed { bad, good } => {
                format!("It fails with PYTHONHASHSEED={bad}, and passes with {good}.")
            }
            Self::Neighbour(id) => format!("It fails only while {id} runs beside it."),
            Self::Fork => "It fails only in a forked worker, and passes in a fresh process.".into(),
            Self::Always(runs) => format!("It fails in every condition: {runs} of {runs} runs."),
            Self::Flaky { failures, runs } => {
                format!("It is flaky: {failures} of {runs} runs failed.")
            }
            Self::Never(runs) => format!("It did not fail here, in {runs} runs."),
            Self::Unlike(how) => format!("It ends in another way here: {how}"),
            Self::OutOfTime(runs) => format!(
                "No cause was found in the time given, which allowed {}.",
                count(*runs, "run")
            ),
        }
    }

    pub fn cure(&self) -> String {
        const RULE: &str = "a rule in accelrun.toml with need =";
        match self {
            Self::EarlierTest(_) => format!("Make that test undo what it changes, or give it {RULE} {{ isolate = \"test\" }}."),
            Self::EarlierTests(_) => format!("Give it {RULE} {{ isolate = \"test\" }}."),
            Self::Card { .. } => "Leave that card out of the mask, such as CUDA_VISIBLE_DEVICES, and have it checked. If the cards differ in model, give the test an arch.".into(),
            Self::Devices { good, .. } => format!("Give it {RULE} {{ devices = {good} }}, or the same in its marker."),
            Self::MemoryCap(_) => "Raise the memory in its marker or rule.".into(),
            Self::HashSeed { .. } => "Sort the set on whose order it relies, or set PYTHONHASHSEED.".into(),
            Self::Neighbour(_) => format!("Give each its own files and ports, or give one of them {RULE} {{ alone = true }}."),
            Self::Fork => "Run with --accel-start spawn.".into(),
            Self::Always(_) => "Mend the test or the code; accelrun replay with -- --pdb stops at the failure.".into(),
            Self::Flaky { .. } => format!("Give it a seed, or {RULE} {{ retries = 2 }}."),
            Self::Never(_) => "Run explain on the host where it failed, with that job's environment.".into(),
            Self::Unlike(_) => "accelrun replay shows the whole output.".into(),
            Self::OutOfTime(_) => "Give a longer --timeout.".into(),
        }
    }
}
