//! Which failures may be their devices' fault, and what the checks of all of them add up to.
//!
//! A hardware error is checked at once. Any other failure is checked before it stands, if another
//! test has failed on its device too, or if it has also passed. The first failure on a device
//! waits a little for that. A test that has declared its needs does not run again for the sake of
//! those that have not: it waits for what their checks find.

use std::collections::{BTreeMap, BTreeSet};

use super::check::{Ended, Retry};
use super::health_check::{Clue, HealthCheck};
use crate::scheduling::ending::Outcome;
use crate::scheduling::ids::TestId;
use crate::scheduling::shapes::Shapes;
use crate::scheduling::verdict::{Evidence, Resolution};

/// A failure stops waiting for a second one once its device has passed this many tests.
const PASSES_THAT_CLEAR: usize = 10;
/// After this many failures in a row that came again on other devices, only a sign is followed up.
const VAIN_CHECKS: usize = 10;
/// The checks of several tests prove as much together as one does alone.
const ENOUGH: Streak = Streak {
    passes: 6,
    failures: 5,
};

/// What a test's ladder has made of its attempts. Without it, the ladder has yet to see the failure.
pub type Pending = Option<(Ended, Resolution)>;

pub enum Action {
    Retry(Retry),
    /// Nothing for now.
    Wait,
    /// The device is not at fault. The test's first failure is given back with what was held.
    Resume(Ended, Pending),
    /// With the test's attempt on another device.
    Withdraw(Vec<usize>, Evidence, Ended),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// For a second failure, or for its devices to have passed this many tests.
    Watching(usize),
    Checking,
    /// Its own check has shown nothing, but another test's may.
    Checked,
}

#[derive(Debug)]
pub struct Case {
    pub check: HealthCheck,
    pub held: Pending,
    is_declared: bool,
    /// The busy devices that it has tried to do without.
    avoided: BTreeSet<usize>,
    stage: Stage,
}

impl Case {
    /// Whether an attempt of it is queued or running.
    pub fn is_checking(&self) -> bool {
        self.stage == Stage::Checking
    }

    fn concerns(&self, devices: &[usize]) -> bool {
        devices
            .iter()
            .any(|it| self.check.first.devices.contains(it))
    }

    fn resume(self) -> Action {
        let has_passed = self.check.cure.is_some();
        let held = self.held.map(|(ended, resolution)| match has_passed {
            true => (ended, Resolution::Flaky),
            false => (ended, resolution),
        });
        Action::Resume(self.check.first, held)
    }
}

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
    first_failures: usize,
    /// Those of them that have declared their needs.
    declared_failures: usize,
    /// A test that had passed has failed on it, on its way ahead of another.
    has_late_failure: bool,
    /// Each test's first bad attempt on it.
    touched: BTreeMap<TestId, Ended>,
    streak: Streak,
}

#[derive(Debug, Default)]
pub struct Suspicions {
    /// By place in the pool.
    records: BTreeMap<usize, Record>,
    /// Until their tests have verdicts.
    first_failures: BTreeMap<TestId, Ended>,
    cases: BTreeMap<TestId, Case>,
    /// The tests whose cases have no attempt to come.
    waiting: BTreeSet<TestId>,
    /// The tests whose cases began with a hardware error on a single device.
    signed: BTreeSet<TestId>,
    /// Tests whose hardware error was found to be their own.
    cleared: BTreeSet<TestId>,
    vain_checks: usize,
    /// The devices that programs outside accelrun were last seen to keep from a check.
    busy: Vec<usize>,
}

impl Suspicions {
    pub fn has(&self, test: TestId) -> bool {
        self.cases.contains_key(&test)
    }

    /// The devices on which a hardware error has come, until that is checked.
    pub fn doubted(&self) -> impl Iterator<Item = usize> {
        (self.signed.iter()).flat_map(|test| self.cases[test].check.accused())
    }

