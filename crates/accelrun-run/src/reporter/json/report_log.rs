//! What pytest showed, from the file in which the controller notes it line by line.
//!
//! Only the spans of the lines are kept, so that failure texts are never all in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use accelrun_core::report::Outcome;
use serde::Deserialize;

use crate::protocol::Span;

pub const FILE_NAME: &str = "report-log.jsonl";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Test(Entry),
    /// A failure whose test was to run again. The failure stands if no verdict follows.
    Held(Entry),
    /// An error in a teardown that came after the test's verdict.
    Late(Entry),
    Collector(Entry),
    Exit(i32),
}

#[derive(Deserialize)]
pub struct Entry {
    pub id: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub text: String,
}

pub struct ReportLog {
    file: File,
    /// The line with the verdict of each of the run's tests.
    pub tests: Vec<Option<Span>>,
    pub held: BTreeMap<usize, Span>,
    pub late: BTreeMap<usize, Vec<Span>>,
    /// The lines of collectors, and of results that a plugin made up for ids that are no test's.
    pub others: Vec<Span>,
    pub collection_failed: bool,
    pub exit_code: Option<i32>,
}

impl ReportLog {
    /// `tests` has each test's id, and whether a verdict was sent for it.
    pub fn read(path: &Path, tests: &[(&str, bool)]) -> io::Result<Self> {
        let mut by_id: Vec<usize> = (0..tests.len()).collect();
        by_id.sort_by_key(|&test| (tests[test].0, !tests[test].1));
        // How many tests of each id have been seen, kept at that id's first index in `by_id`.
        let mut seen = vec![0; tests.len() + 1];
        let mut log = Self {
            file: File::open(path)?,
            tests: vec![None; tests.len()],
            held: BTreeMap::new(),
            late: BTreeMap::new(),
            others: Vec::new(),
            collection_failed: false,
            exit_code: None,
        };
        let mut offset = 0;
        for bytes in BufReader::new(File::open(path)?).split(b'\n') {
            let bytes = bytes?;
            let span = (offset, bytes.len() as u64);
            offset += span.1 + 1;
            let first = |id: &str| by_id.partition_point(|&test| tests[test].0 < id);
            let at = |index: usize, id: &str| {
                by_id
                    .get(index)
                    .copied()
                    .filter(|&test| tests[test].0 == id)
            };
            match serde_json::from_slice(&bytes) {
                Ok(Line::Test(entry)) => {
                    let first = first(&entry.id);
                    match (at(first + seen[first], &entry.id), at(first, &entry.id)) {
                        (Some(test), _) => {
                            log.tests[test] = Some(span);
                            seen[first] += 1;
                        }
                        (None, Some(test)) => log.late.entry(test).or_default().push(span),
                        (None, None) => log.others.push(span),
                    }
                }
                Ok(Line::Held(entry)) => {
                    let test = at(first(&entry.id), &entry.id);
                    log.held.extend(test.map(|test| (test, span)));
                }
                Ok(Line::Late(entry)) => match at(first(&entry.id), &entry.id) {
                    Some(test) => log.late.entry(test).or_default().push(span),
                    None => log.others.push(span),
                },
                Ok(Line::Collector(entry)) => {
                    log.collection_failed |= entry.outcome.is_failure();
                    log.others.push(span);
                }
                Ok(Line::Exit(code)) => log.exit_code = Some(code),
                // The controller was killed in the middle of a line.
                Err(_) => break,
            }
        }
        Ok(log)
    }

    /// Reads the entry at a span, and says whether it is a collector's.
    pub fn entry(&self, (offset, length): Span) -> Option<(Entry, bool)> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        match serde_json::from_slice(&bytes).ok()? {
            Line::Test(entry) | Line::Held(entry) | Line::Late(entry) => Some((entry, false)),
            Line::Collector(entry) => Some((entry, true)),
            Line::Exit(_) => None,
        }
    }
}
