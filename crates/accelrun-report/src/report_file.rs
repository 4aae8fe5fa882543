//! Reads, writes and recognises JSON report files.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use accelrun_core::report::{MAX_BYTES, Report};
use accelrun_sys::Error;
use accelrun_sys::files::{read_text, write_output};
use serde::Serialize;

use crate::html;

const START_BYTES: u64 = 64;

pub fn read(path: &Path) -> Result<Report, Error> {
    read_part(path, |text| text)
}

/// Reads a JSON report, or the report that is embedded in an HTML page.
pub fn read_report_or_page(path: &Path) -> Result<Report, Error> {
    read_part(path, |text| html::report_in(text).unwrap_or(text))
}

fn read_part(path: &Path, part: fn(&str) -> &str) -> Result<Report, Error> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::usage(format!("cannot read the report {path:?}: {cause}"))
    };
    let text = read_text(path, MAX_BYTES).map_err(|error| refuse(&error))?;
    Report::parse(part(&text)).map_err(|error| refuse(&error))
}

pub fn write(path: &Path, report: &Report<impl Serialize>) -> Result<(), Error> {
    write_output(path, |out| {
        serde_json::to_writer(&mut *out, report)?;
        out.write_all(b"\n")
    })
}

/// Whether the file begins as the reports of any version of accelrun do. A history, a lock and a
/// stamp also begin with their `schema`, so the key after it decides.
pub fn is_report(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(START_BYTES).read_to_end(&mut start);
    if !path.is_file() || File::open(path).and_then(read).is_err() {
        return false;
    }
    start.strip_prefix(br#"{"schema":"#).is_some_and(|rest| {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        rest[digits..].starts_with(br#","pool":"#)
    })
}

/// Removes an earlier run's report, so that it cannot pass for that of a run which fails to start.
/// Any other file stays, and so does a link, which the new report is written through.
pub fn discard_stale(path: &Path) {
    if let Ok(real) = path.canonicalize()
        && is_report(&real)
    {
        // If the file cannot be removed, writing the new report fails too, and reports the error.
        let _ = fs::remove_file(real);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_report_is_discarded() {
        let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
        for (name, stays) in [
            ("report.json", false),
            ("merged.json", false),
            ("history.json", true),
            ("rig.json", true),
            ("accelrun.lock", true),
            ("ledger/0.json", true),
        ] {
            for release in ["0.1", "0.2"] {
                let folder = tempfile::tempdir().unwrap();
                let (file, link) = (folder.path().join("file"), folder.path().join("link"));
                fs::copy(released.join(release).join(name), &file).unwrap();
                std::os::unix::fs::symlink(&file, &link).unwrap();
                discard_stale(&link);
                assert_eq!(
                    (file.exists(), link.is_symlink()),
                    (stays, true),
                    "{release}/{name}"
                );
            }
        }
    }
}
