//! Reading the text files that users bring.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use accelrun_core::text::decode;

/// Refuses what is too large, and what is not a file, since a pipe might never end.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let facts = fs::metadata(path)?;
    if !facts.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    if facts.len() > max_bytes {
        let limit = format!("it is larger than the limit of {} MiB", max_bytes >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, limit));
    }
    let not_text = || io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 or UTF-16 text");
    decode(&fs::read(path)?).ok_or_else(not_text)
}
