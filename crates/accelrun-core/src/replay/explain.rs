//! Finds the cause of a failure by changing one thing at a time.
//!
//! A cause is named only after the test has failed with it and passed without it, several times in
//! turn, since a flaky test can seem to have any cause.

use super::cause::Cause;
use super::recording::Recording;
use super::trial::{Trial, TrialOutcome};
use crate::model::device::Pool;
use crate::report::HASH_SEED;
use crate::text::count;

/// How many pairs of a failure and a pass confirm a cause. A coin toss gets through once in a
/// thousand.
const PAIRS: usize = 5;
/// The search for an earlier test has runs of many tests, so it makes fewer pairs beyond this many
/// runs.
const SEARCH_RUNS: usize = 15;
const MIN_PAIRS: usize = 2;
const RUNS_FOR_ALWAYS: usize = 10;
const RUNS_FOR_FLAKY: usize = 20;
const OTHER_SEEDS: u32 = 3;

/// A function that runs a trial. Its second argument describes the trial to the user.
pub type Run<'a, E> = &'a mut dyn FnMut(&Trial, &str) -> Result<TrialOutcome, E>;

/// A trial, and how it differs from the recording.
#[derive(Clone)]
struct NamedTrial(Trial, String);

struct Search<'a, E> {
    recording: &'a Recording,
    pool: &'a Pool,
    run: Run<'a, E>,
    /// Each trial that was made, and whether it failed as recorded.
    results: Vec<(Trial, bool)>,
}

pub fn explain<'a, E>(
    recording: &'a Recording,
    pool: &'a Pool,
    run: Run<'a, E>,
) -> Result<Cause, E> {
    let results = Vec::new();
    let mut search = Search {
        recording,
        pool,
        run,
        results,
    };
    let as_it_ran = NamedTrial(Trial::as_it_ran(recording, pool), "as it ran".into());
    match search.run_trial(&as_it_ran)? {
        (_, true) => search.remove_conditions(&as_it_ran),
        (TrialOutcome::Passed, _) => search.add_conditions(&as_it_ran),
        (TrialOutcome::Failed(how) | TrialOutcome::NotRun(how), _) => Ok(Cause::Unlike(how)),
    }
}

