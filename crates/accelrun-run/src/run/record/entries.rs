//! The report's tests, made one at a time as they are written: pytest's word on the outcome, and
//! the run's on devices, times and attempts.

use std::io;

use accelrun_core::report::{self, Outcome, Test};
use accelrun_core::scheduler::Route;
use accelrun_core::scheduling::history::Escalation;
use serde::{Serialize, Serializer};

use super::rounded;
use super::shown::{self, Shown, Told};
use crate::protocol::Reported;
use crate::run::Run;
use crate::run::results::Attempt;
use crate::run::suite::Case;

pub struct Entries<'a> {
    run: &'a Run<'a>,
    pub shown: Shown,
    /// The numbers of all attempts, by test.
    attempts: Vec<usize>,
    /// When the run ended, and with it any attempt that was cut short.
    end: f64,
}

impl<'a> Entries<'a> {
    pub fn new(run: &'a Run<'a>, end: f64) -> io::Result<Self> {
        let results = &run.results;
        let scheduled = results.suite.cases.iter().zip(&results.verdicts);
        let scheduled = scheduled.map(|(case, verdict)| (case.id.as_str(), verdict.is_some()));
        let unmet = run
            .record
            .unmet
            .iter()
            .map(|(case, _)| (case.id.as_str(), true));
        let ids: Vec<_> = scheduled.chain(unmet).collect();
        let shown = Shown::read(&run.start.folder.join(shown::FILE_NAME), &ids)?;
        let mut attempts: Vec<usize> = (0..results.attempts.len()).collect();
        attempts.sort_by_key(|&number| results.attempts[number].test);
        Ok(Self {
            run,
            shown,
            attempts,
            end,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Test> {
        let unmet = self.run.record.unmet.iter().map(|(case, _)| case);
        let cases = self.run.results.suite.cases.iter().chain(unmet);
        let others = self
            .shown
            .others
            .iter()
            .filter_map(|&span| self.shown.told(span));
        let others = others.map(|(told, collector)| {
            self.with_verdict(
                Test {
                    id: told.id.clone(),
                    collector,
                    ..Test::default()
                },
                told,
            )
        });
        cases
            .enumerate()
            .map(|(number, case)| self.test(number, case))
            .chain(others)
    }

    fn test(&self, number: usize, case: &Case) -> Test {
        let mut test = Test {
            id: case.id.clone(),
            variant: case.variant.clone(),
            reason: Some("the run ended before this test had a verdict".into()),
            ..Test::default()
        };
        self.add_attempts(&mut test, number);
        if let Some((told, _)) = self.shown.tests[number].and_then(|span| self.shown.told(span)) {
            test.unmet = number >= self.run.results.suite.cases.len();
            test = self.with_verdict(test, told);
        }
        let late = self.shown.late.get(&number).into_iter().flatten();
        for (told, _) in late.filter_map(|&span| self.shown.told(span)) {
            if test.outcome.is_failure() {
                test.text = format!("{}\n\n{}", test.text, told.text);
            } else if told.outcome.is_failure() {
                test = self.with_verdict(test, told);
            }
        }
        test
    }

    fn with_verdict(&self, test: Test, told: Told) -> Test {
        let reason = told.reason.as_deref().unwrap_or_default();
        let allowed = told.outcome == Outcome::Skipped
            && self.run.context.settings.allows_skip(&test.id, reason);
        Test {
            outcome: told.outcome,
            reason: told.reason,
            text: told.text,
            allowed,
            ..test
        }
    }

    fn add_attempts(&self, test: &mut Test, number: usize) {
        let results = &self.run.results;
        let first = self
            .attempts
            .partition_point(|&attempt| results.attempts[attempt].test < number);
        let own = self.attempts[first..]
            .iter()
            .take_while(|&&attempt| results.attempts[attempt].test == number);
        let verdict = results.verdicts.get(number).copied().flatten();
        let deciding = verdict
            .map(|verdict| verdict.attempt.0)
            .or(own.clone().last().copied());
        if let Some(verdict) = verdict {
            test.width = if verdict.route == Route::Flaky {
                Escalation::Own
            } else {
                verdict.width
            };
        }
        for &place in own {
            let attempt = self.attempt(&results.attempts[place]);
            test.attempts += 1;
            if Some(place) == deciding {
                (test.devices, test.start, test.seconds) =
                    (attempt.devices, Some(attempt.start), attempt.seconds);
                test.peak_memory_mib = results.attempts[place].peak_mib;
            } else {
                test.other_attempts.push(attempt);
            }
        }
    }

    fn attempt(&self, attempt: &Attempt) -> report::Attempt {
        report::Attempt {
            outcome: match attempt.outcome {
                _ if attempt.until.is_none() => Outcome::Unfinished,
                Reported::Passed => Outcome::Passed,
                Reported::Skipped => Outcome::Skipped,
                Reported::Xfailed => Outcome::Xfailed,
                Reported::Failed => Outcome::Failed,
            },
            devices: accelrun_lease::environment::ids(
                &self.run.context.site.pool,
                &attempt.devices,
            ),
            start: rounded(attempt.from),
            seconds: rounded(
                attempt
                    .until
                    .map_or(self.end - attempt.from, |_| attempt.seconds),
            ),
        }
    }
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
