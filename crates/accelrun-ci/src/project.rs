//! The project that a command is about: its settings, and the folder that holds them and the lock.

use std::path::PathBuf;

use accelrun_core::settings::Settings;
use accelrun_sys::{Error, settings_file};

use crate::lock::{self, Lock};

pub struct Project {
    pub settings: Settings,
    pub root: PathBuf,
    has_settings: bool,
}

impl Project {
    pub fn find() -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(Error::io("find the current folder"))?;
        let found = settings_file::find(
            std::slice::from_ref(&here),
            &accelrun_devices::all_mask_variables(),
        )?;
        Ok(Self {
            settings: found.settings,
            has_settings: found.root.is_some(),
            root: found.root.unwrap_or(here),
        })
    }

    /// Fails if no settings file was found, for the commands that need one.
    pub fn require_settings(self) -> Result<Self, Error> {
        if !self.has_settings {
            return Err(Error::usage(format!(
                "there is no accelrun.toml, and no pyproject.toml with [tool.accelrun], in {:?} or above it",
                self.root
            )));
        }
        Ok(self)
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.join(lock::FILE)
    }

    pub fn read_lock(&self) -> Result<Option<Lock>, Error> {
        let path = self.lock_path();
        path.exists().then(|| Lock::load(&path)).transpose()
    }
}
