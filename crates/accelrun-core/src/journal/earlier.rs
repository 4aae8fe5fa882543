//! What a journal's records add up to, and whether a new try may use that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::fingerprint::Fingerprint;
use super::records::{Failure, Record, Reusable, TestName};

const NAMED_DIFFERENCES: usize = 5;

/// The earlier tries of a job.
#[derive(Debug, Default)]
pub struct Earlier {
    /// The header's fingerprint, with the imported files added.
    pub fingerprint: Fingerprint,
    pub reusable: HashMap<TestName, Box<Reusable>>,
    /// The failed tests that no later try has passed.
    pub failures: HashMap<TestName, Failure>,
    /// The line that proved each variant, by its name.
    pub proofs: BTreeMap<String, String>,
    pub properties: String,
    set_up: BTreeMap<String, TestName>,
    torn_down: BTreeSet<String>,
    error: Option<String>,
    /// The last try's exit code, unless it was killed.
    exit_code: Option<i32>,
}

/// Why a try starts anew.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotReused {
    #[error("the last try ended green")]
    Green,
    #[error("the last try failed outside its tests ({0})")]
    Error(String),
    #[error("the last try failed, and no test did")]
    NoFailedTest,
    #[error("the last try differs in {}", first_few(.0))]
    Differs(Vec<String>),
    #[error("git cannot list the checkout's files ({0})")]
    NoFileList(String),
}

fn first_few(names: &[String]) -> String {
    match names.split_at_checked(NAMED_DIFFERENCES) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

impl Earlier {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self {
            fingerprint,
            ..Self::default()
        }
    }

    pub fn add(&mut self, record: Record) {
        self.exit_code = None;
        match record {
            Record::Imported(files) => self.fingerprint.extend(files),
            Record::Reusable(result) => {
                let name = (result.test.id.clone(), result.repeat);
                self.failures.remove(&name);
                self.reusable.insert(name, result);
            }
            Record::Failure(failure) => {
                self.reusable.remove(&failure.test);
                self.failures.insert(failure.test.clone(), failure);
            }
            Record::Proof { variant, line } => _ = self.proofs.insert(variant, line),
            Record::SetUp { fixture, test } => _ = self.set_up.insert(fixture, test),
            Record::TornDown(fixture) => _ = self.torn_down.insert(fixture),
            Record::Properties(lines) => self.properties += &lines,
            Record::Error(error) => _ = self.error.get_or_insert(error),
            Record::End(code) => self.exit_code = Some(code),
        }
    }

    /// Whether a new try may reuse the results. `now` has every file of [`Self::fingerprint`] as it
    /// is today.
    pub fn check(&self, now: &Fingerprint) -> Result<(), NotReused> {
        let differences = self.fingerprint.differences(now);
        match (self.exit_code, &self.error) {
            (Some(0), _) => Err(NotReused::Green),
            _ if !differences.is_empty() => Err(NotReused::Differs(differences)),
            (_, Some(error)) => Err(NotReused::Error(error.clone())),
            (Some(1), _) if self.failures.is_empty() => Err(NotReused::NoFailedTest),
            _ => Ok(()),
        }
    }

    /// The fixtures whose teardown no try has seen to its end, each with a test that set it up.
    pub fn unfinished_fixtures(&self) -> impl Iterator<Item = (&String, &TestName)> {
        (self.set_up.iter()).filter(|(fixture, _)| !self.torn_down.contains(*fixture))
    }
}
