//! The project that a command is about: its settings, and the folder that holds them and the lock.

use std::path::PathBuf;

use accelrun_core::settings::pipeline::Timing;
use accelrun_core::settings::{MAX_BYTES, Settings};
use accelrun_sys::files::read_text;
use accelrun_sys::{Error, settings_file};

use crate::files;
use crate::lock::{self, Lock};

pub struct Project {
    pub settings: Settings,
    pub root: PathBuf,
    settings_file: Option<PathBuf>,
}

impl Project {
    pub fn find() -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(Error::io("find the current folder"))?;
        let found = settings_file::find(
            std::slice::from_ref(&here),
            &accelrun_devices::all_mask_variables(),
        )?;
        Ok(Self {
            settings_file: found.file(),
            settings: found.settings,
            root: found.root.unwrap_or(here),
        })
    }

    /// For the commands that have nothing to do without settings.
    pub fn require_settings(self) -> Result<Self, Error> {
        if self.settings_file.is_none() {
            return Err(Error::usage(format!(
                "there is no accelrun.toml, and no pyproject.toml with [tool.accelrun], in {:?} or above it",
                self.root
            )));
        }
        Ok(self)
    }

    pub(crate) fn read_timing(&self) -> Result<Timing, Error> {
        let Some(path) = &self.settings_file else {
            return Ok(Timing::default());
        };
        let text = read_text(path, MAX_BYTES).map_err(|error| files::unreadable(path, error))?;
        let timing = Timing::parse(&text, path.ends_with("pyproject.toml"));
        timing.map_err(|why| files::unreadable(path, why))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.join(lock::FILE)
    }

    pub fn read_lock(&self) -> Result<Option<Lock>, Error> {
        let path = self.lock_path();
        path.exists().then(|| Lock::load(&path)).transpose()
    }
}
