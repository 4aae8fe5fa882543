//! Adds to `GITHUB_STEP_SUMMARY`, the file that GitHub shows on a job's page.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use accelrun_sys::Error;

/// Appends to the file, which holds other steps' text too.
pub fn append(path: &Path, markdown: &str) -> Result<(), Error> {
    let file = File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(markdown.as_bytes()))
        .map_err(|error| {
            Error::failure(format!(
                "cannot add to GITHUB_STEP_SUMMARY, {path:?}: {error}"
            ))
        })
}
