//! Has core judge each attempt and exit, and says what is to be reported, and when.

use std::collections::BTreeMap;
use std::rc::Rc;

use accelrun_core::scheduling::classify::{self, Exit, Reported, Texts};
use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::proofs::Proofs;
use accelrun_core::scheduling::{
    AttemptEnd, AttemptId, AttemptOutcome, Collected, PerTest, Signs, TestId, Verdict, WorkerId,
    WorkerState,
};
use accelrun_core::variant::{Evidence, Variant};
use accelrun_sys::Error;

use super::attempt::{self, Scanned};
use super::exits;
use super::host::HostWatch;
use super::observer::{self, Observer};
use crate::context::Context;
use crate::journal::Resumption;
use crate::protocol::Abort;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::{Finished, Listing};
use crate::reporter::{AttemptReport, RunEvent, VariantFinding};
use crate::suite::Suite;
use crate::worker::{EndCause, Exited, Handle};

/// What the judge must remember of an attempt, in case it becomes its test's verdict.
#[derive(Default)]
enum AttemptResult {
    #[default]
    Other,
    /// A pass may have to wait for its variant's proof.
    Passed,
    NotStarted(WorkerId),
    Exited(Box<Abort>),
}

#[derive(Default)]
pub struct Judge {
    suite: Rc<Suite>,
    proofs: Proofs,
    observer: Observer,
    results: Vec<AttemptResult>,
    has_verdict: PerTest<bool>,
    /// Workers that ended before they were ready, until their output has been shown.
    failed_starts: BTreeMap<WorkerId, Exited>,
    /// The `pytest.exit` that ends the run, once the tests before it have their verdicts.
    exit: Option<AttemptId>,
    resumption: Option<Resumption>,
    events: Vec<RunEvent>,
}

impl Judge {
    /// Takes the events to report for all that was judged since the last call.
    pub fn events(&mut self) -> impl Iterator<Item = RunEvent> {
        self.events.drain(..)
    }

    pub fn suite(&self) -> &Rc<Suite> {
        &self.suite
    }

    pub fn variant(&self, name: Option<&str>) -> Option<&Variant> {
        self.proofs.variant(name)
    }

    /// Whether a module failed or was skipped for want of device memory.
    pub fn lacked_memory(&mut self, listing: &Listing, context: &Context) -> bool {
        let texts = Texts {
            errors: &listing.errors,
            skip_reasons: &Vec::from_iter(listing.skips.iter().map(|(_, why)| why.clone())),
            ..Texts::default()
        };
        self.observer.signs(texts, context).device_memory
    }

    pub fn plan(
        &mut self,
        (collector, mut listing): (WorkerId, Listing),
        (history, resumption): (&Entries, Option<Resumption>),
        options: &RunOptions,
        context: &Context,
    ) -> Result<Collected, Error> {
        let (reports, skips) = (listing.reports, std::mem::take(&mut listing.skips));
        let (mut suite, mut collected) =
            Suite::plan(listing, context, &mut self.proofs, history, options)?;
        if let Some(resumption) = &resumption {
            collected.resumed = resumption.apply_to(&mut suite);
            for (variant, line) in &resumption.earlier.proofs {
                let (proof, forbidden) = (Some(line.clone()), None);
                self.proofs
                    .add_evidence(Some(variant), &Evidence { proof, forbidden });
            }
        }
        self.resumption = resumption;
        self.has_verdict = suite.items.values().map(|_| false).collect();
        self.suite = Rc::new(suite);
        self.events.push(RunEvent::Collected {
            suite: self.suite.clone(),
            collector,
            reports,
        });
        let skipped = |(id, reason)| RunEvent::ModuleSkipped { id, reason };
        self.events.extend(skips.into_iter().map(skipped));
        Ok(collected)
    }

    pub fn ready(&mut self, worker: &mut Handle) {
        let (evidence, _) = worker.output.take_evidence();
        self.add_evidence(worker.variant(), &evidence);
        worker.observed.forbidden_at_start = evidence.forbidden;
    }

