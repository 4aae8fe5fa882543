//! Writes to the journal what a later try of the job needs of this one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use accelrun_core::journal::{Failure, Record, Reports, Reusable, Shown};
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::scheduling::fixtures::FixturePhase;
use accelrun_core::scheduling::{AttemptId, Resolution, Verdict, WorkerId};
use accelrun_sys::Error;

use super::event::RunEvent;
use super::json::without_verdict;
use super::pytest;
use super::results::Results;
use crate::context::Context;
use crate::journal::Journal;
use crate::protocol::Span;
use crate::protocol::controller::Playback;
use crate::worker::Files;

/// A file in the run's folder, to which workers append what tests record for the whole JUnit file.
pub const PROPERTIES_FILE: &str = "junit-properties.jsonl";
const MAX_OPEN_SPOOLS: usize = 32;

pub struct JournalReporter {
    pub journal: Journal,
    /// The run is being ended, so a failure from now on may be the work of the same signal.
    pub is_interrupted: bool,
    folder: PathBuf,
    /// The spool files that were read last, by worker and rank.
    spools: BTreeMap<(usize, usize), File>,
    properties: File,
    /// Each worker's fixtures whose teardown has ended, with an error or without.
    torn_down: BTreeMap<WorkerId, Vec<String>>,
    /// The fixtures with a teardown that this try has set up.
    set_up: BTreeSet<String>,
    /// How many of the run's errors are in the journal already.
    errors: usize,
}

/// A record to write once [`Results`] has taken in the event behind it.
pub enum Pending {
    Green(Verdict),
    Failure(AttemptId, Option<Resolution>),
}

impl JournalReporter {
    pub fn new(journal: Journal, folder: &Path) -> Result<Self, Error> {
        let mut options = File::options();
        let properties = options
            .read(true)
            .append(true)
            .create(true)
            .open(folder.join(PROPERTIES_FILE));
        Ok(Self {
            journal,
            is_interrupted: false,
            folder: folder.to_owned(),
            spools: BTreeMap::new(),
            properties: properties.map_err(Error::io("make a file for JUnit properties"))?,
            torn_down: BTreeMap::new(),
            set_up: BTreeSet::new(),
            errors: 0,
        })
    }

    /// Call before [`Results::record`] gets the event.
    pub fn before_record(&mut self, event: &RunEvent, results: &Results) -> Option<Pending> {
        match event {
            RunEvent::Imported(paths) => self.journal.imported(paths),
            RunEvent::Proven { variant, line } => self.journal.write(&Record::Proof {
                variant: variant.clone(),
                line: line.clone(),
            }),
            RunEvent::Fixture {
                worker,
                key,
                time,
                has_teardown,
            } => {
                let (fixture, attempt) =
                    (key.to_string(), results.workers.get(worker)?.last_attempt?);
                if time.phase == FixturePhase::Teardown && self.set_up.contains(&fixture) {
                    self.torn_down.entry(*worker).or_default().push(fixture);
                } else if *has_teardown && self.set_up.insert(fixture.clone()) {
                    let test = results.suite.name(results.attempt(attempt).test);
                    self.journal.write(&Record::SetUp { fixture, test });
                }
            }
            RunEvent::AttemptEnded(id, end) => {
                self.end_teardowns(results.attempt(*id).worker, end.outcome != Reported::Failed)
            }
            RunEvent::WorkerExited {
                worker,
                for_plugins,
            } => {
                self.end_teardowns(
                    *worker,
                    matches!(for_plugins, Some(Ok(_))) && !self.is_interrupted,
                );
            }
            RunEvent::LateReports { .. } => self.journal.write(&Record::Error(
                "an error in a shared fixture's teardown".into(),
            )),
            &RunEvent::LateFailure(id) => return Some(Pending::Failure(id, None)),
            &RunEvent::Held(id) if !self.is_interrupted => return Some(Pending::Failure(id, None)),
            RunEvent::Verdict { verdict, overruled } => {
                return match results.attempt(verdict.attempt).outcome {
                    _ if overruled.is_some() => None,
                    Reported::Failed if self.is_interrupted => None,
                    Reported::Failed => {
                        Some(Pending::Failure(verdict.attempt, Some(verdict.resolution)))
                    }
                    _ => Some(Pending::Green(*verdict)),
                };
            }
            _ => {}
        }
        None
    }

