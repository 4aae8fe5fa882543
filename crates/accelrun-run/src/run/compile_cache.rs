//! One JAX compile cache for the workers of a run, except gangs. Other frameworks keep their own.

use std::fs;
use std::path::{Path, PathBuf};

use accelrun_core::model::env::{Env, EnvChange};
use accelrun_core::model::size::Mib;
use accelrun_sys::Error;

const FOLDER_VARIABLE: &str = "JAX_COMPILATION_CACHE_DIR";
/// By default JAX keeps only what took a second to compile, and a suite's time is in the rest.
const THRESHOLD_VARIABLE: &str = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS";
const LIMIT_VARIABLE: &str = "ACCELRUN_CACHE_LIMIT";
const LIMIT: Mib = Mib(2048);

pub struct CompileCache {
    folder: PathBuf,
    limit: Mib,
}

impl CompileCache {
    /// `None` where the user has a cache of their own.
    pub fn new(folder: Option<&Path>, env: &Env) -> Result<Option<Self>, Error> {
        let limit = env.non_empty(LIMIT_VARIABLE).map_or(Ok(LIMIT), str::parse);
        let limit = limit.map_err(|error| Error::usage(format!("{LIMIT_VARIABLE}: {error}")))?;
        let folder = folder.filter(|_| env.get(FOLDER_VARIABLE).is_none());
        Ok(folder.map(|folder| Self {
            folder: folder.into(),
            limit,
        }))
    }

    pub fn variables(&self, env: &Env) -> EnvChange {
        let mut change = EnvChange::default();
        change.set(FOLDER_VARIABLE, self.folder.to_string_lossy());
        if env.get(THRESHOLD_VARIABLE).is_none() {
            change.set(THRESHOLD_VARIABLE, "0");
        }
        change
    }

    /// Removes the entries that were used longest ago, until the rest fit the limit.
    pub fn trim(&self) {
        let (mut files, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        // XLA keeps its autotuning results in a folder below JAX's own entries.
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(facts) if facts.is_dir() => folders.push(entry.path()),
                    Ok(facts) if facts.is_file() => {
                        let used = facts.accessed().ok().max(facts.modified().ok());
                        files.push((used, facts.len(), entry.path()));
                    }
                    _ => {}
                }
            }
        }
        files.sort_unstable_by(|a, b| b.cmp(a));
        let mut kept = 0;
        for (_, bytes, path) in files {
            kept += bytes;
            if kept > self.limit.0 << 20 {
                let _ = fs::remove_file(path);
            }
        }
    }
}
