//! Judges how an attempt or a worker ended, from what was observed of it.

use serde::{Deserialize, Serialize};

use super::event::{Ending, Outcome};
use super::ids::{AttemptId, TestId};
use super::worker::{Activity, WorkerState};
use crate::faults::{Fault, Faults};

/// What pytest's reports of one attempt add up to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    Passed,
    Skipped,
    Xfailed,
    Failed,
}

/// The device faults that an attempt's errors speak of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signs {
    pub out_of_memory: bool,
    pub poisoned: bool,
}

impl Signs {
    pub fn in_errors(errors: &[String], faults: &Faults) -> Self {
        Self {
            out_of_memory: faults.shows(Fault::OutOfMemory, errors),
            poisoned: faults.shows(Fault::Poisoned, errors),
        }
    }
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
    /// The context was found to work after the test before, so a fault is this test's own.
    pub context_was_healthy: bool,
    /// A line that its variant forbids, written during the attempt.
    pub forbidden: Option<&'a str>,
    /// One that the worker wrote before its first test. A new worker would do the same.
    pub forbidden_at_start: Option<&'a str>,
    /// Its variant is a probe, whose failures do not count.
    pub is_probe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Judged<'a> {
    pub ending: Ending,
    /// The line that fails it, whatever its reports say.
    pub forbidden: Option<&'a str>,
    /// It broke its context, and did not fail.
    pub poisoned_unnoticed: bool,
}

pub fn attempt<'a>(seen: &Observed<'a>) -> Judged<'a> {
    let ran = seen.reported != Reported::Skipped && !seen.absent;
    let forbidden = seen.forbidden.or(seen.forbidden_at_start.filter(|_| ran));
    let outcome = match seen.reported {
        _ if forbidden.is_some() => Outcome::Forbidden,
        _ if seen.absent => Outcome::Absent,
        Reported::Failed if seen.signs.out_of_memory => Outcome::OutOfMemory,
        Reported::Failed if seen.signs.poisoned && !seen.context_was_healthy => Outcome::Poisoned,
        Reported::Failed => Outcome::Failed,
        Reported::Passed if !seen.has_skips => Outcome::Passed,
        Reported::Passed | Reported::Skipped | Reported::Xfailed => Outcome::Skipped,
    };
    let failures = seen.failures.max(forbidden.is_some().into());
    let took_forbidden_path = seen.forbidden.is_some() && seen.forbidden_at_start.is_none();
    Judged {
        ending: Ending {
            outcome,
            failures: if seen.is_probe { 0 } else { failures },
            replace_worker: seen.signs.poisoned || took_forbidden_path,
        },
        forbidden,
        poisoned_unnoticed: seen.signs.poisoned
            && seen.reported != Reported::Failed
            && forbidden.is_none(),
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
    /// Between tests or after the last, before pytest had ended.
    Unexpected,
    Orderly,
}

pub fn exit(state: &WorkerState, pytest_ended: bool) -> Exit {
    match state {
        WorkerState::Stopping { during } => Exit::Stopped {
            was_ready: *during != Activity::Start,
        },
        WorkerState::Running(running) => Exit::DuringTest(running.attempt, running.test()),
        _ if state.activity() == Activity::Start => Exit::BeforeReady,
        _ if pytest_ended => Exit::Orderly,
        _ => Exit::Unexpected,
    }
}

