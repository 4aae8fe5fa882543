//! What a run's shared fixtures took.

use std::collections::BTreeMap;

use accelrun_core::report::{Fixture, rounded};
use accelrun_core::scheduling::AttemptId;
use accelrun_core::scheduling::fixtures::{COSTLY_SECONDS, FixtureKey, FixturePhase, FixtureTime};

use super::results::Results;

#[derive(Default)]
struct Setups {
    seconds: f64,
    /// The attempt that made each, and whether the set-up failed.
    each: Vec<(AttemptId, bool)>,
}

#[derive(Default)]
pub struct FixtureLog(BTreeMap<FixtureKey, Setups>);

impl FixtureLog {
    /// `attempt` is the worker's latest.
    pub fn record(&mut self, key: FixtureKey, time: FixtureTime, attempt: AttemptId) {
        let setups = self.0.entry(key).or_default();
        setups.seconds += time.seconds;
        if time.phase != FixturePhase::Teardown {
            setups
                .each
                .push((attempt, time.phase == FixturePhase::FailedSetup));
        }
    }

    pub fn iter(&self, results: &Results) -> impl Iterator<Item = Fixture> {
        self.0.iter().map(|(key, Setups { seconds, each })| {
            let attempts = || {
                each.iter()
                    .map(|&(id, failed)| (results.attempt(id), failed))
            };
            let is_costly = seconds / each.len() as f64 >= COSTLY_SECONDS;
            let is_share = |worker| results.workers.get(worker).is_some_and(|it| it.is_share);
            let peaks = attempts().filter(|_| is_costly).map(|(it, _)| it.peak_mib);
            Fixture {
                id: key.to_string(),
                setups: each.len(),
                seconds: rounded(*seconds),
                peak_memory_mib: peaks.flatten().min(),
                whole: attempts().any(|(it, failed)| {
                    failed && it.details().lacked_device_memory && is_share(&it.worker)
                }),
            }
        })
    }
}
