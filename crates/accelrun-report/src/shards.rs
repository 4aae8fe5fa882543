//! `--accel-shard`: the split of a list of tests, by the history that the user gave.

use std::path::PathBuf;

use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::Env;
use accelrun_core::scheduling::fixtures::FixtureKey;
use accelrun_core::scheduling::shard::{self, Fixture, Item, Part, Shard};
use accelrun_sys::Error;
use serde::Deserialize;

use crate::history_file::HistoryFile;

#[derive(Debug, Deserialize)]
pub struct Request {
    text: String,
    /// The history that the user named. The one in pytest's cache is never used, since it differs
    /// from host to host.
    pub history: Option<PathBuf>,
}

impl Request {
    pub fn shard(&self, env: &Env) -> Result<Shard, Error> {
        let refuse = |hint| Error::usage(format!("--accel-shard={:?}: {hint}", self.text));
        match self.text.as_str() {
            "auto" => shard::auto::from_env(env),
            text => text.parse(),
        }
        .map_err(refuse)
    }

    /// Returns the indices of this shard's tests. Each of `tests` is an id, its `--dist` group, and
    /// its indices into `fixtures`.
    pub fn take<'a>(
        &self,
        tests: impl Iterator<Item = (&'a str, Option<usize>, &'a [usize])>,
        fixtures: &[FixtureKey],
        vendor: Vendor,
        env: &Env,
    ) -> Result<(Vec<usize>, Part), Error> {
        let history = self
            .history
            .as_deref()
            .map(|path| HistoryFile::new(path, String::new()).durations(vendor));
        let history = history.unwrap_or_default();
        let items = tests.map(|(id, group, fixtures)| Item {
            id,
            group,
            seconds: history.tests.get(id).copied(),
            fixtures,
        });
        let items: Vec<Item> = items.collect();
        let fixtures = fixtures.iter().map(|key| Fixture {
            key,
            seconds: history.fixtures.get(&key.to_string()).copied(),
        });
        let fixtures: Vec<Fixture> = fixtures.collect();
        drop(history);
        Ok(shard::take(&items, &fixtures, self.shard(env)?))
    }
}
