//! What a run's results teach the history, for the next run.

use accelrun_core::report::rounded;
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::history::Entry;
use accelrun_core::scheduling::{Cause, Resolution, Verdict};

use super::results::Results;

/// The history's new entry for each test.
pub fn entries(results: &Results) -> impl Iterator<Item = (String, Entry)> {
    let verdicts = results.verdicts.values().flatten();
    let own = verdicts.map(|it| (results.suite.id(it.test).to_owned(), entry(results, it)));
    own.chain(
        results
            .reused
            .values()
            .map(|it| (it.id.clone(), it.history_entry())),
    )
}

pub fn entry(results: &Results, verdict: &Verdict) -> Entry {
    let attempt = results.attempt(verdict.attempt);
    let late = results.late_failures.get(&verdict.test);
    let failure = late.map_or(attempt, |&id| results.attempt(id));
    let has_failed = failure.outcome == Reported::Failed
        && results.suite.items[verdict.test].xfail_reason().is_none();
    Entry {
        seconds: rounded(attempt.own_seconds()),
        width: verdict.escalation,
        peak_mib: attempt.peak_mib,
        day: 0,
        failed_from: has_failed.then(|| results.suite.id(failure.file_from).into()),
        needs_its_file: matches!(
            verdict.resolution,
            Resolution::SetAside(Cause::SplitFile, _)
        ),
        narrow_error: narrow_error(results, verdict).map(Box::from),
    }
}

/// The error for which a test is placed on every device, from this run or an earlier one.
pub fn narrow_error<'a>(results: &'a Results, verdict: &Verdict) -> Option<&'a str> {
    let remembered = results.suite.items[verdict.test].narrow_error.as_deref();
    match verdict.resolution {
        Resolution::SetAside(Cause::FewerDevices, first) => results.attempt(first).error(),
        _ => remembered.filter(|_| verdict.escalation.has_every_device()),
    }
}