impl<E> Search<'_, E> {
    fn run_trial(
        &mut self,
        NamedTrial(trial, name): &NamedTrial,
    ) -> Result<(TrialOutcome, bool), E> {
        let outcome = (self.run)(trial, name)?;
        let has_failed = outcome.is_like(self.recording.error.as_deref().unwrap_or_default());
        self.results.push((trial.clone(), has_failed));
        Ok((outcome, has_failed))
    }

    fn fails(&mut self, trial: &NamedTrial) -> Result<bool, E> {
        Ok(self.run_trial(trial)?.1)
    }

    fn passes(&mut self, trial: &NamedTrial) -> Result<bool, E> {
        Ok(self.run_trial(trial)?.0 == TrialOutcome::Passed)
    }

    fn differ(&mut self, bad: &NamedTrial, good: &NamedTrial, pairs: usize) -> Result<bool, E> {
        for _ in 0..pairs {
            if !(self.fails(bad)? && self.passes(good)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For a failure that was reproduced: looks for the one condition without which the test
    /// passes.
    fn remove_conditions(&mut self, as_it_ran: &NamedTrial) -> Result<Cause, E> {
        let alone = after(&as_it_ran.0, &[]);
        if !as_it_ran.0.earlier.is_empty() && !self.fails(&alone)? {
            return self.find_earlier_test(as_it_ran, &alone);
        }
        for (cause, other) in changes(&alone.0, self.pool) {
            if self.passes(&other)? {
                return match self.differ(&alone, &other, PAIRS)? {
                    true => Ok(cause),
                    false => self.count_failures(&alone),
                };
            }
        }
        while self.results.len() < RUNS_FOR_ALWAYS {
            if !self.fails(&alone)? {
                return self.count_failures(&alone);
            }
        }
        Ok(Cause::Always(self.results.iter().filter(|it| it.1).count()))
    }

    fn find_earlier_test(
        &mut self,
        as_it_ran: &NamedTrial,
        alone: &NamedTrial,
    ) -> Result<Cause, E> {
        let all = &as_it_ran.0.earlier;
        let mut suspects = &all[..];
        while suspects.len() > 1 {
            let (first, second) = suspects.split_at(suspects.len() / 2);
            suspects = if self.fails(&after(&alone.0, first))? {
                first
            } else {
                second
            };
        }
        let pairs = match self.recording.is_flaky {
            true => PAIRS,
            false => (SEARCH_RUNS.saturating_sub(self.results.len()) / 2).clamp(MIN_PAIRS, PAIRS),
        };
        Ok(if self.differ(&after(&alone.0, suspects), alone, pairs)? {
            Cause::EarlierTest(suspects[0].clone())
        } else if self.tally(alone).0 > 0 {
            self.count_failures(alone)?
        } else if all.len() > 1 && self.differ(as_it_ran, alone, PAIRS)? {
            Cause::EarlierTests(all.len())
        } else {
            self.count_failures(as_it_ran)?
        })
    }

    /// For a failure that was not reproduced: adds the conditions that a replay lacks.
    fn add_conditions(&mut self, as_it_ran: &NamedTrial) -> Result<Cause, E> {
        let mut additions = Vec::new();
        if self.recording.worker.conditions.forked {
            let mut forked = as_it_ran.0.clone();
            forked.conditions.forked = true;
            additions.push((Cause::Fork, NamedTrial(forked, "in a fork".into())));
        }
        for (index, (neighbour, _)) in self.recording.neighbours.iter().enumerate() {
            let trial = Trial {
                neighbour: Some(index),
                ..as_it_ran.0.clone()
            };
            let name = format!("beside {}", neighbour.id);
            additions.push((
                Cause::Neighbour(neighbour.id.clone()),
                NamedTrial(trial, name),
            ));
        }
        for (cause, other) in additions {
            if self.fails(&other)? && self.differ(&other, as_it_ran, PAIRS)? {
                return Ok(cause);
            }
            if self.tally(as_it_ran).0 > 0 {
                break;
            }
        }
        self.count_failures(as_it_ran)
    }

    /// How often the trial has failed, and how often it was made.
    fn tally(&self, NamedTrial(trial, _): &NamedTrial) -> (usize, usize) {
        let own = || self.results.iter().filter(|it| it.0 == *trial);
        (own().filter(|it| it.1).count(), own().count())
    }

    fn count_failures(&mut self, trial: &NamedTrial) -> Result<Cause, E> {
        while self.tally(trial).1 < RUNS_FOR_FLAKY {
            self.run_trial(trial)?;
        }
        // Where all these runs agree, the others have shown that it can end in both ways.
        let all = (
            self.results.iter().filter(|it| it.1).count(),
            self.results.len(),
        );
        let own = Some(self.tally(trial)).filter(|(failures, runs)| (1..*runs).contains(failures));
        Ok(match own.unwrap_or(all) {
            (0, runs) => Cause::Never(runs),
            (failures, runs) => Cause::Flaky { failures, runs },
        })
    }
}

fn after(trial: &Trial, earlier: &[String]) -> NamedTrial {
    let name = match earlier {
        [] => "by itself".to_owned(),
        [one] => format!("after {one}"),
        all => format!("after {} of the earlier tests", all.len()),
    };
    NamedTrial(
        Trial {
            earlier: earlier.to_vec(),
            ..trial.clone()
        },
        name,
    )
}

/// The trials that differ from this one in one thing, each with the cause that its pass would show.
fn changes(trial: &Trial, pool: &Pool) -> Vec<(Cause, NamedTrial)> {
    let (had, all) = (trial.devices.len(), pool.devices.len());
    let on = |devices| Trial {
        devices,
        ..trial.clone()
    };
    let mut changes = Vec::new();
    let others = (0..all).filter(|it| !trial.devices.contains(it));
    let others_first = Vec::from_iter(
        others
            .clone()
            .chain(trial.devices.iter().copied().cycle().skip(1).take(had)),
    );
    let moved = pool.arrange(others_first[..had].to_vec(), others_first.first().copied());
    if moved != trial.devices {
        let only_in = |own: &[usize], other: &[usize]| {
            let differing = own.iter().filter(|it| !other.contains(it));
            let indices = differing.chain(own.first().filter(|_| had == all));
            Vec::from_iter(indices.map(|&it| pool.devices[it].id.clone()))
        };
        let (bad, good) = (
            only_in(&trial.devices, &moved),
            only_in(&moved, &trial.devices),
        );
        let name = format!("on {}", good.join(", "));
        changes.push((Cause::Card { bad, good }, NamedTrial(on(moved), name)));
    }
    let mut numbers = Vec::from_iter(
        [had + 1, 2 * had, all, 1]
            .into_iter()
            .filter(|&it| it != had && (1..=all).contains(&it)),
    );
    numbers.dedup();
    for good in numbers {
        let devices = Vec::from_iter(
            trial
                .devices
                .iter()
                .copied()
                .chain(others.clone())
                .take(good),
        );
        let other = on(pool.arrange(devices, trial.devices.first().copied()));
        let name = format!("with {}", count(good, "device"));
        changes.push((Cause::Devices { bad: had, good }, NamedTrial(other, name)));
    }
    if let Some(mib) = trial.conditions.memory_mib {
        let mut whole = trial.clone();
        (whole.conditions.memory_mib, whole.conditions.shared) = (None, false);
        changes.push((
            Cause::MemoryCap(mib),
            NamedTrial(whole, "with no cap".into()),
        ));
    }
    if let Some(&bad) = trial.conditions.variables.get(HASH_SEED) {
        for good in (1..=OTHER_SEEDS).map(|step| bad.wrapping_add(step)) {
            let mut other = trial.clone();
            other.conditions.variables.insert(HASH_SEED.into(), good);
            changes.push((
                Cause::HashSeed { bad, good },
                NamedTrial(other, format!("with {HASH_SEED}={good}")),
            ));
        }
    }
    changes.retain(|(_, NamedTrial(trial, _))| trial.shape(pool).is_some());
    changes
}