    /// Judges a finished attempt. Returns `None` for a worker that is being stopped, whose attempt
    /// does not count.
    pub fn finished(
        &mut self,
        worker: &mut Handle,
        state: &WorkerState,
        finished: Finished,
        host: &mut HostWatch,
        context: &Context,
    ) -> Option<AttemptEnd> {
        let (evidence, library_log) = worker.output.take_evidence();
        self.add_evidence(worker.variant(), &evidence);
        let WorkerState::Running(running) = state else {
            return None;
        };
        let output = Scanned {
            forbidden: evidence.forbidden,
            library_log,
        };
        let (ending, end) =
            attempt::judge(worker, finished, output, &mut self.observer, host, context);
        let result = if end.outcome == Reported::Passed {
            AttemptResult::Passed
        } else {
            AttemptResult::Other
        };
        self.attempt_ended(running.attempt, end, result);
        Some(ending)
    }

    /// Judges an attempt that has called `pytest.exit`.
    pub fn aborted(&mut self, attempt: AttemptId, abort: Abort, context: &Context) -> AttemptEnd {
        let texts = Texts {
            skip_reasons: std::slice::from_ref(&abort.text),
            ..Texts::default()
        };
        let signs = self.observer.signs(texts, context);
        let end = AttemptReport::failed(format!("pytest.exit: {}", abort.text));
        self.attempt_ended(attempt, end, AttemptResult::Exited(abort.into()));
        AttemptEnd {
            signs,
            replace_worker: true,
            ..AttemptEnd::of(AttemptOutcome::Exited)
        }
    }

    /// Judges a worker's exit. Returns the ending of the test that it was running, or was started
    /// for.
    pub fn exited(
        &mut self,
        id: WorkerId,
        mut worker: Exited,
        state: &WorkerState,
        host: &HostWatch,
        context: &Context,
    ) -> AttemptEnd {
        self.add_evidence(worker.variant.as_deref(), &worker.evidence);
        let is_probe = self.proofs.is_probe(worker.variant.as_deref());
        let exit = classify::exit(state, worker.departure());
        if let Exit::DuringTest(attempt, test) = exit {
            let mut end = exits::crashed_attempt(&worker, self.suite.id(test));
            end.details.signature = Some(worker.signature());
            self.attempt_ended(attempt, end, AttemptResult::Other);
        } else {
            let allows_errors = context.settings.allow_exit_errors;
            self.events
                .extend(exits::outside_tests(&worker, exit, is_probe, allows_errors));
        }
        let reports_leaks = !matches!(exit, Exit::Stopped { .. })
            && worker.overdue().is_none()
            && worker.faults.is_empty()
            && worker.observed.host_failure.is_none();
        if worker.is_stuck() {
            self.events.push(exits::stuck(&worker));
        } else if reports_leaks {
            self.events.extend(exits::leaks(&worker, &self.suite));
        }
        (self.events).extend(exits::left_on_other_hosts(&worker, reports_leaks));
        if worker.observed.ended_for == Some(EndCause::Cancelled) {
            let test = worker.observed.tests.last().map(|&(test, _)| test);
            self.events
                .push(RunEvent::Cancelled(test, worker.stacks.text()));
        }
        let for_plugins = worker
            .observed
            .plugin_output
            .take()
            .ok_or(worker.describe());
        self.events.push(RunEvent::WorkerExited {
            worker: id,
            for_plugins: (exit != Exit::Stopped { was_ready: false }).then_some(for_plugins),
        });
        let (mut errors, output) = worker.last_texts();
        // A worker that cannot start has its exception in its output only.
        errors.extend((exit == Exit::BeforeReady).then(|| output.clone()));
        let texts = Texts {
            errors: &errors,
            skip_reasons: &[],
            output: &output,
            is_crowded: observer::is_crowded(&worker.leased, &[], host.driver.reading(), context),
        };
        let mut signs = match exit {
            Exit::DuringTest(..) | Exit::BeforeReady => self.observer.signs(texts, context),
            _ => Signs::default(),
        };
        signs.killed_for_memory = worker.was_killed_for_memory;
        signs.hardware &= worker.other_hosts.is_empty();
        let may_retry = worker.evidence.forbidden.is_none() && !worker.is_stuck();
        let timed_out = worker.overdue().is_some();
        let ending = classify::crash(signs, worker.signature(), timed_out, may_retry);
        if exit == Exit::BeforeReady || matches!(state, WorkerState::Collecting { .. }) {
            self.failed_starts.insert(id, worker);
        }
        ending
    }

