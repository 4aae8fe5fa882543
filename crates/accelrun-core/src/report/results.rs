//! A report's entry for one test: its outcome and its attempts.

use serde::{Deserialize, Serialize};

use super::workers::Place;
use crate::scheduling::Reason;
use crate::scheduling::history::{Entry, Escalation};
use crate::schema::is_default;

/// The reason of a quarantined test, whether it has passed or has failed as expected.
pub const QUARANTINED: &str = "quarantined";

/// Rounds to tenths of a millisecond, which keeps files short.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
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
    pub(super) fn migrate(&mut self) {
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
