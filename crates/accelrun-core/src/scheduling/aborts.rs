//! What happens when a worker asks to end the run.

use super::ids::AttemptId;
use super::worker::WorkerState;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AbortEffect {
    EndRun,
    /// Only this attempt ends: its lease may be the cause, and earlier tests have yet to run.
    EndAttempt(AttemptId),
    /// The worker is being stopped or has yet to start, so its exit decides what follows.
    Nothing,
}

impl AbortEffect {
    pub(super) fn of(state: Option<&WorkerState>, is_exit: bool, is_collecting: bool) -> Self {
        match state {
            None | Some(WorkerState::Stopping { .. }) => Self::Nothing,
            Some(WorkerState::Starting) if is_exit || is_collecting => Self::Nothing,
            Some(WorkerState::Running(running)) if is_exit => Self::EndAttempt(running.attempt),
            Some(_) => Self::EndRun,
        }
    }
}
