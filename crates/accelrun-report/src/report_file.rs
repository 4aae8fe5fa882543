//! Reports on disk.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use accelrun_core::report::{MAX_BYTES, Report};
use accelrun_sys::Error;
use accelrun_sys::files::{read_text, write_output};
use serde::Serialize;

pub fn read(path: &Path) -> Result<Report, Error> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::usage(format!("cannot read the report {path:?}: {cause}"))
    };
    let text = read_text(path, MAX_BYTES).map_err(|error| refuse(&error))?;
    Report::parse(&text).map_err(|error| refuse(&error))
}

pub fn write(path: &Path, report: &Report<impl Serialize>) -> Result<(), Error> {
    write_output(path, |out| {
        serde_json::to_writer(&mut *out, report)?;
        out.write_all(b"\n")
    })
}

/// Whether the file begins as the reports that accelrun writes do.
pub fn is_report(path: &Path) -> bool {
    const START: &[u8] = br#"{"schema":1,"pool":"#;
    let mut start = [0; START.len()];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && start == START
}
