//! What a run's shared fixtures took.

use std::collections::BTreeMap;

use accelrun_core::report::{Fixture, rounded};
use accelrun_core::scheduling::AttemptId;
use accelrun_core::scheduling::fixtures::{COSTLY_SECONDS, FixtureKey, FixturePhase, FixtureTime};

#[derive(Default)]
struct Setups {
    seconds: f64,
    /// For each set-up: the attempt that made it, and whether it failed.
    each: Vec<(AttemptId, bool)>,
}

#[derive(Default)]
pub struct FixtureLog(BTreeMap<FixtureKey, Setups>);

impl FixtureLog {
    /// `attempt` is the latest one of the worker that has the fixture.
    pub fn record(&mut self, key: FixtureKey, time: FixtureTime, attempt: AttemptId) {
        let setups = self.0.entry(key).or_default();
        setups.seconds += time.seconds;
        if time.phase != FixturePhase::Teardown {
            setups
                .each
                .push((attempt, time.phase == FixturePhase::FailedSetup));
        }
    }

    /// `memory` gives an attempt's peak, and whether it ran out of device memory in a share.
    pub fn iter(
        &self,
        memory: impl Fn(AttemptId) -> (Option<u64>, bool),
    ) -> impl Iterator<Item = Fixture> {
        self.0.iter().map(move |(key, Setups { seconds, each })| {
            let is_costly = seconds / each.len() as f64 >= COSTLY_SECONDS;
            let peaks = each.iter().filter_map(|&(id, _)| memory(id).0);
            Fixture {
                id: key.to_string(),
                setups: each.len(),
                seconds: rounded(*seconds),
                peak_memory_mib: peaks.min().filter(|_| is_costly),
                whole: each.iter().any(|&(id, failed)| failed && memory(id).1),
            }
        })
    }
}
