//! The chain's own files: versioned JSON, replaced whole or not at all; and walking a folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use accelrun_core::text::printable;
use accelrun_sys::ReleasedError as Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_DEPTH: usize = 64;
const MAX_FILES: usize = 500_000;

/// The version is read first, since a later format may have any shape.
pub fn parse<T: DeserializeOwned>(text: &str, known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u32,
    }
    let unreadable = |error: serde_json::Error| printable(&error.to_string());
    let Versioned { schema } = serde_json::from_str(text).map_err(unreadable)?;
    if schema != known {
        return Err(format!(
            "it has schema {schema}, and this accelrun reads schema {known}; use one version of accelrun in every job"
        ));
    }
    serde_json::from_str(text).map_err(unreadable)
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
    written.map_err(|error| Error::Failure(format!("cannot write {path:?}: {error}")))
}

pub fn unreadable(path: &Path, why: impl ToString) -> Error {
    let why = printable(&why.to_string());
    Error::Failure(format!("cannot read {path:?}: {why}"))
}

/// Everything below `folder` but the folders, in order. Links to folders are not entered.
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

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
