//! The lock folder. Users share it, so it is reached only through its descriptor and no link in it
//! is followed.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::libc;
use nix::sys::stat::{Mode, fchmod, fstat, fstatat, mkdirat, umask};
use nix::unistd::{UnlinkatFlags, mkdir, unlinkat};

use crate::Error;

pub const DEFAULT: &str = "/dev/shm/accelrun";
/// The size limit of a record, which leaves room for a waiter's request on the largest pool.
const MAX_RECORD_BYTES: u64 = 2 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// Failed attempts to lock that are further apart than this do not count as one busy period.
const MAX_ATTEMPT_GAP: Duration = Duration::from_secs(5);
/// How long [`Folder::try_lock`] retries at the start of a busy period, and the pause between the
/// attempts of [`Folder::lock`].
const BRIEF_WAIT: Duration = Duration::from_millis(5);
const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

pub struct Folder {
    fd: OwnedFd,
    path: PathBuf,
    /// The times of the first and the latest attempt, in the current run of failed attempts to
    /// lock.
    busy: Mutex<Option<(Instant, Instant)>>,
}

/// While this lives, no other process reads or changes the ledger.
pub struct FolderLock<'a>(&'a Folder);

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        let _ = flock(&self.0.fd, libc::LOCK_UN);
    }
}

/// Calls `flock` directly, since nix's `Flock` must own its descriptor, and panics when an unlock
/// fails.
#[allow(unsafe_code)]
fn flock(fd: &OwnedFd, operation: libc::c_int) -> nix::Result<()> {
    // SAFETY: the descriptor is open, and the call touches no memory.
    Errno::result(unsafe { libc::flock(fd.as_raw_fd(), operation) }).map(drop)
}

pub fn name(slot: u16) -> String {
    format!("{slot}.json")
}

pub fn slot_of(file: &str) -> Option<u16> {
    let slot = file.strip_suffix(".json")?.parse().ok()?;
    (name(slot) == file).then_some(slot)
}

