//! A run's workers, and each attempt's position among them: all that a replay recreates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::allocation::frameworks::THREAD_VARIABLES;
use crate::model::env::Env;
use crate::model::gang::Gang;
use crate::schema::is_default;

pub const HASH_SEED: &str = "PYTHONHASHSEED";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub devices: Vec<String>,
    /// Whether the worker had all its `devices` in view, and counts on the first only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotated: bool,
    pub start: f64,
    pub ready: Option<f64>,
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The ids of the tests that the worker ran, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Vec<String>,
}

/// What a worker was started with, beside its devices.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// Whether the worker had shares of its devices.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: bool,
    /// The memory that the worker's tests declared, at which the frameworks were capped.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub variant: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub gang: Option<Gang>,
    /// The names of the worker's hosts, if it had several.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub forked: bool,
    /// The hash seed and the thread counts, by the names of their variables.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, u32>,
}

impl Conditions {
    /// The names of the only variables that are written to a report, or taken from one.
    pub fn variable_names() -> impl Iterator<Item = &'static str> {
        THREAD_VARIABLES.into_iter().chain([HASH_SEED])
    }

    pub fn ranks(&self) -> usize {
        self.gang.map_or(1, |gang| gang.ranks)
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len().max(1)
    }

    pub fn variables_of(env: &Env) -> BTreeMap<String, u32> {
        let variable = |name: &str| Some((name.to_owned(), env.get(name)?.trim().parse().ok()?));
        Self::variable_names().filter_map(variable).collect()
    }
}

/// Where an attempt ran.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The worker's index in the run's `workers`.
    pub worker: usize,
    /// The attempt's index in that worker's `tests`.
    pub step: usize,
    /// In a gang: the rank whose result counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: usize,
    /// For a failure: the tests that ran at the same time, the longest overlap first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub neighbours: Vec<Neighbour>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    pub id: String,
    pub worker: usize,
    /// How many seconds before the failed attempt the neighbour began. It is negative if it began
    /// later.
    pub lead: f64,
}
