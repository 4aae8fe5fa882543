//! Loads and saves the history file. A missing or damaged history never changes a verdict.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::history::{
    Durations, Entries, Entry, FixtureEntry, History, MAX_BYTES, Unusable,
};
use accelrun_core::text::printable;
use accelrun_sys::files::{read_text, replace};
use nix::fcntl::{Flock, FlockArg};

pub struct HistoryFile {
    path: PathBuf,
    kind: String,
    /// The first problem with the file. A run warns only once.
    pub warning: Option<String>,
    pub read_only: bool,
}

enum ReadError {
    /// The file is corrupt, so it is renamed and a new one is begun.
    Damaged(String),
    /// The file is unreadable or from a newer release, so it is left as it is.
    Unreadable(String),
}

impl HistoryFile {
    pub fn new(path: &Path, kind: String) -> Self {
        // A link is written through, not replaced.
        let path = fs::canonicalize(path)
            .or_else(|_| std::path::absolute(path))
            .unwrap_or(path.into());
        Self {
            path,
            kind,
            warning: None,
            read_only: false,
        }
    }

    fn read(&self) -> Result<History, ReadError> {
        match read_text(&self.path, MAX_BYTES) {
            Ok(text) if text.trim().is_empty() => Ok(History::default()),
            Ok(text) => History::parse(&text).map_err(|why| match why {
                Unusable::Damaged(_) => ReadError::Damaged(why.to_string()),
                Unusable::Newer(_) => ReadError::Unreadable(why.to_string()),
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(History::default()),
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(ReadError::Damaged(
                Unusable::Damaged(error.to_string()).to_string(),
            )),
            Err(error) => Err(ReadError::Unreadable(error.to_string())),
        }
    }

    pub fn load(&mut self) -> Entries {
        let (why, consequence) = match self.read() {
            Ok(history) => return history.into_entries(&self.kind),
            Err(ReadError::Damaged(why)) if !self.read_only => {
                (why, "it is set aside with the suffix .damaged")
            }
            Err(ReadError::Damaged(why) | ReadError::Unreadable(why)) => {
                (why, "it is left as it is")
            }
        };
        let why: String = printable(&why).chars().take(300).collect();
        self.warning = Some(format!(
            "history {:?} is not used: {why}; {consequence}",
            self.path
        ));
        Default::default()
    }

    /// The durations by which shards are split. Errors are ignored, since [`Self::load`] warns of
    /// them.
    pub fn durations(&self, vendor: Vendor) -> Durations {
        self.read().unwrap_or_default().into_durations(vendor)
    }

    pub fn save(
        &mut self,
        tests: impl Iterator<Item = (String, Entry)>,
        fixtures: impl Iterator<Item = (String, FixtureEntry)>,
    ) {
        if !self.read_only
            && let Err(error) = self.merge(tests, fixtures)
        {
            self.warning
                .get_or_insert(format!("cannot save history {:?}: {error}", self.path));
        }
    }

    /// Reads the file again under a lock and adds the entries, so that concurrent runs lose none.
    fn merge(
        &self,
        tests: impl Iterator<Item = (String, Entry)>,
        fixtures: impl Iterator<Item = (String, FixtureEntry)>,
    ) -> io::Result<()> {
        let folder = self.path.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::create_dir_all(folder)?;
        // Some network file systems refuse the lock. The file is still replaced atomically.
        let _lock = Flock::lock(File::open(folder)?, FlockArg::LockExclusive);
        let mut history = match self.read() {
            Ok(history) => history,
            Err(ReadError::Unreadable(_)) => return Ok(()),
            Err(ReadError::Damaged(_)) => {
                let mut aside = self.path.clone().into_os_string();
                aside.push(".damaged");
                fs::rename(&self.path, aside)?;
                History::default()
            }
        };
        let today = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs() / 86_400);
        history.record(&self.kind, tests, fixtures, today);
        replace(&self.path, |out| Ok(serde_json::to_writer(out, &history)?))
    }
}
