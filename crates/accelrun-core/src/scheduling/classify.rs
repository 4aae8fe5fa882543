//! Judges how an attempt or a worker ended, from what was observed of it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::ending::{Ending, Outcome, Signature, Signs};
use super::ids::{AttemptId, TestId};
use super::worker::{Activity, WorkerState};
use crate::faults::{Extra, Fault, Faults, Subjects};

/// What pytest's reports of one attempt add up to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    Passed,
    Skipped,
    Xfailed,
    #[default]
    Failed,
}

/// Where an attempt's first failure happened.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    /// The phase, the exception's class and its lines.
    pub place: String,
    /// The error's last line, for people.
    pub message: String,
    pub in_teardown: bool,
    /// The place of an error in a teardown that also ended fixtures of other tests.
    pub shared_teardown: Option<String>,
}

impl Failure {
    pub fn signature(&self) -> Signature {
        let hash = |place: &String| xxh3_64(place.as_bytes());
        Signature {
            error: hash(&self.place),
            in_teardown: self.in_teardown,
            shared_teardown: self.shared_teardown.as_ref().map(hash),
        }
    }
}

/// Finds the signs of a cause in what an attempt raised and wrote.
pub struct SignReader {
    faults: Faults,
    subjects: Subjects,
}

impl SignReader {
    pub fn new(extra: &Extra) -> Self {
        Self {
            faults: Faults::new(extra),
            subjects: Subjects::default(),
        }
    }

    /// `messages` are exceptions and reasons of skips. `output` has the children's too, and a
    /// child's broken context is not the worker's.
    pub fn read(&self, messages: &[String], output: &str) -> Signs {
        let any = |shows: fn(&Subjects, &str) -> bool| {
            messages.iter().any(|text| shows(&self.subjects, text))
        };
        let poisoned = self.faults.shows(Fault::Poisoned, messages);
        let is_exact = self.faults.shows(Fault::OutOfMemory, messages)
            || self.faults.shows(Fault::OutOfMemory, &[output.to_owned()]);
        let is_vague =
            any(Subjects::message_lacks_memory) || self.subjects.output_lacks_memory(output);
        Signs {
            // "An illegal memory access" has the same words.
            memory: is_exact || (is_vague && !poisoned),
            poisoned,
            refused_fork: any(Subjects::refuses_fork) || self.subjects.refuses_fork(output),
            names_devices: any(Subjects::names_device_count),
            hardware: any(Subjects::is_hardware_error) || self.subjects.is_hardware_error(output),
            timed_out: any(Subjects::is_timeout),
            killed: any(Subjects::tells_of_a_killed_child),
            wanted_devices: (messages.iter()).find_map(|text| self.subjects.wanted_devices(text)),
            ..Signs::default()
        }
    }

    /// Whether the driver's word may count for an attempt with these errors, or for a skip.
    pub fn may_be_crowding(&self, errors: &[String]) -> bool {
        errors.is_empty() || errors.iter().any(|it| self.subjects.may_lack_memory(it))
    }
}

/// Whether so much of a shared device is in use that a test may have lacked memory on it.
pub fn is_crowded(used_mib: u64, total_mib: u64) -> bool {
    used_mib >= total_mib / 4
}

/// An attempt that its worker reported to the end.
#[derive(Debug, Clone, Copy)]
pub struct Observed<'a> {
    pub reported: Reported,
    /// The worker did not collect the test.
    pub absent: bool,
    pub failures: usize,
    /// It was skipped, or one of its subtests.
    pub has_skips: bool,
    pub signs: Signs,
    pub signature: Signature,
    /// The context was found to work after the test before, so a fault is this test's own.
    pub context_was_healthy: bool,
    /// It was found not to work after this one.
    pub context_is_broken: bool,
    /// A line that its variant forbids, written during the attempt.
    pub forbidden: Option<&'a str>,
    /// One that the worker wrote before its first test. A new worker would do the same.
    pub forbidden_at_start: Option<&'a str>,
    /// Its failures do not count: it is quarantined, or its variant is a probe.
    pub is_probe: bool,
}

/// Why an attempt fails, whatever its reports say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overruled<'a> {
    Forbidden(&'a str),
    BrokeContext,
}

