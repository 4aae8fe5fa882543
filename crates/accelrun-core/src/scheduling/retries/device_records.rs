//! What has happened on each device, as far as it speaks for or against that device.

use std::collections::{BTreeMap, BTreeSet};

use super::check::Ended;
use super::health_check::Clue;
use crate::scheduling::ending::Outcome;
use crate::scheduling::ids::TestId;

/// The checks of several tests prove as much together as one does alone.
const ENOUGH: Streak = Streak {
    passes: 6,
    failures: 5,
};

/// Attempts in a row that went as a bad device would make them.
#[derive(Debug, Clone, Copy, Default)]
struct Streak {
    passes: usize,
    failures: usize,
}

#[derive(Debug, Default)]
struct Record {
    passes: usize,
    /// The tests whose first failure was on it.
    failures: usize,
    /// Those of them that have no verdict yet.
    open: BTreeSet<TestId>,
    /// A test that had passed has failed on it, on its way ahead of another.
    has_late_failure: bool,
    /// Each test's first bad attempt on it.
    touched: BTreeMap<TestId, Ended>,
    streak: Streak,
}

#[derive(Debug)]
struct FirstFailure {
    ended: Ended,
    /// Those of its devices that it has never come without.
    suspects: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct DeviceRecords {
    /// By place in the pool.
    records: BTreeMap<usize, Record>,
    /// Until their tests have verdicts.
    first_failures: BTreeMap<TestId, FirstFailure>,
}

impl DeviceRecords {
    /// Call for every attempt that is judged.
    pub fn note(&mut self, test: TestId, ended: &Ended) {
        let is_first = ended.is_failure() && !self.first_failures.contains_key(&test);
        if is_first {
            let (ended, suspects) = (ended.clone(), ended.devices.to_vec());
            (self.first_failures).insert(test, FirstFailure { ended, suspects });
        } else if let Some(first) = self.first_failures.get_mut(&test)
            && ended.confirms(&first.ended)
        {
            first.suspects.retain(|it| ended.devices.contains(it));
        }
        for &place in ended.devices.iter() {
            let record = self.records.entry(place).or_default();
            record.passes += usize::from(ended.ending.outcome == Outcome::Passed);
            record.failures += usize::from(is_first);
            record.open.extend(is_first.then_some(test));
            if !ended.is_green() {
                record.touched.entry(test).or_insert_with(|| ended.clone());
            }
        }
    }

    pub fn note_late_failure(&mut self, devices: &[usize]) {
        for &place in devices {
            self.records.entry(place).or_default().has_late_failure = true;
        }
    }

    /// True if the device's checks have now shown enough together.
    pub fn note_clue(&mut self, clue: Clue) -> bool {
        match clue {
            Clue::Nothing | Clue::TooEarly => {}
            Clue::Contradicted(place) => *self.streak(place) = Streak::default(),
            Clue::PassedWithout(place) => self.streak(place).passes += 1,
            Clue::FailedWith(place) => {
                let streak = self.streak(place);
                streak.failures += 1;
                return streak.passes >= ENOUGH.passes && streak.failures >= ENOUGH.failures;
            }
        }
        false
    }

    /// Gives the tests that have had a bad attempt on a device which is now withdrawn.
    pub fn withdraw(&mut self, place: usize) -> BTreeMap<TestId, Ended> {
        let record = self.records.remove(&place).unwrap_or_default();
        for test in record.open {
            self.first_failures.remove(&test);
            self.records
                .values_mut()
                .for_each(|it| _ = it.open.remove(&test));
        }
        record.touched
    }

    /// Call once a test has its verdict.
    pub fn forget(&mut self, test: TestId) {
        if self.first_failures.remove(&test).is_some() {
            for record in self.records.values_mut() {
                record.open.remove(&test);
                record.touched.remove(&test);
            }
        }
    }

    /// Unless that was on a device which is now withdrawn.
    pub fn first_failure(&self, test: TestId) -> Option<Ended> {
        Some(self.first_failures.get(&test)?.ended.clone())
    }

    /// The devices that were in every attempt which failed as the test's first failure did.
    pub fn suspects(&self, test: TestId) -> &[usize] {
        (self.first_failures.get(&test)).map_or(&[], |it| &it.suspects)
    }

    /// The devices on which more tests have failed than passed.
    pub fn failing(&self) -> impl Iterator<Item = usize> {
        let failing = self
            .records
            .iter()
            .filter(|(_, it)| it.failures > it.passes);
        failing.map(|(&place, _)| place)
    }

    pub fn passes(&self, devices: &[usize]) -> usize {
        self.of(devices).map(|it| it.passes).min().unwrap_or(0)
    }

    /// Whether a second test has failed on one of them.
    pub fn has_repeat(&self, devices: &[usize]) -> bool {
        (self.of(devices)).any(|it| it.has_late_failure || it.failures > 1)
    }

    /// Whether at least two tests more have failed on one of them than on any other that has run
    /// some, or one that had passed has failed on it.
    pub fn stands_out(&self, devices: &[usize]) -> bool {
        let most = self.others(devices).map(|it| it.failures).max();
        let stands_out =
            |it: &Record| it.has_late_failure || most.is_some_and(|most| it.failures >= most + 2);
        self.of(devices).any(stands_out)
    }

    /// The tests that first failed on one of them, and have no verdict yet.
    pub fn open_failures(&self, devices: &[usize]) -> impl Iterator<Item = &TestId> {
        self.of(devices).flat_map(|record| &record.open)
    }

    fn of(&self, devices: &[usize]) -> impl Iterator<Item = &Record> {
        devices.iter().filter_map(|place| self.records.get(place))
    }

    fn others(&self, devices: &[usize]) -> impl Iterator<Item = &Record> {
        let others = self
            .records
            .iter()
            .filter(|(place, _)| !devices.contains(place));
        others.map(|(_, record)| record)
    }

    fn streak(&mut self, place: usize) -> &mut Streak {
        &mut self.records.entry(place).or_default().streak
    }
}
