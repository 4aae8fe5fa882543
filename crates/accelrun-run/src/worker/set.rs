//! The live worker processes of a run.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use accelrun_core::model::env::Placement;
use accelrun_core::scheduling::{FileId, Start, TestId, WorkerId};
use accelrun_core::variant::Variant;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, Holder};
use accelrun_lease::output::{LogFolder, Scan};
use accelrun_sys::Error;
use accelrun_sys::clock::ProcessClock;

use super::environment::Environment;
use super::handle::{Exited, Handle, Seen};
use super::launcher::{Launch, Launcher};
use super::output::Output;
use crate::channel::Channel;
use crate::context::Context;
use crate::protocol::worker::{Begin, ToWorker};
use crate::protocol::{LeaseView, RoleView};
use crate::suite::Suite;

pub struct WorkerSet {
    live: BTreeMap<WorkerId, Handle>,
    launcher: Box<dyn Launcher>,
    environment: Environment,
    /// For their spool files and logs.
    folder: PathBuf,
    /// Files that only define tests, so that a worker with no use for one need not import it.
    inert: Vec<(FileId, String)>,
    clock: ProcessClock,
}

impl WorkerSet {
    pub fn new(launcher: Box<dyn Launcher>, environment: Environment, folder: PathBuf) -> Self {
        Self {
            live: BTreeMap::new(),
            launcher,
            environment,
            folder,
            inert: Vec::new(),
            clock: ProcessClock::default(),
        }
    }

    pub fn set_inert(&mut self, files: &[(usize, String)]) {
        let typed = |(file, path): &(usize, String)| (FileId(*file), path.clone());
        self.inert = files.iter().map(typed).collect();
    }

    pub fn get(&mut self, id: WorkerId) -> Option<&mut Handle> {
        self.live.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Handle)> {
        self.live.iter().map(|(&id, handle)| (id, handle))
    }

    pub fn send(&mut self, id: WorkerId, message: &ToWorker) {
        if let Some(handle) = self.get(id) {
            handle.channel.send(message);
        }
    }

    pub fn flush(&mut self) {
        for handle in self.live.values_mut() {
            handle.channel.flush();
        }
    }

    pub fn start(
        &mut self,
        start: &Start,
        ticket: Ticket,
        variant: Option<&Variant>,
        context: &Context,
    ) -> Result<&Handle, Error> {
        let file = |ending| self.folder.join(format!("{}.{ending}", start.worker.0));
        let frameworks = self.environment.frameworks();
        let devices = environment::arrange(context.pool(), start.devices.clone(), start.slot);
        let client = &context.client;
        let mut holder =
            Holder::seeing(devices, client, &ticket, &start.shape, variant, frameworks);
        let mut scan = None;
        if let Some(variant) = variant.filter(|variant| variant.is_watched()) {
            let logs = LogFolder::new(file("logs"), variant, &mut holder.placement.env)?;
            scan = Some(Scan::new(variant.clone(), Some(logs)));
        }
        let (output, stdio) = Output::new(scan)?;
        let is_needless = |file| start.files.as_ref().is_some_and(|f| !f.contains(file));
        let needless = self.inert.iter().filter(|(file, _)| is_needless(file));
        let begin = Begin {
            data: String::new(),
            collector: start.is_collector,
            is_widest: start.is_widest,
            spool: file("spool").to_string_lossy().into_owned(),
            captured: output.captured_file(),
            leave_out: needless.map(|(_, path)| path.clone()).collect(),
            lease: LeaseView {
                devices: environment::ids(context.pool(), &holder.devices),
                ports: ticket.ports().to_vec(),
                variant: start.shape.variant.clone(),
                own: holder.placement.env.clone().into(),
                roles: BTreeMap::new(),
            },
            suite: context.rules.clone(),
        };
        let (ours, socket) = UnixStream::pair().map_err(Error::io("make a socket pair"))?;
        let channel = Channel::new(ours)?;
        let Placement { env, cpus } = holder.placement.clone();
        let env = self.environment.of(start, env, context);
        let process = self.launcher.launch(Launch {
            ticket,
            placement: Placement { env, cpus },
            socket,
            output: stdio,
        })?;
        Ok(self.live.entry(start.worker).or_insert(Handle {
            process,
            channel,
            output,
            holder,
            slot: start.slot,
            is_share: start.shape.is_share(),
            variant: start.shape.variant.clone(),
            begin: Some(Box::new(begin)),
            seen: Seen::default(),
        }))
    }

    pub fn run_test(&mut self, id: WorkerId, test: TestId, suite: &Suite, context: &Context) {
        let Some(handle) = self.live.get_mut(&id) else {
            return;
        };
        handle.output.take_tail();
        handle.seen.failing = None;
        handle.seen.tests.push((test, self.clock.now()));
        let roles = handle.holder.roles(&context.client, suite.roles(test));
        handle.channel.send(&ToWorker::Run {
            test: suite.name(test),
            roles: RoleView::of_all(roles),
        });
    }

    /// Call once its process has ended.
    pub fn remove(&mut self, id: WorkerId) -> Option<Exited> {
        let handle = self.live.remove(&id)?;
        let others = self.live.values().map(|other| other.process.root_pid());
        Some(handle.finish(&others.collect::<Vec<_>>()))
    }
}
