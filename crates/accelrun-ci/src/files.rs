//! File helpers for locks, stamps and workflows: versioned JSON, atomic writes, and walking a
//! folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use accelrun_core::schema::{self, Versioned};
use accelrun_core::text::printable;
use accelrun_sys::Error;
use serde::Serialize;

const MAX_DEPTH: usize = 64;
const MAX_FILES: usize = 500_000;

pub fn parse<T: Versioned>(text: &str) -> Result<T, String> {
    schema::parse(text).map_err(|error| match error {
        schema::Error::OtherVersion(schema) => format!(
            "it has schema {schema}, and this accelrun reads schema {}; use one version of accelrun in every job",
            T::READABLE.end()
        ),
        schema::Error::Malformed(error) => printable(&error.to_string()),
    })
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data") + "\n"
}

pub fn replace(path: &Path, text: &str) -> Result<(), Error> {
    let written = accelrun_sys::files::replace(path, |out| {
        out.write_all(text.as_bytes())?;
        out.flush()?;
        out.get_ref().sync_all()
    });
    written.map_err(|error| Error::failure(format!("cannot write {path:?}: {error}")))
}

pub fn unreadable(path: &Path, why: impl ToString) -> Error {
    let why = printable(&why.to_string());
    Error::failure(format!("cannot read {path:?}: {why}"))
}

/// Every entry below `folder` that is not a folder, sorted. Links to folders are not entered.
pub fn below(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(folder).min_depth(1) {
        let entry = entry.map_err(|error| unreadable(folder, error))?;
        if entry.depth() > MAX_DEPTH || found.len() == MAX_FILES {
            let limits =
                format!("it is beyond the limits of {MAX_DEPTH} levels and {MAX_FILES} files");
            return Err(unreadable(folder, limits));
        }
        if !entry.file_type().is_dir() {
            found.push(entry.into_path());
        }
    }
    found.sort();
    Ok(found)
}

/// A note for each of the `paths` in `folder` that is a link to a folder outside it, since
/// [`below`] lists nothing of what lies there.
pub fn not_entered(folder: &Path, paths: &[PathBuf]) -> Vec<String> {
    let home = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let leads_out = |path: &&PathBuf| {
        path.is_dir()
            && path
                .canonicalize()
                .is_ok_and(|real| !real.starts_with(&home))
    };
    let note =
        |path| format!("{path:?} is a link to a folder elsewhere, whose files were not checked");
    paths.iter().filter(leads_out).map(note).collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
