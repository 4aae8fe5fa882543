//! The parts that an agent runs for the first host, and the traffic between them and it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::scheduling::WorkerId;
use accelrun_hosts::connection::Sender;
use accelrun_hosts::mirror::Mirror;
use accelrun_hosts::protocol::{
    Bytes, Control, Frame, FromAgent, FromPart, PartEnd, PartId, ToPart,
};
use accelrun_hosts::tunnel::Tunnel;
use accelrun_lease::keeper::Keeper;
use accelrun_lease::request;
use accelrun_sys::{Error, poll, readable};
use nix::poll::PollFd;

use super::joining::Joined;
use super::leases::{self, Leases};
use super::ranks::{self, Heard};
use super::server;
use crate::context::Context;
use crate::worker::{Cause, Files, Handle, LOGS, Process, RANKS, RanksOrder, SPOOL, WorkerSet};

/// How often the agent checks whether its leases keep another job waiting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// How often to poll for what no descriptor announces: the end of a tree's last strays, and room on
/// a congested connection.
const LOOK_AGAIN: Duration = Duration::from_millis(5);
/// Enough reads to empty a full pipe.
const READS_AT_ONCE: usize = 32;

/// A part whose processes have started.
struct Part {
    /// The keeper of a part that is a server. A gang's ranks are instead the worker with the part's
    /// number.
    server: Option<Keeper>,
    tunnel: Tunnel,
    mirror: Mirror,
    is_in_the_way: bool,
    /// The keeper has reported its end, and is not to be polled again.
    is_exiting: bool,
}

pub struct Parts {
    context: Context,
    sender: Sender,
    folder: PathBuf,
    clock_offset: f64,
    leases: Leases,
    running: BTreeMap<PartId, Part>,
    /// Made when the first gang starts.
    workers: Option<WorkerSet>,
    last_look: Instant,
}

