//! The run's handle on one worker: its process, its channel, its output, and what was observed of
//! it.

use std::time::Instant;

use accelrun_core::report::Conditions;
use accelrun_core::scheduling::{TestId, WorkerId};
use accelrun_hosts::protocol::Control;
use accelrun_lease::environment::Holder;
use accelrun_lease::keeper::{CommandExit, KeeperExit};
use accelrun_sys::{resources, tree};

use super::exited::Exited;
use super::files::Files;
use super::last_output;
use super::launcher::Process;
use super::link::Link;
use super::observations::{EndCause, Observations};
use super::other_hosts::OtherHosts;
use super::output::Output;
use super::own_ranks::OwnRanks;
use super::stacks::Stacks;
use crate::protocol::worker::{Begin, ToWorker};

pub struct Handle {
    pub process: Box<dyn Process>,
    pub link: Link,
    pub output: Output,
    pub holder: Holder,
    pub files: Files,
    pub slot: usize,
    /// The worker counts as using only its first device.
    pub is_rotated: bool,
    /// No other worker could have more devices.
    pub is_widest: bool,
    pub conditions: Conditions,
    pub started: Instant,
    /// The template, if the worker is a fork.
    pub forked_from: Option<WorkerId>,
    pub own_ranks: OwnRanks,
    pub other_hosts: OtherHosts,
    /// How the process tree on this host ended, kept until the trees on the other hosts have ended
    /// too.
    pub(super) ended: Option<KeeperExit>,
    /// Each rank's first message, kept until the controller has sent the worker's input.
    pub begins: Vec<Begin>,
    pub observed: Observations,
}

impl Handle {
    pub fn variant(&self) -> Option<&str> {
        self.conditions.variant.as_deref()
    }

    /// Passes the controller's input on.
    pub fn begin(&mut self, data: String) {
        if self.begins.is_empty() {
            return self.link.send(&ToWorker::Input { data });
        }
        for (rank, mut begin) in std::mem::take(&mut self.begins).into_iter().enumerate() {
            (begin.data, begin.is_head_start) = (data.clone(), self.observed.is_in_head_start);
            self.link.send_to(rank, &ToWorker::Begin(begin.into()));
        }
    }

    /// The template, if this worker is a fork that has not sent its first message yet.
    pub fn awaited_from(&self) -> Option<WorkerId> {
        self.forked_from.filter(|_| self.process.root_pid() == 0)
    }

    /// Notes the interpreter's pid, and makes the worker the kernel's first choice if the host runs
    /// out of memory.
    pub fn note_ready(&mut self, pid: u32) {
        self.observed.pid = Some(pid);
        for pid in self.local_pids() {
            resources::offer_to_oom_killer(pid);
        }
    }

    pub fn note_test(&self, test: Option<&str>) {
        self.process.ticket().note_test(test);
        self.other_hosts.note_test(test);
    }

    pub fn interrupt(&self) {
        self.process.interrupt();
        self.other_hosts.control(Control::Interrupt);
    }

    pub fn kill(&mut self) {
        self.observed.was_killed_by_run = true;
        if let Some(ranks) = &mut self.link.ranks {
            ranks.states.begin_end();
        }
        match self.observed.ended_for {
            Some(EndCause::Overdue(deadline)) if deadline.what.may_unwind() => {
                self.process.interrupt_and_kill();
                self.other_hosts.control(Control::InterruptAndKill);
            }
            _ => {
                self.process.kill();
                self.other_hosts.control(Control::Kill);
            }
        }
    }

    /// Ends the worker if one of its other hosts has failed.
    pub fn check_other_hosts(&mut self) {
        let is_ending = self.observed.was_killed_by_run || self.ended.is_some();
        if let Some(failure) = self.other_hosts.failure().filter(|_| !is_ending) {
            self.observed.host_failure = Some(failure);
            match self.last_test() {
                Some(_) => self.take_stacks(EndCause::OtherHost),
                None => self.observed.ended_for = Some(EndCause::OtherHost),
            }
            self.kill();
        }
    }