impl Folder {
    /// Opens the folder, and creates it if needed. Its parent is never created: a missing parent is
    /// more likely a missing mount.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Anyone can plant a link at the default path. A path that the user gave is their choice.
        let flags = if path == Path::new(DEFAULT) {
            DIRECTORY | OFlag::O_NOFOLLOW
        } else {
            DIRECTORY
        };
        let failed = |action, errno: Errno| Error::Folder {
            action,
            path: path.into(),
            source: errno.into(),
        };
        let fd = match open(path, flags, Mode::empty()) {
            Err(Errno::ENOENT) => {
                // The folder is not sticky, so that any user can clear what a killed holder left.
                // The umask is lifted so that it is open to all users from its first moment.
                let mask = umask(Mode::empty());
                let made = mkdir(path, Mode::from_bits_truncate(0o777));
                umask(mask);
                match made {
                    Ok(()) | Err(Errno::EEXIST) => {}
                    Err(errno) => return Err(failed("create", errno)),
                }
                open(path, flags, Mode::empty())
            }
            opened => opened,
        };
        Ok(Self::new(
            fd.map_err(|errno| failed("open", errno))?,
            path.into(),
        ))
    }

    fn new(fd: OwnedFd, path: PathBuf) -> Self {
        let busy = Mutex::default();
        Self { fd, path, busy }
    }

    /// Opens a subfolder of `fd`. Changes in it do not wake the watchers of the outer folder.
    pub fn inside(fd: BorrowedFd, name: &str) -> Option<Self> {
        let inner = openat(fd, name, DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty());
        Some(Self::new(inner.ok()?, name.into()))
    }

    /// Like [`Self::inside`], but creates a missing subfolder, open to all users.
    pub fn make_inside(fd: BorrowedFd, name: &str) -> Option<Self> {
        let mode = Mode::from_bits_truncate(0o777);
        let is_new = mkdirat(fd, name, mode).is_ok();
        let inner = Self::inside(fd, name)?;
        if is_new {
            fchmod(&inner.fd, mode).ok()?;
        }
        Some(inner)
    }

    /// Opens the folder again from a descriptor, for a process that does not know its path.
    pub fn from_fd(fd: BorrowedFd) -> io::Result<Self> {
        Ok(Self::new(
            openat(fd, ".", DIRECTORY, Mode::empty())?,
            ".".into(),
        ))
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

    /// Opens a new descriptor of the folder, whose locks are independent of this one's.
    pub fn reopen(&self) -> Result<OwnedFd, Error> {
        Self::from_fd(self.fd())
            .map(|folder| folder.fd)
            .map_err(self.failed("open"))
    }

    /// Waits for the folder's lock, which is normally held for microseconds. This polls, since a
    /// blocking call could hang forever behind a stopped process.
    pub fn lock(&self) -> Result<FolderLock<'_>, Error> {
        loop {
            match self.try_lock()? {
                Some(locked) => return Ok(locked),
                None => std::thread::sleep(BRIEF_WAIT),
            }
        }
    }

    /// Tries to take the folder's lock, for a few milliseconds at most. Returns `None` while
    /// another process has it, and an error once every attempt has failed for [`LOCK_TIMEOUT`].
    pub fn try_lock(&self) -> Result<Option<FolderLock<'_>>, Error> {
        let mut busy = self.busy.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = busy
            .take()
            .filter(|(_, last)| last.elapsed() < MAX_ATTEMPT_GAP);
        let since = earlier.map_or_else(Instant::now, |(first, _)| first);
        let mut pause = Duration::from_micros(50);
        loop {
            match flock(&self.fd, libc::LOCK_EX | libc::LOCK_NB) {
                Ok(()) => return Ok(Some(FolderLock(self))),
                Err(Errno::EWOULDBLOCK) if since.elapsed() < BRIEF_WAIT => {
                    std::thread::sleep(pause)
                }
                Err(Errno::EWOULDBLOCK) => break,
                Err(errno) => return Err(self.failed("lock")(errno)),
            }
            pause *= 2;
        }
        *busy = Some((since, Instant::now()));
        match since.elapsed() < LOCK_TIMEOUT {
            true => Ok(None),
            false => Err(Error::LockTimeout(
                self.path.clone(),
                LOCK_TIMEOUT.as_secs(),
            )),
        }
    }

    /// For how long [`Self::try_lock`] has failed.
    pub fn busy_for(&self) -> Duration {
        let busy = self.busy.lock().unwrap_or_else(PoisonError::into_inner);
        busy.map_or(Duration::ZERO, |(first, last)| last - first)
    }

    /// The slots that have a file.
    pub fn slots(&self) -> Result<Vec<u16>, Error> {
        let mut entries =
            Dir::openat(&self.fd, ".", DIRECTORY, Mode::empty()).map_err(self.failed("read"))?;
        Ok(entries
            .iter()
            .filter_map(|entry| slot_of(entry.ok()?.file_name().to_str().ok()?))
            .collect())
    }

    /// Opens a slot's file, unless it is a link of either kind, a pipe or a device.
    fn plain_file(&self, slot: u16, access: OFlag) -> Option<File> {
        let flags =
            access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.fd, &*name(slot), flags, Mode::empty()).ok()?);
        let metadata = file.metadata().ok()?;
        (metadata.is_file() && metadata.nlink() == 1 && metadata.len() <= MAX_RECORD_BYTES)
            .then_some(file)
    }

    pub fn open_to_read(&self, slot: u16) -> Option<File> {
        self.plain_file(slot, OFlag::O_RDONLY)
    }

    pub fn read(&self, slot: u16) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        let file = self.open_to_read(slot)?;
        file.take(MAX_RECORD_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Opens a slot's existing file for writing. Use it only on a file that was just read as a
    /// record.
    pub fn open_to_write(&self, slot: u16) -> Option<File> {
        self.plain_file(slot, OFlag::O_WRONLY)
    }

    /// Creates a slot's file. `None` if it exists already.
    pub fn create(&self, slot: u16) -> Result<Option<File>, Error> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mode = Mode::from_bits_truncate(0o666);
        match openat(&self.fd, &*name(slot), flags, mode) {
            Ok(fd) => fchmod(&fd, mode)
                .map(|()| Some(fd.into()))
                .map_err(self.failed("write to")),
            Err(Errno::EEXIST) => Ok(None),
            Err(errno) => Err(self.failed("write to")(errno)),
        }
    }

    pub fn remove(&self, slot: u16) -> bool {
        unlinkat(&self.fd, &*name(slot), UnlinkatFlags::NoRemoveDir).is_ok()
    }

    /// Whether the slot's file name still refers to this open file.
    pub fn is_same_file(&self, slot: u16, file: &File) -> bool {
        let named = fstatat(&self.fd, &*name(slot), AtFlags::AT_SYMLINK_NOFOLLOW);
        matches!((named, fstat(file)), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }
}
