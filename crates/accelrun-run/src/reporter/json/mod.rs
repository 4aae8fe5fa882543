//! The files of `--accel-report` and `--accel-html`, and a CI job's summary.

mod entries;
mod report_log;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use accelrun_core::report::summary::Summary;
use accelrun_core::report::{self, Invocation, Report, SCHEMA, Test, rounded};
use accelrun_core::scheduling::TestId;
use accelrun_core::scheduling::shard::Part;
use accelrun_core::text::count;
use accelrun_report::{html, report_file, step_summary};
use accelrun_sys::{Error, git};
use serde::Serialize;

use self::entries::Entries;
pub use self::entries::without_verdict;
use super::event::RunEvent;
use super::results::Results;
use super::summary::advice;
use crate::context::Context;
use crate::protocol::controller::RunOptions;

/// The files are written for each of this many failures, and then whenever their number doubles.
const FAILURES_KEPT_AT_ONCE: usize = 32;

pub struct JsonReporter<'a> {
    options: &'a RunOptions,
    /// When the run began, in seconds since 1970.
    began: f64,
    shard: Option<Part>,
    /// Made only when a report is written, since that takes a call to git.
    invocation: OnceCell<Invocation>,
}

impl<'a> JsonReporter<'a> {
    /// Writes an empty report. So a path that cannot be written is found now, and a run that is
    /// killed outright does not leave an earlier run's report behind.
    pub fn begin(
        options: &'a RunOptions,
        began: Instant,
        context: &Context,
    ) -> Result<Self, Error> {
        let shard = options.shard.as_ref().map(|it| it.shard(context.env()));
        let reporter = Self {
            options,
            invocation: OnceCell::new(),
            began: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .saturating_sub(began.elapsed())
                .as_secs_f64(),
            shard: shard.transpose()?.map(|shard| Part {
                shard,
                suite: String::new(),
                split: String::new(),
            }),
        };
        if options.outputs.report.is_some() || options.outputs.html.is_some() {
            let empty = reporter.report([(); 0], &Results::default(), 0.0, context);
            (reporter.write(&empty, can_be_replaced)).map_err(Error::usage)?;
        }
        Ok(reporter)
    }

    pub fn shard(&self) -> Option<&Part> {
        self.shard.as_ref()
    }

    pub fn record(&mut self, event: &RunEvent) {
        if let RunEvent::ShardTaken { part, .. } = event {
            self.shard = Some(part.clone());
        }
    }

    /// Writes the failures so far, so that even a run that is killed outright leaves them behind.
    /// Call for each test's first failure.
    pub fn keep_failures(&self, results: &Results, seconds: f64, context: &Context) {
        let (outputs, failed) = (&self.options.outputs, results.first_failures.len());
        let is_due = failed <= FAILURES_KEPT_AT_ONCE || failed.is_power_of_two();
        if is_due && (outputs.report.is_some() || outputs.html.is_some()) {
            let report = self.report_of(results.standing_failures(), results, seconds, context);
            // The write at the run's end reports any error.
            let _ = self.write(&report, can_be_replaced);
        }
    }

    /// The file from which the run's failures can be replayed. If the user has asked for no report,
    /// this writes one that has only the failures.
    pub fn file_for_replay(
        &self,
        results: &Results,
        seconds: f64,
        context: &Context,
    ) -> Option<PathBuf> {
        let outputs = &self.options.outputs;
        let report =
            (outputs.report.as_deref()).map(|it| named_for_run(it, &self.options.launch.uid));
        let failed = results.first_failures.keys().copied();
        (report
            .into_iter()
            .chain(outputs.html.clone())
            .find(|it| it.is_file()))
        .or_else(|| {
            let path = outputs.failures.clone().filter(|_| failed.len() > 0)?;
            let report = self.report_of(failed, results, seconds, context);
            report_file::write(&path, &report).ok().map(|()| path)
        })
    }

    /// A report of a few tests, which does not wait for pytest to show them.
    fn report_of(
        &self,
        tests: impl Iterator<Item = TestId>,
        results: &Results,
        seconds: f64,
        context: &Context,
    ) -> Report {
        let test = |id| {
            without_verdict(
                &results.suite.items[id],
                Some(id),
                results,
                seconds,
                context,
            )
        };
        let tests: Vec<Test> = tests.map(test).collect();
        let attempts = tests.iter().flat_map(|it| &it.other_attempts);
        let places = (tests.iter().map(|it| &it.place)).chain(attempts.map(|it| &it.place));
        let workers: BTreeSet<usize> = places.flatten().map(|it| it.worker).collect();
        let mut report = self.report(tests, results, seconds, context);
        list_tests(&mut report.runs[0], results, |it| workers.contains(&it));
        report
    }

