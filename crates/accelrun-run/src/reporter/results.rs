//! What a run's events add up to. The summary, the report and the history are made of this.

use std::collections::BTreeMap;
use std::rc::Rc;

use accelrun_core::report::{Fixture, declared_retries, rounded};
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::history::Entry;
use accelrun_core::scheduling::{
    AttemptId, Cause, MAX_REMEMBERED_TESTS, PerTest, Reason, Resolution, TestId, Verdict, WorkerId,
};
use accelrun_core::settings::Settings;

use super::event::{Details, Finding, RunEvent};
use super::fixtures::FixtureLog;
use super::host_news::HostNews;
use super::waits::Waits;
use crate::protocol::Span;
use crate::suite::{Item, Suite};

pub struct Started {
    pub slot: usize,
    pub devices: Rc<[usize]>,
    pub is_share: bool,
    pub is_rotated: bool,
    pub is_fork: bool,
    last_attempt: Option<AttemptId>,
    /// In seconds from the start of the run, as all times here.
    pub from: f64,
    /// When it was ready, or else gone.
    pub until: Option<f64>,
}

pub struct Attempt {
    pub test: TestId,
    pub reason: Reason,
    pub worker: WorkerId,
    /// The one before it in its worker.
    after: Option<AttemptId>,
    /// The same test's attempt before it.
    pub previous: Option<AttemptId>,
    pub devices: Rc<[usize]>,
    pub is_rotated: bool,
    /// Where in its file its worker had begun.
    file_from: TestId,
    pub from: f64,
    /// `None` if it was cut short.
    pub until: Option<f64>,
    pub seconds: f64,
    /// The part of `seconds` that went to shared fixtures.
    pub fixture_seconds: f64,
    pub outcome: Reported,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    details: Option<Box<Details>>,
}

/// The devices on which a holder counts.
fn used(devices: &[usize], is_rotated: bool) -> &[usize] {
    if is_rotated { &devices[..1] } else { devices }
}

impl Started {
    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }
}

impl Attempt {
    pub fn used_devices(&self) -> &[usize] {
        used(&self.devices, self.is_rotated)
    }

    /// By the worker's own timing, as in the report. One that was cut short lasts to the run's `end`.
    pub fn worked_until(&self, end: f64) -> f64 {
        self.until.map_or(end, |_| self.from + self.seconds)
    }

