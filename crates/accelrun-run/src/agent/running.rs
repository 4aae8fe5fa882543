//! The parts whose processes have started on an agent's host, and their traffic with the first host.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::Layout;
use accelrun_core::scheduling::WorkerId;
use accelrun_hosts::connection::Sender;
use accelrun_hosts::mirror::Mirror;
use accelrun_hosts::protocol::{Bytes, Control, Frame, FromAgent, FromPart, PartEnd, PartId};
use accelrun_hosts::tunnel::Tunnel;
use accelrun_lease::Ticket;
use accelrun_lease::keeper::Keeper;
use accelrun_sys::{Error, poll, readable};
use nix::poll::PollFd;
use serde_json::Value;

use super::ranks::{self, Routing};
use super::server;
use crate::context::Context;
use crate::worker::{EndCause, Files, Handle, LOGS, Process, RANKS, RanksOrder, SPOOL, WorkerSet};

/// Enough reads to empty a full pipe.
const READS_AT_ONCE: usize = 32;

/// A part whose processes have started.
struct Part {
    /// The keeper of a part that is a server. A gang's ranks are instead the worker with the part's
    /// number.
    server: Option<Keeper>,
    tunnel: Tunnel,
    mirror: Mirror,
    /// The keeper has reported its end, and is not to be polled again.
    is_exiting: bool,
}

pub struct Running {
    sender: Sender,
    folder: PathBuf,
    /// What to add to this host's monotonic clock to get the first host's.
    clock_offset: f64,
    parts: BTreeMap<PartId, Part>,
    /// Made when the first gang starts.
    workers: Option<WorkerSet>,
}

impl Running {
    pub fn new(sender: Sender, folder: PathBuf, clock_offset: f64) -> Self {
        Self {
            sender,
            folder,
            clock_offset,
            parts: BTreeMap::new(),
            workers: None,
        }
    }

    pub fn ids(&self) -> Vec<PartId> {
        self.parts.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Whether a part is waiting for the last of its process tree to end.
    pub fn has_exiting(&self) -> bool {
        self.parts.values().any(|part| part.is_exiting)
    }

    pub fn ticket(&self, id: PartId) -> Option<&Ticket> {
        Some(self.process(id)?.ticket())
    }

    /// The lease of a part that is a gang's ranks.
    pub fn ticket_of_ranks(&mut self, id: PartId) -> Option<&mut Ticket> {
        let worker = self.workers.as_mut()?.get(WorkerId(id.0))?;
        Some(worker.process.ticket_mut())
    }

    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let mut fds = Vec::new();
        for (&id, part) in self.parts.iter().filter(|(_, it)| !it.is_exiting) {
            fds.extend(part.tunnel.poll_fds());
            fds.extend(self.process(id).map(|it| readable(it.exit_fd())));
            if let Some(worker) = self.worker(id) {
                fds.extend(worker.link.poll_fds());
                fds.extend(
                    worker
                        .output
                        .fds()
                        .filter(|_| !self.sender.is_congested())
                        .map(readable),
                );
            }
        }
        fds
    }

    pub fn start_server(
        &mut self,
        id: PartId,
        lease: (Shape, Ticket),
        layout: &Layout,
        variant: Option<&str>,
        context: &Context,
    ) -> Result<(), Error> {
        let files = Files::new(&self.folder, WorkerId(id.0));
        let socket = files.path(RANKS);
        let server = server::start(context, lease, variant, &files, &socket)?;
        let mut mirror = Mirror::default();
        mirror.add_folder(files.path(LOGS), LOGS, layout.own);
        let part = Part {
            server: Some(server),
            tunnel: Tunnel::leading_to(socket),
            mirror,
            is_exiting: false,
        };
        self.parts.insert(id, part);
        Ok(())
    }

    pub fn start_ranks(
        &mut self,
        id: PartId,
        ticket: Ticket,
        order: Value,
        context: &Context,
    ) -> Result<(), Error> {
        let order: RanksOrder = serde_json::from_value(order).map_err(Error::failure)?;
        let worker = WorkerId(id.0);
        let files = Files::new(&self.folder, worker);
        let tunnel = Tunnel::listening(&files.path(RANKS))?;
        let mut mirror = Mirror::default();
        if let Some(gang) = order.start.shape.gang {
            for rank in order.layout.own_ranks(gang) {
                mirror.add_file(files.spool(rank), format!("{rank}.{SPOOL}"));
            }
        }
        mirror.add_folder(files.path(LOGS), LOGS, order.layout.own);
        ranks::start(
            &mut self.workers,
            context,
            (worker, &self.folder),
            order,
            ticket,
        )?;
        self.parts.insert(
            id,
            Part {
                server: None,
                tunnel,
                mirror,
                is_exiting: false,
            },
        );
        Ok(())
    }

