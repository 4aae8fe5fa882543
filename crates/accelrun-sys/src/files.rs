//! Reads users' text files, and writes files atomically.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use accelrun_core::text::decode;

use crate::Error;

pub type Writer<'a> = BufWriter<&'a File>;

/// Reads a UTF-8 or UTF-16 file of at most `max_bytes`. Anything but a regular file is refused,
/// since a pipe might never end.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    if metadata.len() > max_bytes {
        let limit = format!("it is larger than the limit of {} MiB", max_bytes >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, limit));
    }
    let not_text = || io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 or UTF-16 text");
    decode(&fs::read(path)?).ok_or_else(not_text)
}

/// Atomically replaces whatever is at `path`, even a link, and creates missing parent folders. The
/// data is not synced to disk; `fill` can flush the writer and sync its file if that matters.
pub fn replace(path: &Path, fill: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;
    // Let the umask decide who may read the file, as for any other.
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    write_to(draft.as_file(), fill)?;
    draft.persist(&path)?;
    Ok(())
}

/// Like [`replace`], for a path that the user named. A link is followed, and a pipe or a device
/// such as `/dev/stdout` is written in place.
pub fn write_output(
    path: &Path,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> Result<(), Error> {
    let written = if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        let file = File::options().write(true).open(path);
        file.and_then(|file| write_to(&file, fill))
    } else {
        replace(fs::canonicalize(path).as_deref().unwrap_or(path), fill)
    };
    written.map_err(|error| Error::failure(format!("cannot write {path:?}: {error}")))
}

fn write_to(file: &File, fill: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    fill(&mut writer)?;
    writer.flush()
}

/// Whether the folder's file system has no room for a few more pages, or for a worker's files.
pub fn is_full(folder: &Path) -> bool {
    const PAGES_TO_SPARE: u64 = 4;
    const FILES_TO_SPARE: u64 = 16;
    nix::sys::statvfs::statvfs(folder).is_ok_and(|stats| {
        // A file system without a limit on blocks or on files reports a total of 0.
        (stats.blocks() > 0 && stats.blocks_available() < PAGES_TO_SPARE)
            || (stats.files() > 0 && stats.files_available() < FILES_TO_SPARE)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        replace(&path, |out| out.write_all(b"old")).unwrap();
        let failed = replace(&path, |out| {
            out.write_all(b"new")?;
            Err(ErrorKind::StorageFull.into())
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn an_output_is_written_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        write_output(&link, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
    }
}
