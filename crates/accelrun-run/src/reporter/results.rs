//! What a run's events add up to. The summary, the report and the history are made of this.

use std::collections::BTreeMap;
use std::rc::Rc;

use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::scheduling::{AttemptId, PerTest, Resolution, TestId, Verdict, WorkerId};
use accelrun_core::settings::Settings;

use super::event::{Details, Finding, RunEvent};
use crate::protocol::Span;
use crate::suite::{Item, Suite};

pub struct Started {
    pub slot: usize,
    pub devices: Rc<[usize]>,
    /// In seconds from the start of the run, as all times here.
    pub from: f64,
    /// When it was ready, or else gone.
    pub until: Option<f64>,
}

pub struct Attempt {
    pub test: TestId,
    pub worker: WorkerId,
    pub devices: Rc<[usize]>,
    pub from: f64,
    /// `None` if it was cut short.
    pub until: Option<f64>,
    pub seconds: f64,
    pub outcome: Reported,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    pub details: Option<Box<Details>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipCause {
    Hardware,
    Suite,
}

/// The verdicts of one variant.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub unmet: usize,
}

#[derive(Default)]
pub struct Results {
    pub suite: Rc<Suite>,
    pub workers: BTreeMap<WorkerId, Started>,
    pub attempts: Vec<Attempt>,
    pub verdicts: PerTest<Option<Verdict>>,
    pub tallies: BTreeMap<String, Tally>,
    pub findings: Vec<Finding>,
    /// How many skips had each reason.
    pub skips: BTreeMap<(SkipCause, String), usize>,
    /// Skips that `allow-skips` does not list, as ids and reasons.
    pub unlisted_skips: Vec<(String, String)>,
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
}

impl Results {
    /// `strict` is the settings, where a skip must be listed in them.
    pub fn record(&mut self, now: f64, event: RunEvent, strict: Option<&Settings>) {
        match event {
            RunEvent::WorkerStarted {
                worker,
                slot,
                devices,
            } => {
                let started = Started {
                    slot,
                    devices,
                    from: now,
                    until: None,
                };
                self.workers.insert(worker, started);
            }
            RunEvent::WorkerReady(worker) | RunEvent::WorkerExited { worker, .. } => {
                if let Some(started) = self.workers.get_mut(&worker) {
                    started.until.get_or_insert(now);
                }
            }
            RunEvent::Collected { suite, .. } => {
                self.verdicts = suite.items.values().map(|_| None).collect();
                self.suite = suite;
            }
            RunEvent::ModuleSkipped { id, reason } => {
                self.count_skip(SkipCause::Suite, &id, &reason, strict)
            }
            RunEvent::TestUnmet(place) => {
                let (item, reason) = &self.suite.clone().unmet[place];
                self.tally(item, |tally| &mut tally.unmet);
                let strict = strict.filter(|_| !item.is_probe);
                self.count_skip(SkipCause::Hardware, &item.id, reason, strict);
            }
            RunEvent::AttemptBegan {
                attempt,
                test,
                worker,
            } => {
                assert_eq!(attempt.0, self.attempts.len(), "attempts begin in order");
                let started = self.workers.get(&worker);
                self.attempts.push(Attempt {
                    test,
                    worker,
                    devices: started.map(|it| it.devices.clone()).unwrap_or_default(),
                    from: now,
                    until: None,
                    seconds: 0.0,
                    outcome: Reported::Failed,
                    reports: None,
                    peak_mib: None,
                    details: None,
                });
            }
            RunEvent::AttemptEnded(id, end) => {
                let attempt = &mut self.attempts[id.0];
                attempt.until = Some(now);
                attempt.seconds = end.seconds.unwrap_or(now - attempt.from);
                (attempt.outcome, attempt.reports) = (end.outcome, end.reports);
                attempt.peak_mib = end.peak_mib;
                attempt.details = (end.details != Details::default()).then(|| end.details.into());
            }
            RunEvent::Verdict { verdict, overruled } => {
                self.count_verdict(verdict, overruled.is_some(), strict)
            }
            RunEvent::VariantJudged(finding) => self.findings.push(finding),
            RunEvent::Warning(text) if !self.warnings.contains(&text) => self.warnings.push(text),
            RunEvent::Error(text) => self.errors.push(text),
            _ => {}
        }
    }

    pub fn attempt(&self, id: AttemptId) -> &Attempt {
        &self.attempts[id.0]
    }

    /// Whether the run fails for a cause other than a test.
    pub fn has_errors(&self) -> bool {
        !(self.errors.is_empty() && self.unlisted_skips.is_empty())
    }

    /// What the next run should know.
    pub fn learnt(&self) -> impl Iterator<Item = (String, Entry)> {
        self.verdicts.values().flatten().map(|verdict| {
            let attempt = self.attempt(verdict.attempt);
            let entry = Entry {
                seconds: rounded(attempt.seconds),
                width: next_escalation(verdict),
                peak_mib: attempt.peak_mib,
                day: 0,
            };
            (self.suite.id(verdict.test).to_owned(), entry)
        })
    }

    fn count_verdict(&mut self, verdict: Verdict, overruled: bool, strict: Option<&Settings>) {
        self.verdicts[verdict.test] = Some(verdict);
        let (suite, attempt) = (self.suite.clone(), self.attempt(verdict.attempt));
        let (item, outcome) = (&suite.items[verdict.test], attempt.outcome);
        let skips = attempt.details.as_ref().map(|it| it.skips.clone());
        self.tally(item, |tally| match outcome {
            Reported::Passed if !overruled => &mut tally.passed,
            Reported::Passed | Reported::Failed => &mut tally.failed,
            Reported::Skipped | Reported::Xfailed => &mut tally.skipped,
        });
        for reason in skips.unwrap_or_default() {
            let strict = strict.filter(|_| !item.is_probe);
            self.count_skip(SkipCause::Suite, &item.id, &reason, strict);
        }
    }

    fn tally(&mut self, item: &Item, column: impl FnOnce(&mut Tally) -> &mut usize) {
        if let Some(variant) = &item.variant {
            *column(self.tallies.entry(variant.clone()).or_default()) += 1;
        }
    }

    fn count_skip(&mut self, cause: SkipCause, id: &str, reason: &str, strict: Option<&Settings>) {
        *self.skips.entry((cause, reason.to_owned())).or_default() += 1;
        if strict.is_some_and(|settings| !settings.allows_skip(id, reason)) {
            self.unlisted_skips.push((id.to_owned(), reason.to_owned()));
        }
    }
}

/// A flaky test has shown nothing about the lease that it needs.
pub fn next_escalation(verdict: &Verdict) -> Escalation {
    match verdict.resolution {
        Resolution::Flaky => Escalation::Own,
        _ => verdict.escalation,
    }
}

/// Tenths of a millisecond, which keeps files short.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
}
