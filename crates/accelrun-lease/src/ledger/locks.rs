//! The part of the ledger that lives in the kernel: one-byte locks on the folder itself.
//!
//! The offset of each byte says who holds what. No damage to the folder's files can change that,
//! it means the same in every container, and it goes when the last holder of the descriptor does.
//! These are open file description locks, and read locks, the only kind that a folder takes.

use std::io;
use std::os::fd::BorrowedFd;

use accelrun_core::allocation::allocator::Claim;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

// The first offset of each kind of lock. The slot's or the port block's number is added to it.
const SLOTS: i64 = 0;
const WAITING: i64 = 1 << 16;
const PORTS: i64 = 2 << 16;
/// The bit that marks a claim. Below it come 16 bits of slot, 24 of device key and 22 of MiB, where
/// 0 MiB means the whole device.
const CLAIMS: i64 = 1 << 62;
const MIB_BITS: u32 = 22;
const DEVICE_BITS: u32 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Slot(u16),
    Waiting(u16),
    Ports(u16),
    Claim {
        slot: u16,
        device: DeviceKey,
        mib: Option<u64>,
    },
}

/// The hash of a device's id within a scope. Two devices with the same hash exclude each other,
/// which is safe, and rare.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceKey(i64);

impl DeviceKey {
    /// Hashes with FNV-1a, folded to 24 bits. This is part of the ledger's format.
    pub fn new(scope: &str, device: &str) -> Self {
        let bytes = scope.bytes().chain([0]).chain(device.bytes());
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325, step);
        Self(((hash ^ (hash >> DEVICE_BITS)) & ((1 << DEVICE_BITS) - 1)) as i64)
    }
}

impl Lock {
    pub fn claim(slot: u16, scope: &str, claim: &Claim) -> Self {
        let mib = claim.mib.filter(|&mib| mib < (1 << MIB_BITS) - 1);
        Self::Claim {
            slot,
            device: DeviceKey::new(scope, &claim.device),
            mib,
        }
    }

    fn offset(self) -> i64 {
        match self {
            Self::Slot(slot) => SLOTS + i64::from(slot),
            Self::Waiting(slot) => WAITING + i64::from(slot),
            Self::Ports(block) => PORTS + i64::from(block),
            Self::Claim { slot, device, mib } => {
                CLAIMS
                    | i64::from(slot) << (DEVICE_BITS + MIB_BITS)
                    | device.0 << MIB_BITS
                    | mib.unwrap_or(0) as i64
            }
        }
    }

    fn at(offset: i64) -> Option<Self> {
        Some(match offset {
            SLOTS..WAITING => Self::Slot(offset as u16),
            WAITING..PORTS => Self::Waiting(offset as u16),
            CLAIMS.. => Self::Claim {
                slot: (offset >> (DEVICE_BITS + MIB_BITS)) as u16,
                device: DeviceKey((offset >> MIB_BITS) & ((1 << DEVICE_BITS) - 1)),
                mib: Some(offset as u64 & ((1 << MIB_BITS) - 1)).filter(|&mib| mib > 0),
            },
            _ => return None,
        })
    }

    pub fn take(self, fd: BorrowedFd) -> io::Result<()> {
        set(fd, libc::F_RDLCK, self.offset(), 1)
    }

    pub fn drop_from(self, fd: BorrowedFd) -> io::Result<()> {
        set(fd, libc::F_UNLCK, self.offset(), 1)
    }

    /// Whether any descriptor other than `fd` holds this lock.
    pub fn is_taken(self, fd: BorrowedFd) -> io::Result<bool> {
        Ok(find(fd, self.offset(), self.offset() + 1)?.is_some())
    }
}

/// Drops a descriptor's locks for every process that shares it.
pub fn drop_all(fd: BorrowedFd) -> io::Result<()> {
    set(fd, libc::F_UNLCK, 0, 0)
}

/// Like [`drop_all`], but the slot stays taken.
pub fn drop_all_but_slot(fd: BorrowedFd) -> io::Result<()> {
    set(fd, libc::F_UNLCK, WAITING, 0)
}

/// Whether any request is queued. This is one system call, cheap enough to make between two tests.
pub fn anyone_waits(fd: BorrowedFd) -> io::Result<bool> {
    Ok(find(fd, WAITING, PORTS)?.is_some())
}

/// Lists every lock on the folder except those of ports. The kernel reports one arbitrary lock in a
/// range, so each answer splits the search in two.
pub fn all(fd: BorrowedFd) -> io::Result<Vec<Lock>> {
    let (mut locks, mut ranges) = (Vec::new(), vec![(SLOTS, PORTS), (CLAIMS, i64::MAX)]);
    while let Some((from, to)) = ranges.pop() {
        if let Some((start, end)) = find(fd, from, to)? {
            locks.extend(Lock::at(start));
            ranges.extend(
                [(from, start), (end, to)]
                    .into_iter()
                    .filter(|(from, to)| from < to),
            );
        }
    }
    Ok(locks)
}

pub(super) fn range(kind: libc::c_int, start: i64, length: i64) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    }
}

/// Explains `EINVAL`. The ranges here are all valid, so it means that the kernel lacks these locks.
fn explained(errno: Errno) -> io::Error {
    match errno {
        Errno::EINVAL | Errno::ENOSYS => accelrun_sys::Error::kernel_lacks(
            "open file description locks (F_OFD_SETLK), which came with Linux 3.15",
        ),
        errno => errno.into(),
    }
}

pub(super) fn set(fd: BorrowedFd, kind: libc::c_int, start: i64, length: i64) -> io::Result<()> {
    fcntl(fd, FcntlArg::F_OFD_SETLK(&range(kind, start, length))).map_err(explained)?;
    Ok(())
}

/// The start and the end of any one lock in a range.
pub(super) fn find(fd: BorrowedFd, from: i64, to: i64) -> io::Result<Option<(i64, i64)>> {
    let mut probe = range(libc::F_WRLCK, from, to - from);
    fcntl(fd, FcntlArg::F_OFD_GETLK(&mut probe)).map_err(explained)?;
    let end = if probe.l_len == 0 {
        to
    } else {
        probe.l_start.saturating_add(probe.l_len)
    };
    Ok(
        (libc::c_int::from(probe.l_type) != libc::F_UNLCK)
            .then_some((probe.l_start.max(from), end)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_lock_reads_back_from_its_offset() {
        let claim = |slot, mib| {
            Lock::claim(
                slot,
                "",
                &Claim {
                    device: "GPU-1".into(),
                    mib,
                },
            )
        };
        for lock in [
            Lock::Slot(0),
            Lock::Waiting(u16::MAX),
            claim(0, None),
            claim(u16::MAX, Some(81559)),
        ] {
            assert_eq!(Lock::at(lock.offset()), Some(lock));
        }
        assert_eq!(claim(1, Some(1 << 30)), claim(1, None));
    }

    /// Releases of accelrun that share a host must compute the same key.
    #[test]
    fn the_key_of_a_device_is_fixed() {
        assert_eq!(DeviceKey::new("", "GPU-1"), DeviceKey(14965046));
    }
}
