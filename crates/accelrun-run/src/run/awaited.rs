//! The ends of attempts and of workers that wait for evidence: the worker's own answers about its
//! frameworks, the driver's word, or the last of a process tree.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::scheduling::WorkerId;
use accelrun_core::scheduling::classify::Reported;

use crate::driver::{Driver, Question};
use crate::protocol::worker::{Answers, Finished};
use crate::worker::Handle;

/// The driver takes half a millisecond a device to answer, which is much after a very short test.
const WORTH_ASKING_THE_DRIVER: f64 = 0.02;
/// Nothing tells when the strays of a killed keeper have gone.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

struct Attempt {
    finished: Finished,
    /// The driver is to have answered this since then.
    question: Option<(Question, Instant)>,
}

#[derive(Default)]
pub struct Awaited {
    attempts: BTreeMap<WorkerId, Attempt>,
    /// Workers that have ended. If one did so at work: when.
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
        let has_peak = worker.is_share && finished.seconds >= WORTH_ASKING_THE_DRIVER;
        let question = match finished.outcome {
            // A figure from before the test would hide a crowded device, and so change the verdict.
            Reported::Failed => Some((Question::Memory, Instant::now())),
            Reported::Passed => has_peak.then(|| (Question::Processes, Instant::now())),
            Reported::Skipped | Reported::Xfailed => Some((Question::Health, driver.recently())),
        };
        self.attempts.insert(id, Attempt { finished, question });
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

    /// An attempt that can be judged now.
    pub fn take_ready(&mut self, driver: &mut Driver) -> Option<(WorkerId, Finished)> {
        let (&id, _) = self.attempts.iter().find(|(_, it)| {
            let has_answered = |(question, since)| driver.has_answered(question, since);
            it.finished.answers.is_some() && it.question.is_none_or(has_answered)
        })?;
        Some((id, self.take(id)?))
    }

    /// With whatever evidence it has by now.
    pub fn take(&mut self, id: WorkerId) -> Option<Finished> {
        Some(self.attempts.remove(&id)?.finished)
    }

    /// A worker that ends at work may have met a bad device.
    pub fn add_exit(&mut self, id: WorkerId, was_at_work: bool) {
        self.exits.insert(id, was_at_work.then(Instant::now));
    }

    pub fn has_exit(&self, id: WorkerId) -> bool {
        self.exits.contains_key(&id)
    }

    /// Those that wait for nothing but their trees.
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
        (!self.exits.is_empty()).then(|| Instant::now() + LOOK_AGAIN)
    }
}
