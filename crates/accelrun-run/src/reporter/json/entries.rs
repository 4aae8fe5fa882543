//! The report's tests, made one at a time as they are written: pytest's word on the outcome, and
//! the run's on devices, times and attempts.

use std::io;
use std::path::Path;

use accelrun_core::report::{self, Neighbour, Outcome, Place, QUARANTINED, Test, rounded};
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{AttemptId, Resolution, TestId};
use serde::{Serialize, Serializer};

use super::report_log::{self, Entry, ReportLog};
use crate::context::Context;
use crate::reporter::attempts::AttemptRecord;
use crate::reporter::history;
use crate::reporter::host_events::CANCELLED;
use crate::reporter::results::Results;
use crate::suite::Item;

pub struct Entries<'a> {
    results: &'a Results,
    context: &'a Context,
    /// The log numbers the suite's tests first, and then the unmet ones.
    log: ReportLog,
    /// When the run ended, and with it any attempt that was cut short.
    end: f64,
}

impl<'a> Entries<'a> {
    pub fn new(
        results: &'a Results,
        context: &'a Context,
        folder: &Path,
        end: f64,
    ) -> io::Result<Self> {
        let suite = &results.suite;
        let scheduled = suite.items.iter();
        let scheduled = scheduled.map(|(test, item)| (item.id.as_str(), results.has_verdict(test)));
        let unmet = suite.unmet.iter().map(|(item, _)| (item.id.as_str(), true));
        let tests: Vec<_> = scheduled.chain(unmet).collect();
        Ok(Self {
            results,
            context,
            log: ReportLog::read(&folder.join(report_log::FILE_NAME), &tests)?,
            end,
        })
    }

    pub fn log(&self) -> &ReportLog {
        &self.log
    }

    pub fn iter(&self) -> impl Iterator<Item = Test> {
        let suite = &self.results.suite;
        let scheduled = suite.items.iter().map(|(test, item)| (Some(test), item));
        let items = scheduled.chain(suite.unmet.iter().map(|(item, _)| (None, item)));
        let tests = (0..).zip(items);
        let tests = tests.map(|(index, (test, item))| self.test(index, test, item));
        let others = self.log.others.iter();
        let others = others.filter_map(|&span| self.log.entry(span));
        tests.chain(others.map(|(entry, collector)| {
            let test = Test {
                id: entry.id.clone(),
                collector,
                ..Test::default()
            };
            self.with_verdict(test, entry)
        }))
    }

    /// `id` is `None` for an unmet test.
    fn test(&self, index: usize, id: Option<TestId>, item: &Item) -> Test {
        let mut test = without_verdict(item, id, self.results, self.end, self.context);
        let held = self.log.held.get(&index).copied();
        if let Some((entry, _)) = (self.log.tests[index].or(held)).and_then(|it| self.log.entry(it))
        {
            test.unmet = id.is_none();
            test = self.with_verdict(test, entry);
        }
        if item.is_quarantined && test.outcome == Outcome::Passed {
            test.reason = Some(QUARANTINED.into());
        }
        let late = self.log.late.get(&index).into_iter().flatten();
        for (entry, _) in late.filter_map(|&span| self.log.entry(span)) {
            if test.outcome.is_failure() {
                test.text = format!("{}\n\n{}", test.text, entry.text);
            } else if entry.outcome.is_failure() {
                test = self.with_verdict(test, entry);
            }
        }
        test
    }

    fn with_verdict(&self, test: Test, entry: Entry) -> Test {
        let reason = entry.reason.as_deref().unwrap_or_default();
        let allowed = entry.outcome == Outcome::Skipped
            && self.context.settings.allows_skip(&test.id, reason);
        Test {
            outcome: entry.outcome,
            reason: entry.reason,
            text: entry.text,
            allowed,
            ..test
        }
    }
}