    /// Whether the worker's trees on all hosts have ended. `spared` is as for
    /// [`Process::try_finish`].
    pub(super) fn try_finish(&mut self, spared: &[u32]) -> bool {
        if self.ended.is_none() {
            self.ended = self.process.try_finish(spared);
            // A gang's leaders all end by themselves once its last rank has.
            let is_orderly = |ended: &KeeperExit| {
                let status = ended.report.as_ref().map(|it| &it.status);
                self.link.ranks.is_some() && status == Some(&CommandExit::Code(0))
            };
            if self.ended.as_ref().is_some_and(|it| !is_orderly(it)) {
                self.other_hosts.control(Control::Kill);
            }
        }
        self.ended.is_some() && self.other_hosts.have_ended()
    }

    pub fn take_stacks(&mut self, cause: EndCause) {
        if self.observed.ended_for.is_none() {
            self.observed.ended_for = Some(cause);
            // pytest empties its files as an interrupt unwinds the test.
            self.observed.captured = last_output::read(&self.files, &self.own_ranks);
            self.process.take_stacks();
            self.other_hosts.control(Control::TakeStacks);
        }
    }

    /// Whether the worker is being ended for a fault, so that its further messages do not count.
    pub fn is_silenced(&self) -> bool {
        matches!(
            self.observed.ended_for,
            Some(EndCause::Overdue(_) | EndCause::Garbled | EndCause::OtherHost)
        )
    }

    /// The pids of the worker's interpreters on this host, once they are ready.
    pub fn pids(&self) -> Vec<u32> {
        match &self.link.ranks {
            Some(ranks) => ranks.states.pids(self.own_ranks.numbers.clone()).collect(),
            None => self.observed.pid.into_iter().collect(),
        }
    }

    /// Like [`Self::pids`], but empty if `/proc` belongs to another pid namespace.
    pub fn local_pids(&self) -> Vec<u32> {
        match tree::own_pid() == std::process::id() {
            true => self.pids(),
            false => Vec::new(),
        }
    }

    /// The pool indices of the devices that the worker counts as using.
    pub fn used_devices(&self) -> &[usize] {
        match self.is_rotated {
            true => &self.holder.devices[..1],
            false => &self.holder.devices,
        }
    }

    pub fn last_test(&self) -> Option<TestId> {
        Some(self.observed.tests.last()?.0)
    }

    /// Gathers what is known of the worker's end. A process that has not ended is left behind.
    pub(super) fn finish(mut self) -> Exited {
        let ended = self.ended.take();
        let has_lease = !self.process.ticket().claims().is_empty();
        if ended.is_none() {
            self.process.abandon();
        }
        if self.observed.ended_for.is_none() {
            self.observed.captured = last_output::read(&self.files, &self.own_ranks);
        }
        let was_disk_full = accelrun_sys::files::is_full(self.files.folder());
        last_output::remove(&self.files, &self.own_ranks);
        let survivors = ended.as_ref().map(|it| it.survivors.clone());
        let KeeperExit { report, stacks, .. } = ended.unwrap_or_default();
        let (status, leaks) = report.map(|report| (report.status, report.leaks)).unzip();
        let faults = self
            .link
            .ranks
            .map(|it| it.states.faults())
            .unwrap_or_default();
        if self.conditions.gang.is_some() {
            self.observed.failing = faults.first_failure().map(|(_, failing)| failing.clone());
        }
        let death = faults.first_death().map(|(_, status)| status.clone());
        let mut stacks = match self.observed.ended_for {
            Some(_) => Stacks::read(&self.files, &self.own_ranks, stacks),
            None => Stacks::default(),
        };
        let other_hosts = self.other_hosts.into_ends();
        for (host, end) in &other_hosts {
            stacks.add(host, Stacks::new(end.stacks.0.clone(), &end.stacks.1));
            if !end.captured.is_empty() {
                self.observed.captured += &format!("\n{}", end.captured);
            }
        }
        Exited {
            faults,
            stacks,
            other_hosts,
            slot: self.slot,
            variant: self.conditions.variant,
            observed: self.observed,
            status: death.or(status),
            leaks: leaks.unwrap_or_default(),
            leased: if has_lease {
                self.holder.devices
            } else {
                Vec::new()
            },
            survivors,
            was_disk_full,
            was_killed_for_memory: false,
            evidence: self.output.take_evidence().0,
            output: self.output.take_tail(),
        }
    }
}
