//! All that a run shows or writes. The run emits [`RunEvent`]s, and never asks what came of them.

mod attempts;
mod event;
mod fixtures;
mod host_news;
mod json;
mod overlaps;
mod pytest;
mod results;
mod summary;
mod waits;

use std::time::Instant;

use accelrun_core::text::count;
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;
use serde::de::IgnoredAny;

pub use self::event::{AttemptEnd, Details, Finding, RunEvent};
use self::json::JsonReporter;
use self::results::Results;
use crate::channel::Channel;
use crate::context::Context;
use crate::protocol::controller::{RunOptions, ToController};

pub struct Reporters<'a> {
    options: &'a RunOptions,
    controller: &'a mut Channel,
    began: Instant,
    results: Results,
    json: JsonReporter<'a>,
}

impl<'a> Reporters<'a> {
    pub fn begin(
        options: &'a RunOptions,
        began: Instant,
        controller: &'a mut Channel,
        context: &Context,
    ) -> Result<Self, Error> {
        Ok(Self {
            json: JsonReporter::begin(options, began, context)?,
            options,
            controller,
            began,
            results: Results::default(),
        })
    }

    /// Seconds since the run began.
    pub fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn controller(&mut self) -> &mut Channel {
        self.controller
    }

    pub fn emit(&mut self, event: RunEvent, context: &Context) {
        let now = self.now();
        let junit_pool = self.options.outputs.properties.then(|| context.pool());
        if let Some(message) = pytest::message(&event, &self.results, junit_pool) {
            self.controller.send(&message);
        }
        self.json.record(&event);
        if let Some(failure) = self.results.note_first_failure(&event) {
            let is_held = matches!(event, RunEvent::Held(_));
            (self.controller).send(&pytest::failed(failure, is_held, &self.results));
            self.json.keep_failures(&self.results, now, context);
        }
        let strict = self.options.strict.then_some(&context.settings);
        let withdrawn = match event {
            RunEvent::Withdrawn { device, .. } => Some(device),
            _ => None,
        };
        self.results.record(now, event, strict);
        if let Some(device) = withdrawn {
            let text = self.results.host.withdrawal(device, context.pool());
            self.emit(RunEvent::Notice(text), context);
        }
    }

    fn check_devices_left(&mut self, context: &Context) {
        let withdrawn = self.results.host.withdrawn.len();
        let left = context.pool().devices.len() - withdrawn;
        if let Some(required) = context.required.filter(|it| left < it.devices) {
            let error = format!(
                "--accel-require: this run requires {}, but only {left} stayed in use",
                count(required.devices, "device")
            );
            self.emit(RunEvent::Error(error), context);
        }
    }

    /// Saves the history, sends the summary and, once pytest has shown all, writes the report.
    pub fn end(
        mut self,
        history: Option<HistoryFile>,
        ended_early: bool,
        context: &Context,
    ) -> Result<(), Error> {
        self.check_devices_left(context);
        self.controller.flush();
        let host = &self.results.host;
        let in_use =
            (host.warnings.iter()).filter(|(device, _)| !host.withdrawn.contains_key(device));
        self.results
            .warnings
            .extend(in_use.map(|(_, text)| text.clone()));
        if let Some(mut history) = history {
            if self.results.verdicts.values().any(Option::is_some) {
                let fixtures = self.results.fixtures();
                history.save(self.results.learnt(), fixtures.map(|it| it.history_entry()));
            }
            self.results.warnings.extend(history.warning);
        }
        let seconds = self.now();
        let report = self.json.file_for_replay(&self.results, seconds, context);
        let folder = &self.options.invocation.folder;
        let report = (report.as_deref()).map(|path| path.strip_prefix(folder).unwrap_or(path));
        self.controller.send(&ToController::Done {
            summary: summary::lines(&self.results, context.pool(), seconds, report),
            failed: self.results.has_errors(),
        });
        // The controller reads the spool files until it closes the channel, or dies.
        while self.controller.receive::<IgnoredAny>()?.is_some() {}
        self.json.end(&self.results, ended_early, seconds, context)
    }
}
