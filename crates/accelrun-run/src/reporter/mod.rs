//! All that a run shows or writes. The run emits [`RunEvent`]s, and never asks what came of them.

mod attempts;
mod counts;
mod event;
mod fixtures;
mod history;
mod host_events;
mod journal;
mod json;
mod overlaps;
mod pytest;
mod results;
mod summary;
mod waits;

use std::time::Instant;

use accelrun_core::journal::Record;
use accelrun_core::text::count;
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;
use accelrun_sys::channel::Channel;

pub use self::event::{AttemptReport, Details, RunEvent, VariantFinding};
use self::journal::{JournalReporter, PROPERTIES_FILE};
use self::json::JsonReporter;
use self::results::Results;
use crate::context::Context;
use crate::journal::{Journal, Resumption};
use crate::protocol::controller::{FromController, RunOptions, ToController};
use crate::protocol::worker::Listing;

pub struct Reporters<'a> {
    options: &'a RunOptions,
    controller: &'a mut Channel,
    began: Instant,
    results: Results,
    json: JsonReporter<'a>,
    journal: Option<JournalReporter>,
}

impl<'a> Reporters<'a> {
    pub fn begin(
        options: &'a RunOptions,
        began: Instant,
        controller: &'a mut Channel,
        context: &Context,
    ) -> Result<Self, Error> {
        let journal = options
            .resume
            .as_ref()
            .map(|it| Journal::open(&it.journal, options, context));
        Ok(Self {
            journal: journal
                .map(|it| JournalReporter::new(it?, &options.launch.folder))
                .transpose()?,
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
        let pending =
            (self.journal.as_mut()).and_then(|it| it.before_record(&event, &self.results));
        self.results.record(now, event, strict);
        if let Some(journal) = &mut self.journal {
            journal.write(pending, &self.results, context);
        }
        if let Some(device) = withdrawn {
            let text = self.results.host.withdrawal(device, context.pool());
            self.emit(RunEvent::Notice(text), context);
        }
    }

    /// The earlier tries of the job, if there is a journal whose results can be used.
    pub fn resume(
        &mut self,
        listing: &Listing,
        context: &Context,
    ) -> Result<Option<Resumption>, Error> {
        let Some(reporter) = &mut self.journal else {
            return Ok(None);
        };
        let resumption =
            (reporter.journal.begin(listing, self.json.shard())).unwrap_or_else(|why| {
                self.emit(
                    RunEvent::StartedAnew(format!("--accel-resume: started anew, since {why}")),
                    context,
                );
                None
            });
        if let Some(earlier) = resumption
            .as_ref()
            .map(|it| &it.earlier)
            .filter(|it| !it.properties.is_empty())
        {
            let path = self.options.launch.folder.join(PROPERTIES_FILE);
            std::fs::write(path, &earlier.properties)
                .map_err(Error::io("keep the JUnit properties"))?;
        }
        Ok(resumption)
    }

    /// Call when the run is ended from outside. The journal is unlocked as soon as the controller
    /// is gone, since the next try may then begin.
    pub fn note_interruption(&mut self) {
        self.journal.take_if(|it| {
            it.is_interrupted = true;
            self.controller.is_closed()
        });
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
        if let Some(mut file) = history {
            if self.results.verdicts.values().any(Option::is_some) {
                let fixtures = self.results.fixtures();
                file.save(
                    history::entries(&self.results),
                    fixtures.map(|it| it.history_entry()),
                );
            }
            self.results.warnings.extend(file.warning);
        }
        self.results
            .warnings
            .extend(self.journal.as_ref().and_then(|it| it.journal.warning()));
        let seconds = self.now();
        let report = self.json.file_for_replay(&self.results, seconds, context);
        let folder = &self.options.invocation.folder;
        let report = (report.as_deref()).map(|path| path.strip_prefix(folder).unwrap_or(path));
        self.controller.send(&ToController::Done {
            summary: summary::lines(&self.results, context.pool(), seconds, report),
            failed: self.results.has_errors(),
            reused: self.results.reused.len(),
        });
        // The controller reads the spool files until it closes the channel, or dies.
        while let Some(message) = self.controller.receive()? {
            if let (FromController::SessionEnded { exit_code }, Some(it)) =
                (message, &mut self.journal)
            {
                it.journal.write(&Record::End(exit_code));
            }
        }
        self.journal = None;
        self.json.end(&self.results, ended_early, seconds, context)
    }
}
