//! The attempts of all tests: each one's ladder, and the other tests that a retry brings along.

use std::collections::{BTreeMap, VecDeque};

use super::event::{Ending, Outcome, Resolution, Verdict};
use super::history::Escalation;
use super::ids::{AttemptId, PerTest, TestId};
use super::ladder::{Ended, Ladder, Next, Retry};
use super::plan::{Sequence, Test};
use super::queues::Step;
use super::shapes::{ShapeId, Shapes};

/// After this many failures in a row that the whole pool does not cure, failures stand at once.
const UNCURED_IN_A_ROW: usize = 20;

pub enum Decision {
    /// With the failures that it adds to the run's count.
    Verdict(Verdict, usize),
    Queue(Retry, Vec<Step>),
}

/// A group's retries wait until it has run to its end, and then run all of it again.
#[derive(Debug)]
struct Group {
    tests: Vec<TestId>,
    steps_left: usize,
    retries: Vec<(Retry, TestId)>,
}

#[derive(Debug, Default)]
pub struct Retries {
    ladders: PerTest<Ladder>,
    groups: Vec<Group>,
    group_of: BTreeMap<TestId, usize>,
    /// For a test that met a poisoned context: those that ran before it in that worker.
    predecessors: BTreeMap<TestId, Vec<TestId>>,
    attempts: usize,
    uncured_in_a_row: usize,
}

impl Retries {
    pub fn new(tests: &PerTest<Test>, sequences: &[Sequence]) -> Self {
        let ladder = |test: &Test| {
            let remembered = test.history.filter(|_| test.guessed);
            Ladder::new(
                test.guessed,
                remembered.map_or(Escalation::Own, |e| e.width),
            )
        };
        let mut retries = Self {
            ladders: tests.values().map(ladder).collect(),
            ..Self::default()
        };
        for Sequence { tests, .. } in sequences.iter().filter(|s| s.tests.len() > 1) {
            let place = retries.groups.len();
            retries.group_of.extend(tests.iter().map(|&t| (t, place)));
            retries.groups.push(Group {
                tests: tests.clone(),
                steps_left: tests.len(),
                retries: Vec::new(),
            });
        }
        retries
    }

    pub fn new_attempt(&mut self) -> AttemptId {
        self.attempts += 1;
        AttemptId(self.attempts - 1)
    }

    pub fn is_first(&self, step: Step) -> bool {
        step.judged && self.ladders[step.test].is_first()
    }

    /// Whether the step's outcome can still matter to its test.
    pub fn is_open(&self, step: Step) -> bool {
        step.judged && !self.ladders[step.test].is_settled()
    }

    pub fn is_grouped(&self, test: TestId) -> bool {
        self.group_of.contains_key(&test)
    }

    /// Judges an attempt that ran on `shape`, after the tests `before` in the same worker.
    pub fn judge(
        &mut self,
        step: Step,
        attempt: AttemptId,
        ending: Ending,
        (shape, before): (ShapeId, &VecDeque<TestId>),
        shapes: &mut Shapes,
    ) -> Vec<Decision> {
        let (test, mut outcome) = (step.test, ending.outcome);
        let mut decisions = Vec::new();
        if self.is_open(step) {
            if outcome == Outcome::Poisoned && (before.is_empty() || self.is_grouped(test)) {
                outcome = Outcome::Failed;
            } else if outcome == Outcome::Poisoned {
                let before = || before.iter().copied().collect();
                self.predecessors.entry(test).or_insert_with(before);
            }
            let checks = self.checks_failures();
            if checks && self.ladders[test].awaits_whole_pool() {
                let cured = matches!(outcome, Outcome::Passed | Outcome::Skipped);
                self.uncured_in_a_row = if cured { 0 } else { self.uncured_in_a_row + 1 };
            }
            let ended = Ended {
                attempt,
                failures: ending.failures,
            };
            let next = self.ladders[test].climb(shape, outcome, ended, checks, shapes);
            decisions.extend(self.decide(test, next));
            if checks && !self.checks_failures() {
                decisions.extend(self.give_up(Ladder::awaits_whole_pool, Resolution::Direct));
            }
        }
        decisions.extend(self.step_ended(step));
        decisions
    }

    /// Call for every step that has run or been dropped. The last of a group queues its retries.
    pub fn step_ended(&mut self, step: Step) -> Vec<Decision> {
        let Some(&place) = self.group_of.get(&step.test) else {
            return Vec::new();
        };
        let group = &mut self.groups[place];
        group.steps_left -= 1;
        if group.steps_left > 0 {
            return Vec::new();
        }
        let mut retries = std::mem::take(&mut group.retries);
        retries.sort_unstable();
        let again = |alike: &[(Retry, TestId)]| {
            let step = |&test| Step {
                test,
                judged: alike.binary_search_by_key(&test, |retry| retry.1).is_ok(),
            };
            group.steps_left += group.tests.len();
            Decision::Queue(alike[0].0, group.tests.iter().map(step).collect())
        };
        retries.chunk_by(|a, b| a.0 == b.0).map(again).collect()
    }

    /// Lets every failure stand that is still being checked, since the run is ending.
    pub fn abandon(&mut self) -> Vec<Decision> {
        self.give_up(|_| true, Resolution::Unconfirmed)
    }

    fn checks_failures(&self) -> bool {
        self.uncured_in_a_row < UNCURED_IN_A_ROW
    }

    fn give_up(&mut self, which: fn(&Ladder) -> bool, resolution: Resolution) -> Vec<Decision> {
        let tests = 0..self.ladders.len();
        let stand = |test| {
            let ladder = Some(&mut self.ladders[test]).filter(|ladder| which(ladder))?;
            let next = ladder.give_up(resolution)?;
            self.decide(test, next)
        };
        tests.map(TestId).filter_map(stand).collect()
    }

    fn decide(&mut self, test: TestId, next: Next) -> Option<Decision> {
        match (next, self.group_of.get(&test)) {
            (Next::Verdict(ended, resolution), _) => {
                let verdict = Verdict {
                    test,
                    attempt: ended.attempt,
                    escalation: self.ladders[test].escalation(),
                    resolution,
                };
                Some(Decision::Verdict(verdict, ended.failures))
            }
            (Next::Retry(retry), Some(&group)) => {
                self.groups[group].retries.push((retry, test));
                None
            }
            (Next::Retry(retry), None) => {
                let before = self.predecessors.get(&test);
                let before = before.filter(|_| retry.after_same_tests).into_iter();
                let before = before.flatten().map(|&test| Step {
                    test,
                    judged: false,
                });
                let steps = before.chain([Step::judged(test)]).collect();
                Some(Decision::Queue(retry, steps))
            }
        }
    }
}