/// A test as the run knows it, before pytest has shown its verdict. A test that has failed counts
/// as failed, so that a run which is killed loses no failure.
pub fn without_verdict(
    item: &Item,
    id: Option<TestId>,
    results: &Results,
    end: f64,
    context: &Context,
) -> Test {
    let mut test = Test {
        id: item.id.clone(),
        variant: item.variant.clone(),
        ranks: item.gang.map(|gang| gang.ranks),
        reason: Some("the run ended before this test had a verdict".into()),
        ..Test::default()
    };
    let Some(id) = id else {
        return test;
    };
    if let Some(reused) =
        (results.reused.get(&id)).filter(|_| !results.late_failures.contains_key(&id))
    {
        return reused.clone();
    }
    test.earlier_error = item.earlier_error.as_deref().map(String::from);
    if let Some(&failure) = results.first_failures.get(&id) {
        let error = results.attempt(failure).error();
        (test.outcome, test.reason) = (Outcome::Failed, error.map(String::from));
    } else if let Some(stacks) = results.host.stacks_of(id) {
        (test.reason, test.text) = (Some(CANCELLED.into()), stacks.to_owned());
    }
    let (own, verdict) = (results.attempts_of(id), results.verdicts[id]);
    if let Some(verdict) = verdict {
        let entry = history::entry(results, &verdict);
        (test.width, test.narrow_error) = (entry.width, entry.narrow_error);
        (test.failed_from, test.needs_its_file) = (entry.failed_from, entry.needs_its_file);
    }
    let is_flaky = verdict.is_some_and(|it| matches!(it.resolution, Resolution::Flaky(_)));
    test.flaky = (results.cleared_error(id).map(|_| true)).or((own.len() > 1).then_some(is_flaky));
    let deciding = (results.late_failures.get(&id).copied())
        .or(verdict.map(|it| it.attempt))
        .or(results.first_failures.get(&id).or(own.last()).copied());
    for &id in &own {
        let whole = results.attempt(id);
        let attempt = attempt(id, results, end, context);
        test.attempts += 1 + whole.details().reruns;
        test.attempt_log
            .extend((own.len() > 1).then(|| attempt.clone()));
        if Some(id) == deciding {
            (test.devices, test.rotated) = (attempt.devices, attempt.rotated);
            (test.start, test.seconds) = (Some(attempt.start), attempt.seconds);
            test.error = whole.details().error.clone();
            test.fixture_seconds = rounded(whole.fixture_seconds);
            (test.peak_memory_mib, test.place) = (whole.peak_mib, attempt.place);
        } else {
            test.other_attempts.push(attempt);
        }
    }
    test
}

/// An attempt as the report has it. If it was cut short, it lasts to the run's `end`.
fn attempt(id: AttemptId, results: &Results, end: f64, context: &Context) -> report::Attempt {
    let attempt = results.attempt(id);
    report::Attempt {
        outcome: match attempt.outcome {
            _ if attempt.until.is_none() => Outcome::Unfinished,
            Reported::Passed => Outcome::Passed,
            Reported::Skipped => Outcome::Skipped,
            Reported::Xfailed => Outcome::Xfailed,
            Reported::Failed => Outcome::Failed,
        },
        devices: results.device_ids(attempt, context.pool()),
        rotated: attempt.is_rotated,
        start: rounded(attempt.from),
        seconds: rounded(attempt.worked_until(end) - attempt.from),
        why: Some(attempt.reason.name().to_owned()),
        error: attempt.error().map(str::to_owned),
        place: place(id, results),
    }
}

fn place(id: AttemptId, results: &Results) -> Option<Place> {
    let own = results.attempt(id);
    let worker = |it: &AttemptRecord| Some(results.workers.get(&it.worker)?.number);
    let neighbour = |other: &AttemptRecord| {
        Some(Neighbour {
            id: results.suite.id(other.test).to_owned(),
            worker: worker(other)?,
            lead: rounded(own.from - other.from),
        })
    };
    Some(Place {
        worker: worker(own)?,
        step: own.step,
        rank: own.details().rank.unwrap_or(0),
        neighbours: results.neighbours(id).filter_map(neighbour).collect(),
    })
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
