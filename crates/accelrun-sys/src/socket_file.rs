//! Unix sockets at paths of any length. The kernel takes only 107 bytes, and the path of a
//! temporary folder may be longer.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    open(&short.join(path.file_name().unwrap_or_default()))
}

/// Listens at `path`, in place of a socket that an earlier listener left there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    by_short_path(path, |path| UnixListener::bind(path))
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| UnixStream::connect(path))
}
