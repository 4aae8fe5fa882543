//! Follows the files of a folder as they grow, and looks in them for a variant's evidence.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use accelrun_core::model::env::EnvChange;
use accelrun_core::variant::{Evidence, Scanner, Variant};
use accelrun_sys::Error;

pub struct LogFolder {
    folder: PathBuf,
    /// The offset up to which each file has been read, and its scanner.
    files: BTreeMap<PathBuf, (u64, Scanner)>,
}

impl LogFolder {
    /// Points the variant's library at `folder`, with a file for each host and process.
    pub fn new(folder: PathBuf, variant: &Variant, env: &mut EnvChange) -> Result<Self, Error> {
        fs::create_dir_all(&folder).map_err(Error::io("make a folder for logs"))?;
        if let Some(name) = variant.log_file() {
            env.set(name, folder.join("log.%h.%p").to_string_lossy());
        }
        Ok(Self {
            folder,
            files: BTreeMap::new(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Scans what is new, and passes it to `on_output` with its file's path.
    pub fn read(
        &mut self,
        variant: &Variant,
        evidence: &mut Evidence,
        mut on_output: impl FnMut(&Path, &[u8]),
    ) {
        let mut chunk = vec![0; 256 << 10];
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let (offset, scanner) = self.files.entry(path.clone()).or_default();
            let Ok(length) = entry.metadata().map(|metadata| metadata.len()) else {
                continue;
            };
            if length == *offset {
                continue;
            }
            if length < *offset {
                *offset = 0;
            }
            let Ok(file) = File::open(&path) else {
                continue;
            };
            while let (true, Ok(read @ 1..)) = (*offset < length, file.read_at(&mut chunk, *offset))
            {
                *offset += read as u64;
                scanner.feed(&chunk[..read], variant, evidence);
                on_output(&path, &chunk[..read]);
            }
        }
    }

    /// Scans any last lines that have no line break.
    pub fn finish(&mut self, variant: &Variant, evidence: &mut Evidence) {
        for (_, scanner) in self.files.values_mut() {
            scanner.finish(variant, evidence);
        }
    }
}
