//! Reading sysfs, procfs and `/dev`, where a missing file is an answer and not an error.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

use crate::parse;

/// The most that is read of a file. A sysfs attribute is a page at most; the margin is for procfs.
const ATTRIBUTE_LIMIT: u64 = 64 * 1024;

/// Reads the start of a file, trimmed. This does not block on a pipe that has no writer.
pub fn read(path: &Path) -> io::Result<String> {
    let mut options = File::options();
    let file = options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    let mut bytes = Vec::with_capacity(4096);
    file.open(path)?
        .take(ATTRIBUTE_LIMIT)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub fn text(path: &Path) -> Option<String> {
    read(path).ok().filter(|text| !text.is_empty())
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(path: &Path) -> Option<u64> {
    parse::integer(&text(path)?)
}

/// The last part of a symbolic link's target, which is how sysfs names drivers and groups.
pub fn link_name(path: &Path) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

/// The entries of a folder, sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort_unstable();
    names
}

/// The numbers `n` of a folder's entries `<prefix><n>`, in ascending order.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<u32> {
    numbers_after(prefix, &names(folder))
}

pub fn numbers_after(prefix: &str, names: &[String]) -> Vec<u32> {
    let mut numbers: Vec<u32> = names
        .iter()
        .filter_map(|name| parse::digits(name.strip_prefix(prefix)?))
        .collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// Opens a device node as a runtime would, since a device cgroup denies access only at that point.
/// Never use this on a node that admits only one process.
pub fn try_open(node: &Path) -> io::Result<()> {
    File::options().read(true).write(true).open(node).map(drop)
}
