//! The folder in which compile caches are kept between runs: sharing it, and keeping it small.
//!
//! Each run holds a shared lock on it. Only a run that is alone there removes anything, since
//! another's compiler may be reading an entry, or hold a build's lock.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use accelrun_core::allocation::compilers::Cache;
use accelrun_core::model::env::Env;
use accelrun_core::model::size::Mib;
use accelrun_sys::Error;
use walkdir::{DirEntry, WalkDir};

const LIMIT_VARIABLE: &str = "ACCELRUN_CACHE_LIMIT";
const LIMIT: Mib = Mib(2048);
const LOCK: &str = "accelrun-cache.lock";
/// A folder is moved here before it is removed, so that a killed run leaves no half of an entry.
const EVICTED: &str = "accelrun-evicted";

pub fn limit(env: &Env) -> Result<Mib, Error> {
    let limit = env.non_empty(LIMIT_VARIABLE).map_or(Ok(LIMIT), str::parse);
    limit.map_err(|error| Error::usage(format!("{LIMIT_VARIABLE}: {error}")))
}

pub struct KeptCaches {
    root: PathBuf,
    limit: Mib,
    lock: File,
}

impl KeptCaches {
    pub fn open(root: &Path, limit: Mib) -> Result<Self, Error> {
        let lock = fs::create_dir_all(root)
            .and_then(|()| {
                (File::options().read(true).append(true).create(true)).open(root.join(LOCK))
            })
            .map_err(|error| {
                Error::usage(format!("cannot keep compile caches in {root:?}: {error}"))
                    .with_inline_hint("give --accel-cache-dir a folder that you can write to")
            })?;
        let root = root.to_owned();
        let kept = Self { root, limit, lock };
        // A run that was killed could not remove its build locks at its end.
        if kept.is_alone() {
            kept.remove_build_locks();
        }
        let _ = kept.lock.lock_shared();
        Ok(kept)
    }

    pub fn close(self) {
        // Of two runs that end at once, one is then sure to find itself alone.
        let _ = self.lock.unlock();
        if self.is_alone() {
            self.remove_build_locks();
            self.trim();
        }
    }

    /// Tries to lock the folder exclusively, which makes later runs wait. On a file system without
    /// locks, every run finds itself alone.
    fn is_alone(&self) -> bool {
        !matches!(self.lock.try_lock(), Err(TryLockError::WouldBlock))
    }

    fn remove_build_locks(&self) {
        for cache in Cache::ALL {
            let folder = self.root.join(cache.folder());
            for found in walk(&folder).into_iter().flatten() {
                if cache.is_lock(&names_below(&folder, &found)) {
                    let _ = fs::remove_file(found.path());
                }
            }
        }
    }

    /// Keeps the entries that were used last, as far as they fit the limit.
    fn trim(&self) {
        let evicted = self.root.join(EVICTED);
        let _ = fs::remove_dir_all(&evicted);
        let of_cache = |cache: Cache| entries(cache, &self.root.join(cache.folder()));
        let mut all: Vec<Entry> = Cache::ALL.into_iter().flat_map(of_cache).collect();
        all.sort_by_key(|entry| Reverse(entry.used));
        let mut room = self.limit.0.saturating_mul(1 << 20);
        for Entry { path, bytes, .. } in all {
            if let Some(rest) = room.checked_sub(bytes) {
                room = rest;
            } else if fs::remove_file(&path).is_err() && fs::rename(&path, &evicted).is_ok() {
                let _ = fs::remove_dir_all(&evicted);
            }
        }
    }
}

/// A cache entry: a file, or a folder that is of use only as a whole.
struct Entry {
    path: PathBuf,
    bytes: u64,
    used: Option<SystemTime>,
}

fn entries(cache: Cache, folder: &Path) -> Vec<Entry> {
    let mut all: Vec<Entry> = Vec::new();
    // The walk gives a folder's contents straight after the folder.
    for found in walk(folder).into_iter().flatten() {
        if !(all.last()).is_some_and(|entry| found.path().starts_with(&entry.path)) {
            if found.file_type().is_dir() && cache.is_divisible(&names_below(folder, &found)) {
                continue;
            }
            all.push(Entry {
                path: found.path().to_owned(),
                bytes: 0,
                used: None,
            });
        }
        // A folder's own times do not count, since this walk changes them.
        let facts = found.metadata().ok().filter(fs::Metadata::is_file);
        if let (Some(entry), Some(facts)) = (all.last_mut(), facts) {
            entry.bytes += facts.len();
            entry.used = (entry.used.max(facts.accessed().ok())).max(facts.modified().ok());
        }
    }
    all
}

/// No link is followed, since what it leads to is not accelrun's to remove.
fn walk(folder: &Path) -> WalkDir {
    WalkDir::new(folder).follow_root_links(false)
}

fn names_below<'a>(folder: &Path, found: &'a DirEntry) -> Vec<&'a str> {
    let names = found.path().strip_prefix(folder).into_iter().flatten();
    names.map(|it| it.to_str().unwrap_or_default()).collect()
}
