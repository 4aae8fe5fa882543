//! What a run's events add up to. The summary, the report and the history are made of this.

use std::collections::BTreeMap;
use std::rc::Rc;

use accelrun_core::model::device::Pool;
use accelrun_core::report::{Fixture, Test, declared_retries};
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::{
    AttemptId, Cause, MAX_REMEMBERED_TESTS, PerTest, Resolution, TestId, Verdict, WorkerId,
};
use accelrun_core::settings::Settings;

use super::attempts::{AttemptRecord, WorkerRecord};
use super::counts::{Counts, SkipCause};
use super::event::{Details, RunEvent, VariantFinding};
use super::fixtures::FixtureLog;
use super::host_events::HostEvents;
use super::overlaps::Overlaps;
use super::waits::Waits;
use crate::journal::Reused;
use crate::suite::Suite;

#[derive(Default)]
pub struct Results {
    pub suite: Rc<Suite>,
    pub workers: BTreeMap<WorkerId, WorkerRecord>,
    /// The first cause for which workers cannot share their slow imports, and its cure.
    pub missed_imports: Option<(String, String)>,
    pub waits: Waits,
    fixtures: FixtureLog,
    pub overlaps: Overlaps,
    pub attempts: Vec<AttemptRecord>,
    pub verdicts: PerTest<Option<Verdict>>,
    /// The tests whose verdicts are an earlier try's, and so are not among `verdicts`.
    pub reused: BTreeMap<TestId, Test>,
    /// Why the journal's results are not reused.
    pub started_anew: Option<String>,
    pub last_attempts: PerTest<Option<AttemptId>>,
    /// Each test's first failure that could fail the run.
    pub first_failures: BTreeMap<TestId, AttemptId>,
    /// The failures of tests whose verdicts were green.
    pub late_failures: BTreeMap<TestId, AttemptId>,
    pub counts: Counts,
    pub findings: Vec<VariantFinding>,
    pub host: HostEvents,
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
}

