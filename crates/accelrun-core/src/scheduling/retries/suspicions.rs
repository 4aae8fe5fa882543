//! Which failures may be their devices' fault, and what the checks of all of them add up to.
//!
//! A hardware error is checked at once. Any other failure stands only once it has come on another
//! device too, since a bad device may spoil just one operation. Where that check is dear or cannot
//! be made, the failure first waits a little for a second one on its device.

use std::collections::{BTreeMap, BTreeSet};

use super::check::{Ended, Retry};
use super::device_records::DeviceRecords;
use super::health_check::{Clue, HealthCheck};
use super::options::RetryOptions;
use crate::scheduling::ids::TestId;
use crate::scheduling::shapes::Shapes;
use crate::scheduling::verdict::{Evidence, Resolution};

/// A failure stops waiting for a second one once its device has passed this many tests.
const PASSES_THAT_CLEAR: usize = 10;
/// After this many failures in a row that came again on other devices, only a sign is followed up.
/// A device that has more failures than the others gets as many checks again.
const VAIN_CHECKS: usize = 10;
/// More failures than this do not wait, so that a suite which is broken shows it at once.
const MOST_WAITING: usize = 50;

/// What bears on the check of a test's failure.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    pub options: RetryOptions,
    /// The fewest devices that the test is known to need.
    pub least_devices: usize,
}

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
    /// The busy devices that it has tried to do without.
    avoided: BTreeSet<usize>,
    stage: Stage,
}

impl Case {
    /// Whether an attempt of it is queued or running.
    pub fn is_checking(&self) -> bool {
        self.stage == Stage::Checking
    }

    /// Whether it waits for a second failure, and its devices have not yet passed enough to be cleared.
    fn is_early(&self, records: &DeviceRecords) -> bool {
        let passes = records.passes(&self.check.first.devices);
        matches!(self.stage, Stage::Watching(most) if passes < most)
    }

    fn resume(self) -> Action {
        // A pass on fewer devices is no sign of chance.
        let width = self.check.first.devices.len();
        let has_passed = (self.check.cure).is_some_and(|it| it.devices.len() >= width);
        let held = self.held.map(|(ended, resolution)| match resolution {
            Resolution::Direct if has_passed => (ended, Resolution::Flaky),
            _ => (ended, resolution),
        });
        Action::Resume(self.check.first, held)
    }
}