pub fn attempt<'a>(seen: &Observed<'a>) -> (Ending, Option<Overruled<'a>>) {
    let has_run = seen.reported != Reported::Skipped && !seen.absent;
    let forbidden = seen
        .forbidden
        .or(seen.forbidden_at_start.filter(|_| has_run));
    let is_unnoticed = seen.context_is_broken && seen.reported != Reported::Failed && !seen.absent;
    let overruled = forbidden.map(Overruled::Forbidden);
    let overruled = overruled.or(is_unnoticed.then_some(Overruled::BrokeContext));
    let outcome = match seen.reported {
        _ if forbidden.is_some() => Outcome::Forbidden,
        _ if seen.absent => Outcome::Absent,
        _ if is_unnoticed => Outcome::Failed,
        Reported::Failed => Outcome::Failed,
        Reported::Passed if !seen.has_skips => Outcome::Passed,
        Reported::Passed | Reported::Skipped | Reported::Xfailed => Outcome::Skipped,
    };
    let failures = seen.failures.max(overruled.is_some().into());
    let took_forbidden_path = seen.forbidden.is_some() && seen.forbidden_at_start.is_none();
    let is_poisoned = seen.signs.poisoned || seen.context_is_broken;
    let met_bad_device = seen.signs.hardware && !outcome.is_green();
    let ending = Ending {
        outcome,
        failures: if seen.is_probe { 0 } else { failures },
        has_run,
        replace_worker: is_poisoned || took_forbidden_path || met_bad_device,
        signs: Signs {
            poisoned: is_poisoned && !seen.context_was_healthy,
            ..seen.signs
        },
        signature: seen.signature,
    };
    (ending, overruled)
}

/// The rank whose reports stand for all of its gang's. Each comes with the time of its first failure.
pub fn deciding_rank(ranks: impl Iterator<Item = (Reported, Option<f64>)>) -> usize {
    let weight = |(outcome, failed_at): (Reported, Option<f64>)| match outcome {
        Reported::Failed => (0, failed_at.unwrap_or(f64::INFINITY)),
        Reported::Xfailed => (1, 0.0),
        Reported::Passed => (2, 0.0),
        Reported::Skipped => (3, 0.0),
    };
    let weights = ranks.map(weight).enumerate();
    let first = weights.min_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    first.map_or(0, |(rank, _)| rank)
}

/// The ending of an attempt whose worker died, with the signs in its last output.
pub fn crash(signs: Signs, signature: Signature, is_forbidden: bool, is_probe: bool) -> Ending {
    let outcome = match is_forbidden {
        true => Outcome::Forbidden,
        false => Outcome::Failed,
    };
    Ending {
        failures: usize::from(!is_probe),
        replace_worker: true,
        signs: Signs {
            crashed: !signs.timed_out && !is_forbidden,
            hardware: signs.hardware && !is_forbidden,
            ..signs
        },
        signature,
        ..Ending::of(outcome)
    }
}

/// What a worker's exit means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The run ended it.
    Stopped {
        was_ready: bool,
    },
    BeforeReady,
    /// This attempt fails.
    DuringTest(AttemptId, TestId),
    /// Between tests or after the last, by a signal, with a status or with an error. The run fails.
    Badly,
    /// pytest had ended well, but a thread or an exit handler kept it until it was killed.
    Overdue,
    Orderly,
}

/// How a worker's process came to its end.
#[derive(Debug, Clone, Copy)]
pub struct Departure {
    /// pytest ended in it, with no error of the session's.
    pub session_ended_well: bool,
    pub exited_with_zero: bool,
    pub was_killed_by_run: bool,
}

pub fn exit(state: &WorkerState, departure: Departure) -> Exit {
    match state {
        WorkerState::Stopping { during } => Exit::Stopped {
            was_ready: *during != Activity::Start,
        },
        WorkerState::Running(running) => Exit::DuringTest(running.attempt, running.test()),
        _ if state.activity() == Activity::Start => Exit::BeforeReady,
        _ if !departure.session_ended_well => Exit::Badly,
        _ if departure.exited_with_zero => Exit::Orderly,
        _ if departure.was_killed_by_run => Exit::Overdue,
        _ => Exit::Badly,
    }
}