    pub fn end(
        &self,
        results: &Results,
        ended_early: bool,
        seconds: f64,
        context: &Context,
    ) -> Result<(), Error> {
        let outputs = &self.options.outputs;
        if outputs.report.is_none() && outputs.html.is_none() && outputs.step_summary.is_none() {
            return Ok(());
        }
        let entries = Entries::new(results, context, &self.options.launch.folder, seconds)
            .map_err(Error::io("read back the verdicts"))?;
        let log = entries.log();
        let (exit_code, planned) = (log.exit_code, log.tests.len());
        let complete = !ended_early
            && !log.collection_failed
            && matches!(exit_code, Some(0 | 1 | 5))
            && log.tests.iter().all(Option::is_some);
        let mut report = self.report(entries, results, seconds, context);
        report.complete = complete;
        let run = &mut report.runs[0];
        (run.complete, run.exit_code, run.planned) = (complete, exit_code, planned);
        list_tests(run, results, |_| true);
        run.advice = advice::best(results, context.pool(), seconds);
        self.write(&report, |_| true)?;
        if let Some(path) = &outputs.step_summary {
            let mut summary = Summary::new(&report);
            report.tests.iter().for_each(|test| summary.count(&test));
            for error in &report.runs[0].errors {
                summary.problem(error);
            }
            // A container may have the variable without the file, which is no fault of the suite.
            if let Err(error) = step_summary::append(path, &summary.markdown()) {
                eprintln!("\naccelrun: warning: {error}");
            }
        }
        Ok(())
    }

    fn write(
        &self,
        report: &Report<impl Serialize>,
        is_due: impl Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        let outputs = &self.options.outputs;
        let named = |path| named_for_run(path, &self.options.launch.uid);
        if let Some(path) = outputs.report.as_deref().map(named).filter(|it| is_due(it)) {
            report_file::write(&path, report)?;
        }
        if let Some(path) = outputs.html.as_deref().filter(|path| is_due(path)) {
            html::write(path, report)?;
        }
        Ok(())
    }

    fn invocation(&self, context: &Context) -> &Invocation {
        self.invocation.get_or_init(|| {
            let mut invocation = self.options.whole_invocation(context.env());
            invocation
                .arguments
                .splice(0..0, self.options.seeds.clone());
            invocation.commit = git::commit(Path::new(&invocation.root));
            invocation.without_secrets()
        })
    }

    /// A report that is marked as incomplete.
    fn report<T>(&self, tests: T, results: &Results, seconds: f64, context: &Context) -> Report<T> {
        let pool = context.pool();
        let workers = results.workers.values().map(|started| report::Worker {
            name: format!("gw{}", started.slot),
            devices: started.device_ids(pool),
            rotated: started.is_rotated,
            start: rounded(started.from),
            ready: started.until.map(rounded),
            conditions: started.conditions.clone(),
            tests: Vec::new(),
        });
        let waits = results
            .waits
            .until(seconds)
            .map(|(from, until)| report::Wait {
                start: rounded(from),
                seconds: rounded(until - from),
            });
        let variants = results.findings.iter().map(|it| report::VariantEvidence {
            name: it.variant.clone(),
            probe: it.is_probe,
            evidence: it.evidence.clone(),
        });
        let unlisted = results.counts.unlisted_skips.first().map(|(id, _)| {
            let skips = count(results.counts.unlisted_skips.len(), "skip");
            format!("--accel-strict: {skips} that allow-skips does not list, such as {id}")
        });
        let host = nix::unistd::gethostname().unwrap_or_default();
        let hosts = context.hosts.members().map(|(name, facts)| report::Host {
            name: name.to_owned(),
            pool: facts.pool.clone(),
        });
        let mut own_pool = pool.clone();
        for (&index, evidence) in &results.host.withdrawn {
            own_pool.devices[index].withdrawn = Some(evidence.clone());
        }
        let run = report::Run {
            uid: self.options.launch.uid.clone(),
            host: host.to_string_lossy().into_owned(),
            pool: own_pool,
            hosts: hosts.collect(),
            shard: self.shard.clone(),
            began: rounded(self.began),
            seconds: rounded(seconds),
            complete: false,
            exit_code: None,
            planned: 0,
            workers: workers.collect(),
            waits: waits.collect(),
            variants: variants.collect(),
            errors: results.errors.iter().cloned().chain(unlisted).collect(),
            warnings: results.warnings.clone(),
            fixtures: results.fixtures().collect(),
            advice: None,
            invocation: Some(self.invocation(context).clone()),
        };
        Report {
            schema: SCHEMA,
            pool: pool.clone().into(),
            complete: false,
            problems: Vec::new(),
            runs: vec![run],
            tests,
        }
    }
}

/// Gives the workers with the `wanted` numbers their lists of tests.
fn list_tests(run: &mut report::Run, results: &Results, wanted: impl Fn(usize) -> bool) {
    for started in results.workers.values().filter(|it| wanted(it.number)) {
        let last = started.last_attempt.map(|id| results.attempt(id));
        let attempts = last
            .into_iter()
            .flat_map(|it| [it].into_iter().chain(results.before(it)));
        let tests = &mut run.workers[started.number].tests;
        tests.extend(attempts.map(|it| results.suite.id(it.test).to_owned()));
        tests.reverse();
    }
}

/// False for a pipe or a terminal, which can take only one report.
fn can_be_replaced(path: &Path) -> bool {
    !path.exists() || path.is_file() || path.is_dir()
}

/// With `{run}` in the file's name, runs that share one `PYTEST_ADDOPTS` each keep their report.
fn named_for_run(path: &Path, uid: &str) -> PathBuf {
    match path.file_name().and_then(|name| name.to_str()) {
        Some(name) if name.contains("{run}") => path.with_file_name(name.replace("{run}", uid)),
        _ => path.to_owned(),
    }
}
