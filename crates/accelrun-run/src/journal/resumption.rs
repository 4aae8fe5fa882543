//! The earlier tries of a job, in the terms of this run.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use accelrun_core::journal::{Earlier, Record, Reports, Reusable, Shown, TestName};
use accelrun_core::scheduling::resume::{EarlierFailure, Resumed};
use accelrun_core::scheduling::{Signature, TestId, WorkerId};
use accelrun_sys::Error;

use super::file::JournalFile;
use crate::protocol::controller::Playback;
use crate::suite::Suite;
use crate::worker::Files;

/// A made-up worker, whose spool file holds the reports of reused results.
const EARLIER_WORKER: WorkerId = WorkerId(usize::MAX);

pub struct Resumption {
    pub earlier: Earlier,
    /// The attempts of each reusable result, whose reports are in a spool file by now.
    shown: HashMap<TestName, Vec<Playback>>,
}

pub struct Reused {
    pub result: Box<Reusable>,
    /// The attempts to play back, which replace `result.shown`.
    pub shown: Vec<Playback>,
}

impl Resumption {
    /// Reads the journal, and copies its reports to a spool file in the run's `folder`.
    pub fn read(file: &mut JournalFile, folder: &Path) -> Result<Option<Self>, Error> {
        let spool = File::create(Files::new(folder, EARLIER_WORKER).spool(0));
        let mut spool = BufWriter::new(spool.map_err(Error::io("make a spool file"))?);
        let mut offset = 0;
        let mut keep = |Reports(bytes)| {
            let length = bytes.len() as u64;
            offset += length;
            let kept = (EARLIER_WORKER.0, (offset - length, length));
            spool.write_all(&bytes).map(|()| kept)
        };
        let mut playback = |id: &String, shown: Shown| {
            Ok(Playback {
                id: id.clone(),
                reports: shown.reports.map(&mut keep).transpose()?,
                fail: shown.fail,
                ..Playback::default()
            })
        };
        let resumption = file.read(
            |header| Self {
                earlier: Earlier::new(header.fingerprint),
                shown: HashMap::new(),
            },
            |all, mut record| {
                if let Record::Reusable(result) = &mut record {
                    let shown = result
                        .shown
                        .drain(..)
                        .map(|it| playback(&result.test.id, it));
                    let shown = shown.collect::<io::Result<_>>()?;
                    all.shown
                        .insert((result.test.id.clone(), result.repeat), shown);
                }
                all.earlier.add(record);
                Ok(())
            },
        )?;
        spool.flush().map_err(Error::io("write a spool file"))?;
        Ok(resumption)
    }

    /// Gives the suite's tests their earlier errors, and returns what the scheduler must know.
    pub fn apply_to(&self, suite: &mut Suite) -> Resumed {
        let ids: HashMap<TestName, TestId> =
            (suite.items.iter().map(|(id, _)| (suite.name(id), id))).collect();
        let id = |name: &TestName| ids.get(name).copied();
        let mut resumed = Resumed {
            reusable: self.earlier.reusable.keys().filter_map(id).collect(),
            ..Resumed::default()
        };
        for (test, failure) in
            (self.earlier.failures.values()).filter_map(|it| Some((id(&it.test)?, it)))
        {
            suite.items[test].earlier_error = Some(failure.error.as_str().into());
            let failure = EarlierFailure {
                stood_as: failure.stood_as.map(Signature),
                before: failure.before.iter().filter_map(id).collect(),
            };
            resumed.failures.insert(test, failure);
        }
        let fixtures: HashMap<_, _> = suite
            .fixtures()
            .map(|(key, id)| (key.to_string(), id))
            .collect();
        let unfinished = |(fixture, test)| Some((fixtures.get(fixture).copied(), id(test)?));
        resumed.unfinished = self
            .earlier
            .unfinished_fixtures()
            .filter_map(unfinished)
            .collect();
        resumed
    }

    pub fn take(&mut self, test: &TestName) -> Option<Reused> {
        Some(Reused {
            result: self.earlier.reusable.remove(test)?,
            shown: self.shown.remove(test)?,
        })
    }
}