#[derive(Debug, Default)]
pub struct Suspicions {
    pub records: DeviceRecords,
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
            let clue = case.check.see(ended.clone(), shapes.pool());
            return Some(self.weigh(test, clue, shapes));
        }
        let is_hardware = ended.ending.signs.hardware && !ended.is_green();
        (is_hardware && !self.cleared.contains(&test)).then(|| {
            self.open(test, HealthCheck::new(ended.clone(), may_narrow), None);
            self.advance(test, shapes)
        })
    }

    /// Takes the verdict of a test that has had a `first` failure. `None` lets it stand.
    pub fn review(
        &mut self,
        test: TestId,
        mut first: Ended,
        verdict: &(Ended, Resolution),
        given: Circumstances,
        shapes: &mut Shapes,
    ) -> Option<Action> {
        let ((ended, resolution), options) = (verdict, given.options);
        let mut suspects = self.records.suspects(test).to_vec();
        // An error that a test gets for too few devices may be followed by a bad device's.
        if ended.is_failure() && !ended.repeats(&first) {
            (first, suspects) = (ended.clone(), ended.devices.to_vec());
        }
        let signs = first.ending.signs;
        let has_other_cause = first.may_lack_memory() || signs.names_devices || signs.hardware;
        let is_in_doubt = match resolution {
            Resolution::Direct => ended.is_failure() && !options.is_answer_awaited,
            _ if ended.is_failure() => true,
            // The repeats that showed its cause have all met the same device.
            Resolution::Reordered(_) => true,
            // So have these, but such tests are common, and the summary blames no other for them.
            Resolution::NeedsDevices(_) => self.records.stands_out(&first.devices),
            _ => false,
        };
        let is_pointless =
            self.is_in_vain(&first.devices) || shapes.devices_left() < 2 || suspects.is_empty();
        if !is_in_doubt || has_other_cause || is_pointless {
            return None;
        }
        let is_lone = *resolution == Resolution::Direct && !self.records.has_repeat(&first.devices);
        let most = self.records.passes(&first.devices) + PASSES_THAT_CLEAR;
        let mut check = HealthCheck::new(first, false);
        check.keep_suspects(&suspects);
        let is_halved = check.halve_if_need_be(given.least_devices, shapes);
        let can_check = check.retry(&BTreeSet::new(), &[], shapes).is_some();
        if !can_check && (options.is_hurried || self.waiting.len() >= MOST_WAITING) {
            return None;
        }
        // A timeout costs its whole deadline again, and a small selection its only further workers.
        let is_dear = signs.timed_out || (is_halved && options.is_small) || !can_check;
        let waits = !options.is_hurried && is_lone && is_dear;
        self.open(test, check, Some(verdict.clone()));
        Some(match waits {
            true => self.park(test, Stage::Watching(most)),
            false => self.advance(test, shapes),
        })
    }

    /// Moves the cases on that were waiting. `is_awaited` says whether further tests may yet have
    /// their first attempts on some devices.
    pub fn wake(
        &mut self,
        is_over: bool,
        is_awaited: impl Fn(&[usize]) -> bool,
        shapes: &mut Shapes,
    ) -> Vec<(TestId, Action)> {
        let is_due = |test: &&TestId| {
            let case = &self.cases[test];
            let devices = &case.check.first.devices;
            matches!(case.stage, Stage::Watching(_))
                && self.records.has_repeat(devices)
                && !self.is_in_vain(devices)
        };
        let due: Vec<TestId> = self.waiting.iter().filter(is_due).copied().collect();
        let mut actions = Vec::from_iter(
            due.into_iter()
                .map(|test| (test, self.advance(test, shapes))),
        );
        let has_waited = |test: &&TestId| {
            let (case, records) = (&self.cases[test], &self.records);
            let devices = &case.check.first.devices;
            let mut others = records.open_failures(devices);
            is_over
                || (!(case.is_early(records) && is_awaited(devices))
                    && others.all(|it| self.waiting.contains(it)))
        };
        let done: Vec<TestId> = self.waiting.iter().filter(has_waited).copied().collect();
        actions.extend(done.into_iter().map(|test| (test, self.resume(test))));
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
        self.records.withdraw(place)
    }

    fn open(&mut self, test: TestId, check: HealthCheck, held: Pending) {
        if check.is_signed() && check.first.devices.len() == 1 {
            self.signed.insert(test);
        }
        let stage = Stage::Checking;
        self.cases.insert(
            test,
            Case {
                check,
                held,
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
        let is_proven = (!check.is_signed() && self.records.note_clue(clue)) || check.is_proven();
        match clue {
            Clue::Nothing if !check.is_signed() => self.vain_checks += 1,
            Clue::PassedWithout(_) => self.vain_checks = 0,
            _ => {}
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
        let doubted = self.records.failing().chain(self.doubted()).collect();
        match check.retry(&doubted, &self.busy, shapes) {
            Some(retry) => {
                self.set_stage(test, Stage::Checking);
                Action::Retry(retry)
            }
            None if check.is_signed() => self.resume(test),
            None => self.park(test, Stage::Checked),
        }
    }

    /// How many checks in a row have found nothing.
    pub fn vain_checks(&self) -> usize {
        self.vain_checks
    }

    /// Whether it is no longer worth checking a failure that has come on these devices with no sign.
    pub fn is_in_vain(&self, devices: &[usize]) -> bool {
        self.vain_checks >= VAIN_CHECKS
            && (self.vain_checks >= 2 * VAIN_CHECKS || !self.records.stands_out(devices))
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
}
