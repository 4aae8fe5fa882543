//! The run's hold on one worker: its process, its channel, its output, and what has been seen of it.

use std::path::Path;
use std::time::Instant;

use accelrun_core::model::timeout::Timeout;
use accelrun_core::scheduling::classify::{Departure, Failure};
use accelrun_core::scheduling::deadlines::{Deadline, Overdue};
use accelrun_core::scheduling::{Signature, TestId, WorkerId};
use accelrun_core::variant::Evidence;
use accelrun_lease::environment::Holder;
use accelrun_lease::keeper::{CommandExit, Ended, Leak};
use accelrun_sys::clock::Moment;
use accelrun_sys::tree::{self, Process as Survivor};
use nix::sys::signal::Signal;

use super::launcher::Process;
use super::output::Output;
use super::stacks::{self, Stacks};
use crate::channel::Channel;
use crate::protocol::worker::{Begin, Failing, Snapshot, ToWorker};

pub struct Handle {
    pub process: Box<dyn Process>,
    pub channel: Channel,
    pub output: Output,
    pub holder: Holder,
    pub slot: usize,
    pub is_share: bool,
    pub variant: Option<String>,
    pub started: Instant,
    /// The template, if it is a fork.
    pub forked_from: Option<WorkerId>,
    /// Its first message, until the controller has given its part of it.
    pub(super) begin: Option<Box<Begin>>,
    pub seen: Seen,
}

#[derive(Default)]
pub struct Seen {
    /// The interpreter's, which the driver knows it by.
    pub pid: Option<u32>,
    /// A forbidden line that it wrote before its first test.
    pub forbidden_at_start: Option<String>,
    /// The most device memory that the driver has shown for it.
    pub driver_mib: u64,
    /// Its tests, and when each began.
    pub tests: Vec<(TestId, Moment)>,
    /// What its plugins left for the controller's, once pytest has ended.
    pub plugin_output: Option<String>,
    pub session_error: Option<String>,
    /// The first failure of the running test.
    pub failing: Option<Failing>,
    /// Why pytest ended in it before it was ready.
    pub abort: Option<String>,
    /// Why the run has ended it, where that is the worker's own doing or the user's.
    pub ended_for: Option<Cause>,
    pub was_killed_by_run: bool,
    /// What pytest had captured of its test when its stacks were taken.
    pub captured: String,
    /// It has a head start, and has not got through the conftests yet.
    pub is_ahead: bool,
    /// A template's, which no fork is made of before the template is ready.
    pub held_snapshot: Option<Snapshot>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    Overdue(Deadline),
    /// Something in it wrote to its socket.
    Garbled,
    Cancelled,
}

/// What is left of a worker that has ended.
pub struct Exited {
    pub slot: usize,
    pub variant: Option<String>,
    pub seen: Seen,
    /// `None` if its keeper was killed.
    pub status: Option<CommandExit>,
    pub leaks: Vec<Leak>,
    /// The places in the pool of the devices that it had leased.
    pub leased: Vec<usize>,
    /// The processes that SIGKILL did not end. `None` if its keeper gave no answer at all.
    pub survivors: Option<Vec<Survivor>>,
    /// The kernel killed it, since the host or the cgroup had no memory left.
    pub was_killed_for_memory: bool,
    pub stacks: Stacks,
    pub evidence: Evidence,
    /// The end of what it wrote since its last test began.
    pub output: String,
}

impl Handle {
    /// Passes the controller's input on.
    pub fn begin(&mut self, data: String) {
        self.channel.send(&match self.begin.take() {
            Some(mut begin) => {
                (begin.data, begin.is_head_start) = (data, self.seen.is_ahead);
                ToWorker::Begin(begin)
            }
            None => ToWorker::Input { data },
        });
    }

    /// The template of a fork that has not shown itself yet.
    pub fn awaited_from(&self) -> Option<WorkerId> {
        self.forked_from.filter(|_| self.process.root_pid() == 0)
    }

    pub fn kill(&mut self) {
        self.seen.was_killed_by_run = true;
        self.process.kill();
    }

    pub fn take_stacks(&mut self, cause: Cause) {
        if self.seen.ended_for.is_none() {
            self.seen.ended_for = Some(cause);
            self.seen.captured = self
                .local_pid()
                .map(stacks::captured_output)
                .unwrap_or_default();
            self.process.take_stacks();
        }
    }

    /// Whether it is being ended for a fault of its own, so that nothing which it says counts.
    pub fn is_silenced(&self) -> bool {
        matches!(
            self.seen.ended_for,
            Some(Cause::Overdue(_) | Cause::Garbled)
        )
    }

