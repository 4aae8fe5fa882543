//! The report of a run, or of several that were merged: its format, and how it is read.

mod invocation;
pub mod junit;
pub mod merge;
mod siblings;
pub mod summary;
mod workers;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use self::invocation::{HIDDEN, Invocation};
pub use self::workers::{Conditions, HASH_SEED, Neighbour, Place, Worker};
use crate::model::device::Pool;
use crate::scheduling::Reason;
use crate::scheduling::history::{Entry, Escalation, FixtureEntry};
use crate::scheduling::shard::Part;
use crate::schema::{self, Versioned, is_default};
use crate::text::printable;

pub const SCHEMA: u64 = 1;
/// The reason of a quarantined test, whether it has passed or has failed as expected.
pub const QUARANTINED: &str = "quarantined";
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

/// One `pytest --accel`. The times of its workers, waits and tests are seconds from `began`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub uid: String,
    pub host: String,
    pub pool: Pool,
    /// Under `--accel-hosts`: all the run's hosts, of which the first has `pool`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    pub shard: Option<Part>,
    /// When the run began, in seconds since 1970.
    pub began: f64,
    pub seconds: f64,
    pub complete: bool,
    /// pytest's exit code, unless it was killed.
    pub exit_code: Option<i32>,
    /// How many tests the run was to run.
    pub planned: usize,
    #[serde(default)]
    pub workers: Vec<Worker>,
    #[serde(default)]
    pub waits: Vec<Wait>,
    #[serde(default)]
    pub variants: Vec<VariantEvidence>,
    /// What failed the run without failing a test.
    #[serde(default)]
    pub errors: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The shared fixtures that the run's workers set up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixtures: Vec<Fixture>,
    /// The change that would have saved the run the most time, if that is at least a tenth of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub pool: Pool,
}

/// The name, in a list of devices, of a device that is not on the run's first host.
pub fn device_on(host: &str, id: &str) -> String {
    format!("{host}/{id}")
}

/// A fixture of class, module, package or session scope, for one parameter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fixture {
    pub id: String,
    pub setups: usize,
    /// The duration of all the fixture's set-ups and teardowns.
    pub seconds: f64,
    /// As [`FixtureEntry::peak_mib`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_mib: Option<u64>,
    /// As [`FixtureEntry::whole`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole: bool,
}

impl Fixture {
    /// The mean duration of one set-up and its teardown.
    pub fn mean_seconds(&self) -> f64 {
        self.seconds / self.setups.max(1) as f64
    }

    pub fn history_entry(&self) -> (String, FixtureEntry) {
        let entry = FixtureEntry {
            seconds: rounded(self.mean_seconds()),
            peak_mib: self.peak_memory_mib,
            whole: self.whole,
            day: 0,
        };
        (self.id.clone(), entry)
    }
}

/// Rounds to tenths of a millisecond, which keeps files short.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
}

impl Run {
    /// A sentence for each device that the run withdrew.
    pub fn withdrawals(&self) -> impl Iterator<Item = String> {
        self.pool.devices.iter().filter_map(|device| {
            let evidence = device.withdrawn.as_ref()?;
            Some(format!("{} on {}: {evidence}", device.id, self.host))
        })
    }

    /// The run's name in a sentence.
    pub fn name(&self) -> String {
        let what =
            (self.shard.as_ref()).map_or("the run".into(), |part| format!("shard {}", part.shard));
        format!("{what} on {} ({})", self.host, self.pool)
    }
}

/// A time in which tests waited for devices that another job had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub start: f64,
    pub seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VariantEvidence {
    pub name: String,
    pub probe: bool,
    pub evidence: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    // In a merge, a later variant wins over an earlier one.
    Skipped,
    Xfailed,
    Xpassed,
    Passed,
    /// The run ended before this test had a verdict.
    #[default]
    Unfinished,
    /// An error in set-up, teardown or collection.
    Error,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Xfailed => "xfailed",
            Self::Xpassed => "xpassed",
            Self::Passed => "passed",
            Self::Unfinished => "unfinished",
            Self::Error => "error",
            Self::Failed => "failed",
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Failed)
    }
}

