//! Joins the reports of shards and lanes, and decides whether all of it holds.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Outcome, Report, Run, SCHEMA, Test, siblings};
use crate::model::device::Pool;
use crate::scheduling::history::{Entries, pool_kind};
use crate::settings::Settings;
use crate::text::count;

/// Which tests may be skipped in every lane.
#[derive(Clone, Copy)]
pub enum Skips<'a> {
    /// The skips that the `allow-skips` of these settings lists.
    Listed(&'a Settings),
    /// The skips that the runs' own settings listed, for a job that has no checkout.
    AsRecorded,
    /// Every skip, as in a single run.
    Any,
}

/// Takes reports one at a time, so that only one file's text is ever in memory.
#[derive(Default)]
pub struct Merger {
    runs: Vec<Run>,
    uids: HashSet<String>,
    results: Vec<Test>,
}

pub struct Merged {
    /// The merged report, with one entry for each test, in the order of their ids.
    pub report: Report,
    /// The indices of the tests that no lane ran, and that may not be skipped.
    pub never_ran: Vec<usize>,
}

impl Merger {
    /// Adds a report. A run that was added before is counted once.
    pub fn add(&mut self, report: Report) {
        let keep = |run: Run| {
            self.uids.insert(run.uid.clone()).then(|| {
                self.runs.push(run);
                self.runs.len() - 1
            })
        };
        let run_indices: Vec<Option<usize>> = report.runs.into_iter().map(keep).collect();
        for mut test in report.tests {
            let others = std::mem::take(&mut test.other_runs);
            for result in std::iter::once(test).chain(others) {
                if let Some(run) = run_indices[result.run] {
                    self.results.push(Test { run, ..result });
                }
            }
        }
    }

    /// Merges the reports, or returns `None` if there is no run. `problems` are those that the
    /// caller knows of.
    pub fn finish(self, skips: Skips, mut problems: Vec<String>) -> Option<Merged> {
        let Self { runs, results, .. } = self;
        let pool = all_devices(&runs)?;
        problems.extend(siblings::problems(&runs));
        // For each run: how many tests its report holds, and whether any result is a failure.
        let mut tallies = vec![(0, false); runs.len()];
        for result in &results {
            tallies[result.run].0 += usize::from(!result.collector);
            tallies[result.run].1 |= result.outcome.is_failure();
        }
        let each = || runs.iter().zip(&tallies);
        problems.extend(each().filter_map(|(run, tallies)| incompleteness(run, tallies.0)));
        let complete = problems.is_empty();
        for (run, (_, has_failures)) in each() {
            problems.extend(
                run.errors
                    .iter()
                    .map(|error| format!("{}: {error}", run.name())),
            );
            if let Some(code) = run.exit_code.filter(|&code| code != 0 && run.complete)
                && !has_failures
            {
                problems.push(format!(
                    "{} ended with pytest's exit code {code}",
                    run.name()
                ));
            }
        }

        let tests = one_for_each_test(results);
        let never_ran: Vec<usize> = (0..tests.len())
            .filter(|&index| tests[index].outcome == Outcome::Skipped)
            .filter(|&index| {
                !tests[index]
                    .results()
                    .any(|one| may_skip(one, &runs[one.run], skips))
            })
            .collect();
        let failed = tests.iter().filter(|it| it.outcome.is_failure());
        let unfinished = tests.iter().filter(|it| it.outcome == Outcome::Unfinished);
        for (n, what) in [
            (failed.count(), "failed"),
            (unfinished.count(), "had no verdict"),
            (
                never_ran.len(),
                "ran in no lane; add a lane that can, or an entry in allow-skips",
            ),
        ] {
            problems.extend((n > 0).then(|| format!("{} {what}", count(n, "test"))));
        }
        if tests.is_empty() {
            problems.push("there is no test in any report".into());
        }
        let report = Report {
            schema: SCHEMA,
            pool: pool.into(),
            complete,
            problems,
            runs,
            tests,
        };
        Some(Merged { report, never_ran })
    }
}

