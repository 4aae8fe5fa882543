//! Judges how an attempt or a worker ended, from what was observed.

use regex::Regex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::attempt_end::{AttemptEnd, AttemptOutcome, Signature, Signs};
use super::ids::{AttemptId, TestId};
use super::worker::{Activity, WorkerState};
use crate::faults::{Extra, Sign, SignTable};

/// The patterns for a skip's reason are loose, since that is its author's own text. A wrong match
/// costs one attempt, and can hide no failure.
const SKIP_FOR_MEMORY: &str = r"(?i-u)memory|\bvram\b|\boom\b|\d ?[gm]i?b\b";
const SKIP_FOR_DEVICES: &str = r"(?i-u)\b(\d+|two|four|eight|multi(ple)?)\+?[ -]?(\w+ ){0,2}(devices?|gpus?|accelerators?|cards?)\b";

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
    /// Whether the attempt had an error in a teardown that also ended fixtures of other tests.
    pub in_shared_teardown: bool,
}

impl Failure {
    pub fn signature(&self) -> Signature {
        Signature(xxh3_64(self.place.as_bytes()))
    }
}

/// What an attempt raised and wrote.
#[derive(Debug, Clone, Copy, Default)]
pub struct Texts<'a> {
    /// Each exception, as `module.Type: message`.
    pub errors: &'a [String],
    pub skip_reasons: &'a [String],
    /// The output of the test and of its children.
    pub output: &'a str,
    /// Whether the driver showed that others used much of the test's device.
    pub is_crowded: bool,
}

/// Finds the known signs in an attempt's texts.
pub struct SignReader {
    table: SignTable,
    skip_for_memory: Regex,
    skip_for_devices: Regex,
}

impl SignReader {
    pub fn new(extra: &Extra) -> Self {
        let compile = |text| Regex::new(text).expect("a built-in pattern");
        Self {
            table: SignTable::new(extra),
            skip_for_memory: compile(SKIP_FOR_MEMORY),
            skip_for_devices: compile(SKIP_FOR_DEVICES),
        }
    }

    pub fn read(&self, texts: Texts) -> Signs {
        let raised = |sign| self.table.shows(sign, texts.errors);
        let mut reasons = texts.skip_reasons.iter();
        Signs {
            device_memory: raised(Sign::OutOfMemory)
                || (texts.is_crowded && self.table.shows(Sign::OutOfMemory, &[texts.output]))
                || reasons.clone().any(|it| self.skip_for_memory.is_match(it)),
            host_resource: raised(Sign::HostResource),
            ordinal: raised(Sign::InvalidOrdinal),
            poisoned: raised(Sign::Poisoned),
            hardware: raised(Sign::Hardware),
            wanted_devices: reasons.find_map(|it| self.wanted_devices(it)),
            ..Signs::default()
        }
    }

    pub fn shows_killed_child(&self, errors: &[String]) -> bool {
        self.table.shows(Sign::Killed, errors)
    }

    fn wanted_devices(&self, reason: &str) -> Option<u16> {
        let number = self.skip_for_devices.captures(reason)?[1].to_ascii_lowercase();
        match number.as_str() {
            "two" | "multi" | "multiple" => Some(2),
            "four" => Some(4),
            "eight" => Some(8),
            digits => digits.parse().ok(),
        }
    }
}

/// Whether others use so much of a device that a line about memory in a test's output counts.
pub fn is_crowded(others_mib: u64, total_mib: u64) -> bool {
    others_mib >= total_mib / 4
}

/// An attempt that its worker reported to the end.
#[derive(Debug, Clone, Copy)]
pub struct Observed<'a> {
    pub reported: Reported,
    /// Whether the worker did not collect the test.
    pub absent: bool,
    pub failures: usize,
    /// Whether the test, or one of its subtests, was skipped.
    pub has_skips: bool,
    pub signs: Signs,
    pub failure: Option<&'a Failure>,
    /// Whether the context worked after the previous test, so that a fault is this test's own.
    pub context_was_healthy: bool,
    /// Whether the context was found broken after this test.
    pub context_is_broken: bool,
    /// A line that the variant forbids, written during the attempt.
    pub forbidden: Option<&'a str>,
    /// A forbidden line that the worker wrote before its first test. A new worker would write it
    /// too.
    pub forbidden_at_start: Option<&'a str>,
    /// Why the gang's ranks have no common result.
    pub ranks_differ: Option<&'a str>,
}

