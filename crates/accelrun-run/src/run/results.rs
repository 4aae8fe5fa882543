//! Attempts and verdicts: what is kept of each, and when the controller is told.

use std::collections::BTreeMap;
use std::rc::Rc;

use accelrun_core::scheduler::{Route, Verdict, WorkerId};
use accelrun_core::scheduling::history::{Entry, Escalation};
use accelrun_core::settings::Settings;
use accelrun_sys::clock::Moment;

use super::suite::{Case, Suite};
use super::variants::Variants;
use crate::channel::Channel;
use crate::protocol::{Replay, Reported, Span, ToPlugin};

pub struct Attempt {
    pub test: usize,
    pub worker: WorkerId,
    pub devices: Rc<[usize]>,
    pub began: Moment,
    /// In seconds from the start of the run.
    pub from: f64,
    pub until: Option<f64>,
    pub seconds: f64,
    pub outcome: Reported,
    pub reports: Option<Span>,
    pub peak_mib: Option<u64>,
    pub details: Option<Box<Details>>,
}

/// What few attempts have.
#[derive(Default)]
pub struct Details {
    pub skips: Vec<String>,
    /// Why it fails, where its reports do not say so.
    pub fail: Option<String>,
    pub sections: Vec<(&'static str, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipCause {
    Hardware,
    Suite,
}

#[derive(Default)]
pub struct Results {
    pub suite: Suite,
    pub variants: Variants,
    pub attempts: Vec<Attempt>,
    pub verdicts: Vec<Option<Verdict>>,
    /// How many skips had each reason.
    pub skips: BTreeMap<(SkipCause, String), usize>,
    /// Skips that `allow-skips` does not list, as ids and reasons.
    pub unlisted_skips: Vec<(String, String)>,
    pub warnings: Vec<String>,
    /// What fails the run without failing a test.
    pub errors: Vec<String>,
    /// The pool's, where a JUnit file is to name each test's devices.
    pub device_ids: Option<Vec<String>>,
}

impl Results {
    pub fn warn(&mut self, text: String) {
        if !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }

    /// `strict` is the settings, where a skip must be listed in them.
    pub fn count_skip(
        &mut self,
        cause: SkipCause,
        id: &str,
        reason: &str,
        strict: Option<&Settings>,
    ) {
        *self.skips.entry((cause, reason.to_owned())).or_default() += 1;
        if strict.is_some_and(|settings| !settings.allows_skip(id, reason)) {
            self.unlisted_skips.push((id.to_owned(), reason.to_owned()));
        }
    }

    pub fn skip_unmet(
        &mut self,
        case: &Case,
        reason: &str,
        strict: Option<&Settings>,
        controller: &mut Channel,
    ) {
        let mut probe = false;
        if let Some(tally) = self.variants.tally(case.variant.as_deref()) {
            tally.unmet += 1;
            probe = tally.variant.is_probe();
        }
        self.count_skip(
            SkipCause::Hardware,
            &case.id,
            reason,
            strict.filter(|_| !probe),
        );
        controller.send(&ToPlugin::Verdict(Replay {
            id: &case.id,
            skip: Some(reason),
            properties: self.properties(case, &[]),
            ..Replay::default()
        }));
    }

    /// Reports a verdict, unless it is a pass that must wait for its variant's proof.
    pub fn settle(
        &mut self,
        verdict: Verdict,
        strict: Option<&Settings>,
        controller: &mut Channel,
    ) {
        self.verdicts[verdict.test] = Some(verdict);
        let (case, attempt) = (
            &self.suite.cases[verdict.test],
            &self.attempts[verdict.attempt.0],
        );
        let tally = self.variants.tally(case.variant.as_deref());
        let strict =
            strict.filter(|_| !tally.as_ref().is_some_and(|tally| tally.variant.is_probe()));
        let skips = attempt
            .details
            .as_ref()
            .map(|details| (case.id.clone(), details.skips.clone()));
        match tally.filter(|tally| attempt.outcome == Reported::Passed && tally.awaits_proof()) {
            Some(tally) => tally.held.push(verdict),
            None => self.report(verdict, None, controller),
        }
        if let Some((id, reasons)) = skips {
            for reason in reasons {
                self.count_skip(SkipCause::Suite, &id, &reason, strict);
            }
        }
    }

