//! The machine as a vendor's module sees it: an environment, a root folder, and what is kept open.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_sys::duration;

use crate::error::{Error, quote};
use crate::nvml_process::{LIBRARY, NvmlProcess};
use crate::{files, parse};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Machine {
    env: Env,
    root: Option<PathBuf>,
    tool_timeout: Duration,
    nvml: Option<NvmlProcess>,
    /// The tools that hung or printed too much, with the error that later calls get without a run.
    pub failed_tools: Mutex<BTreeMap<PathBuf, Error>>,
}

impl Machine {
    pub fn new(env: Env) -> Result<Self, Error> {
        let timeout = env.non_empty("ACCELRUN_TOOL_TIMEOUT");
        let tool_timeout = timeout.map_or(Ok(DEFAULT_TIMEOUT), tool_timeout)?;
        let root = env.non_empty("ACCELRUN_ROOT").map(root).transpose()?;
        // Under `ACCELRUN_ROOT`, the system's library would describe the real machine.
        let library = match &root {
            Some(root) => Some(root.join("usr/lib").join(LIBRARY)).filter(|file| file.exists()),
            None => Some(LIBRARY.into()),
        };
        Ok(Self {
            root,
            tool_timeout,
            nvml: library.map(|library| NvmlProcess::new(library, tool_timeout)),
            failed_tools: Mutex::default(),
            env,
        })
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    /// Resolves a system path, given without its leading slash, under `ACCELRUN_ROOT` if that is
    /// set.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        root.join(relative)
    }

    /// The host's total memory. A container's limit is ignored, since the ledger is host-wide.
    pub fn memory_mib(&self) -> Option<u64> {
        let text = files::text(&self.path("proc/meminfo"))?;
        let total = text
            .lines()
            .find_map(|line| line.strip_prefix("MemTotal:"))?;
        Some(parse::integer(total.split_whitespace().next()?)? >> 10)
    }

    pub fn is_rooted(&self) -> bool {
        self.root.is_some()
    }

    pub fn tool_timeout(&self) -> Duration {
        self.tool_timeout
    }

    /// NVML's helper process. `None` under an `ACCELRUN_ROOT` that lacks the library.
    pub fn nvml(&self) -> Option<&NvmlProcess> {
        self.nvml.as_ref()
    }
}

impl fmt::Debug for Machine {
    // The environment is left out: it may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine")
            .field("root", &self.root)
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
