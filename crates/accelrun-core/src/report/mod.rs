//! The report of a run, or of several that were merged: its format, and how it is read.

mod invocation;
pub mod junit;
pub mod merge;
mod results;
mod run;
mod siblings;
pub mod summary;
mod workers;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use self::invocation::{HIDDEN, Invocation};
pub use self::results::{Attempt, Outcome, QUARANTINED, Test, declared_retries, rounded};
pub use self::run::{Fixture, Host, Run, VariantEvidence, Wait, device_on};
pub use self::workers::{Conditions, HASH_SEED, Neighbour, Place, Worker};
use crate::model::device::Pool;
use crate::schema::{self, Versioned};
use crate::text::printable;

pub const SCHEMA: u64 = 1;
/// Room for about two million tests.
pub const MAX_BYTES: u64 = 1 << 30;

/// A report. `Tests` is a list where one is read, and a stream where a run writes its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report<Tests = Vec<Test>> {
    pub schema: u64,
    pub pool: Rig,
    /// Whether every run came to its end, and no shard is missing.
    pub complete: bool,
    /// Why the merge that wrote the report failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    pub runs: Vec<Run>,
    pub tests: Tests,
}

/// A pool as `accelrun devices --json` prints it, so it serves as a rig file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rig {
    pub schema: u64,
    #[serde(flatten)]
    pub pool: Pool,
}

impl From<Pool> for Rig {
    fn from(pool: Pool) -> Self {
        Self { schema: 1, pool }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty")]
    Empty,
    #[error("it is cut short ({0})")]
    CutShort(String),
    #[error("it is not a report of accelrun's ({0}); pytest --accel --accel-report writes one")]
    OtherKind(String),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error(
        "it has format version {0}, and this accelrun reads version {SCHEMA}; upgrade accelrun"
    )]
    Newer(u64),
}

impl Versioned for Report {
    const READABLE: RangeInclusive<u64> = 0..=SCHEMA;

    fn schema(&self) -> u64 {
        self.schema
    }
}

impl Report {
    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        let mut report: Self = schema::parse(text).map_err(|error| match error {
            schema::Error::OtherVersion(schema) => Unreadable::Newer(schema),
            schema::Error::Malformed(error) => diagnose(text, &error),
        })?;
        if let Some(flaw) = report.flaw() {
            return Err(Unreadable::Damaged(flaw.into()));
        }
        report.tests.iter_mut().for_each(Test::migrate);
        if let ([run], []) = (&mut report.runs[..], &report.problems[..]) {
            run.complete &= report.complete;
        }
        Ok(report)
    }

    /// Checks what the readers of a report rely on, and describes the first flaw.
    fn flaw(&self) -> Option<&'static str> {
        let mut shards = self.runs.iter().filter_map(|run| run.shard.as_ref());
        let mut others = self.tests.iter().flat_map(|test| &test.other_runs);
        if self.schema == 0 {
            Some("there is no format version 0")
        } else if self.runs.is_empty() {
            Some("it lists no run")
        } else if shards.any(|part| !part.shard.is_valid()) {
            Some("a shard's number is out of range")
        } else if (self.tests.iter().flat_map(Test::results))
            .any(|test| test.run >= self.runs.len())
        {
            Some("a test belongs to a run that is not listed")
        } else if others.any(|other| !other.other_runs.is_empty()) {
            Some("other_runs is nested")
        } else {
            None
        }
    }
}

fn diagnose(text: &str, error: &serde_json::Error) -> Unreadable {
    #[derive(Deserialize)]
    struct Outline {
        #[serde(rename = "schema")]
        _required: u64,
        runs: Option<serde::de::IgnoredAny>,
    }
    // serde quotes the value that it met, which may be of any length.
    let cause = |error: &serde_json::Error| {
        let whole = error.to_string();
        let head: String = whole.chars().take(200).collect();
        printable(&if head == whole {
            head
        } else {
            format!("{head}... at line {}", error.line())
        })
    };
    match serde_json::from_str::<Outline>(text) {
        _ if text.trim().is_empty() => Unreadable::Empty,
        Ok(Outline { runs: Some(_), .. }) => Unreadable::Damaged(cause(error)),
        Ok(_) => Unreadable::OtherKind("it has no \"runs\"".into()),
        Err(error) if error.is_eof() => Unreadable::CutShort(cause(&error)),
        Err(error) if error.is_syntax() && text.trim_start().starts_with('{') => {
            Unreadable::Damaged(cause(&error))
        }
        Err(error) => Unreadable::OtherKind(cause(&error)),
    }
}
