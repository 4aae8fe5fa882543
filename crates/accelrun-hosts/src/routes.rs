//! How the processes of a test on the first host reach its other hosts.

use std::path::{Path, PathBuf};

use accelrun_core::hosts::{Layout, ROUTES_VARIABLE};
use accelrun_core::model::env::{Env, EnvChange};
use serde::{Deserialize, Serialize};

use crate::part::{Part, layout};
use crate::process::Destination;
use crate::protocol::Grant;

/// The routes to a test's hosts. The default is for a test on one host.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Routes {
    pub layout: Layout,
    /// The stem of the sockets that [`Part::serve`] has made.
    stem: PathBuf,
    /// The grant of each host but the first.
    grants: Vec<Grant>,
}

impl Routes {
    pub fn new(parts: &[Part], stem: &Path) -> Self {
        let grants = parts
            .iter()
            .map(|it| it.grant().cloned().unwrap_or_default());
        Self {
            layout: layout(parts),
            stem: stem.to_owned(),
            grants: grants.collect(),
        }
    }

    /// Reads the routes that [`Self::to_env`] has passed on.
    pub fn from_env(env: &Env) -> Self {
        let routes = env.get(ROUTES_VARIABLE).map(serde_json::from_str);
        routes.and_then(Result::ok).unwrap_or_default()
    }

    pub fn to_env(&self) -> EnvChange {
        let mut env = EnvChange::default();
        env.set(
            ROUTES_VARIABLE,
            serde_json::to_string(self).unwrap_or_default(),
        );
        env
    }

    pub fn host_count(&self) -> usize {
        self.grants.len() + 1
    }

    /// The destination of a process that sees the whole lease on the host with this index.
    pub fn to_host(&self, host: usize) -> Destination {
        match host {
            0 => Destination::default(),
            _ => Destination::on_host(&self.stem, host),
        }
    }

    /// The destination of a process that sees only this many `devices` of that host's lease.
    pub fn to_role(&self, host: usize, devices: usize) -> Destination {
        let grant = host.checked_sub(1).and_then(|it| self.grants.get(it));
        let mask = grant.and_then(|it| it.role_masks.iter().take(devices).next_back());
        Destination {
            mask: mask.cloned().unwrap_or_default(),
            ..self.to_host(host)
        }
    }
}