impl Parts {
    pub fn new(joined: Joined, sender: Sender, folder: PathBuf) -> Result<Self, Error> {
        Ok(Self {
            leases: Leases::new(&joined.context.client, joined.shares_first_ledger)?,
            context: joined.context,
            clock_offset: joined.clock_offset,
            running: BTreeMap::new(),
            workers: None,
            last_look: Instant::now(),
            sender,
            folder,
        })
    }

    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let mut fds = Vec::from_iter(self.leases.fd().map(readable));
        for (&id, part) in self.running.iter().filter(|(_, it)| !it.is_exiting) {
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

    /// When to call [`Self::update`] at the latest.
    pub fn timeout(&self) -> Option<Duration> {
        if self.sender.is_congested() || self.running.values().any(|it| it.is_exiting) {
            return Some(LOOK_AGAIN);
        }
        let look = (!self.running.is_empty()).then(|| self.last_look + BETWEEN_LOOKS);
        let time = look.into_iter().chain(self.leases.deadline()).min()?;
        Some(time.saturating_duration_since(Instant::now()))
    }

    pub fn handle(&mut self, id: PartId, message: ToPart) {
        let client = &self.context.client;
        match message {
            ToPart::Lease { shape, ports, wait } => {
                let answer = match self.workers.as_mut().and_then(|it| it.get(WorkerId(id.0))) {
                    Some(it) => Some(leases::adopt(client, it.process.ticket_mut(), &shape)),
                    None => self.leases.ask(client, id, (*shape, &ports), wait),
                };
                (answer.into_iter()).for_each(|answer| self.send(id, FromPart::Answer(answer)));
            }
            ToPart::StartRanks(_) | ToPart::Serve { .. } => match self.start(id, message) {
                Ok(part) => _ = self.running.insert(id, part),
                Err(error) => {
                    let end = PartEnd::failed(format!("could not start its processes: {error}"));
                    self.send(id, FromPart::Ended(end));
                }
            },
            ToPart::Tunnel(mut frame) => {
                if let Some(part) = self.running.get_mut(&id) {
                    if let (Frame::Message(_, message), Some(workers), None) =
                        (&mut frame, &mut self.workers, &part.server)
                    {
                        ranks::prepare(workers, WorkerId(id.0), message);
                    }
                    part.tunnel.deliver(frame);
                }
            }
            ToPart::NoteTest(test) => {
                (self.process(id).into_iter()).for_each(|it| it.ticket().note_test(test.as_deref()))
            }
            ToPart::Control(control) => self.control(id, control),
            ToPart::Release => {
                self.leases.release(id);
                self.control(id, Control::Kill);
            }
        }
    }

    fn start(&mut self, id: PartId, message: ToPart) -> Result<Part, Error> {
        let lease = (self.leases.take(id)).ok_or_else(|| Error::failure("they have no lease"))?;
        let (worker, mut mirror) = (WorkerId(id.0), Mirror::default());
        let files = Files::new(&self.folder, worker);
        let socket = files.path(RANKS);
        let (layout, tunnel, server) = match message {
            ToPart::Serve { layout, variant } => {
                let server =
                    server::start(&self.context, lease, variant.as_deref(), &files, &socket)?;
                (layout, Tunnel::leading_to(socket), Some(server))
            }
            ToPart::StartRanks(order) => {
                let order: RanksOrder = serde_json::from_value(order).map_err(Error::failure)?;
                let (layout, tunnel) = (order.layout.clone(), Tunnel::listening(&socket)?);
                for rank in order
                    .start
                    .shape
                    .gang
                    .into_iter()
                    .flat_map(|it| layout.own_ranks(it))
                {
                    mirror.add_file(files.spool(rank), format!("{rank}.{SPOOL}"));
                }
                ranks::start(
                    &mut self.workers,
                    &self.context,
                    (worker, &self.folder),
                    order,
                    lease.1,
                )?;
                (layout, tunnel, None)
            }
            _ => unreachable!("only those two start a part"),
        };
        mirror.add_folder(files.path(LOGS), LOGS, layout.own);
        Ok(Part {
            server,
            tunnel,
            mirror,
            is_in_the_way: false,
            is_exiting: false,
        })
    }

    fn control(&mut self, id: PartId, control: Control) {
        let worker = WorkerId(id.0);
        match (
            self.running.get(&id).map(|it| &it.server),
            &mut self.workers,
            control,
        ) {
            // A server's processes get their interrupts from their proxies.
            (Some(Some(_)), _, Control::Interrupt) => {}
            (Some(Some(server)), _, Control::TakeStacks) => server.take_stacks(false),
            (Some(Some(server)), _, _) => server.end(),
            (_, Some(workers), Control::Kill) => workers.kill(worker),
            (_, Some(workers), _) => match (workers.get(worker), control) {
                (Some(it), Control::TakeStacks) => it.take_stacks(Cause::Cancelled),
                (Some(it), Control::Interrupt) => it.interrupt(),
                (Some(it), _) => it.process.interrupt_and_kill(),
                (None, _) => {}
            },
            _ => {}
        }
    }

    /// Call after every wait.
    pub fn update(&mut self) {
        for (id, answer) in self.leases.ask_again(&self.context.client) {
            self.send(id, FromPart::Answer(answer));
        }
        for id in Vec::from_iter(self.running.keys().copied()) {
            let mut exit = Vec::from_iter(self.process(id).map(|it| readable(it.exit_fd())));
            let is_exiting = poll(&mut exit, Some(Duration::ZERO)).is_ok_and(|it| it == [true]);
            self.pass_on(id, is_exiting);
            if let Some(end) = is_exiting.then(|| self.try_finish(id)).flatten() {
                self.running.remove(&id);
                self.send(id, FromPart::Ended(end));
            }
        }
        if self.last_look.elapsed() >= BETWEEN_LOOKS {
            self.look_at_waiters();
        }
    }

    /// Sends a part's output, files and messages to the first host. The messages go last, since
    /// they may refer to the others.
    fn pass_on(&mut self, id: PartId, is_exiting: bool) {
        let Some(part) = self.running.get_mut(&id) else {
            return;
        };
        part.is_exiting = is_exiting;
        let (worker, frames) = (WorkerId(id.0), part.tunnel.exchange());
        let send = |message| self.sender.send(&FromAgent::Part(id, message));
        let mut workers = self.workers.as_mut().filter(|_| part.server.is_none());
        let has_news = is_exiting || !frames.is_empty();
        if let Some(workers) = &mut workers {
            ranks::hear_leader(workers, worker);
            let reads = if has_news {
                READS_AT_ONCE
            } else {
                usize::from(!self.sender.is_congested())
            };
            let show = |stream, bytes: &[u8]| send(FromPart::Output(stream, Bytes(bytes.to_vec())));
            if let Some(Handle { output, .. }) = workers.get(worker) {
                (0..reads).take_while(|_| output.read(show)).for_each(drop);
            }
        }
        if has_news {
            part.mirror.update(send);
        }
        for mut frame in frames {
            if let (Frame::Message(_, message), Some(workers)) = (&mut frame, &mut workers) {
                match ranks::hear(workers, &self.context, worker, message) {
                    Heard::PassOn => ranks::shift_clock(message, self.clock_offset),
                    Heard::Kept => continue,
                    Heard::Instead(news) => {
                        send(news);
                        continue;
                    }
                }
            }
            send(FromPart::Tunnel(frame));
        }
    }

    fn try_finish(&mut self, id: PartId) -> Option<PartEnd> {
        let others = self.running.keys().filter(|&&other| other != id);
        let mut spared =
            Vec::from_iter(others.filter_map(|&it| Some(self.process(it)?.root_pid())));
        spared.extend(self.workers.iter().flat_map(|it| it.forks.standby_pids()));
        if let Some(server) = &mut self.running.get_mut(&id)?.server {
            return server.try_finish(&spared).map(server::end);
        }
        let (workers, worker) = (self.workers.as_mut()?, WorkerId(id.0));
        // The standby ended before it forked this worker.
        if let Some(template) = workers.get(worker)?.awaited_from() {
            workers.forks.forget(template);
        }
        workers.try_remove(worker, &spared).map(ranks::end)
    }

    fn look_at_waiters(&mut self) {
        self.last_look = Instant::now();
        let claims = |&id| self.process(id).map_or(&[][..], |it| it.ticket().claims());
        let claims = Vec::from_iter(self.running.keys().map(claims));
        let found = request::in_the_way(&self.context.client, &claims).unwrap_or_default();
        for (index, (&id, part)) in self.running.iter_mut().enumerate() {
            let is_so = found.contains(&index);
            if std::mem::replace(&mut part.is_in_the_way, is_so) != is_so {
                self.sender
                    .send(&FromAgent::Part(id, FromPart::InTheWay(is_so)));
            }
        }
    }

    fn worker(&self, id: PartId) -> Option<&Handle> {
        let mut workers = self.workers.as_ref()?.iter();
        Some(workers.find(|(worker, _)| worker.0 == id.0)?.1)
    }

    fn process(&self, id: PartId) -> Option<&dyn Process> {
        match &self.running.get(&id)?.server {
            Some(server) => Some(server),
            None => Some(&*self.worker(id)?.process),
        }
    }

    fn send(&self, id: PartId, message: FromPart) {
        self.sender.send(&FromAgent::Part(id, message));
    }
}

impl Drop for Parts {
    /// Waits for all process trees, since the folder is removed once the agent has ended.
    fn drop(&mut self) {
        let servers = Vec::from_iter(self.running.values_mut().filter_map(|it| it.server.take()));
        servers.iter().for_each(Keeper::end);
        self.workers = None;
        for server in servers {
            server.wait(|| accelrun_sys::tree::try_end_descendants(Duration::ZERO));
        }
    }
}