    /// Reports a worker that could not start. That is fatal for the collector, while other workers
    /// may yet be made up for.
    pub fn cannot_start(&mut self, id: WorkerId, was_collector: bool) {
        // A lost host has a warning of its own.
        let is_unreported = |worker: &&Exited| was_collector || !worker.has_lost_a_host();
        if let Some(worker) = self.failed_starts.get(&id).filter(is_unreported) {
            self.events.push(match was_collector {
                true => RunEvent::Fatal(exits::fatal_start(worker)),
                false => RunEvent::Warning(exits::failed_start(worker)),
            });
        }
    }

    pub fn failed_start(&self, id: WorkerId) -> Option<String> {
        self.failed_starts.get(&id).map(exits::failed_start)
    }

    pub fn too_few_devices(&mut self, test: TestId) {
        self.has_verdict[test] = true;
        self.events.push(RunEvent::TooFewDevices(test));
    }

    /// Discards the attempt of a wrong fork, or one on a withdrawn device. Another worker repeats
    /// it.
    pub fn discarded(&mut self, attempt: AttemptId, why: String) {
        self.attempt_ended(
            attempt,
            AttemptReport::failed(format!("discarded: {why}")),
            AttemptResult::Other,
        );
    }

    pub fn not_started(&mut self, attempt: AttemptId, id: WorkerId) {
        let why = self.failed_start(id);
        let why = why.unwrap_or("its workers called pytest.exit before they came to it".into());
        self.attempt_ended(
            attempt,
            AttemptReport::failed(why),
            AttemptResult::NotStarted(id),
        );
    }

    pub fn verdict(&mut self, verdict: Verdict) {
        self.has_verdict[verdict.test] = true;
        let item = &self.suite.items[verdict.test];
        match self.results[verdict.attempt.0] {
            AttemptResult::Passed if self.proofs.hold(item.variant.as_deref(), verdict) => return,
            AttemptResult::NotStarted(id) if !item.is_probe => {
                let fatal = self
                    .failed_starts
                    .remove(&id)
                    .filter(|worker| !worker.has_lost_a_host())
                    .as_ref()
                    .map(exits::fatal_start);
                self.events.extend(fatal.map(RunEvent::Fatal));
            }
            _ => {}
        }
        self.report(verdict, None);
    }

    pub fn reuse(&mut self, test: TestId) {
        let reused = (self.resumption.as_mut()).and_then(|it| it.take(&self.suite.name(test)));
        self.has_verdict[test] = reused.is_some();
        self.events
            .extend(reused.map(|it| RunEvent::Reused(test, it)));
    }

    pub fn exit_at(&mut self, attempt: AttemptId) {
        self.exit = Some(attempt);
    }

    /// Ends the run's judging. Passes that were never proven fail, and so does a test with no
    /// verdict, unless the run ended early.
    pub fn end(&mut self, ended_early: bool) {
        if let Some(AttemptResult::Exited(abort)) =
            self.exit.map(|attempt| &self.results[attempt.0])
        {
            self.events.push(RunEvent::Aborted(Abort::clone(abort)));
        }
        for (verdict, why) in self.proofs.unproven() {
            self.report(verdict, Some(why));
        }
        let lost = self
            .has_verdict
            .iter()
            .filter(|(_, has)| !**has && !ended_early);
        self.events
            .extend(lost.map(|(test, _)| RunEvent::TestLost(test)));
        for (name, variant, evidence) in self.proofs.iter() {
            let (holds, evidence) = evidence.finding(variant);
            self.events.push(RunEvent::VariantJudged(VariantFinding {
                variant: name.to_owned(),
                is_probe: variant.is_probe(),
                holds,
                evidence,
            }));
        }
    }

    fn report(&mut self, verdict: Verdict, overruled: Option<String>) {
        self.events.push(RunEvent::Verdict { verdict, overruled });
    }

    fn attempt_ended(&mut self, attempt: AttemptId, end: AttemptReport, result: AttemptResult) {
        let known = self.results.len().max(attempt.0 + 1);
        self.results.resize_with(known, AttemptResult::default);
        self.results[attempt.0] = result;
        self.events.push(RunEvent::AttemptEnded(attempt, end));
    }

    fn add_evidence(&mut self, variant: Option<&str>, evidence: &Evidence) {
        if let Some((variant, line)) = variant
            .zip(evidence.proof.clone())
            .filter(|it| self.proofs.awaits(it.0))
        {
            let variant = variant.to_owned();
            self.events.push(RunEvent::Proven { variant, line });
        }
        for verdict in self.proofs.add_evidence(variant, evidence) {
            self.report(verdict, None);
        }
    }
}
