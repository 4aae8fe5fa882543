//! What the running test has written, from the files in which each of a worker's ranks keeps that.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::files::Files;
use super::own_ranks::OwnRanks;

pub const FOLDER: &str = "output";
/// The most to read from each file. A sanitizer's report has its cause at the top, and may be tens
/// of kilobytes long.
const MAX_BYTES: u64 = 128 << 10;

pub fn read(files: &Files, ranks: &OwnRanks) -> String {
    let of_rank = |rank| {
        let entries = fs::read_dir(files.of_rank(rank, FOLDER)).ok()?.flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
        paths.sort();
        let texts = paths.iter().filter_map(|path| end_of(path).ok());
        let text = Vec::from_iter(texts.filter(|text| !text.is_empty())).join("\n");
        (!text.is_empty()).then(|| ranks.heading(rank, ":\n") + &text)
    };
    Vec::from_iter(ranks.numbers.clone().filter_map(of_rank)).join("\n")
}

pub fn remove(files: &Files, ranks: &OwnRanks) {
    for rank in ranks.numbers.clone() {
        let _ = fs::remove_dir_all(files.of_rank(rank, FOLDER));
    }
}

fn end_of(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let left_out = file.metadata()?.len().saturating_sub(MAX_BYTES);
    file.seek(SeekFrom::Start(left_out))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(match left_out {
        0 => text.trim_end().to_owned(),
        _ => format!("[{left_out} bytes left out]\n{}", text.trim_end()),
    })
}
