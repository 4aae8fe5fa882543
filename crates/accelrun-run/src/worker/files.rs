//! The names of a worker's files, in the run's private folder.

use std::path::{Path, PathBuf};

use accelrun_core::scheduling::WorkerId;

pub const SPOOL: &str = "spool";
/// The folder of a variant's logs.
pub const LOGS: &str = "logs";
/// The socket to which a gang's ranks connect.
pub const RANKS: &str = "ranks";

pub struct Files {
    stem: PathBuf,
}

impl Files {
    pub fn new(folder: &Path, worker: WorkerId) -> Self {
        let stem = folder.join(worker.0.to_string());
        Self { stem }
    }

    pub fn stem(&self) -> &Path {
        &self.stem
    }

    pub fn folder(&self) -> &Path {
        self.stem.parent().unwrap_or(&self.stem)
    }

    pub fn path(&self, kind: &str) -> PathBuf {
        self.stem.with_extension(kind)
    }

    /// The file of a rank's reports. The plugin's `spool.read` names it by the same rule.
    pub fn spool(&self, rank: usize) -> PathBuf {
        self.of_rank(rank, SPOOL)
    }

    /// Rank 0's files are the worker's own.
    pub fn of_rank(&self, rank: usize, kind: &str) -> PathBuf {
        match rank {
            0 => self.path(kind),
            _ => self.path(&format!("{rank}.{kind}")),
        }
    }
}