    fn report(&mut self, verdict: Verdict, unproven: Option<&str>, controller: &mut Channel) {
        let (case, attempt) = (
            &self.suite.cases[verdict.test],
            &self.attempts[verdict.attempt.0],
        );
        let details = attempt.details.as_deref();
        let mut replay = Replay {
            id: &case.id,
            reports: attempt.reports.map(|span| (attempt.worker.0, span)),
            fail: unproven.or(details.and_then(|details| details.fail.as_deref())),
            sections: details
                .iter()
                .flat_map(|details| &details.sections)
                .map(|(title, text)| (*title, text.as_str()))
                .collect(),
            properties: self.properties(case, &attempt.devices),
            ..Replay::default()
        };
        match verdict.route {
            Route::Flaky => replay.sections.push(("accelrun", "Flaky: it failed, and then passed under the same lease. The failure stands.")),
            Route::Unconfirmed => replay.sections.push(("accelrun", "The run was stopped before this failure on one device was checked on the whole pool.")),
            Route::Direct | Route::Widened => {}
        }
        if let Some(tally) = self.variants.tally(case.variant.as_deref()) {
            replay.probe = tally.variant.is_probe();
            *match attempt.outcome {
                _ if replay.fail.is_some() => &mut tally.failed,
                Reported::Failed => &mut tally.failed,
                Reported::Passed => &mut tally.passed,
                Reported::Skipped | Reported::Xfailed => &mut tally.skipped,
            } += 1;
        }
        controller.send(&ToPlugin::Verdict(replay));
    }

    fn properties(&self, case: &Case, devices: &[usize]) -> Vec<(&'static str, String)> {
        let Some(ids) = &self.device_ids else {
            return Vec::new();
        };
        let ids: Vec<&str> = devices.iter().map(|&device| ids[device].as_str()).collect();
        let devices = (!ids.is_empty()).then(|| ("accelrun.devices", ids.join(",")));
        let variant = case.variant.clone().map(|name| ("accelrun.variant", name));
        devices.into_iter().chain(variant).collect()
    }

    pub fn prove(&mut self, variant: Option<&str>, line: String, controller: &mut Channel) {
        let Some(tally) = self.variants.tally(variant) else {
            return;
        };
        tally.evidence.proof.get_or_insert(line);
        for verdict in std::mem::take(&mut tally.held) {
            self.report(verdict, None, controller);
        }
    }

    /// At the end of the run: passes that were never proven fail, and so does a test that has no
    /// verdict, unless the run was stopped.
    pub fn close(&mut self, stopped: bool, controller: &mut Channel) {
        let mut unproven = Vec::new();
        for (name, tally) in &mut self.variants.0 {
            let pattern = tally.variant.proof().map_or("", |pattern| pattern.as_str());
            let why = format!(
                "variant {name} is not proven: the test passed, but no output of the variant matched {pattern:?}"
            );
            unproven.push((why, std::mem::take(&mut tally.held)));
        }
        for (why, held) in unproven {
            for verdict in held {
                self.report(verdict, Some(&why), controller);
            }
        }
        let lost = self
            .suite
            .cases
            .iter()
            .zip(&self.verdicts)
            .filter(|(_, verdict)| verdict.is_none());
        for (case, _) in lost.filter(|_| !stopped) {
            let fail = Some("the run ended and this test has no verdict");
            controller.send(&ToPlugin::Verdict(Replay {
                id: &case.id,
                fail,
                ..Replay::default()
            }));
        }
    }

    /// What the next run should know.
    pub fn learnt(&self) -> impl Iterator<Item = (String, Entry)> {
        self.verdicts.iter().flatten().map(|verdict| {
            let attempt = &self.attempts[verdict.attempt.0];
            let width = if verdict.route == Route::Flaky {
                Escalation::Own
            } else {
                verdict.width
            };
            let entry = Entry {
                seconds: (attempt.seconds * 1e4).round() / 1e4,
                width,
                peak_mib: attempt.peak_mib,
                day: 0,
            };
            (self.suite.cases[verdict.test].id.clone(), entry)
        })
    }
}