/// One test's result.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub id: String,
    pub variant: Option<String>,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// The devices of the attempt that gave the verdict. The next four fields describe that attempt
    /// too.
    pub devices: Vec<String>,
    pub start: Option<f64>,
    pub seconds: f64,
    /// The part of `seconds` that went to shared fixtures.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixture_seconds: f64,
    pub peak_memory_mib: Option<u64>,
    pub attempts: usize,
    /// The index of the test's run in the report's `runs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: usize,
    /// The failure as pytest printed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub width: Escalation,
    /// Whether the test was skipped for a need that the pool cannot meet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmet: bool,
    /// Whether the run's own `allow-skips` listed this skip.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: bool,
    /// Whether this is no test, but a module or folder that was skipped or could not be collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collector: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_attempts: Vec<Attempt>,
    /// Every attempt in order, if the test ran more than once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempt_log: Vec<Attempt>,
    /// As [`Attempt::rotated`], for the attempt that gave the verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotated: bool,
    /// Set if the test ran more than once: whether it failed and also passed, with no cause found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaky: Option<bool>,
    /// This field and the next two are those of [`Entry`], since `merge` makes a history of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub narrow_error: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_from: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_its_file: bool,
    /// How many processes ran the test together, if a gang ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks: Option<usize>,
    /// Where the attempt that gave the verdict ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The last line of that attempt's error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the result, with its times, is that of an earlier try of the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reused: bool,
    /// The error with which the test failed in an earlier try of the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_error: Option<String>,
    /// After a merge: the test's results in the other lanes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_runs: Vec<Test>,
}

impl Test {
    /// The test's result in each run, the deciding one first.
    pub fn results(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.other_runs)
    }

    /// The attempts that failed in a series of declared retries, apart from the one that gave the
    /// verdict.
    pub fn retried_failures(&self) -> impl Iterator<Item = &Attempt> {
        let series = declared_retries(&self.attempt_log, |it| it.why.as_deref());
        series.filter(|it| it.outcome.is_failure() && Some(it.start) != self.start)
    }

    /// The result as a later try of the job reports it. That try has other workers and another
    /// clock.
    pub fn for_later_try(mut self) -> Self {
        let attempts = self.attempt_log.iter_mut().chain(&mut self.other_attempts);
        attempts.for_each(|it| it.place = None);
        (self.place, self.reason, self.reused) = (None, None, true);
        self
    }

    pub fn history_entry(&self) -> Entry {
        Entry {
            seconds: rounded((self.seconds - self.fixture_seconds).max(0.0)),
            width: self.width,
            peak_mib: self.peak_memory_mib,
            day: 0,
            failed_from: self.failed_from.clone(),
            needs_its_file: self.needs_its_file,
            narrow_error: self.narrow_error.clone(),
        }
    }

    /// Whether the test is flaky, and a declared retry or a later try of the job has made it green.
    pub fn passed_on_retry(&self) -> bool {
        self.flaky == Some(true) && !self.outcome.is_failure()
    }

    /// Reports from before 0.3 do not say whether a test is flaky, but their attempts show it.
    fn migrate(&mut self) {
        let has = |attempt: &Attempt, why: &str| attempt.why.as_deref() == Some(why);
        let attempts = match self.attempt_log.is_empty() {
            true => &self.other_attempts,
            false => &self.attempt_log,
        };
        let fails_after_others = attempts.last().is_some_and(|it| has(it, "same-order"));
        let mut passes = attempts.iter().filter(|it| it.outcome == Outcome::Passed);
        let is_flaky = match self.outcome.is_failure() {
            true => passes.any(|it| !(fails_after_others && has(it, "fresh-worker"))),
            false => passes.any(|it| has(it, "retry")),
        };
        self.flaky = self.flaky.or(is_flaky.then_some(true));
        self.other_runs.iter_mut().for_each(Self::migrate);
    }

    /// Whether the test is quarantined, and has passed at once in every lane that ran it.
    pub fn can_leave_quarantine(&self) -> bool {
        let is_quarantined = |it: &Self| it.reason.as_deref() == Some(QUARANTINED);
        let is_sound = |it: &Self| {
            matches!(it.outcome, Outcome::Passed | Outcome::Skipped) && !it.passed_on_retry()
        };
        self.results().any(is_quarantined) && self.results().all(is_sound)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Outcome,
    pub devices: Vec<String>,
    /// Whether the attempt had all its `devices` in view, and counts on the first only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotated: bool,
    pub start: f64,
    pub seconds: f64,
    /// The reason for the attempt. It is text, so that a report with another release's reasons
    /// still opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The error's last line, or the reason of a skip.
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

/// The declared retries among one test's `attempts`, and the attempt that they followed.
pub fn declared_retries<T>(
    attempts: &[T],
    why: impl Fn(&T) -> Option<&str>,
) -> impl Iterator<Item = &T> {
    let has = |attempt: &T, reason: Reason| why(attempt) == Some(reason.name());
    let own: Vec<&T> = (attempts.iter().filter(|it| !has(it, Reason::ForAnother))).collect();
    let first = own.iter().position(|it| has(it, Reason::Declared));
    let last = own.iter().rposition(|it| has(it, Reason::Declared));
    let (from, to) = first
        .zip(last)
        .map_or((0, 0), |(first, last)| (first.max(1) - 1, last + 1));
    own.into_iter().take(to).skip(from)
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