/// Why an attempt fails, whatever its reports say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overruled<'a> {
    Forbidden(&'a str),
    BrokeContext,
    RanksDiffer(&'a str),
}

/// Decides how an attempt ended, both for the scheduler and for reports.
pub fn attempt<'a>(seen: &Observed<'a>) -> (AttemptEnd, Reported, Option<Overruled<'a>>) {
    let has_run = seen.reported != Reported::Skipped && !seen.absent;
    let forbidden = seen
        .forbidden
        .or(seen.forbidden_at_start.filter(|_| has_run));
    let is_unnoticed = seen.context_is_broken && seen.reported != Reported::Failed && !seen.absent;
    let overruled = forbidden.map(Overruled::Forbidden);
    let overruled = overruled.or(is_unnoticed.then_some(Overruled::BrokeContext));
    let overruled = overruled.or(seen.ranks_differ.map(Overruled::RanksDiffer));
    let reported = overruled.map_or(seen.reported, |_| Reported::Failed);
    let outcome = match reported {
        _ if forbidden.is_some() => AttemptOutcome::NoRetry,
        _ if seen.absent => AttemptOutcome::Absent,
        Reported::Failed => AttemptOutcome::Failed,
        Reported::Passed if !seen.has_skips => AttemptOutcome::Passed,
        Reported::Passed | Reported::Skipped | Reported::Xfailed => AttemptOutcome::Skipped,
    };
    let took_forbidden_path = seen.forbidden.is_some() && seen.forbidden_at_start.is_none();
    let is_poisoned = seen.signs.poisoned || seen.context_is_broken;
    let met_bad_device = seen.signs.hardware && !outcome.is_green();
    let ending = AttemptEnd {
        outcome,
        failures: seen.failures.max(overruled.is_some().into()),
        has_run,
        replace_worker: is_poisoned || took_forbidden_path || met_bad_device,
        signs: Signs {
            poisoned: is_poisoned && !seen.context_was_healthy,
            ..seen.signs
        },
        signature: seen.failure.map(Failure::signature).unwrap_or_default(),
        in_shared_teardown: seen.failure.is_some_and(|it| it.in_shared_teardown),
    };
    (ending, reported, overruled)
}

/// The rank whose reports stand for the whole gang. Each item is a rank's outcome and the time of
/// its first failure.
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

/// The ending of an attempt whose worker died. `may_retry` is false as for [`AttemptOutcome::NoRetry`].
pub fn crash(signs: Signs, signature: Signature, timed_out: bool, may_retry: bool) -> AttemptEnd {
    let outcome = match may_retry {
        true => AttemptOutcome::Failed,
        false => AttemptOutcome::NoRetry,
    };
    AttemptEnd {
        replace_worker: true,
        signs: Signs {
            crashed: !timed_out && may_retry,
            ..signs
        },
        signature,
        ..AttemptEnd::of(outcome)
    }
}

/// What a worker's exit means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The run ended the worker.
    Stopped {
        was_ready: bool,
    },
    BeforeReady,
    /// The worker died during this attempt, which fails.
    DuringTest(AttemptId, TestId),
    /// The worker ended outside a test, by a signal, with a bad status or with an error. The run
    /// fails.
    Badly,
    /// pytest had ended well, but a thread or an exit handler kept the process alive until it was
    /// killed.
    Overdue,
    Orderly,
}

/// How a worker's process came to its end.
#[derive(Debug, Clone, Copy)]
pub struct ProcessEnd {
    /// Whether pytest ended in the worker with no error of the session.
    pub session_ended_well: bool,
    pub exited_with_zero: bool,
    pub was_killed_by_run: bool,
}

pub fn exit(state: &WorkerState, departure: ProcessEnd) -> Exit {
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
