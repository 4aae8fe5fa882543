//! Blocks of TCP ports that no other holder has and no program is using.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, SocketAddrV6};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrIn, SockaddrIn6, SockaddrLike, bind, setsockopt,
    socket, sockopt,
};

use crate::Error;
use crate::ledger::locks::Lock;

/// The first port. The range lies below the kernel's ephemeral ports, and below 29500, the default
/// of PyTorch and DeepSpeed.
const FIRST: u16 = 20000;
const BLOCKS: u16 = 1100;
const BLOCK_SIZE: u16 = 8;

/// Locks a free block through the descriptor `holder`. The search starts at a random block, which
/// keeps apart jobs that do not share a lock folder, and gives a closed port time to become usable
/// again.
pub fn take(holder: BorrowedFd, random: u64) -> Result<Vec<u16>, Error> {
    let start = (random % u64::from(BLOCKS)) as u16;
    for block in (start..BLOCKS).chain(0..start) {
        if take_block(holder, block)? {
            return Ok(ports_of(block).collect());
        }
    }
    Err(Error::NoPorts(FIRST, FIRST + BLOCKS * BLOCK_SIZE - 1))
}

/// Locks the block that [`take`] chose on another host. Returns false if it is not free here.
pub fn take_same(holder: BorrowedFd, ports: &[u16]) -> Result<bool, Error> {
    match (0..BLOCKS).find(|&block| ports_of(block).eq(ports.iter().copied())) {
        Some(block) => take_block(holder, block),
        None => Ok(false),
    }
}

fn ports_of(block: u16) -> Range<u16> {
    FIRST + block * BLOCK_SIZE..FIRST + (block + 1) * BLOCK_SIZE
}

fn take_block(holder: BorrowedFd, block: u16) -> Result<bool, Error> {
    let lock = Lock::Ports(block);
    let is_free = !lock.is_taken(holder).map_err(Error::system("lock ports"))?
        && !ports_of(block).any(is_in_use);
    if is_free {
        lock.take(holder).map_err(Error::system("lock ports"))?;
    }
    Ok(is_free)
}

/// Tests a port by binding it, without listening. One socket covers both families if the host has
/// IPv6.
fn is_in_use(port: u16) -> bool {
    let both = SockaddrIn6::from(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, port, 0, 0));
    let four = SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port));
    let tried = match try_bind(AddressFamily::Inet6, &both) {
        Err(errno) if errno != Errno::EADDRINUSE => try_bind(AddressFamily::Inet, &four),
        answer => answer,
    };
    tried == Err(Errno::EADDRINUSE)
}

fn try_bind(family: AddressFamily, address: &dyn SockaddrLike) -> nix::Result<()> {
    let socket = socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    if family == AddressFamily::Inet6 {
        setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
    }
    bind(socket.as_raw_fd(), address)
}