    /// Without its shared fixtures.
    pub fn own_seconds(&self) -> f64 {
        (self.seconds - self.fixture_seconds).max(0.0)
    }

    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(Details::NONE)
    }

    /// The last line of its error, or the reason of its skip.
    pub fn error(&self) -> Option<&str> {
        let details = self.details();
        details
            .error
            .as_ref()
            .or(details.skips.first())
            .map(String::as_str)
    }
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
    /// The first cause for which workers cannot share their slow imports, and its cure.
    pub missed_imports: Option<(String, String)>,
    pub waits: Waits,
    fixtures: FixtureLog,
    pub attempts: Vec<Attempt>,
    pub verdicts: PerTest<Option<Verdict>>,
    pub last_attempts: PerTest<Option<AttemptId>>,
    /// Each test's first failure that could fail the run.
    pub first_failures: BTreeMap<TestId, AttemptId>,
    /// The failures of tests whose verdicts were green.
    pub late_failures: BTreeMap<TestId, AttemptId>,
    pub tallies: BTreeMap<String, Tally>,
    pub findings: Vec<Finding>,
    /// How many skips had each reason.
    pub skips: BTreeMap<(SkipCause, String), usize>,
    /// Skips that `allow-skips` does not list, as ids and reasons.
    pub unlisted_skips: Vec<(String, String)>,
    pub host: HostNews,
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
                is_share,
                is_rotated,
                is_fork,
                age,
            } => {
                let started = Started {
                    slot,
                    devices,
                    is_share,
                    is_rotated,
                    is_fork,
                    last_attempt: None,
                    from: (now - age).max(0.0),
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
                self.last_attempts = suite.items.values().map(|_| None).collect();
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
                reason,
            } => {
                assert_eq!(attempt.0, self.attempts.len(), "attempts begin in order");
                let mut started = self.workers.get_mut(&worker);
                let after = (started.as_mut()).and_then(|it| it.last_attempt.replace(attempt));
                let file = |test| self.suite.items[test].file;
                let last = after.map(|id| &self.attempts[id.0]);
                let last = last.filter(|it| file(it.test) == file(test));
                self.attempts.push(Attempt {
                    test,
                    reason,
                    after,
                    file_from: last.map_or(test, |it| it.file_from.min(test)),
                    is_rotated: started.as_ref().is_some_and(|it| it.is_rotated),
                    previous: self.last_attempts[test].replace(attempt),
                    worker,
                    devices: started.map(|it| it.devices.clone()).unwrap_or_default(),
                    from: now,
                    until: None,
                    seconds: 0.0,
                    fixture_seconds: 0.0,
                    outcome: Reported::Failed,
                    reports: None,
                    peak_mib: None,
                    details: None,
                });
            }
            RunEvent::Fixture(worker, key, time) => {
                if let Some(id) = self.workers.get(&worker).and_then(|it| it.last_attempt) {
                    let attempt = &mut self.attempts[id.0];
                    attempt.fixture_seconds += time.seconds * f64::from(attempt.until.is_none());
                    self.fixtures.record(key, time, id);
                }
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
            RunEvent::ImportsMissed { cause, cure } => {
                _ = self.missed_imports.get_or_insert((cause, cure))
            }
            RunEvent::Withdrawn {
                device,
                mut evidence,
                attempt,
            } => {
                if let Some(it) = attempt.map(|id| self.attempt(id)) {
                    evidence += &format!(
                        " ({}: {})",
                        self.suite.id(it.test),
                        it.error().unwrap_or_default()
                    );
                }
                self.host.withdrawn.insert(device, evidence);
            }
            RunEvent::TooFewDevices(test) => {
                self.tally(&self.suite.clone().items[test], |tally| &mut tally.failed);
                self.host.too_few_devices.push(test);
            }
            RunEvent::Bounded(text) => self.host.bound = Some(text),
            RunEvent::Cancelled(test, stacks) => self.host.cancelled.push((test, stacks)),
            RunEvent::WaitBegan(queue) => self.waits.begin(queue, now),
            RunEvent::WaitEnded(queue) => self.waits.end(queue, now),
            RunEvent::LateFailure(id) => _ = self.late_failures.insert(self.attempt(id).test, id),
            RunEvent::VariantJudged(finding) => self.findings.push(finding),
            RunEvent::Warning(text) if !self.warnings.contains(&text) => self.warnings.push(text),
            RunEvent::DeviceWarning(device, text) => _ = self.host.warnings.insert(device, text),
            RunEvent::Error(text) if !self.errors.contains(&text) => self.errors.push(text),
            _ => {}
        }
    }

    /// The attempt that the event shows to have failed, if that is the first that the user hears of
    /// its test's failing. Call before [`Self::record`].
    pub fn note_first_failure(&mut self, event: &RunEvent) -> Option<AttemptId> {
        let id = match *event {
            RunEvent::Held(id) | RunEvent::LateFailure(id) => id,
            RunEvent::Verdict { verdict, .. } => verdict.attempt,
            _ => return None,
        };
        let Attempt { test, outcome, .. } = *self.attempt(id);
        let counts = outcome == Reported::Failed && self.suite.items[test].xfail_reason().is_none();
        let is_news = counts && !self.first_failures.contains_key(&test);
        is_news.then(|| *self.first_failures.entry(test).or_insert(id))
    }

    pub fn attempt(&self, id: AttemptId) -> &Attempt {
        &self.attempts[id.0]
    }

    /// All of a test's attempts, in order.
    pub fn attempts_of(&self, test: TestId) -> Vec<AttemptId> {
        let back = std::iter::successors(self.last_attempts[test], |&id| self.attempt(id).previous);
        let mut attempts: Vec<AttemptId> = back.collect();
        attempts.reverse();
        attempts
    }

    /// Where it had declared retries: the attempts that failed on the way, beside its verdict's.
    pub fn retried_failures(&self, verdict: &Verdict) -> Vec<&Attempt> {
        let attempts = self.attempts_of(verdict.test);
        let series = declared_retries(&attempts, |&id| Some(self.attempt(id).reason.name()));
        let others = series
            .filter(|&&id| id != verdict.attempt)
            .map(|&id| self.attempt(id));
        others.filter(|it| it.outcome == Reported::Failed).collect()
    }

    /// The other tests that were running while this attempt was.
    pub fn neighbours(&self, attempt: &Attempt) -> impl Iterator<Item = &str> {
        let end = |it: &Attempt| it.until.unwrap_or(f64::INFINITY);
        let overlaps = move |it: &&Attempt| {
            it.worker != attempt.worker && it.from < end(attempt) && attempt.from < end(it)
        };
        (self.attempts.iter().filter(overlaps)).map(|it| self.suite.id(it.test))
    }

    /// Such as "after a, b", with the nearest test first.
    pub fn describe_before(&self, attempt: &Attempt) -> String {
        let earlier = std::iter::successors(attempt.after, |&id| self.attempt(id).after);
        let ran = earlier
            .map(|id| self.attempt(id))
            .filter(|it| it.outcome != Reported::Skipped);
        let ids: Vec<&str> = ran
            .take(MAX_REMEMBERED_TESTS)
            .map(|it| self.suite.id(it.test))
            .collect();
        match ids.is_empty() {
            true => "first in its worker".to_owned(),
            false => format!("after {}", ids.join(", ")),
        }
    }

    /// The error for which a test is placed on every device, from this run or an earlier one.
    pub fn narrow_error(&self, verdict: &Verdict) -> Option<&str> {
        let remembered = self.suite.items[verdict.test].narrow_error.as_deref();
        match verdict.resolution {
            Resolution::SetAside(Cause::FewerDevices, first) => self.attempt(first).error(),
            _ => remembered.filter(|_| verdict.escalation.has_every_device()),
        }
    }

    /// Whether the run fails for a cause other than a test.
    pub fn has_errors(&self) -> bool {
        !(self.errors.is_empty() && self.unlisted_skips.is_empty())
    }

    pub fn fixtures(&self) -> impl Iterator<Item = Fixture> {
        self.fixtures.iter(|id| {
            let attempt = self.attempt(id);
            let is_share = self
                .workers
                .get(&attempt.worker)
                .is_some_and(|it| it.is_share);
            (
                attempt.peak_mib,
                is_share && attempt.details().lacked_device_memory,
            )
        })
    }

    /// What the next run should know.
    pub fn learnt(&self) -> impl Iterator<Item = (String, Entry)> {
        let verdicts = self.verdicts.values().flatten();
        verdicts.map(|it| (self.suite.id(it.test).to_owned(), self.history_entry(it)))
    }

    pub fn history_entry(&self, verdict: &Verdict) -> Entry {
        let attempt = self.attempt(verdict.attempt);
        let late = self.late_failures.get(&verdict.test);
        let failure = late.map_or(attempt, |&id| self.attempt(id));
        let has_failed = failure.outcome == Reported::Failed
            && self.suite.items[verdict.test].xfail_reason().is_none();
        Entry {
            seconds: rounded(attempt.own_seconds()),
            width: verdict.escalation,
            peak_mib: attempt.peak_mib,
            day: 0,
            failed_from: has_failed.then(|| self.suite.id(failure.file_from).into()),
            needs_its_file: matches!(
                verdict.resolution,
                Resolution::SetAside(Cause::SplitFile, _)
            ),
            narrow_error: self.narrow_error(verdict).map(Box::from),
        }
    }

    fn count_verdict(&mut self, verdict: Verdict, overruled: bool, strict: Option<&Settings>) {
        self.verdicts[verdict.test] = Some(verdict);
        if let Resolution::SetAside(Cause::PoisonedContext, first) = verdict.resolution {
            self.count_poisoning(first);
        }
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

    /// The victim passes, so the run itself must fail.
    fn count_poisoning(&mut self, victim: AttemptId) {
        let victim = self.attempt(victim);
        let (item, before) = (&self.suite.items[victim.test], self.describe_before(victim));
        let text = format!(
            "an earlier test may have poisoned the device context without failing: {} passes in a fresh worker, and fails {before}: {}",
            item.id,
            victim.error().unwrap_or_default()
        );
        match item.xfail_reason().is_some() {
            true => self.warnings.push(text),
            false => self.errors.push(text),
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
