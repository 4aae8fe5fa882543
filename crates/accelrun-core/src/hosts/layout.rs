//! Which hosts a worker spans, and which of its ranks each of them has.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::gang::Gang;

const LOOPBACK: &str = "127.0.0.1";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// The host's name, as the user wrote it.
    pub name: String,
    /// The address that the other hosts connect to.
    pub address: String,
}

/// The hosts of one worker. The default is a worker on this host alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The worker's hosts, of which the first runs pytest. The list is empty for a worker on one
    /// host.
    pub hosts: Vec<Host>,
    /// The index of the host that this process is on.
    pub own: usize,
}

impl Layout {
    pub fn address(&self, host: usize) -> &str {
        self.hosts.get(host).map_or(LOOPBACK, |it| &it.address)
    }

    pub fn names(&self) -> Vec<String> {
        self.hosts.iter().map(|it| it.name.clone()).collect()
    }

    pub fn own_ranks(&self, gang: Gang) -> Range<usize> {
        self.own * gang.ranks_per_host()..(self.own + 1) * gang.ranks_per_host()
    }

    pub fn rank_names(&self, gang: Gang) -> RankNames {
        RankNames {
            ranks_per_host: gang.ranks_per_host(),
            hosts: self.names(),
        }
    }
}

/// What to call a gang's ranks in a message.
#[derive(Debug, Clone, Default)]
pub struct RankNames {
    ranks_per_host: usize,
    hosts: Vec<String>,
}

impl RankNames {
    /// The words after "rank": `3`, or `3 on node-b` in a gang over several hosts.
    pub fn of(&self, rank: usize) -> String {
        match self.hosts.get(self.host_of(rank)) {
            Some(host) => format!("{rank} on {host}"),
            None => rank.to_string(),
        }
    }

    /// The index of a rank's host.
    pub fn host_of(&self, rank: usize) -> usize {
        rank.checked_div(self.ranks_per_host).unwrap_or(0)
    }
}
