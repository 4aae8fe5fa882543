//! Reports on disk: reading one, and writing any output so that it is never seen in part.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use accelrun_core::report::{MAX_BYTES, Report};
use serde::Serialize;

use crate::Error;
use crate::files::read_text;

pub fn read(path: &Path) -> Result<Report, Error> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::Usage(format!("cannot read the report {path:?}: {cause}"))
    };
    let text = read_text(path, MAX_BYTES).map_err(|error| refuse(&error))?;
    Report::parse(&text).map_err(|error| refuse(&error))
}

pub fn write(path: &Path, report: &Report<impl Serialize>) -> Result<(), Error> {
    replace(path, |out| {
        serde_json::to_writer(&mut *out, report)?;
        out.write_all(b"\n")
    })
}

pub type Out<'a> = BufWriter<&'a File>;

pub fn replace(path: &Path, fill: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<(), Error> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        fill(&mut out)?;
        out.flush()
    };
    let write = || {
        // A pipe or a device, such as /dev/stdout, must not be renamed away.
        if fs::metadata(path).is_ok_and(|facts| !facts.is_file()) {
            return fill(&File::options().write(true).open(path)?);
        }
        // A link is written through, not replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::create_dir_all(folder)?;
        let draft = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        fill(draft.as_file())?;
        draft.persist(&path)?;
        Ok(())
    };
    write().map_err(|error: io::Error| Error::Failure(format!("cannot write {path:?}: {error}")))
}

/// Adds to the file that GitHub shows on a job's page. Other steps' text is there too.
pub fn append_step_summary(path: &Path, markdown: &str) -> Result<(), Error> {
    let file = File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(markdown.as_bytes()))
        .map_err(|error| {
            Error::Failure(format!(
                "cannot add to GITHUB_STEP_SUMMARY, {path:?}: {error}"
            ))
        })
}

/// Whether the file begins as the reports that accelrun writes do.
pub fn is_report(path: &Path) -> bool {
    const START: &[u8] = br#"{"schema":1,"pool":"#;
    let mut start = [0; START.len()];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && start == START
}
