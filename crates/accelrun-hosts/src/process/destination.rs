//! Where a proxy runs its command.

use std::path::{Path, PathBuf};

use accelrun_core::model::env::EnvChange;
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary a proxy. The process's command follows.
pub const PROXY_COMMAND: &str = "run-on-host";
/// The environment variable that holds a proxy's [`Destination`].
pub const DESTINATION_VARIABLE: &str = "ACCELRUN_DESTINATION";

/// Where a process runs. It gets the proxy's environment and current folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Destination {
    /// The path from [`socket`]. Without it the process runs on this host.
    pub socket: Option<PathBuf>,
    /// Applied last on another host, to give the process only some of the lease's devices.
    pub mask: EnvChange,
    /// A variable that names a file, of which the process gets a copy.
    pub file_variable: Option<String>,
}

impl Destination {
    pub fn on_host(stem: &Path, host: usize) -> Self {
        Self {
            socket: Some(socket(stem, host)),
            ..Self::default()
        }
    }

    /// The value of [`DESTINATION_VARIABLE`].
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Where proxies reach the host with this index, for the worker whose files have this `stem`.
pub fn socket(stem: &Path, host: usize) -> PathBuf {
    stem.with_extension(format!("host{host}"))
}