    /// Passes a frame from the first host into a part's tunnel.
    pub fn deliver(&mut self, id: PartId, mut frame: Frame) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        if part.server.is_none()
            && let Some(workers) = &mut self.workers
            && let Frame::Message(_, message) = &mut frame
        {
            ranks::prepare(workers, WorkerId(id.0), message);
        }
        part.tunnel.deliver(frame);
    }

    pub fn control(&mut self, id: PartId, control: Control) {
        if let Some(server) = self.parts.get(&id).and_then(|it| it.server.as_ref()) {
            match control {
                // A server's processes get their interrupts from their proxies.
                Control::Interrupt => {}
                Control::TakeStacks => server.take_stacks(false),
                Control::Kill | Control::InterruptAndKill => server.end(),
            }
        } else if let Some(workers) = &mut self.workers
            && let Some(worker) = workers.get(WorkerId(id.0))
        {
            match control {
                Control::Interrupt => worker.interrupt(),
                Control::TakeStacks => worker.take_stacks(EndCause::Cancelled),
                Control::Kill => workers.kill(WorkerId(id.0)),
                Control::InterruptAndKill => worker.process.interrupt_and_kill(),
            }
        }
    }

    /// Call after every wait.
    pub fn update(&mut self, context: &Context) {
        for id in self.ids() {
            let mut exit = Vec::from_iter(self.process(id).map(|it| readable(it.exit_fd())));
            let is_exiting = poll(&mut exit, Some(Duration::ZERO)).is_ok_and(|it| it == [true]);
            self.forward(id, is_exiting, context);
            if is_exiting && let Some(end) = self.try_finish(id) {
                self.parts.remove(&id);
                self.sender.send(&FromAgent::Part(id, FromPart::Ended(end)));
            }
        }
    }

    /// Sends a part's output, files and messages to the first host. The messages go last, since
    /// they may refer to the others.
    fn forward(&mut self, id: PartId, is_exiting: bool, context: &Context) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        part.is_exiting = is_exiting;
        let (worker, frames) = (WorkerId(id.0), part.tunnel.exchange());
        let send = |message| self.sender.send(&FromAgent::Part(id, message));
        let mut workers = self.workers.as_mut().filter(|_| part.server.is_none());
        let must_flush = is_exiting || !frames.is_empty();
        if let Some(workers) = &mut workers {
            ranks::read_leader(workers, worker);
            let reads = if must_flush {
                READS_AT_ONCE
            } else {
                usize::from(!self.sender.is_congested())
            };
            let show = |stream, bytes: &[u8]| send(FromPart::Output(stream, Bytes(bytes.to_vec())));
            if let Some(Handle { output, .. }) = workers.get(worker) {
                (0..reads).take_while(|_| output.read(show)).for_each(drop);
            }
        }
        if must_flush {
            part.mirror.update(send);
        }
        for mut frame in frames {
            if let (Frame::Message(_, message), Some(workers)) = (&mut frame, &mut workers) {
                match ranks::route(workers, context, worker, message) {
                    Routing::Forward => ranks::shift_clock(message, self.clock_offset),
                    Routing::Keep => continue,
                    Routing::Replace(other) => {
                        send(other);
                        continue;
                    }
                }
            }
            send(FromPart::Tunnel(frame));
        }
    }

    fn try_finish(&mut self, id: PartId) -> Option<PartEnd> {
        let others = self.parts.keys().filter(|&&other| other != id);
        let mut spared =
            Vec::from_iter(others.filter_map(|&it| Some(self.process(it)?.root_pid())));
        spared.extend(self.workers.iter().flat_map(|it| it.forks.standby_pids()));
        if let Some(server) = &mut self.parts.get_mut(&id)?.server {
            return server.try_finish(&spared).map(server::end);
        }
        let (workers, worker) = (self.workers.as_mut()?, WorkerId(id.0));
        // The standby ended before it forked this worker.
        if let Some(template) = workers.get(worker)?.awaited_from() {
            workers.forks.forget(template);
        }
        workers.try_remove(worker, &spared).map(ranks::end)
    }

    fn worker(&self, id: PartId) -> Option<&Handle> {
        let mut workers = self.workers.as_ref()?.iter();
        Some(workers.find(|(worker, _)| worker.0 == id.0)?.1)
    }

    fn process(&self, id: PartId) -> Option<&dyn Process> {
        match &self.parts.get(&id)?.server {
            Some(server) => Some(server),
            None => Some(&*self.worker(id)?.process),
        }
    }
}

impl Drop for Running {
    /// Waits for all process trees, since the folder is removed once the agent has ended.
    fn drop(&mut self) {
        let servers = Vec::from_iter(self.parts.values_mut().filter_map(|it| it.server.take()));
        servers.iter().for_each(Keeper::end);
        self.workers = None;
        for server in servers {
            server.wait(|| accelrun_sys::tree::try_end_descendants(Duration::ZERO));
        }
    }
}
