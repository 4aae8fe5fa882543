//! The machine as discovery sees it: an environment, a root folder, and perhaps a rig.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_sys::duration;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::error::{Error, quote};
use crate::rig::Rig;
use crate::vendors::nvidia::nvml;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Keep one for the life of the process: it holds NVML open, and remembers which tools hang.
pub struct Host {
    env: Env,
    root: Option<PathBuf>,
    rig: Option<Rig>,
    tool_timeout: Duration,
    nvml: OnceLock<Result<Nvml, NvmlError>>,
    /// Tools that hung or flooded, with the error that every later request gets at once.
    pub(crate) abandoned: Mutex<BTreeMap<PathBuf, Error>>,
}

impl Host {
    /// Reads `ACCELRUN_ROOT`, `ACCELRUN_RIG` and `ACCELRUN_TOOL_TIMEOUT` from `env`, where an
    /// empty value is an absent one. Every error is a usage error.
    pub fn new(env: Env) -> Result<Self, Error> {
        let timeout = env.non_empty("ACCELRUN_TOOL_TIMEOUT");
        Ok(Self {
            root: env.non_empty("ACCELRUN_ROOT").map(root).transpose()?,
            rig: env.non_empty("ACCELRUN_RIG").map(Rig::load).transpose()?,
            tool_timeout: timeout.map_or(Ok(DEFAULT_TIMEOUT), tool_timeout)?,
            nvml: OnceLock::new(),
            abandoned: Mutex::default(),
            env,
        })
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    /// A path of the machine, given without its leading slash.
    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        root.join(relative)
    }

    pub(crate) fn is_rooted(&self) -> bool {
        self.root.is_some()
    }

    pub(crate) fn rig(&self) -> Option<&Rig> {
        self.rig.as_ref()
    }

    pub(crate) fn tool_timeout(&self) -> Duration {
        self.tool_timeout
    }

    /// None under a root: a library would describe the real machine.
    pub(crate) fn nvml(&self) -> Option<&Result<Nvml, NvmlError>> {
        (!self.is_rooted()).then(|| self.nvml.get_or_init(nvml::start))
    }
}

impl fmt::Debug for Host {
    // The environment is left out: it may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host")
            .field("root", &self.root)
            .field("rig", &self.rig)
            .field("tool_timeout", &self.tool_timeout)
            .finish_non_exhaustive()
    }
}

fn root(value: &str) -> Result<PathBuf, Error> {
    std::path::absolute(value)
        .ok()
        .filter(|path| path.is_dir())
        .ok_or_else(|| {
            Error::usage(
                format!("ACCELRUN_ROOT={} is not a folder", quote(value)),
                "name a folder that holds sys, proc and dev, or unset it",
            )
        })
}

fn tool_timeout(value: &str) -> Result<Duration, Error> {
    duration::parse_deadline(value.trim()).map_err(|_| {
        Error::usage(
            format!("ACCELRUN_TOOL_TIMEOUT={} is not a deadline", quote(value)),
            "write a time above zero and up to a day, such as 10, 500ms or 2m",
        )
    })
}