fn incompleteness(run: &Run, tests: usize) -> Option<String> {
    let cause = match run.exit_code {
        _ if run.complete && tests >= run.planned => return None,
        _ if run.complete => format!("its report holds {tests} of {}", count(run.planned, "test")),
        Some(code) => format!("it ended early, with pytest's exit code {code}"),
        None => "it was killed, or is still running".into(),
    };
    Some(format!("{} is incomplete: {cause}", run.name()))
}

fn may_skip(result: &Test, run: &Run, skips: Skips) -> bool {
    let probe = |variant: &super::VariantEvidence| {
        variant.probe && Some(&variant.name) == result.variant.as_ref()
    };
    run.variants.iter().any(probe)
        || match skips {
            Skips::Listed(settings) => {
                settings.allows_skip(&result.id, result.reason.as_deref().unwrap_or_default())
            }
            Skips::AsRecorded => result.allowed,
            Skips::Any => true,
        }
}

/// The first run's pool with every run's devices, simulated if any was.
fn all_devices(runs: &[Run]) -> Option<Pool> {
    let mut seen = HashSet::new();
    let devices = runs
        .iter()
        .flat_map(|run| run.pool.devices.iter().map(move |device| (run, device)));
    let devices = devices.filter(|(run, device)| seen.insert((&run.host, &device.id)));
    let devices = devices.map(|(_, device)| device.clone()).collect();
    Some(Pool {
        simulated: runs.iter().any(|run| run.pool.simulated),
        ..Pool::new(runs.first()?.pool.vendor, devices)
    })
}

fn one_for_each_test(mut results: Vec<Test>) -> Vec<Test> {
    // Sorting indices moves less than sorting results, and keeps a run's own order among equals.
    let mut order: Vec<usize> = (0..results.len()).collect();
    order.sort_by(|&a, &b| results[a].id.cmp(&results[b].id));
    let mut tests: Vec<Test> = Vec::with_capacity(results.len());
    // pytest lets two tests have one id. The second of them in one run is the second in another.
    let mut repeats: HashMap<usize, usize> = HashMap::new();
    let mut first = 0;
    for index in order {
        let mut result = std::mem::take(&mut results[index]);
        if tests.last().is_none_or(|last| last.id != result.id) {
            first = tests.len();
            repeats.clear();
        }
        let repeat = repeats.entry(result.run).or_default();
        match tests.get_mut(first + *repeat) {
            Some(test) => {
                if result.outcome > test.outcome {
                    result.other_runs = std::mem::take(&mut test.other_runs);
                    std::mem::swap(test, &mut result);
                }
                test.other_runs.push(result);
            }
            None => tests.push(result),
        }
        *repeat += 1;
    }
    // Where another lane collected a skipped module, its tests answer for it.
    let has_tests = |module: &Test| {
        ["::", "/"].iter().any(|joint| {
            let prefix = format!("{}{joint}", module.id);
            let next = tests.get(tests.partition_point(|test| test.id < prefix));
            next.is_some_and(|test| test.id.starts_with(&prefix))
        })
    };
    let answered =
        |test: &Test| test.collector && test.outcome == Outcome::Skipped && has_tests(test);
    let mut answered = tests.iter().map(answered).collect::<Vec<_>>().into_iter();
    tests.retain(|_| answered.next() == Some(false));
    tests
}

impl Merged {
    /// What the next runs should know, by kind of pool.
    pub fn learnt(&self) -> BTreeMap<String, Entries> {
        let kinds: Vec<String> = self
            .report
            .runs
            .iter()
            .map(|run| pool_kind(&run.pool))
            .collect();
        let mut learnt: BTreeMap<&String, Entries> = BTreeMap::new();
        for (run, kind) in self
            .report
            .runs
            .iter()
            .zip(&kinds)
            .filter(|it| !it.0.fixtures.is_empty())
        {
            let fixtures = run.fixtures.iter().map(super::Fixture::history_entry);
            learnt.entry(kind).or_default().fixtures.extend(fixtures);
        }
        let results = self.report.tests.iter().flat_map(Test::results);
        for test in results.filter(|test| test.attempts > 0 && test.outcome != Outcome::Unfinished)
        {
            learnt
                .entry(&kinds[test.run])
                .or_default()
                .tests
                .insert(test.id.clone(), test.history_entry());
        }
        learnt
            .into_iter()
            .map(|(kind, entries)| (kind.clone(), entries))
            .collect()
    }
}
