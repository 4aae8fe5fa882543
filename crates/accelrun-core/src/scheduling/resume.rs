//! Which results of a job's earlier tries are reused, and which tests run.

use std::collections::{BTreeMap, BTreeSet};

use super::attempt_end::Signature;
use super::ids::{FixtureId, PerTest, TestId};
use super::plan::{Sequence, Test};

/// What the earlier tries have left. It is empty in a first try.
#[derive(Debug, Clone, Default)]
pub struct Resumed {
    /// The tests that have passed, were skipped, or have failed as expected.
    pub reusable: BTreeSet<TestId>,
    pub failures: BTreeMap<TestId, EarlierFailure>,
    /// The shared fixtures whose teardown no try has finished, each with a test that sets it up. A
    /// fixture that no test declares has no id.
    pub unfinished: Vec<(Option<FixtureId>, TestId)>,
}

#[derive(Debug, Clone, Default)]
pub struct EarlierFailure {
    /// The failure's signature, if it became the verdict and needed no recheck.
    pub stood_as: Option<Signature>,
    /// The last tests that ran before the failure in its worker.
    pub before: Vec<TestId>,
}

impl Resumed {
    /// Removes the tests that need not run from `sequences`, and returns them.
    pub(super) fn take_reused(
        &mut self,
        tests: &PerTest<Test>,
        sequences: &mut Vec<Sequence>,
    ) -> BTreeSet<TestId> {
        let mut reused = std::mem::take(&mut self.reusable);
        if reused.is_empty() {
            return reused;
        }
        let to_run =
            (tests.iter()).filter(|(id, it)| !reused.contains(id) && !it.traits.skips_on_pool);
        let mut used: BTreeSet<FixtureId> =
            to_run.flat_map(|(_, it)| it.fixtures.to_vec()).collect();
        for &(fixture, test) in &self.unfinished {
            if !fixture.is_some_and(|it| used.contains(&it)) {
                reused.remove(&test);
                used.extend(tests[test].fixtures.iter());
            }
        }
        sequences.retain_mut(|sequence| {
            if sequence.is_group && !sequence.tests.iter().all(|it| reused.contains(it)) {
                sequence.tests.iter().for_each(|it| _ = reused.remove(it));
            }
            sequence.tests.retain(|it| !reused.contains(it));
            !sequence.tests.is_empty()
        });
        reused
    }
}