impl Results {
    /// Under `--accel-strict`, `strict` has the settings that must list each skip.
    pub fn record(&mut self, now: f64, event: RunEvent, strict: Option<&Settings>) {
        match event {
            RunEvent::WorkerStarted {
                worker,
                slot,
                devices,
                is_rotated,
                other_devices,
                conditions,
                age,
            } => {
                let started = WorkerRecord {
                    slot,
                    devices,
                    is_rotated,
                    other_devices,
                    conditions,
                    number: self.workers.len(),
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
                self.counts.add_skip(SkipCause::Suite, &id, &reason, strict)
            }
            RunEvent::TestUnmet(index) => {
                let (item, reason) = &self.suite.unmet[index];
                self.counts.add_unmet(item, reason, strict);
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
                let step = last.map_or(0, |it| it.step + 1);
                let last = last.filter(|it| file(it.test) == file(test));
                self.attempts.push(AttemptRecord {
                    test,
                    reason,
                    after,
                    step,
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
                self.overlaps.begin(attempt);
            }
            RunEvent::Fixture {
                worker, key, time, ..
            } => {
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
                self.overlaps.end(id, &self.attempts, now);
            }
            RunEvent::Verdict { verdict, overruled } => {
                self.count_verdict(verdict, overruled.is_some(), strict)
            }
            RunEvent::Reused(test, Reused { result, .. }) => {
                self.counts.add_verdict(
                    &self.suite.items[test],
                    result.outcome,
                    &result.skips,
                    strict,
                );
                self.reused.insert(test, result.test);
            }
            RunEvent::StartedAnew(why) => self.started_anew = Some(why),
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
                self.counts
                    .add_verdict(&self.suite.items[test], Reported::Failed, &[], strict);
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

    /// Returns the attempt that the event shows to have failed, if that is its test's first
    /// failure. Call before [`Self::record`].
    pub fn note_first_failure(&mut self, event: &RunEvent) -> Option<AttemptId> {
        let id = match *event {
            RunEvent::Held(id) | RunEvent::LateFailure(id) => id,
            RunEvent::Verdict { verdict, .. } => verdict.attempt,
            _ => return None,
        };
        let AttemptRecord { test, outcome, .. } = *self.attempt(id);
        let counts = outcome == Reported::Failed && self.suite.items[test].xfail_reason().is_none();
        let is_first = counts && !self.first_failures.contains_key(&test);
        is_first.then(|| *self.first_failures.entry(test).or_insert(id))
    }

    /// The tests that have failed, and have no green verdict in place of that.
    pub fn standing_failures(&self) -> impl Iterator<Item = TestId> {
        let is_green = |it: Verdict| self.attempt(it.attempt).outcome != Reported::Failed;
        self.first_failures.keys().copied().filter(move |id| {
            !self.verdicts[*id].is_some_and(is_green) || self.late_failures.contains_key(id)
        })
    }

    pub fn has_verdict(&self, test: TestId) -> bool {
        self.verdicts[test].is_some() || self.reused.contains_key(&test)
    }

    /// The error of a test that failed in an earlier try of the job, and is green now.
    pub fn cleared_error(&self, test: TestId) -> Option<&str> {
        let is_green = |it: Verdict| self.attempt(it.attempt).outcome != Reported::Failed;
        let own = self.suite.items[test].earlier_error.as_deref();
        let reused = || self.reused.get(&test)?.earlier_error.as_deref();
        (own.filter(|_| self.verdicts[test].is_some_and(is_green))).or_else(reused)
    }

    pub fn attempt(&self, id: AttemptId) -> &AttemptRecord {
        &self.attempts[id.0]
    }

    /// The devices that an attempt had on all its hosts, as a report names them.
    pub fn device_ids(&self, attempt: &AttemptRecord, pool: &Pool) -> Vec<String> {
        let worker = self.workers.get(&attempt.worker);
        worker.map(|it| it.device_ids(pool)).unwrap_or_default()
    }

    /// All of a test's attempts, in order.
    pub fn attempts_of(&self, test: TestId) -> Vec<AttemptId> {
        let back = std::iter::successors(self.last_attempts[test], |&id| self.attempt(id).previous);
        let mut attempts: Vec<AttemptId> = back.collect();
        attempts.reverse();
        attempts
    }

    /// The attempts that failed during a test's declared retries, apart from the verdict's own.
    pub fn retried_failures(&self, verdict: &Verdict) -> Vec<&AttemptRecord> {
        let attempts = self.attempts_of(verdict.test);
        let series = declared_retries(&attempts, |&id| Some(self.attempt(id).reason.name()));
        let others = series
            .filter(|&&id| id != verdict.attempt)
            .map(|&id| self.attempt(id));
        others.filter(|it| it.outcome == Reported::Failed).collect()
    }

    /// The other tests that were running while this attempt failed.
    pub fn neighbours(&self, failure: AttemptId) -> impl Iterator<Item = &AttemptRecord> {
        self.overlaps.of(failure).iter().map(|&id| self.attempt(id))
    }

    /// The attempts before this one in its worker, the nearest first.
    pub fn before(&self, attempt: &AttemptRecord) -> impl Iterator<Item = &AttemptRecord> {
        std::iter::successors(attempt.after, |&id| self.attempt(id).after)
            .map(|id| self.attempt(id))
    }

    /// The earlier tests in the worker that may have left something behind, as many as a recheck
    /// would run.
    pub fn remembered_before(&self, attempt: &AttemptRecord) -> impl Iterator<Item = TestId> {
        let ran = (self.before(attempt)).filter(|it| it.outcome != Reported::Skipped);
        ran.take(MAX_REMEMBERED_TESTS).map(|it| it.test)
    }

    /// Names the earlier tests in the worker, as in "after a, b", with the nearest first.
    pub fn describe_before(&self, attempt: &AttemptRecord) -> String {
        let ids = Vec::from_iter(self.remembered_before(attempt).map(|it| self.suite.id(it)));
        match ids.is_empty() {
            true => "first in its worker".to_owned(),
            false => format!("after {}", ids.join(", ")),
        }
    }

    /// Whether the run fails for a cause other than a test.
    pub fn has_errors(&self) -> bool {
        !(self.errors.is_empty() && self.counts.unlisted_skips.is_empty())
    }

    pub fn fixtures(&self) -> impl Iterator<Item = Fixture> {
        self.fixtures.iter(|id| {
            let attempt = self.attempt(id);
            let is_share = self
                .workers
                .get(&attempt.worker)
                .is_some_and(|it| it.conditions.shared);
            (
                attempt.peak_mib,
                is_share && attempt.details().lacked_device_memory,
            )
        })
    }

    fn count_verdict(&mut self, verdict: Verdict, overruled: bool, strict: Option<&Settings>) {
        self.verdicts[verdict.test] = Some(verdict);
        if let Resolution::SetAside(Cause::PoisonedContext, first) = verdict.resolution {
            self.count_poisoning(first);
        }
        let attempt = &self.attempts[verdict.attempt.0];
        let outcome = if overruled {
            Reported::Failed
        } else {
            attempt.outcome
        };
        let (item, skips) = (&self.suite.items[verdict.test], &attempt.details().skips);
        self.counts.add_verdict(item, outcome, skips, strict);
    }

    /// Records a test that failed only in a poisoned context. That test passes, so the run itself
    /// must fail.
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
}
