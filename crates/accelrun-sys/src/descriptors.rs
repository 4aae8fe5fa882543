//! Descriptors that a parent passes to a child by number, and the limit on those numbers.

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, OnceLock};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::{dup2, dup3};

use crate::CallError;

/// Inherited descriptors lie above those that shell scripts use by number.
const FIRST_INHERITED: RawFd = 100;
/// How many low numbers are reserved for children. One child inherits six descriptors at most.
const RESERVED: RawFd = 12;
/// How many numbers stay free above the reserve. A forked worker moves its descriptors there before
/// it gives them their final numbers.
const ROOM_ABOVE: RawFd = 8;

static OLD_LIMIT: OnceLock<u64> = OnceLock::new();
static RESERVE: OnceLock<Reserve> = OnceLock::new();

/// Numbers below the old limit, which are kept occupied so that nothing else is opened on them.
struct Reserve {
    filler: File,
    free: Mutex<Vec<OwnedFd>>,
}

impl Reserve {
    fn below(limit: u64) -> Option<Self> {
        let limit = RawFd::try_from(limit).unwrap_or(RawFd::MAX);
        let first = (limit - RESERVED - ROOM_ABOVE).clamp(3, FIRST_INHERITED);
        let filler = File::open("/dev/null").ok()?;
        let occupy = |_| copy(filler.as_fd(), FcntlArg::F_DUPFD_CLOEXEC(first)).ok();
        let mut free: Vec<OwnedFd> = (0..RESERVED).filter_map(occupy).collect();
        free.reverse();
        let free = Mutex::new(free);
        Some(Self { filler, free })
    }

    fn lend(&self, fd: BorrowedFd) -> Option<OwnedFd> {
        let mut number = self.free.lock().ok()?.pop()?;
        dup2(fd, &mut number).ok().map(|()| number)
    }

    fn take_back(&self, mut number: OwnedFd) {
        if dup3(&self.filler, &mut number, OFlag::O_CLOEXEC).is_ok()
            && let Ok(mut free) = self.free.lock()
        {
            free.push(number);
        }
    }
}

/// The soft limit on this process's open descriptors.
pub fn limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// The soft limit before [`raise_limit`]. `None` until that is called.
pub fn old_limit() -> Option<u64> {
    OLD_LIMIT.get().copied()
}

/// Raises the soft limit to the hard one. Commands and tools that are started later get the old
/// limit back, since programs that use `select` rely on it. Call this early, while low numbers are
/// still free.
pub fn raise_limit() {
    let old = limit();
    if OLD_LIMIT.set(old).is_ok() {
        let _ = set_limit(u64::MAX);
        if let Some(reserve) = Reserve::below(old) {
            let _ = RESERVE.set(reserve);
        }
    }
}

/// Sets the soft limit, capped at the hard one. Safe to call between fork and exec.
pub fn set_limit(soft: u64) -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard)
}

/// A descriptor that children inherit, under a number that is below their limit.
#[derive(Debug)]
pub struct Inheritable {
    /// The descriptor. `None` only during `drop`.
    fd: Option<OwnedFd>,
    is_reserved: bool,
}

impl AsFd for Inheritable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("not yet dropped").as_fd()
    }
}

impl AsRawFd for Inheritable {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl From<Inheritable> for OwnedFd {
    fn from(mut inheritable: Inheritable) -> Self {
        inheritable.fd.take().expect("not yet dropped")
    }
}

impl Drop for Inheritable {
    fn drop(&mut self) {
        if let (true, Some(reserve), Some(fd)) = (self.is_reserved, RESERVE.get(), self.fd.take()) {
            reserve.take_back(fd);
        }
    }
}

/// Duplicates `fd` so that children inherit it. Callers are single-threaded, so only the next child
/// does. Drop the copy once that child has started, since reserved numbers are few.
pub fn inheritable(fd: BorrowedFd) -> Result<Inheritable, CallError> {
    let reserved = RESERVE.get().and_then(|reserve| reserve.lend(fd));
    let is_reserved = reserved.is_some();
    let fd = reserved
        .map_or_else(|| copy(fd, FcntlArg::F_DUPFD(FIRST_INHERITED)), Ok)
        .or_else(|_| copy(fd, FcntlArg::F_DUPFD(3)))
        .map_err(CallError::of("copy a descriptor"))?;
    Ok(Inheritable {
        fd: Some(fd),
        is_reserved,
    })
}

/// Duplicates `fd`. `how` is one of the two `F_DUPFD` commands.
#[allow(unsafe_code)]
fn copy(fd: BorrowedFd, how: FcntlArg) -> nix::Result<OwnedFd> {
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    fcntl(fd, how).map(|copy| unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Takes ownership of a descriptor that the parent process passed by number.
#[allow(unsafe_code)]
pub fn inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: F_GETFD only reads. It fails for a number that is not open. This process opens all of
    // its own descriptors close-on-exec, so one without that flag has no other owner that will
    // use it (a forked keeper never returns to its copy's), and each caller takes a number once.
    (fd > 2 && unsafe { nix::libc::fcntl(fd, nix::libc::F_GETFD) } == 0)
        .then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Sends copies of descriptors to the process at the other end of a socket, without blocking.
pub fn send(socket: BorrowedFd, descriptors: &[BorrowedFd]) -> Result<(), CallError> {
    let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (byte, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&numbers)]);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let sent = sendmsg::<()>(socket.as_raw_fd(), &byte, &rights, flags, None);
    sent.map(drop).map_err(CallError::of("pass descriptors on"))
}

/// Keeps this process's children from inheriting an [`inherited`] descriptor in turn.
pub fn close_on_exec(fd: impl AsFd) -> nix::Result<()> {
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop)
}

/// Points every descriptor but `kept` at `/dev/null`, so that no reader of a pipe waits for this
/// process. They are not closed, since values in this process may still own the numbers.
pub fn detach_all_except(kept: &[BorrowedFd]) {
    let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") else {
        return;
    };
    let listed = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    let mut numbers: Vec<RawFd> = listed
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    numbers.retain(|&number| kept.iter().all(|fd| fd.as_raw_fd() != number));
    for number in numbers {
        #[allow(unsafe_code)]
        // SAFETY: the call touches no memory, and every number that was open stays open.
        unsafe {
            nix::libc::dup2(nothing.as_raw_fd(), number)
        };
    }
}