/// The ending of an attempt whose worker died.
pub fn crash(wrote_forbidden_line: bool, is_probe: bool) -> Ending {
    Ending {
        outcome: match wrote_forbidden_line {
            true => Outcome::Forbidden,
            false => Outcome::Failed,
        },
        failures: usize::from(!is_probe),
        replace_worker: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUT_OF_MEMORY: Signs = Signs {
        out_of_memory: true,
        poisoned: false,
    };
    const POISONED: Signs = Signs {
        out_of_memory: false,
        poisoned: true,
    };

    fn seen(reported: Reported, change: impl FnOnce(&mut Observed<'static>)) -> Judged<'static> {
        let mut seen = Observed {
            reported,
            absent: false,
            failures: usize::from(reported == Reported::Failed),
            has_skips: reported == Reported::Skipped,
            signs: Signs::default(),
            context_was_healthy: false,
            forbidden: None,
            forbidden_at_start: None,
            is_probe: false,
        };
        change(&mut seen);
        attempt(&seen)
    }

    #[test]
    fn whatever_more_devices_might_turn_into_a_pass_counts_as_a_skip() {
        for judged in [
            seen(Reported::Skipped, |_| ()),
            seen(Reported::Xfailed, |_| ()),
            seen(Reported::Passed, |s| s.has_skips = true),
        ] {
            assert_eq!(judged.ending, Ending::of(Outcome::Skipped));
        }
        let passed = seen(Reported::Passed, |_| ());
        assert_eq!(passed.ending, Ending::of(Outcome::Passed));
    }

    #[test]
    fn memory_matters_only_to_a_test_that_ran_and_failed() {
        let outcome = |reported, absent| {
            let judged = seen(reported, |s| (s.signs, s.absent) = (OUT_OF_MEMORY, absent));
            judged.ending.outcome
        };
        assert_eq!(outcome(Reported::Failed, false), Outcome::OutOfMemory);
        assert_eq!(outcome(Reported::Passed, false), Outcome::Passed);
        assert_eq!(outcome(Reported::Failed, true), Outcome::Absent);
    }

    #[test]
    fn a_poisoned_context_is_the_tests_own_fault_only_if_it_was_healthy_before() {
        for (healthy, outcome) in [(true, Outcome::Failed), (false, Outcome::Poisoned)] {
            let judged = seen(Reported::Failed, |s| {
                (s.signs, s.context_was_healthy) = (POISONED, healthy)
            });
            assert_eq!(judged.ending.outcome, outcome);
            assert!(judged.ending.replace_worker && !judged.poisoned_unnoticed);
        }
        let judged = seen(Reported::Passed, |s| s.signs = POISONED);
        assert!(judged.ending.replace_worker && judged.poisoned_unnoticed);
    }

    #[test]
    fn a_forbidden_line_fails_a_pass_and_costs_the_worker_unless_every_worker_writes_it() {
        let own = seen(Reported::Passed, |s| s.forbidden = Some("via TCP"));
        let inherited = seen(Reported::Passed, |s| s.forbidden_at_start = Some("via TCP"));
        for (judged, replace_worker) in [(own, true), (inherited, false)] {
            let expected = Ending {
                replace_worker,
                ..Ending::of(Outcome::Forbidden)
            };
            assert_eq!(
                (judged.ending, judged.forbidden),
                (expected, Some("via TCP"))
            );
        }
        let skipped = seen(Reported::Skipped, |s| {
            s.forbidden_at_start = Some("via TCP")
        });
        assert_eq!(skipped.ending.outcome, Outcome::Skipped);
    }

    #[test]
    fn a_probe_adds_nothing_to_the_count_of_failures() {
        assert_eq!(
            seen(Reported::Failed, |s| s.is_probe = true)
                .ending
                .failures,
            0
        );
        assert_eq!([true, false].map(|p| crash(false, p).failures), [0, 1]);
    }

    #[test]
    fn an_exit_means_what_the_workers_state_says() {
        let stopping = |during| WorkerState::Stopping { during };
        let collecting = |ready| WorkerState::Collecting {
            sees: vec![0],
            ready,
        };
        for (state, pytest_ended, expected) in [
            (WorkerState::Starting, true, Exit::BeforeReady),
            (collecting(false), false, Exit::BeforeReady),
            (collecting(true), false, Exit::Unexpected),
            (WorkerState::Retiring, false, Exit::Unexpected),
            (WorkerState::Retiring, true, Exit::Orderly),
            (
                stopping(Activity::Start),
                false,
                Exit::Stopped { was_ready: false },
            ),
            (
                stopping(Activity::Test),
                true,
                Exit::Stopped { was_ready: true },
            ),
        ] {
            assert_eq!(exit(&state, pytest_ended), expected, "{state:?}");
        }
    }
}
