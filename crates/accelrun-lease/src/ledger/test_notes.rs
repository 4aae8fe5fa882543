//! Records which test each worker is running, for `accelrun status`.
//!
//! The notes are `tests/<slot>.json`. They have a folder of their own, so that writing them wakes
//! no waiter, and older releases never see them.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::time::Duration;

use accelrun_core::text::printable;
use nix::unistd::{UnlinkatFlags, unlinkat};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::record::now_millis;

const FOLDER: &str = "tests";
const SCHEMA: u32 = 1;
const NAME_CHARACTERS: usize = 200;

/// The first line of a note's file. Anything after it is left over from a longer note.
#[derive(Serialize, Deserialize)]
struct Note {
    schema: u32,
    /// The lease's id. An older release does not remove a killed worker's note, which must not pass
    /// for that of the slot's next holder.
    lease: String,
    test: Option<String>,
    /// When the test began, in milliseconds since 1970.
    since: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningTest {
    /// The test's name, safe for a terminal.
    pub name: String,
    pub age: Duration,
}

/// One lease's note file, which is created at its first test.
#[derive(Debug, Default)]
pub struct TestNote(OnceLock<File>);

impl TestNote {
    /// Writes the note. Errors are ignored, since a missing note is no reason to stop a run.
    pub fn write(&self, ledger: BorrowedFd, slot: u16, lease: &str, test: Option<&str>) {
        if self.0.get().is_none() && test.is_some() {
            // Retry, since the holder of the last other note may remove the folder at any moment.
            if let Some(file) = (0..3).find_map(|_| create(ledger, slot)) {
                let _ = self.0.set(file);
            }
        }
        let note = Note {
            schema: SCHEMA,
            lease: lease.to_owned(),
            test: test.map(without_parameters),
            since: now_millis(),
        };
        if let (Some(file), Ok(line)) = (self.0.get(), serde_json::to_string(&note)) {
            let _ = file.write_all_at((line + "\n").as_bytes(), 0);
        }
    }
}

/// Strips a test's parameters. Every user can read the note, and parameters may hold secrets.
fn without_parameters(test: &str) -> String {
    let function = test.find("::").unwrap_or(0);
    let end = test[function..].find('[').map(|at| function + at);
    let name = &test[..end.unwrap_or(test.len())];
    name.chars().take(NAME_CHARACTERS).collect()
}

fn create(ledger: BorrowedFd, slot: u16) -> Option<File> {
    let notes = Folder::make_inside(ledger, FOLDER)?;
    notes.remove(slot);
    notes.create(slot).ok()?
}

pub fn read(ledger: BorrowedFd, slot: u16, lease: &str) -> Option<RunningTest> {
    let bytes = Folder::inside(ledger, FOLDER)?.read(slot)?;
    let note: Note = serde_json::from_slice(bytes.split(|&byte| byte == b'\n').next()?).ok()?;
    let test = note
        .test
        .filter(|_| note.schema == SCHEMA && note.lease == lease)?;
    Some(RunningTest {
        name: printable(&test.chars().take(NAME_CHARACTERS).collect::<String>()),
        age: Duration::from_millis(now_millis().saturating_sub(note.since)),
    })
}

/// Removes a slot's note, and the folder too if that was the last.
pub fn remove(ledger: BorrowedFd, slot: u16) {
    if Folder::inside(ledger, FOLDER).is_some_and(|notes| notes.remove(slot)) {
        let _ = unlinkat(ledger, FOLDER, UnlinkatFlags::RemoveDir);
    }
}
