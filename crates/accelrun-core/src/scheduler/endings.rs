//! What follows when an attempt, a worker or the whole run ends.

use super::attempts::{Ended, Judgement, Retry};
use super::lane::{Batch, Step};
use super::{COLLECTOR, Command, Ending, Outcome, Phase, Scheduler, State, WorkerId};

/// A worker that a signal ends while it starts may have met bad luck. This many are replaced.
const KILLED_STARTS: usize = 2;
/// How far back the test is sought that poisoned a context unnoticed.
const PRELUDE_TESTS: usize = 20;

impl Scheduler {
    pub(super) fn exited(&mut self, id: WorkerId, killed: bool, failures: usize) {
        let Some(worker) = self.workers.get(&id) else {
            return;
        };
        let collecting = id == COLLECTOR && self.phase == Phase::Collecting;
        match worker.state {
            State::Running { .. } => {
                self.end_attempt(
                    id,
                    Ending {
                        outcome: Outcome::Failed,
                        failures,
                        spoiled: true,
                    },
                );
            }
            // It was started on a guess, and the suite may not need its kind at all.
            State::Starting if self.is_collecting() && !collecting => self.expected = None,
            State::Starting if killed && !collecting && self.killed_starts < KILLED_STARTS => {
                self.killed_starts += 1
            }
            State::Idle if !collecting => {}
            State::Starting | State::Idle => {
                if self.phase != Phase::Stopping {
                    self.commands.push_back(Command::CannotStart(id));
                }
                self.release_work(id);
                self.stop();
            }
            State::Leaving => {}
        }
        self.release_work(id);
        if let Some(claims) = self.workers.remove(&id).and_then(|worker| worker.claims) {
            self.load.remove(&claims);
        }
        // Failures that can no longer be checked are reported, unless enough have been already.
        if self.was_stopped() && self.workers.is_empty() && !self.has_failed_enough() {
            self.give_up(true);
        }
        self.review = true;
    }

    /// Judges the attempt that a worker was running, and leaves the worker with none.
    pub(super) fn end_attempt(&mut self, id: WorkerId, ending: Ending) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        let State::Running {
            step,
            attempt,
            since,
            ..
        } = worker.state
        else {
            return;
        };
        worker.state = State::Idle;
        let mut outcome = ending.outcome;
        if outcome == Outcome::Poisoned {
            if worker.recent.is_empty() || self.group_of[step.test].is_some() {
                outcome = Outcome::Failed;
            } else if step.counts {
                self.preludes
                    .entry(step.test)
                    .or_insert_with(|| worker.recent.clone().into());
            }
        }
        if self.group_of[step.test].is_none() {
            worker.recent.truncate(PRELUDE_TESTS - 1);
            worker.recent.push_front(step.test);
        }
        let lane = &mut self.lanes[worker.lane.0];
        lane.pace.attempts += 1;
        lane.pace.real += self.now - since;
        lane.pace.estimated += self.estimates[step.test];
        let shape = lane.shape;
        if step.counts && !self.attempts.is_settled(step.test) {
            let was_hopeless = self.attempts.is_hopeless();

            let ended = Ended {
                attempt,
                failures: ending.failures,
            };
            let judgement = self
                .attempts
                .judge(step.test, shape, outcome, ended, &mut self.shapes);

            self.carry_out(step.test, judgement);
            if self.attempts.is_hopeless() && !was_hopeless {
                self.give_up(false);
            }
        }
        self.step_ended(step);
    }

    fn carry_out(&mut self, test: usize, judgement: Judgement) {
        // With the answer in, work that was held up may go on.
        self.review |= self.undecided.remove(&test);
        match (judgement, self.group_of[test]) {
            (Judgement::Final(verdict, failures), _) => {
                self.commands.push_back(Command::Verdict(verdict));
                self.count_failures(failures);
            }
            (Judgement::Again(retry), Some(group)) => {
                self.groups[group].retries.push((retry, test))
            }
            (Judgement::Again(retry), None) => {
                let prelude = self
                    .preludes
                    .get(&test)
                    .filter(|_| self.attempts.needs_prelude(test));
                let before = prelude.into_iter().flatten().rev().map(|&test| Step {
                    test,
                    counts: false,
                });
                self.enqueue(retry, before.chain([Step { test, counts: true }]).collect());
            }
        }
    }

    fn give_up(&mut self, interrupted: bool) {
        for judgement in self.attempts.give_up(interrupted) {
            if let Judgement::Final(verdict, _) = &judgement
                && (interrupted || self.phase != Phase::Stopping)
            {
                self.carry_out(verdict.test, judgement);
            }
        }
    }

    pub(super) fn step_ended(&mut self, step: Step) {
        let Some(index) = self.group_of[step.test] else {
            return;
        };
        let group = &mut self.groups[index];
        group.steps_left -= 1;
        if group.steps_left > 0 {
            return;
        }
        let mut retries = std::mem::take(&mut group.retries);
        retries.sort_unstable();
        for alike in retries.chunk_by(|a, b| a.0 == b.0) {
            let group = &mut self.groups[index];
            let counts = |test| alike.binary_search_by_key(&test, |retry| retry.1).is_ok();
            let steps = group.tests.iter().map(|&test| Step {
                test,
                counts: counts(test),
            });
            let steps: Vec<Step> = steps.collect();
            group.steps_left += steps.len();
            self.enqueue(alike[0].0, steps);
        }
    }

    fn enqueue(&mut self, retry: Retry, steps: Vec<Step>) {
        let unit = self.unit(steps, retry.decisive && self.limits.max_failures > 0);
        if unit.urgent {
            let checked = unit
                .steps
                .iter()
                .filter(|step| step.counts && !self.attempts.is_settled(step.test));
            self.undecided.extend(checked.map(|step| step.test));
        }
        let lane = self.lane(retry.shape, retry.fresh);
        let lane = &mut self.lanes[lane.0];
        lane.count_in(&unit);
        lane.families
            .extend(unit.steps.iter().map(|step| self.family_of[step.test]));
        self.review |= unit.urgent || lane.units <= self.limits.workers;
        match lane.queue.back_mut() {
            _ if unit.urgent => lane.queue.push_front(Batch::of(unit)),
            Some(batch) if !lane.fresh && batch.front().is_some_and(|front| !front.urgent) => {
                batch.push(unit)
            }
            _ => lane.queue.push_back(Batch::of(unit)),
        }
    }

    pub(super) fn count_failures(&mut self, failures: usize) {
        self.failures += failures;
        if self.has_failed_enough() {
            self.stop();
        }
    }

    fn has_failed_enough(&self) -> bool {
        (1..=self.failures).contains(&self.limits.max_failures)
    }

    pub(super) fn stop(&mut self) {
        self.phase = Phase::Stopping;
        self.review = true;
    }

    pub(super) fn interrupt(&mut self) {
        self.give_up(true);
        self.stop();
        for (&id, worker) in &mut self.workers {
            if matches!(worker.state, State::Running { .. }) {
                worker.state = State::Leaving;
                self.commands.push_back(Command::Cancel(id));
            }
        }
    }
}