    /// The interpreter's, where `/proc` has the same numbers as this process.
    pub fn local_pid(&self) -> Option<u32> {
        self.seen
            .pid
            .filter(|_| tree::own_pid() == std::process::id())
    }

    pub fn last_test(&self) -> Option<TestId> {
        Some(self.seen.tests.last()?.0)
    }

    /// Without `ended` it is left behind.
    pub(super) fn finish(mut self, ended: Option<Ended>, own_stacks: &Path) -> Exited {
        let has_lease = !self.process.ticket().claims().is_empty();
        if ended.is_none() {
            self.process.abandon();
        }
        let survivors = ended.as_ref().map(|it| it.survivors.clone());
        let Ended { report, stacks, .. } = ended.unwrap_or_default();
        let (status, leaks) = report.map(|report| (report.status, report.leaks)).unzip();
        Exited {
            stacks: match self.seen.ended_for {
                Some(_) => Stacks::read(own_stacks, stacks),
                None => Stacks::default(),
            },
            slot: self.slot,
            variant: self.variant,
            seen: self.seen,
            status,
            leaks: leaks.unwrap_or_default(),
            leased: if has_lease {
                self.holder.devices
            } else {
                Vec::new()
            },
            survivors,
            was_killed_for_memory: false,
            evidence: self.output.take_evidence().0,
            output: self.output.take_tail(),
        }
    }
}

impl Exited {
    pub fn was_killed(&self) -> bool {
        self.seen.ended_for.is_none() && matches!(self.status, None | Some(CommandExit::Signal(_)))
    }

    /// Whether a SIGKILL ended it that the run had not sent.
    pub fn met_sigkill(&self) -> bool {
        !self.seen.was_killed_by_run
            && self.status == Some(CommandExit::Signal(Signal::SIGKILL as i32))
    }

    pub fn is_stuck(&self) -> bool {
        self.survivors.as_ref().is_none_or(|it| !it.is_empty())
    }

    pub fn overdue(&self) -> Option<Deadline> {
        match self.seen.ended_for {
            Some(Cause::Overdue(deadline)) => Some(deadline),
            _ => None,
        }
    }

    pub fn departure(&self) -> Departure {
        Departure {
            session_ended_well: self.seen.plugin_output.is_some()
                && self.seen.session_error.is_none(),
            exited_with_zero: self.status == Some(CommandExit::Code(0)),
            was_killed_by_run: self.seen.was_killed_by_run,
        }
    }

    /// The messages and the output that may tell why it ended.
    pub fn last_texts(&self) -> (Vec<String>, String) {
        let logged = self.seen.failing.as_ref().map(|it| &it.failure.message);
        let messages = logged.into_iter().chain(&self.seen.abort);
        (
            messages.cloned().collect(),
            format!("{}\n{}", self.output, self.seen.captured),
        )
    }

    /// Of the failure that it logged, or else of how it ended.
    pub fn signature(&self) -> Signature {
        let death = Failure {
            place: self.how(),
            ..Failure::default()
        };
        self.seen
            .failing
            .as_ref()
            .map_or(&death, |it| &it.failure)
            .signature()
    }

    pub fn name(&self) -> String {
        format!("gw{}", self.slot)
    }

    /// Such as "worker gw1 exited with status 3".
    pub fn describe(&self) -> String {
        format!("worker {} {}", self.name(), self.how())
    }

    fn how(&self) -> String {
        if let Some(Deadline { what, seconds, .. }) = self.overdue() {
            let hint = match what {
                Overdue::Start | Overdue::Session => " (the setting start-timeout)",
                _ => "",
            };
            return format!("timed out after {}{hint}", Timeout::from_seconds(seconds));
        }
        match self.status {
            _ if self.seen.ended_for == Some(Cause::Garbled) => {
                "was ended because something wrote to its socket".to_owned()
            }
            _ if self.was_killed_for_memory => {
                "was killed by the kernel for lack of host memory".to_owned()
            }
            None if self.survivors.is_none() => "could not be ended".to_owned(),
            Some(CommandExit::Code(code)) => format!("exited with status {code}"),
            Some(CommandExit::Signal(number)) => {
                let name = Signal::try_from(number).map_or("a signal", Signal::as_str);
                format!("crashed with {name} (signal {number})")
            }
            Some(CommandExit::NotStarted(errno)) => {
                let cause = std::io::Error::from_raw_os_error(errno);
                format!("could not be run: {cause}")
            }
            None => "was ended because its keeper was killed".to_owned(),
        }
    }
}