    /// Call for every attempt that is judged.
    pub fn note(&mut self, test: TestId, ended: &Ended, is_declared: bool) {
        let is_first = ended.is_failure() && !self.first_failures.contains_key(&test);
        if is_first {
            self.first_failures.insert(test, ended.clone());
        }
        for &place in ended.devices.iter() {
            let record = self.records.entry(place).or_default();
            record.passes += usize::from(ended.ending.outcome == Outcome::Passed);
            record.first_failures += usize::from(is_first);
            record.declared_failures += usize::from(is_first && is_declared);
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

    /// For a check that programs outside accelrun keep from the `busy` devices: another way, if it has one.
    pub fn go_around(
        &mut self,
        test: TestId,
        busy: &[usize],
        shapes: &mut Shapes,
    ) -> Option<Retry> {
        let case = self.cases.get_mut(&test)?;
        self.busy = busy.to_vec();
        let is_new = busy.iter().any(|place| !case.avoided.contains(place));
        case.avoided.extend(busy);
        case.check
            .retry(&BTreeSet::new(), busy, shapes)
            .filter(|_| is_new)
    }

    /// Takes an attempt that belongs to a check, or that begins one. Others are for the ladder.
    pub fn intercept(
        &mut self,
        test: TestId,
        ended: &Ended,
        may_narrow: bool,
        shapes: &mut Shapes,
    ) -> Option<Action> {
        if let Some(case) = self.cases.get_mut(&test) {
            let clue = case.check.see(ended.clone());
            return Some(self.weigh(test, clue, shapes));
        }
        let is_hardware = ended.ending.signs.hardware && !ended.is_green();
        (is_hardware && !self.cleared.contains(&test)).then(|| {
            self.open(
                test,
                HealthCheck::new(ended.clone(), may_narrow),
                None,
                !may_narrow,
            );
            self.advance(test, shapes)
        })
    }

    /// Takes a test's verdict. `None` lets it stand. With `may_wait`, a lone failure does.
    pub fn review(
        &mut self,
        test: TestId,
        verdict: &(Ended, Resolution),
        (may_wait, is_declared): (bool, bool),
        shapes: &mut Shapes,
    ) -> Option<Action> {
        let (ended, resolution) = verdict;
        let first = self.first_failures.get(&test)?.clone();
        let is_unexplained = matches!(resolution, Resolution::Direct | Resolution::Flaky);
        let signs = first.ending.signs;
        let has_other_cause = first.may_lack_memory() || signs.names_devices || signs.hardware;
        if !ended.is_failure() || !is_unexplained || has_other_cause || self.is_in_vain() {
            return None;
        }
        let (check, passes) = (HealthCheck::new(first.clone(), false), self.passes(&first));
        check.retry(&BTreeSet::new(), &[], shapes)?;
        self.open(test, check, Some(verdict.clone()), is_declared);
        Some(
            match may_wait && *resolution == Resolution::Direct && !self.is_repeated(test) {
                true => self.park(test, Stage::Watching(passes + PASSES_THAT_CLEAR)),
                false => self.advance(test, shapes),
            },
        )
    }

    /// Moves the cases on that were waiting. `is_awaited` says whether further tests may yet have
    /// their first attempts on some devices.
    pub fn wake(
        &mut self,
        is_over: bool,
        is_awaited: impl Fn(&[usize]) -> bool,
        shapes: &mut Shapes,
    ) -> Vec<(TestId, Action)> {
        let mut actions = Vec::new();
        for test in self.waiting.clone() {
            let (stage, first) = (self.cases[&test].stage, &self.cases[&test].check.first);
            let is_promising = |case: &Case| {
                case.is_checking() && case.check.cure.is_some() && case.concerns(&first.devices)
            };
            let action = match stage {
                Stage::Watching(_) if self.is_repeated(test) => self.advance(test, shapes),
                Stage::Watching(most)
                    if self.passes(first) < most && is_awaited(&first.devices) =>
                {
                    continue;
                }
                Stage::Watching(_) if !is_over && self.has_other_open_failure(first) => continue,
                _ if self.cases.values().any(is_promising) => continue,
                _ => self.resume(test),
            };
            actions.push((test, action));
        }
        actions
    }

    /// Ends a test's case, and gives what it held.
    pub fn resume(&mut self, test: TestId) -> Action {
        let case = self.close(test);
        let is_signed = case.as_ref().is_some_and(|it| it.check.is_signed());
        self.cleared.extend(is_signed.then_some(test));
        case.map_or(Action::Wait, Case::resume)
    }

    pub fn close(&mut self, test: TestId) -> Option<Case> {
        self.signed.remove(&test);
        self.waiting.remove(&test);
        self.cases.remove(&test)
    }

    /// Gives the tests that have had a bad attempt on a device which is now withdrawn.
    pub fn withdraw(&mut self, place: usize) -> BTreeMap<TestId, Ended> {
        self.vain_checks = 0;
        self.first_failures
            .retain(|_, first| !first.devices.contains(&place));
        self.records.remove(&place).unwrap_or_default().touched
    }

    /// Unless that was on a device which is now withdrawn.
    pub fn first_failure(&self, test: TestId) -> Option<Ended> {
        self.first_failures.get(&test).cloned()
    }

    /// Call once a test has its verdict.
    pub fn forget(&mut self, test: TestId) {
        if self.first_failures.remove(&test).is_some() {
            self.records
                .values_mut()
                .for_each(|it| drop(it.touched.remove(&test)));
        }
    }

    fn open(&mut self, test: TestId, check: HealthCheck, held: Pending, is_declared: bool) {
        if check.is_signed() && check.first.devices.len() == 1 {
            self.signed.insert(test);
        }
        let stage = Stage::Checking;
        self.cases.insert(
            test,
            Case {
                check,
                held,
                is_declared,
                avoided: BTreeSet::new(),
                stage,
            },
        );
    }

    fn park(&mut self, test: TestId, stage: Stage) -> Action {
        self.set_stage(test, stage);
        Action::Wait
    }

    fn set_stage(&mut self, test: TestId, stage: Stage) {
        self.cases.entry(test).and_modify(|case| case.stage = stage);
        match stage {
            Stage::Checking => self.waiting.remove(&test),
            _ => self.waiting.insert(test),
        };
    }

    fn weigh(&mut self, test: TestId, clue: Clue, shapes: &mut Shapes) -> Action {
        let check = &self.cases[&test].check;
        let mut is_proven = check.is_proven();
        match clue {
            _ if check.is_signed() => {}
            Clue::Nothing => self.vain_checks += 1,
            Clue::Contradicted(place) => {
                self.records.entry(place).or_default().streak = Streak::default()
            }
            Clue::PassedWithout(place) => {
                self.vain_checks = 0;
                self.records.entry(place).or_default().streak.passes += 1;
            }
            Clue::FailedWith(place) => {
                let streak = &mut self.records.entry(place).or_default().streak;
                streak.failures += 1;
                is_proven |= streak.passes >= ENOUGH.passes && streak.failures >= ENOUGH.failures;
            }
        }
        let evidence = match check.is_signed() {
            true => Evidence::HardwareError(check.first.attempt),
            false => Evidence::Failures(check.first.attempt),
        };
        match check.cure.clone().filter(|_| is_proven) {
            Some(cure) => Action::Withdraw(check.accused().collect(), evidence, cure),
            None => self.advance(test, shapes),
        }
    }

    fn advance(&mut self, test: TestId, shapes: &mut Shapes) -> Action {
        let check = &self.cases[&test].check;
        let is_failing = |(&place, record): (&usize, &Record)| {
            (record.first_failures > record.passes).then_some(place)
        };
        let failing = self.records.iter().filter_map(is_failing);
        let doubted = failing.chain(self.doubted()).collect();
        match check.retry(&doubted, &self.busy, shapes) {
            Some(retry) => {
                self.set_stage(test, Stage::Checking);
                Action::Retry(retry)
            }
            None if check.is_signed() => self.resume(test),
            None => self.park(test, Stage::Checked),
        }
    }

    /// Whether a check with nothing to speak for it is no longer worth making.
    pub fn is_in_vain(&self) -> bool {
        self.vain_checks >= VAIN_CHECKS
    }

    /// The tests whose checks are being made, and have shown nothing yet.
    pub fn speculative(&self, wanted: impl Fn(&Ended) -> bool) -> Vec<TestId> {
        let is_speculative =
            |it: &HealthCheck| !it.is_signed() && it.cure.is_none() && wanted(&it.first);
        let cases = self
            .cases
            .iter()
            .filter(|(_, it)| is_speculative(&it.check));
        cases.map(|(&test, _)| test).collect()
    }

    fn records_of(&self, ended: &Ended) -> impl Iterator<Item = &Record> {
        (ended.devices.iter()).filter_map(|place| self.records.get(place))
    }

    fn passes(&self, ended: &Ended) -> usize {
        self.records_of(ended)
            .map(|it| it.passes)
            .min()
            .unwrap_or(0)
    }

    fn is_repeated(&self, test: TestId) -> bool {
        let case = &self.cases[&test];
        self.records_of(&case.check.first)
            .any(|it| match case.is_declared {
                _ if it.has_late_failure => true,
                true => it.declared_failures > 1,
                false => it.first_failures > 1,
            })
    }

    fn has_other_open_failure(&self, first: &Ended) -> bool {
        let shares_device =
            |other: &Ended| other.devices.iter().any(|it| first.devices.contains(it));
        (self.first_failures.iter())
            .any(|(test, other)| !self.waiting.contains(test) && shares_device(other))
    }
}
