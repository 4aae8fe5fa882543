//! The report's tests, made one at a time as they are written: pytest's word on the outcome, and
//! the run's on devices, times and attempts.

use std::io;
use std::path::Path;

use accelrun_core::report::{self, LoggedAttempt, Outcome, QUARANTINED, Test};
use accelrun_core::scheduling::TestId;
use accelrun_core::scheduling::classify::Reported;
use accelrun_lease::environment::ids;
use serde::{Serialize, Serializer};

use super::report_log::{self, Entry, ReportLog};
use crate::context::Context;
use crate::reporter::host_news::CANCELLED;
use crate::reporter::results::{Attempt, Results, next_escalation, rounded};
use crate::suite::Item;

pub struct Entries<'a> {
    results: &'a Results,
    context: &'a Context,
    /// It numbers the suite's tests, and then the unmet ones.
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
        let scheduled = results.verdicts.iter();
        let scheduled = scheduled.map(|(test, verdict)| (suite.id(test), verdict.is_some()));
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
        let tests = tests.map(|(place, (test, item))| self.test(place, test, item));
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

    /// An unmet test has no id.
    fn test(&self, place: usize, id: Option<TestId>, item: &Item) -> Test {
        let mut test = Test {
            id: item.id.clone(),
            variant: item.variant.clone(),
            ranks: item.gang.map(|gang| gang.ranks),
            reason: Some("the run ended before this test had a verdict".into()),
            ..Test::default()
        };
        if let Some(id) = id {
            self.add_attempts(&mut test, id);
            if let Some(stacks) = self.results.host.stacks_of(id) {
                (test.reason, test.text) = (Some(CANCELLED.into()), stacks.to_owned());
            }
        }
        if let Some((entry, _)) = self.log.tests[place].and_then(|span| self.log.entry(span)) {
            test.unmet = id.is_none();
            test = self.with_verdict(test, entry);
        }
        if item.is_quarantined && test.outcome == Outcome::Passed {
            test.reason = Some(QUARANTINED.into());
        }
        let late = self.log.late.get(&place).into_iter().flatten();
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

    fn add_attempts(&self, test: &mut Test, id: TestId) {
        let (own, verdict) = (self.results.attempts_of(id), self.results.verdicts[id]);
        let deciding = verdict.map(|it| it.attempt).or(own.last().copied());
        test.width = verdict.as_ref().map(next_escalation).unwrap_or_default();
        let narrow_error = verdict.and_then(|it| self.results.narrow_error(&it));
        test.narrow_error = narrow_error.map(str::to_owned);
        for &id in &own {
            let whole = self.results.attempt(id);
            let attempt = self.attempt(whole);
            test.attempts += 1 + whole.details().reruns;
            if own.len() > 1 {
                test.attempt_log.push(LoggedAttempt {
                    attempt: attempt.clone(),
                    why: whole.reason.name().to_owned(),
                    error: whole.error().map(str::to_owned),
                });
            }
            if Some(id) == deciding {
                (test.devices, test.start) = (attempt.devices, Some(attempt.start));
                (test.seconds, test.peak_memory_mib) = (attempt.seconds, whole.peak_mib);
            } else {
                test.other_attempts.push(attempt);
            }
        }
    }

    fn attempt(&self, attempt: &Attempt) -> report::Attempt {
        let cut_short = self.end - attempt.from;
        report::Attempt {
            outcome: match attempt.outcome {
                _ if attempt.until.is_none() => Outcome::Unfinished,
                Reported::Passed => Outcome::Passed,
                Reported::Skipped => Outcome::Skipped,
                Reported::Xfailed => Outcome::Xfailed,
                Reported::Failed => Outcome::Failed,
            },
            devices: ids(self.context.pool(), &attempt.devices),
            start: rounded(attempt.from),
            seconds: rounded(attempt.until.map_or(cut_short, |_| attempt.seconds)),
        }
    }
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
