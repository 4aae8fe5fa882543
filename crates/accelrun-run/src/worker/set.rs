//! The live worker processes of a run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use accelrun_core::scheduling::{Start, TestId, WorkerId};
use accelrun_core::variant::Variant;
use accelrun_hosts::Routes;
use accelrun_sys::Error;
use accelrun_sys::clock::ProcessClock;

use super::console::Console;
use super::environment::CommandLease;
use super::exited::Exited;
use super::forks::Forks;
use super::handle::Handle;
use super::launcher::Launcher;
use super::other_hosts::OtherHosts;
use super::start::{Granted, Starter};
use crate::context::Context;
use crate::protocol::RoleView;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::worker::{Snapshot, ToWorker};
use crate::suite::Suite;

/// How long a run that cannot go on waits for its killed workers to end.
const LAST_WAIT: Duration = Duration::from_secs(20);

pub struct WorkerSet {
    live: BTreeMap<WorkerId, Handle>,
    pub forks: Forks,
    pub console: Console,
    pub starter: Starter,
    clock: ProcessClock,
}

impl WorkerSet {
    /// The workers' files go into `options.folder`.
    pub fn new(context: &Context, options: LaunchOptions, launcher: Box<dyn Launcher>) -> Self {
        Self {
            live: BTreeMap::new(),
            forks: Forks::new(launcher, options.method),
            console: Console::default(),
            starter: Starter::new(context, options),
            clock: ProcessClock::default(),
        }
    }

    pub fn get(&mut self, id: WorkerId) -> Option<&mut Handle> {
        self.live.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Handle)> {
        self.live.iter().map(|(&id, handle)| (id, handle))
    }

    pub fn send(&mut self, id: WorkerId, message: &ToWorker) {
        if let Some(handle) = self.get(id) {
            handle.link.send(message);
        }
    }

    /// The workers that have a message which no socket will announce.
    pub fn with_pending(&self) -> Vec<WorkerId> {
        let workers = self
            .iter()
            .filter(|(_, it)| it.link.has_pending() || it.other_hosts.has_pending());
        workers.map(|(id, _)| id).collect()
    }

    pub fn flush(&mut self) {
        for handle in self.live.values_mut() {
            handle.link.flush();
        }
    }

    pub fn start(
        &mut self,
        start: &Start,
        granted: Granted,
        variant: Option<&Variant>,
        context: &Context,
    ) -> Result<&mut Handle, Error> {
        let handle = (self.starter).start(&mut self.forks, start, granted, variant, context)?;
        Ok(self.live.entry(start.worker).or_insert(handle))
    }

    /// Reads a worker's output, and what its other hosts have sent. With `show`, the output also
    /// goes where plain pytest would have written it.
    pub fn read_output(&mut self, id: WorkerId, show: bool) {
        let Some(Handle {
            output,
            other_hosts,
            ..
        }) = self.live.get_mut(&id)
        else {
            return;
        };
        let mut pass_on = |stream, bytes: &[u8]| {
            if show {
                self.console.write(stream, bytes);
            }
        };
        output.read(&mut pass_on);
        for part in &mut other_hosts.0 {
            part.update(|stream, bytes| {
                output.add(stream, bytes);
                pass_on(stream, bytes);
            });
        }
    }

    /// Takes over a template's last snapshot. A line that a variant forbids may come from an
    /// import, which a fork would not repeat. So where output is watched, the snapshot waits for
    /// [`Self::ready`].
    pub fn settled(&mut self, id: WorkerId, snapshot: Option<Snapshot>) {
        snapshot.iter().for_each(|it| self.forks.adopt(id, it));
        match self.live.get_mut(&id) {
            Some(it) if it.output.is_watched() && snapshot.is_some() => {
                it.observed.held_snapshot = snapshot
            }
            _ => self.forks.settle(id, snapshot),
        }
    }

    pub fn ready(&mut self, id: WorkerId) {
        if let Some(Handle { observed, .. }) = self.live.get_mut(&id)
            && let Some(snapshot) = observed.held_snapshot.take()
        {
            self.forks.settle(
                id,
                observed.forbidden_at_start.is_none().then_some(snapshot),
            );
        }
    }

    pub fn retire(&mut self, id: WorkerId, suite: &Suite) {
        if let Some(handle) = self.get(id) {
            handle.note_test(None);
            let last = handle.last_test().filter(|_| handle.forked_from.is_some());
            let is_disposable = last.is_some_and(|test| suite.items[test].is_isolated);
            handle.link.send(&ToWorker::Retire { is_disposable });
        }
    }

    pub fn kill(&mut self, id: WorkerId) {
        if let Some(handle) = self.live.get_mut(&id) {
            handle.kill();
            // A standby that has stopped would never make the keeper that is to end.
            if let Some(template) = handle.awaited_from() {
                self.forks.forget(template);
            }
        }
    }

    pub fn run_test(&mut self, id: WorkerId, test: TestId, suite: &Suite, context: &Context) {
        let Some(handle) = self.live.get_mut(&id) else {
            return;
        };
        handle.output.take_tail();
        handle.observed.failing = None;
        handle.note_test(Some(suite.id(test)));
        handle.observed.tests.push((test, self.clock.now()));
        let routes = Routes::new(&handle.other_hosts.0, handle.files.stem());
        let item = &suite.items[test];
        // The collector was no rank, and cases that only ranks have would be lost in silence.
        let has_own_ranks = item.gang.is_some() && context.ranks.gang().is_none();
        let command = item.command.map(|command| {
            let lease = CommandLease {
                devices: handle.holder.devices.len(),
                ports: handle.process.ticket().ports(),
                variant: handle.variant(),
                routes: &routes,
                skips: handle.files.path("skips"),
            };
            self.starter
                .environment
                .of_command(command, item.gang, lease, context)
                .into()
        });
        handle.link.send(&ToWorker::Run {
            test: suite.name(test),
            cases: item.cases.filter(|_| !handle.is_widest || has_own_ranks),
            roles: RoleView::of_all(suite.roles(test), &handle.holder, &context.client, &routes),
            command,
        });
    }

    /// Removes a worker whose whole tree has ended. Call repeatedly once its process has. `spared`
    /// are this process's other children.
    pub fn try_remove(&mut self, id: WorkerId, spared: &[u32]) -> Option<Exited> {
        let others = self.iter().filter(|(other, _)| *other != id);
        let others = others.map(|(_, other)| other.process.root_pid());
        let others: Vec<u32> = others
            .chain(self.forks.standby_pids())
            .chain(spared.iter().copied())
            .collect();
        self.get(id)?.try_finish(&others).then(|| self.remove(id))?
    }

    /// Removes a worker. If it has not ended, it is left behind.
    pub fn remove(&mut self, id: WorkerId) -> Option<Exited> {
        let handle = self.live.remove(&id)?;
        if self.forks.is_pending(id) {
            self.forks.forget(id);
        }
        Some(handle.finish())
    }
}

impl Drop for WorkerSet {
    /// Kills any workers that are left, as in a run that could not begin or go on.
    fn drop(&mut self) {
        self.forks.end();
        for handle in self.live.values_mut() {
            handle.kill();
            // Nobody reads the agents any longer, and each ends its own processes.
            handle.other_hosts = OtherHosts::default();
        }
        let began = Instant::now();
        while let Some(&id) = self.live.keys().next() {
            if began.elapsed() > LAST_WAIT {
                self.remove(id);
            } else if self.try_remove(id, &[]).is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
