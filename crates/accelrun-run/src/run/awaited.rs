//! The ends of attempts and of workers that wait for evidence: the worker's own answers about its
//! frameworks, the driver's reading, or the end of a process tree.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::scheduling::WorkerId;
use accelrun_core::scheduling::classify::Reported;

use crate::driver::{Driver, Question};
use crate::protocol::worker::{Answers, Finished};
use crate::worker::Handle;

/// The driver takes half a millisecond a device to answer, which is much after a very short test.
const MIN_SECONDS_FOR_PEAK: f64 = 0.02;
/// How often to poll for the end of a killed keeper's strays, which no descriptor announces.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

struct PendingAttempt {
    finished: Finished,
    /// The question that the driver must have answered, and the earliest time of asking that
    /// counts.
    question: Option<(Question, Instant)>,
}

#[derive(Default)]
pub struct Awaited {
    attempts: BTreeMap<WorkerId, PendingAttempt>,
    /// The workers that have ended, with the time of the end if they were at work.
    exits: BTreeMap<WorkerId, Option<Instant>>,
}

impl Awaited {
    pub fn add_attempt(
        &mut self,
        id: WorkerId,
        worker: &Handle,
        finished: Finished,
        driver: &Driver,
    ) {
        let has_peak = worker.conditions.shared && finished.seconds >= MIN_SECONDS_FOR_PEAK;
        let question = match finished.outcome {
            // A figure from before the test would hide a crowded device, and so change the verdict.
            Reported::Failed => Some((Question::Memory, Instant::now())),
            Reported::Passed => has_peak.then(|| (Question::Processes, Instant::now())),
            Reported::Skipped | Reported::Xfailed => Some((Question::Health, driver.recently())),
        };
        self.attempts
            .insert(id, PendingAttempt { finished, question });
    }

    pub fn add_answers(&mut self, id: WorkerId, answers: Answers) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            if answers.context_fault.is_some() {
                attempt.question = Some((Question::Memory, Instant::now()));
            }
            attempt
                .finished
                .errors
                .extend(answers.errors.iter().cloned());
            attempt.finished.answers = Some(answers);
        }
    }

    /// Takes an attempt whose evidence is complete.
    pub fn take_ready(&mut self, driver: &mut Driver) -> Option<(WorkerId, Finished)> {
        let (&id, _) = self.attempts.iter().find(|(_, it)| {
            let has_answered = |(question, since)| driver.has_answered(question, since);
            it.finished.answers.is_some() && it.question.is_none_or(has_answered)
        })?;
        Some((id, self.take(id)?))
    }

    /// Takes a worker's attempt with whatever evidence it has by now.
    pub fn take(&mut self, id: WorkerId) -> Option<Finished> {
        Some(self.attempts.remove(&id)?.finished)
    }

    /// A worker that ended at work may have met a bad device, so its end waits for a health check.
    pub fn add_exit(&mut self, id: WorkerId, was_at_work: bool) {
        self.exits.insert(id, was_at_work.then(Instant::now));
    }

    pub fn has_exit(&self, id: WorkerId) -> bool {
        self.exits.contains_key(&id)
    }

    /// The workers that wait only for the end of their process trees.
    pub fn exits(&self, driver: &mut Driver) -> Vec<WorkerId> {
        let mut is_known = |at: Instant| driver.has_answered(Question::Health, at);
        let known = self
            .exits
            .iter()
            .filter(|(_, at)| at.is_none_or(&mut is_known));
        known.map(|(&id, _)| id).collect()
    }

    pub fn forget(&mut self, id: WorkerId) {
        self.attempts.remove(&id);
        self.exits.remove(&id);
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.exits.is_empty()).then(|| Instant::now() + POLL_INTERVAL)
    }
}
