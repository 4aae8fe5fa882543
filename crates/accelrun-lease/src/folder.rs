//! The lock folder. Users share it, so it is reached only through its descriptor and no link in it
//! is followed.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::Error;

pub const DEFAULT: &str = "/dev/shm/accelrun";
/// Room for the request of a waiter on the largest pool.
const MAX_RECORD_BYTES: u64 = 2 << 20;
const JAMMED_AFTER: Duration = Duration::from_secs(30);
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

/// While this lives, no other process reads or changes the ledger.
pub struct Turn<'a>(&'a Folder);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = fs::flock(&self.0.fd, FlockOperation::Unlock);
    }
}

pub fn name(slot: u16) -> String {
    format!("{slot}.json")
}

pub fn slot_of(file: &str) -> Option<u16> {
    let slot = file.strip_suffix(".json")?.parse().ok()?;
    (name(slot) == file).then_some(slot)
}

impl Folder {
    /// Makes the folder if only it is missing. A missing parent is more likely a missing mount.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Anyone can plant a link at the default path. A path that the user gave is their choice.
        let flags = if path == Path::new(DEFAULT) {
            DIRECTORY | OFlags::NOFOLLOW
        } else {
            DIRECTORY
        };
        let failed = |action, errno: Errno| Error::Folder {
            action,
            path: path.into(),
            source: errno.into(),
        };
        let fd = match fs::open(path, flags, Mode::empty()) {
            Err(Errno::NOENT) => {
                // Not sticky, so that any user can clear what a killed holder left. The umask is
                // lifted so that no other user ever finds the folder closed.
                let umask = rustix::process::umask(Mode::empty());
                let made = fs::mkdir(path, Mode::from(0o777));
                rustix::process::umask(umask);
                made.or_else(|errno| {
                    if errno == Errno::EXIST {
                        Ok(())
                    } else {
                        Err(failed("create", errno))
                    }
                })?;
                fs::open(path, flags, Mode::empty())
            }
            opened => opened,
        };
        Ok(Self {
            fd: fd.map_err(|errno| failed("open", errno))?,
            path: path.into(),
        })
    }

    /// The same folder, for a process that was handed only a descriptor.
    pub fn behind(fd: BorrowedFd) -> io::Result<Self> {
        Ok(Self {
            fd: fs::openat(fd, ".", DIRECTORY, Mode::empty())?,
            path: ".".into(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn failed<E: Into<io::Error>>(&self, action: &'static str) -> impl FnOnce(E) -> Error {
        move |error| Error::Folder {
            action,
            path: self.path.clone(),
            source: error.into(),
        }
    }

    /// A descriptor with locks of its own.
    pub fn reopen(&self) -> Result<OwnedFd, Error> {
        Self::behind(self.fd())
            .map(|folder| folder.fd)
            .map_err(self.failed("open"))
    }

    /// Turns last microseconds. Blocking for one could hang for good behind a stopped process.
    pub fn turn(&self) -> Result<Turn<'_>, Error> {
        let (began, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            match fs::flock(&self.fd, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(Turn(self)),
                Err(Errno::WOULDBLOCK) if began.elapsed() < JAMMED_AFTER => {
                    std::thread::sleep(pause)
                }
                Err(Errno::WOULDBLOCK) => {
                    return Err(Error::Jammed(self.path.clone(), JAMMED_AFTER.as_secs()));
                }
                Err(errno) => return Err(self.failed("lock")(errno)),
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }

    /// The slots that have a file.
    pub fn slots(&self) -> Result<Vec<u16>, Error> {
        let entries = fs::Dir::read_from(&self.fd).map_err(self.failed("read"))?;
        Ok(entries
            .filter_map(|entry| slot_of(entry.ok()?.file_name().to_str().ok()?))
            .collect())
    }

    /// Opens a slot's file, unless it is a link of either kind, a pipe or a device.
    fn plain_file(&self, slot: u16, access: OFlags) -> Option<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.fd, name(slot), flags, Mode::empty()).ok()?);
        let facts = file.metadata().ok()?;
        (facts.is_file() && facts.nlink() == 1 && facts.len() <= MAX_RECORD_BYTES).then_some(file)
    }

    pub fn read(&self, slot: u16) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        let file = self.plain_file(slot, OFlags::RDONLY)?;
        file.take(MAX_RECORD_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// For a file that was just read as a record.
    pub fn edit(&self, slot: u16) -> Option<File> {
        self.plain_file(slot, OFlags::WRONLY)
    }

    /// `None` if the name is taken.
    pub fn create(&self, slot: u16) -> Result<Option<File>, Error> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from(0o666);
        match fs::openat(&self.fd, name(slot), flags, mode) {
            Ok(fd) => fs::fchmod(&fd, mode)
                .map(|()| Some(fd.into()))
                .map_err(self.failed("write to")),
            Err(Errno::EXIST) => Ok(None),
            Err(errno) => Err(self.failed("write to")(errno)),
        }
    }

    pub fn remove(&self, slot: u16) -> bool {
        fs::unlinkat(&self.fd, name(slot), AtFlags::empty()).is_ok()
    }

    /// Whether a slot's name still leads to this file.
    pub fn names(&self, slot: u16, file: &File) -> bool {
        let named = fs::statat(&self.fd, name(slot), AtFlags::SYMLINK_NOFOLLOW);
        matches!((named, fs::fstat(file)), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }
}
