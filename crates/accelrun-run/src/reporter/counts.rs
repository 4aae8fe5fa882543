//! Counts a run's verdicts by variant, and its skips by reason.

use std::collections::BTreeMap;

use accelrun_core::scheduling::classify::Reported;
use accelrun_core::settings::Settings;

use crate::suite::Item;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipCause {
    Hardware,
    Suite,
}

/// How many verdicts of each kind one variant has.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub unmet: usize,
}

/// Under `--accel-strict`, each method's `strict` has the settings that must list every skip.
#[derive(Default)]
pub struct Counts {
    /// Each variant's verdicts, by its name.
    pub tallies: BTreeMap<String, Tally>,
    /// How many skips had each reason.
    pub skips: BTreeMap<(SkipCause, String), usize>,
    /// Skips that `allow-skips` does not list, as ids and reasons.
    pub unlisted_skips: Vec<(String, String)>,
}

impl Counts {
    pub fn add_verdict(
        &mut self,
        item: &Item,
        outcome: Reported,
        skips: &[String],
        strict: Option<&Settings>,
    ) {
        if let Some(tally) = self.tally_of(item) {
            match outcome {
                Reported::Passed => tally.passed += 1,
                Reported::Failed => tally.failed += 1,
                Reported::Skipped | Reported::Xfailed => tally.skipped += 1,
            }
        }
        let strict = strict.filter(|_| !item.is_probe);
        for reason in skips {
            self.add_skip(SkipCause::Suite, &item.id, reason, strict);
        }
    }

    pub fn add_unmet(&mut self, item: &Item, reason: &str, strict: Option<&Settings>) {
        if let Some(tally) = self.tally_of(item) {
            tally.unmet += 1;
        }
        let strict = strict.filter(|_| !item.is_probe);
        self.add_skip(SkipCause::Hardware, &item.id, reason, strict);
    }

    pub fn add_skip(
        &mut self,
        cause: SkipCause,
        id: &str,
        reason: &str,
        strict: Option<&Settings>,
    ) {
        *self.skips.entry((cause, reason.to_owned())).or_default() += 1;
        if strict.is_some_and(|settings| !settings.allows_skip(id, reason)) {
            self.unlisted_skips.push((id.to_owned(), reason.to_owned()));
        }
    }

    fn tally_of(&mut self, item: &Item) -> Option<&mut Tally> {
        Some(self.tallies.entry(item.variant.clone()?).or_default())
    }
}
