//! Gathers what is known of an attempt or an exit, has core judge it, and says what is to be reported.

use std::rc::Rc;

use accelrun_core::faults::Faults;
use accelrun_core::scheduling::classify::{self, Exit, Observed, Reported, Signs};
use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::proofs::Proofs;
use accelrun_core::scheduling::{
    AttemptId, Collected, Ending, PerTest, TestId, Verdict, WorkerId, WorkerState,
};
use accelrun_core::text::printable;
use accelrun_core::variant::{Evidence, Variant};
use accelrun_lease::blame;
use accelrun_sys::Error;

use crate::context::Context;
use crate::protocol::Refusal;
use crate::protocol::worker::{Finished, Listing};
use crate::reporter::{AttemptEnd, Details, Finding, RunEvent};
use crate::suite::Suite;
use crate::worker::{Exited, Handle};

/// The driver takes half a millisecond a device to answer, which is much after a very short test.
const WORTH_ASKING_THE_DRIVER: f64 = 0.02;

#[derive(Default)]
pub struct Judge {
    suite: Rc<Suite>,
    proofs: Proofs,
    /// Compiled at the first error.
    faults: Option<Faults>,
    /// Whether each attempt passed.
    passed: Vec<bool>,
    has_verdict: PerTest<bool>,
    /// The last worker that ended before it was ready.
    failed_start: Option<Exited>,
    has_reported_a_start: bool,
    events: Vec<RunEvent>,
}

impl Judge {
    /// What is to be reported, of all that was judged since the last call.
    pub fn events(&mut self) -> impl Iterator<Item = RunEvent> {
        self.events.drain(..)
    }

    pub fn suite(&self) -> &Rc<Suite> {
        &self.suite
    }

    pub fn variant(&self, name: Option<&str>) -> Option<&Variant> {
        self.proofs.variant(name)
    }

    pub fn plan(
        &mut self,
        mut listing: Listing,
        history: &Entries,
        context: &mut Context,
    ) -> Result<Collected, Error> {
        let (reports, skips) = (listing.reports, std::mem::take(&mut listing.skips));
        let (suite, collected) = Suite::plan(listing, context, &mut self.proofs, history)?;
        self.has_verdict = suite.items.values().map(|_| false).collect();
        self.suite = Rc::new(suite);
        let suite = self.suite.clone();
        self.events.push(RunEvent::Collected { suite, reports });
        let skipped = |(id, reason)| RunEvent::ModuleSkipped { id, reason };
        self.events.extend(skips.into_iter().map(skipped));
        Ok(collected)
    }

    pub fn ready(&mut self, worker: &mut Handle) {
        let (evidence, _) = worker.output.take_evidence();
        self.weigh(worker.variant.as_deref(), &evidence);
        worker.seen.forbidden_at_start = evidence.forbidden;
    }

    /// `None` for a worker that is being stopped, whose attempt does not count.
    pub fn finished(
        &mut self,
        worker: &mut Handle,
        state: &WorkerState,
        finished: Finished,
        context: &Context,
    ) -> Option<Ending> {
        let (evidence, library_log) = worker.output.take_evidence();
        self.weigh(worker.variant.as_deref(), &evidence);
        let WorkerState::Running(running) = state else {
            return None;
        };
        let peak_mib = finished
            .peak_mib
            .max(driver_growth(worker, &finished, context));
        let variant = worker.variant.as_deref();
        let judged = classify::attempt(&Observed {
            reported: finished.outcome,
            absent: finished.absent,
            failures: finished.failures,
            has_skips: !finished.skips.is_empty(),
            signs: self.signs(&finished.errors, context),
            context_was_healthy: finished.context_was_healthy,
            forbidden: evidence.forbidden.as_deref(),
            forbidden_at_start: worker.seen.forbidden_at_start.as_deref(),
            is_probe: self.proofs.is_probe(variant),
        });
        let mut end = AttemptEnd {
            outcome: finished.outcome,
            seconds: Some(finished.seconds),
            reports: Some(finished.reports),
            peak_mib,
            details: Details::default(),
        };
        match judged.forbidden.zip(variant) {
            Some((line, name)) => {
                end.outcome = Reported::Failed;
                end.details.fail = Some(format!("variant {name} took a forbidden path: {line}"));
            }
            None => end.details.skips = finished.skips,
        }
        if end.outcome == Reported::Failed && !library_log.is_empty() {
            end.details.sections.push(("Library log", library_log));
        }
        if judged.poisoned_unnoticed {
            let test = self.suite.id(running.test());
            self.events.push(RunEvent::Warning(format!(
                "{test} poisoned its device context without failing; its worker was replaced"
            )));
        }
        self.attempt_ended(running.attempt, end);
        Some(judged.ending)
    }

