//! What is left of a worker that has ended, and what that says of why it did.

use accelrun_core::model::timeout::Timeout;
use accelrun_core::scheduling::Signature;
use accelrun_core::scheduling::classify::{Failure, ProcessEnd};
use accelrun_core::scheduling::deadlines::{Deadline, Overdue};
use accelrun_core::variant::Evidence;
use accelrun_hosts::protocol::PartEnd;
use accelrun_lease::keeper::{CommandExit, Leak};
use accelrun_sys::tree::Process as Survivor;
use nix::sys::signal::Signal;

use super::gang::GangFaults;
use super::observations::{EndCause, Observations};
use super::stacks::Stacks;

pub struct Exited {
    pub slot: usize,
    pub variant: Option<String>,
    pub observed: Observations,
    /// `None` if the keeper was killed. For a gang, the status of the first rank to end out of
    /// turn.
    pub status: Option<CommandExit>,
    pub leaks: Vec<Leak>,
    /// The pool indices of the devices that the worker had leased.
    pub leased: Vec<usize>,
    /// The processes that SIGKILL did not end. `None` if the keeper gave no answer at all.
    pub survivors: Option<Vec<Survivor>>,
    /// The kernel killed the worker, since the host or the cgroup had no memory left.
    pub was_killed_for_memory: bool,
    /// The run's folder had no room left, before the worker's files were removed.
    pub was_disk_full: bool,
    pub faults: GangFaults,
    /// How the worker's parts have ended, each with the name of its host.
    pub other_hosts: Vec<(String, PartEnd)>,
    pub stacks: Stacks,
    pub evidence: Evidence,
    /// The end of what the worker wrote since its last test began.
    pub output: String,
}

impl Exited {
    pub fn was_killed(&self) -> bool {
        match self.observed.ended_for {
            None => matches!(self.status, None | Some(CommandExit::Signal(_))),
            Some(cause) => cause == EndCause::OtherHost,
        }
    }

    /// Whether the worker was ended by a SIGKILL that the run had not sent.
    pub fn met_sigkill(&self) -> bool {
        !self.was_killed_by_run()
            && self.status == Some(CommandExit::Signal(Signal::SIGKILL as i32))
    }

    fn was_killed_by_run(&self) -> bool {
        self.observed.was_killed_by_run && self.faults.first_death().is_none()
    }

    pub fn has_lost_a_host(&self) -> bool {
        self.other_hosts.iter().any(|(_, end)| end.is_lost)
    }

    pub fn is_stuck(&self) -> bool {
        self.survivors.as_ref().is_none_or(|it| !it.is_empty())
    }

    /// The deadline that the worker missed. Ranks that were waiting for a failed rank do not count
    /// as overdue.
    pub fn overdue(&self) -> Option<Deadline> {
        match self.observed.ended_for {
            Some(EndCause::Overdue(deadline)) if self.faults.is_empty() => Some(deadline),
            _ => None,
        }
    }

    pub fn departure(&self) -> ProcessEnd {
        ProcessEnd {
            session_ended_well: self.observed.plugin_output.is_some()
                && self.observed.session_error.is_none(),
            exited_with_zero: self.status == Some(CommandExit::Code(0)),
            was_killed_by_run: self.was_killed_by_run(),
        }
    }

    /// The error messages and the output that may explain the worker's end.
    pub fn last_texts(&self) -> (Vec<String>, String) {
        let logged = self.observed.failing.as_ref().map(|it| &it.failure.message);
        let messages = logged.into_iter().chain(&self.observed.abort);
        (
            messages.cloned().collect(),
            format!("{}\n{}", self.output, self.observed.captured),
        )
    }

    /// The signature of the failure that the worker logged, or else of how it ended.
    pub fn signature(&self) -> Signature {
        let death = Failure {
            place: self.how(),
            ..Failure::default()
        };
        self.observed
            .failing
            .as_ref()
            .map_or(&death, |it| &it.failure)
            .signature()
    }

    pub fn name(&self) -> String {
        format!("gw{}", self.slot)
    }

    /// Says how the worker ended, as in "worker gw1 exited with status 3".
    pub fn describe(&self) -> String {
        match self
            .faults
            .first_death()
            .filter(|_| self.observed.host_failure.is_none())
        {
            Some((rank, _)) => format!("rank {rank} of worker {} {}", self.name(), self.how()),
            None => format!("worker {} {}", self.name(), self.how()),
        }
    }

    fn how(&self) -> String {
        if let Some(failure) = &self.observed.host_failure {
            return format!("was ended because {failure}");
        }
        if let Some(Deadline { what, seconds, .. }) = self.overdue() {
            let hint = match what {
                Overdue::Start | Overdue::Session => " (the setting start-timeout)",
                _ => "",
            };
            return format!("timed out after {}{hint}", Timeout::from_seconds(seconds));
        }
        match &self.status {
            _ if self.observed.ended_for == Some(EndCause::Garbled) => {
                "was ended because something wrote to its socket".to_owned()
            }
            _ if self.was_killed_for_memory => {
                "was killed by the kernel for lack of host memory".to_owned()
            }
            None if self.survivors.is_none() => "could not be ended".to_owned(),
            Some(how) => how.to_string(),
            None => "was ended because its keeper was killed".to_owned(),
        }
    }
}