    /// Call after [`Results::record`]. The run's errors are written first, since a pass may be
    /// their cause.
    pub fn write(&mut self, pending: Option<Pending>, results: &Results, context: &Context) {
        for error in results.errors[self.errors..]
            .iter()
            .filter(|_| !self.is_interrupted)
        {
            let headline = error.lines().next().unwrap_or_default();
            self.journal.write(&Record::Error(headline.to_owned()));
        }
        self.errors = results.errors.len();
        match pending {
            Some(Pending::Green(verdict)) => {
                let written = self
                    .write_properties()
                    .and_then(|()| self.write_green(&verdict, results, context));
                written.unwrap_or_else(|error| self.journal.give_up(&error));
            }
            Some(Pending::Failure(id, resolution)) => self.write_failure(id, resolution, results),
            None => {}
        }
    }

    fn end_teardowns(&mut self, worker: WorkerId, has_no_error: bool) {
        let fixtures = self.torn_down.remove(&worker).filter(|_| has_no_error);
        for fixture in fixtures.into_iter().flatten() {
            self.journal.write(&Record::TornDown(fixture));
        }
    }

    /// A failure that cannot fail the run is not kept, and neither is its test's result.
    fn write_failure(&mut self, id: AttemptId, resolution: Option<Resolution>, results: &Results) {
        let (attempt, suite) = (results.attempt(id), &results.suite);
        let mut before =
            Vec::from_iter(results.remembered_before(attempt).map(|it| suite.name(it)));
        before.reverse();
        let has_stood = matches!(
            resolution,
            Some(Resolution::Direct | Resolution::AfterOtherFiles)
        );
        if suite.items[attempt.test].xfail_reason().is_none() {
            self.journal.write(&Record::Failure(Failure {
                test: suite.name(attempt.test),
                error: attempt.error().unwrap_or_default().to_owned(),
                stood_as: attempt
                    .details()
                    .signature
                    .filter(|_| has_stood)
                    .map(|it| it.0),
                before,
            }));
        }
    }

    fn write_green(
        &mut self,
        verdict: &Verdict,
        results: &Results,
        context: &Context,
    ) -> io::Result<()> {
        let (item, attempt) = (
            &results.suite.items[verdict.test],
            results.attempt(verdict.attempt),
        );
        let playback = pytest::playback(verdict, results, true);
        let shown = [&playback]
            .into_iter()
            .chain(&playback.retried)
            .map(|it| self.shown(it));
        let result = Reusable {
            shown: shown.collect::<io::Result<_>>()?,
            test: without_verdict(item, Some(verdict.test), results, 0.0, context).for_later_try(),
            repeat: results.suite.name(verdict.test).1,
            outcome: attempt.outcome,
            skips: attempt.details().skips.clone(),
            reruns: playback.reruns,
        };
        self.journal.write(&Record::Reusable(result.into()));
        Ok(())
    }

    fn shown(&mut self, attempt: &Playback) -> io::Result<Shown> {
        let read = |(worker, span)| self.read_spool(worker, attempt.rank.unwrap_or(0), span);
        Ok(Shown {
            reports: attempt.reports.map(read).transpose()?,
            fail: attempt.fail.clone(),
        })
    }

    fn read_spool(
        &mut self,
        worker: usize,
        rank: usize,
        (offset, length): Span,
    ) -> io::Result<Reports> {
        if self.spools.len() > MAX_OPEN_SPOOLS {
            self.spools.clear();
        }
        let spool = match self.spools.entry((worker, rank)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(entry) => entry.insert(File::open(
                Files::new(&self.folder, WorkerId(worker)).spool(rank),
            )?),
        };
        let mut bytes = vec![0; length as usize];
        spool.read_exact_at(&mut bytes, offset)?;
        Ok(Reports(bytes))
    }

    fn write_properties(&mut self) -> io::Result<()> {
        let mut lines = String::new();
        // A file's own `read_to_string` would first ask for its size and position.
        if (&self.properties)
            .take(u64::MAX)
            .read_to_string(&mut lines)?
            > 0
        {
            self.journal.write(&Record::Properties(lines));
        }
        Ok(())
    }
}