    /// Gives the ending of the test that the worker was running, or was started for.
    pub fn exited(&mut self, id: WorkerId, mut worker: Exited, state: &WorkerState) -> Ending {
        self.weigh(worker.variant.as_deref(), &worker.evidence);
        let (how, forbidden) = (worker.describe(), worker.evidence.forbidden.take());
        let is_probe = self.proofs.is_probe(worker.variant.as_deref());
        let ending = classify::crash(forbidden.is_some(), is_probe);
        let exit = classify::exit(state, worker.seen.plugin_output.is_some());
        match (exit, forbidden) {
            (Exit::DuringTest(attempt, test), forbidden) => {
                let test = self.suite.id(test);
                let mut end = AttemptEnd::failed(format!("{how} while running {test}"));
                let output = Some(worker.output.clone()).filter(|text| !text.is_empty());
                let sections = [("Worker output", output), ("Forbidden line", forbidden)];
                let sections = sections.into_iter();
                end.details.sections = sections.filter_map(|(t, text)| Some((t, text?))).collect();
                self.attempt_ended(attempt, end);
            }
            (_, Some(line)) if !is_probe => self.events.push(RunEvent::Error(format!(
                "worker gw{} wrote a forbidden line outside its tests: {line}",
                worker.slot
            ))),
            (Exit::Unexpected, _) => {
                let last = worker.output.lines().last().unwrap_or_default();
                let warning = format!("{how} outside any test. {last}");
                self.events.push(RunEvent::Warning(warning));
            }
            _ => {}
        }
        if !matches!(exit, Exit::Stopped { .. }) {
            self.blame_leaks(&worker);
        }
        let for_plugins = worker.seen.plugin_output.take().ok_or(how);
        self.events.push(RunEvent::WorkerExited {
            worker: id,
            for_plugins: (exit != Exit::Stopped { was_ready: false }).then_some(for_plugins),
        });
        self.failed_start = Some(worker);
        ending
    }

    /// The first failed start is shown in full, and fails the run unless its variant is a probe.
    pub fn cannot_start(&mut self) {
        let Some(worker) = &self.failed_start else {
            return;
        };
        let message = format!("{} before it could run a test", worker.describe());
        if self.proofs.is_probe(worker.variant.as_deref()) {
            let last = worker.output.lines().last().unwrap_or_default();
            self.events
                .push(RunEvent::Warning(format!("{message}. {last}")));
        } else if !std::mem::replace(&mut self.has_reported_a_start, true) {
            self.events.push(RunEvent::Fatal(Refusal {
                message: format!("{message}. Its output:"),
                hint: None,
                details: Some(worker.output.clone()),
                usage: false,
            }));
        }
    }

    pub fn not_started(&mut self, attempt: AttemptId) {
        let how = self.failed_start.as_ref().map(Exited::describe);
        let why = format!("{} before it could run this test", how.unwrap_or_default());
        self.attempt_ended(attempt, AttemptEnd::failed(why));
    }

    /// A pass may have to wait for its variant's proof.
    pub fn verdict(&mut self, verdict: Verdict) {
        self.has_verdict[verdict.test] = true;
        let variant = self.suite.items[verdict.test].variant.as_deref();
        if !(self.passed[verdict.attempt.0] && self.proofs.hold(variant, verdict)) {
            self.report(verdict, None);
        }
    }

    /// Passes that were never proven fail. So does a test with no verdict, unless the run was stopped.
    pub fn end(&mut self, was_stopped: bool) {
        for (verdict, why) in self.proofs.unproven() {
            self.report(verdict, Some(why));
        }
        let lost = self
            .has_verdict
            .iter()
            .filter(|(_, has)| !**has && !was_stopped);
        let lost: Vec<TestId> = lost.map(|(test, _)| test).collect();
        self.events.extend(lost.into_iter().map(RunEvent::TestLost));
        for (name, variant, evidence) in self.proofs.iter() {
            let (holds, evidence) = evidence.finding(variant);
            self.events.push(RunEvent::VariantJudged(Finding {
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

    fn attempt_ended(&mut self, attempt: AttemptId, end: AttemptEnd) {
        self.passed
            .resize(self.passed.len().max(attempt.0 + 1), false);
        self.passed[attempt.0] = end.outcome == Reported::Passed;
        self.events.push(RunEvent::AttemptEnded(attempt, end));
    }

    fn weigh(&mut self, variant: Option<&str>, evidence: &Evidence) {
        for verdict in self.proofs.weigh(variant, evidence) {
            self.report(verdict, None);
        }
    }

    fn signs(&mut self, errors: &[String], context: &Context) -> Signs {
        if errors.is_empty() {
            return Signs::default();
        }
        let compile = || Faults::new(&context.settings.faults);
        Signs::in_errors(errors, self.faults.get_or_insert_with(compile))
    }

    fn blame_leaks(&mut self, worker: &Exited) {
        let tests = worker.seen.tests.iter();
        let tests = tests.map(|&(test, began)| (self.suite.id(test), began));
        for leak in &worker.leaks {
            let culprit = blame::leaking_test(leak, tests.clone()).unwrap_or("collection");
            let (name, pid) = (printable(&leak.process.name), leak.process.pid);
            self.events.push(RunEvent::Warning(format!(
                "{culprit} leaked a process, {name} (pid {pid}), which was ended with its worker"
            )));
        }
    }
}

/// A warm worker keeps what earlier tests took, so the driver's figure counts only where it grew.
fn driver_growth(worker: &mut Handle, finished: &Finished, context: &Context) -> Option<u64> {
    let pid = worker
        .seen
        .pid
        .filter(|_| finished.seconds >= WORTH_ASKING_THE_DRIVER)?;
    let held = *accelrun_devices::process_memory(&context.client.host, context.pool()).get(&pid)?;
    let before = worker.seen.driver_mib;
    worker.seen.driver_mib = held.max(before);
    (held > before).then_some(held)
}
