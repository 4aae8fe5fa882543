//! What the pytest plugin is told to run, and what it notes of that. Both go through files.

use std::path::{Path, PathBuf};

use accelrun_core::replay::TrialOutcome;
use accelrun_core::scheduling::classify::Reported;
use serde::{Deserialize, Serialize};

/// The environment variable that holds the path of a [`Job`].
pub const VARIABLE: &str = "ACCELRUN_REPLAY";

#[derive(Serialize)]
pub struct Job {
    /// The ids of the tests to run, in order. Only the last one's outcome matters.
    pub tests: Vec<String>,
    pub variant: Option<String>,
    pub imports_from_folder: bool,
    /// The tests run in a child that is forked after the collection.
    pub fork: bool,
    /// The file to which each rank adds its [`Progress`] with the last test. Ranks on several
    /// hosts have none.
    pub progress: Option<PathBuf>,
    pub gate: Option<Gate>,
}

/// Lets the last tests of several processes begin at given times.
#[derive(Serialize)]
pub struct Gate {
    /// Each process appends a byte to this file, and waits until it has `parties` bytes.
    pub file: PathBuf,
    pub parties: usize,
    /// How many seconds this process waits after the gate has opened.
    pub delay: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    Began {},
    Ended { outcome: Reported, message: String },
}

/// The last test's outcome over all its `ranks`. `ending` says how their processes ended.
pub fn outcome(progress: &Path, ranks: usize, ending: String) -> TrialOutcome {
    let text = std::fs::read_to_string(progress).unwrap_or_default();
    let (mut began, mut passed) = (0, 0);
    let mut skip = None;
    for line in text.lines().flat_map(serde_json::from_str) {
        match line {
            Progress::Began {} => began += 1,
            Progress::Ended { outcome, message } => match outcome {
                Reported::Failed => return TrialOutcome::Failed(message),
                Reported::Passed => passed += 1,
                Reported::Skipped | Reported::Xfailed => skip = Some(message),
            },
        }
    }
    match skip {
        Some(reason) => {
            TrialOutcome::NotRun(format!("it is skipped or expected to fail ({reason})"))
        }
        None if passed == ranks => TrialOutcome::Passed,
        None if began > passed => TrialOutcome::Failed(ending),
        None => TrialOutcome::NotRun(ending),
    }
}
