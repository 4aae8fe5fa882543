//! The libraries in a wheel, and the commits that it records.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use zip::{CompressionMethod, ZipArchive};

use super::stream::Rewinding;

const MAX_DIRECTORY_MIB: u64 = 32;
const MAX_UNPACKED_GIB: u64 = 32;
/// The highest compression ratio that is accepted. Libraries shrink to about a third, and small
/// ones more, because of their padding.
const MAX_RATIO: u64 = 100;
const ALWAYS_ALLOWED: u64 = 64 << 20;
pub const MAX_VERSION_FILE: u64 = 64 << 10;

/// Where a member's bytes are, so that it can be read without the archive's directory.
#[derive(Debug, Clone)]
pub struct Member {
    pub name: String,
    pub size: u64,
    start: u64,
    packed: u64,
    deflated: bool,
}

/// A reader that counts bytes, to limit the size of the archive's directory, which `ZipArchive`
/// keeps in memory.
struct Metered<'a>(BufReader<File>, &'a Cell<u64>);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.get() > MAX_DIRECTORY_MIB << 20 {
            return Err(io::Error::other("over the limit"));
        }
        let length = self.0.read(buffer)?;
        self.1.set(self.1.get() + length as u64);
        Ok(length)
    }
}

impl Seek for Metered<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }
}

/// The members whose names are `wanted`.
pub fn members(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<Member>, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let length = file.metadata().map_err(|error| error.to_string())?.len();
    let used = Cell::new(0);
    let damaged = |error: zip::result::ZipError| match used.get() > MAX_DIRECTORY_MIB << 20 {
        true => format!(
            "it is truncated, or its list of files is larger than the limit of {MAX_DIRECTORY_MIB} MiB"
        ),
        false => format!("it is truncated, or not a wheel ({error})"),
    };
    let mut archive = ZipArchive::new(Metered(BufReader::new(file), &used)).map_err(damaged)?;
    let mut members = Vec::new();
    for index in 0..archive.len() {
        if !archive.name_for_index(index).is_some_and(&wanted) {
            continue;
        }
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        let deflated = entry.compression() == CompressionMethod::DEFLATE;
        if entry.encrypted() || !(deflated || entry.compression() == CompressionMethod::STORE) {
            return Err(format!(
                "{} is encrypted, or packed with another method than deflate",
                entry.name()
            ));
        }
        if entry.is_file() {
            members.push(Member {
                name: entry.name().to_owned(),
                size: entry.size(),
                start: entry.data_start(),
                packed: entry.compressed_size(),
                deflated,
            });
        }
    }
    let unpacked = members
        .iter()
        .map(|it| it.size)
        .fold(0, u64::saturating_add);
    if unpacked
        > length
            .saturating_mul(MAX_RATIO)
            .clamp(ALWAYS_ALLOWED, MAX_UNPACKED_GIB << 30)
    {
        return Err(format!(
            "its libraries unpack to {} MiB, beyond the limit of {MAX_RATIO} times its size or {MAX_UNPACKED_GIB} GiB",
            unpacked >> 20
        ));
    }
    Ok(members)
}

impl Member {
    pub fn open(&self, wheel: &Path) -> io::Result<impl Read + Seek> {
        let open = move || -> io::Result<Box<dyn Read>> {
            let mut file = File::open(wheel)?;
            file.seek(SeekFrom::Start(self.start))?;
            let packed = BufReader::with_capacity(1 << 16, file.take(self.packed));
            Ok(match self.deflated {
                true => Box::new(flate2::bufread::DeflateDecoder::new(packed).take(self.size)),
                false => Box::new(packed),
            })
        };
        Rewinding::new(open, self.size)
    }
}

/// The names and commit ids in the lines of a `version.py`, such as `git_version = '38b96d33'`.
pub fn commits(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        let name = name.split(':').next()?.trim();
        let value = value.split(['\'', '"']).nth(1)?;
        let is_id = (7..=64).contains(&value.len()) && value.chars().all(|c| c.is_ascii_hexdigit());
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let lower = name.to_ascii_lowercase();
        (is_id && is_word && (lower.contains("git") || lower.contains("commit")))
            .then_some((name, value))
    })
}
