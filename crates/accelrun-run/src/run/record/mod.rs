//! What a run does for `--accel-shard`, `--accel-report`, `--accel-html` and a CI job's summary.

mod entries;
mod journal;
mod shown;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use accelrun_core::report::summary::Summary;
use accelrun_core::report::{self, Report, SCHEMA};
use accelrun_core::scheduling::shard::Part;
use accelrun_core::text::count;
use accelrun_report::report_file;
use accelrun_report::shards;
use accelrun_report::{html, step_summary};
use accelrun_sys::Error;
use serde::{Deserialize, Serialize};

use self::entries::Entries;
use self::journal::Journal;
use super::Run;
use super::suite::Case;
use crate::protocol::{Collected, ToPlugin};

#[derive(Debug, Deserialize)]
pub struct Wanted {
    report: Option<PathBuf>,
    html: Option<PathBuf>,
    step_summary: Option<PathBuf>,
    /// Each test's devices and variant, for a JUnit file.
    properties: bool,
    shard: Option<shards::Request>,
}

impl Wanted {
    /// Siblings must find the history as this shard did, so only `merge` updates it.
    pub fn splits_by_history(&self) -> bool {
        self.shard
            .as_ref()
            .is_some_and(|shard| shard.history.is_some())
    }
}

#[derive(Default)]
pub struct Record {
    pub journal: Journal,
    /// The tests that this pool can never run.
    pub unmet: Vec<(Case, String)>,
    part: Option<Part>,
    began: f64,
}

/// Tenths of a millisecond, which keeps the file short.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
}

impl Run<'_> {
    /// Comes before the first worker. A path that cannot be written is found now, and a run that
    /// is killed outright leaves an incomplete report in place of an earlier run's.
    pub(super) fn begin_record(&mut self) -> Result<(), Error> {
        self.record.began = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0.0, |time| time.as_secs_f64());
        let site = &self.context.site;
        if self.start.wanted.properties {
            self.results.device_ids = Some(
                site.pool
                    .devices
                    .iter()
                    .map(|device| device.id.clone())
                    .collect(),
            );
        }
        if let Some(request) = &self.start.wanted.shard {
            self.record.part = Some(Part {
                shard: request.shard()?,
                suite: String::new(),
                split: String::new(),
            });
            // Parameters taken from a set must have the same ids and values in every shard too.
            if site
                .host
                .env()
                .non_empty("PYTHONHASHSEED")
                .is_none_or(|seed| seed == "random")
            {
                self.common_env.set("PYTHONHASHSEED", "1");
            }
        }
        let can_be_replaced = |path: &Path| !path.exists() || path.is_file() || path.is_dir();
        self.write_files(&self.report([(); 0], 0.0), can_be_replaced)
            .map_err(Error::usage)
    }

    /// Leaves the other shards' tests out of the collector's list.
    pub(super) fn take_shard(&mut self, collected: &mut Collected) -> Result<(), Error> {
        let Some(request) = &self.start.wanted.shard else {
            return Ok(());
        };
        let tests = collected.tests.iter().map(|test| (test.0.as_str(), test.4));
        let (own, part) = request.take(tests, self.context.site.pool.vendor)?;
        let mut places = 0..;
        collected.tests.retain(|_| {
            places
                .next()
                .is_some_and(|place| own.binary_search(&place).is_ok())
        });
        self.record.part = Some(part);
        self.controller.send(&ToPlugin::Shard { own });
        Ok(())
    }

    /// Comes once the controller has closed its channel, when pytest has shown all that it will.
    pub(super) fn end_record(&self, end: f64) -> Result<(), Error> {
        let wanted = &self.start.wanted;
        if wanted.report.is_none() && wanted.html.is_none() && wanted.step_summary.is_none() {
            return Ok(());
        }
        let entries = Entries::new(self, end).map_err(Error::io("read back the verdicts"))?;
        let shown = &entries.shown;
        let (exit_code, planned) = (shown.exit_code, shown.tests.len());
        let complete = !self.scheduler.was_stopped()
            && !shown.collection_failed
            && matches!(exit_code, Some(0 | 1 | 5))
            && shown.tests.iter().all(Option::is_some);
        let mut report = self.report(entries, end);
        report.complete = complete;
        let run = &mut report.runs[0];
        (run.complete, run.exit_code, run.planned) = (complete, exit_code, planned);
        self.write_files(&report, |_| true)?;
        if let Some(path) = &wanted.step_summary {
            let mut summary = Summary::new(&report);
            report.tests.iter().for_each(|test| summary.count(&test));
            report.runs[0]
                .errors
                .iter()
                .for_each(|error| summary.problem(error));
            // A container may have the variable without the file, which is no fault of the suite.
            if let Err(error) = step_summary::append(path, &summary.markdown()) {
                eprintln!("\naccelrun: warning: {error}");
            }
        }
        Ok(())
    }

    fn write_files(
        &self,
        report: &Report<impl Serialize>,
        now: impl Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        if let Some(path) = self.start.wanted.report.as_deref().filter(|path| now(path)) {
            report_file::write(path, report)?;
        }
        if let Some(path) = self.start.wanted.html.as_deref().filter(|path| now(path)) {
            html::write(path, report)?;
        }
        Ok(())
    }

    /// As yet incomplete.
    fn report<T>(&self, tests: T, end: f64) -> Report<T> {
        let (site, results, journal) = (&self.context.site, &self.results, &self.record.journal);
        let workers = journal.workers.values().map(|started| report::Worker {
            name: format!("gw{}", started.slot),
            devices: accelrun_lease::environment::ids(&site.pool, &started.devices),
            start: rounded(started.from),
            ready: started.until.map(rounded),
        });
        let waits = journal.waits.iter().map(|&(from, until)| report::Wait {
            start: rounded(from),
            seconds: rounded(until.unwrap_or(end) - from),
        });
        let variants = results
            .variants
            .0
            .iter()
            .map(|(name, tally)| report::Variant {
                name: name.clone(),
                probe: tally.variant.is_probe(),
                evidence: tally.evidence.finding(&tally.variant).1,
            });
        let unlisted = results.unlisted_skips.first().map(|(id, _)| {
            let skips = count(results.unlisted_skips.len(), "skip");
            format!("--accel-strict: {skips} that allow-skips does not list, such as {id}")
        });
        let run = report::Run {
            uid: self.start.uid.clone(),
            host: nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            pool: site.pool.clone(),
            shard: self.record.part.clone(),
            began: rounded(self.record.began),
            seconds: rounded(end),
            complete: false,
            exit_code: None,
            planned: 0,
            workers: workers.collect(),
            waits: waits.collect(),
            variants: variants.collect(),
            errors: results.errors.iter().cloned().chain(unlisted).collect(),
            warnings: results.warnings.clone(),
        };
        Report {
            schema: SCHEMA,
            pool: site.pool.clone().into(),
            complete: false,
            problems: Vec::new(),
            runs: vec![run],
            tests,
        }
    }
}
