//! The device memory that shared fixtures hold, as a need of their tests.

use std::collections::BTreeSet;

use super::fixtures::{COSTLY_SECONDS, Costs, Fixture};
use super::history::Entry;
use super::ids::{FixtureId, PerTest};
use super::plan::{Test, are_of_one_file};

/// Makes the memory that a costly fixture holds a need of all its tests. If the fixture is used by
/// one file only, its tests also get the largest need among them, since each kind of lease would
/// set it up again.
pub(super) fn share_memory(tests: &mut PerTest<Test>, fixtures: &[Fixture], costs: &Costs) {
    let of_one_file = are_of_one_file(tests);
    let is_whole = |it: &&Fixture| it.history.as_ref().is_some_and(|it| it.whole);
    let too_large: BTreeSet<&String> = fixtures
        .iter()
        .filter(is_whole)
        .map(|it| &it.name)
        .collect();
    let held = |fixture: &Fixture| {
        let entry = fixture.history.as_ref()?;
        // A costly fixture with no known peak is assumed to be like the others of its name.
        let is_alike = entry.peak_mib.is_none()
            && entry.seconds >= COSTLY_SECONDS
            && too_large.contains(&fixture.name);
        Some((entry.peak_mib, entry.whole || is_alike))
    };
    let mut needs: Vec<_> = (fixtures.iter().map(|it| held(it).unwrap_or_default())).collect();
    for (test, entry) in tests
        .values()
        .filter_map(|it| Some((it, it.history.as_ref()?)))
    {
        let is_shared = |it: &&FixtureId| of_one_file[it.0] && costs.is_costly(**it);
        for fixture in test.fixtures.iter().filter(is_shared) {
            let (peak_mib, whole) = &mut needs[fixture.0];
            *peak_mib = entry.peak_mib.max(*peak_mib);
            *whole |= entry.width.has_whole_devices();
        }
    }
    for test in tests.values_mut() {
        for &(peak_mib, whole) in test.fixtures.iter().map(|it| &needs[it.0]) {
            if peak_mib.is_some() || whole {
                let entry = test.history.get_or_insert_with(Entry::untimed);
                entry.peak_mib = entry.peak_mib.max(peak_mib);
                if whole {
                    entry.width = entry.width.with_whole_devices();
                }
            }
        }
    }
}
