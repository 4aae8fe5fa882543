//! The live worker processes of a run.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use accelrun_core::hosts::Layout;
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::gang::Gang;
use accelrun_core::report::Conditions;
use accelrun_core::scheduling::snapshots::Profile;
use accelrun_core::scheduling::{FileId, Start, TestId, WorkerId};
use accelrun_core::variant::Variant;
use accelrun_hosts::{Part, Routes};
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, Holder};
use accelrun_lease::output::{LogFolder, Scan};
use accelrun_sys::Error;
use accelrun_sys::clock::ProcessClock;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::caps::caps;
use super::console::Console;
use super::environment::{CommandLease, Common, Environment, of_ranks};
use super::exited::Exited;
use super::files::{Files, LOGS, RANKS, SPOOL};
use super::forks::{Birth, Forks};
use super::gang::Ranks;
use super::handle::Handle;
use super::last_output;
use super::launcher::{Launch, Launcher};
use super::link::Link;
use super::other_hosts::OtherHosts;
use super::output::Output;
use super::own_ranks::OwnRanks;
use super::seen::Seen;
use crate::context::Context;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::worker::{Begin, Listing, Snapshot, ToWorker};
use crate::protocol::{LeaseView, RoleView};
use crate::suite::Suite;
use accelrun_sys::channel::Channel;

/// How long a run that cannot go on waits for its killed workers to end.
const LAST_WAIT: Duration = Duration::from_secs(20);

/// A worker's leases.
pub struct Granted {
    pub ticket: Ticket,
    pub parts: Vec<Part>,
    pub layout: Layout,
}

impl Granted {
    pub fn on_first_host(ticket: Ticket, parts: Vec<Part>) -> Self {
        let layout = accelrun_hosts::layout(&parts);
        Self {
            ticket,
            parts,
            layout,
        }
    }
}

/// What an agent needs in order to start its host's ranks of a gang.
#[derive(Serialize, Deserialize)]
pub struct RanksOrder {
    pub start: Start,
    pub layout: Layout,
    pub options: LaunchOptions,
    pub common: Common,
}

pub struct WorkerSet {
    live: BTreeMap<WorkerId, Handle>,
    pub forks: Forks,
    pub console: Console,
    pub environment: Environment,
    options: LaunchOptions,
    /// Files that only define tests, so that a worker with no use for one need not import it.
    inert: Vec<(FileId, String)>,
    clock: ProcessClock,
}

impl WorkerSet {
    /// The workers' files go into `options.folder`.
    pub fn new(context: &Context, options: LaunchOptions, launcher: Box<dyn Launcher>) -> Self {
        Self {
            live: BTreeMap::new(),
            forks: Forks::new(launcher, options.method),
            console: Console::default(),
            environment: Environment::new(context, &options),
            options,
            inert: Vec::new(),
            clock: ProcessClock::default(),
        }
    }

    /// Takes what later workers need of the collector's list.
    pub fn learn_from(&mut self, listing: &Listing) {
        let typed = |(file, path): &(usize, String)| (FileId(*file), path.clone());
        self.inert = listing.inert.iter().map(typed).collect();
        (self.environment).set_allocator_settings(listing.allocator_settings.clone());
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
    pub fn with_news(&self) -> Vec<WorkerId> {
        let workers = self
            .iter()
            .filter(|(_, it)| it.link.has_news() || it.other_hosts.has_news());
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
        Granted {
            ticket,
            mut parts,
            layout,
        }: Granted,
        variant: Option<&Variant>,
        context: &Context,
    ) -> Result<&mut Handle, Error> {
        let files = Files::new(&self.options.folder, start.worker);
        let frameworks = self.environment.common.frameworks.clone();
        let client = &context.client;
        let mut holder = Holder::seeing(
            start.devices.clone(),
            client,
            &ticket,
            &start.shape.per_rank(),
            variant,
            frameworks,
        );
        // A variant's log is named in no watched variable, so such a worker is never forked.
        let watched = self.environment.watched(
            &holder.placement.env,
            variant,
            start.shape.gang.is_some(),
            context,
        );
        let mut scan = None;
        if let Some(variant) = variant.filter(|variant| variant.is_watched()) {
            let logs = LogFolder::new(files.path(LOGS), variant, &mut holder.placement.env)?;
            scan = Some(Scan::new(variant.clone(), Some(logs)));
        }
        let (output, stdio) = Output::new(scan)?;
        let mut begin = Begin {
            data: String::new(),
            is_head_start: false,
            template: None,
            collector: start.is_collector,
            is_widest: start.is_widest,
            tells_imports: self.environment.has_journal,
            spool: String::new(),
            stacks: String::new(),
            last_output: String::new(),
            captured: None,
            leave_out: self.needless(start),
            lease: LeaseView {
                devices: environment::ids(context.pool(), &holder.devices),
                ports: ticket.ports().to_vec(),
                variant: start.shape.variant.clone(),
                own: holder.placement.env.clone().into(),
                ..LeaseView::default()
            },
            caps: caps(start, &holder.placement.env),
            rank_env: EnvChange::default(),
            suite: context.rules.clone(),
        };
        let (ours, socket) = UnixStream::pair().map_err(Error::io("make a socket pair"))?;
        let (meeting, own_ranks) = (files.path(RANKS), OwnRanks::new(start.shape.gang, &layout));
        // On another host the agent listens at that path, and tunnels the connections.
        let ranks = (start.shape.gang.filter(|_| layout.own == 0))
            .map(|gang| Ranks::listen(&meeting, gang.ranks, layout.rank_names(gang)).map(Box::new));
        self.start_parts(&mut parts, start, &files, &layout)?;
        let mut link = Link {
            channel: Channel::new(ours)?,
            ranks: ranks.transpose()?,
        };
        let prefix = start
            .shape
            .gang
            .map(Gang::command_prefix)
            .filter(|it| !it.is_empty());
        let lead = (start.shape.gang.filter(|_| prefix.is_none())).map(|_| ToWorker::Lead {
            socket: meeting.to_string_lossy().into_owned(),
            ranks: own_ranks.numbers.clone().collect(),
        });
        let Placement { env, cpus } = holder.placement.clone();
        let rank_envs = of_ranks(start, &env, context);
        let env = self
            .environment
            .of(start, env, ticket.ports(), &layout, context);
        let profile = Profile {
            variant: start.shape.variant.clone(),
            cpus: cpus.clone(),
            sees_devices: !(holder.devices.is_empty() || start.shape.hands_off),
            env: context.env().with(&env),
            watched,
        };
        let variables = Conditions::variables_of(&profile.env);
        let launch = Launch {
            ticket,
            placement: Placement { env, cpus },
            socket,
            output: stdio,
            launcher: prefix.map(|prefix| (prefix, meeting)),
            gate: None,
        };
        let (process, birth) = self.forks.launch(start, profile, launch)?;
        let mut forked_from = None;
        match birth {
            Birth::Spawned => {}
            // A template imports every module, since its forks may need any of them.
            Birth::Template(template) => {
                (begin.template, begin.leave_out) = (Some(template), Vec::new())
            }
            Birth::Forked(template, fork) => {
                forked_from = Some(template);
                link.channel.send(&ToWorker::Fork(fork));
            }
        }
        lead.iter().for_each(|lead| link.channel.send(lead));
        Ok(self.live.entry(start.worker).or_insert(Handle {
            process,
            started: Instant::now(),
            forked_from,
            link,
            begins: for_each_rank(&begin, &rank_envs, own_ranks.numbers.start, &files, &output),
            own_ranks,
            other_hosts: OtherHosts(parts),
            ended: None,
            output,
            holder,
            files,
            slot: start.slot,
            is_share: start.shape.is_share(),
            is_rotated: start.shape.is_rotated(),
            is_widest: start.is_widest,
            variant: start.shape.variant.clone(),
            conditions: Conditions {
                shared: start.shape.is_share(),
                memory_mib: start.shape.amount.declared(),
                variant: start.shape.variant.clone(),
                gang: start.shape.gang,
                hosts: layout.names(),
                forked: forked_from.is_some(),
                variables,
            },
            seen: Seen::default(),
        }))
    }

    /// Starts a worker's parts. A gang has ranks on its other hosts, and any other worker starts
    /// processes there as it needs them.
    fn start_parts(
        &self,
        parts: &mut [Part],
        start: &Start,
        files: &Files,
        layout: &Layout,
    ) -> Result<(), Error> {
        for (own, part) in (1..).zip(parts) {
            let layout = Layout {
                own,
                ..layout.clone()
            };
            if start.shape.gang.is_none() {
                part.serve(files.stem(), layout, start.shape.variant.clone())?;
                continue;
            }
            let order = RanksOrder {
                start: start.clone(),
                layout,
                options: self.options.clone(),
                common: self.environment.common.clone(),
            };
            part.start_ranks(json!(order), files.stem(), files.path(RANKS));
        }
        Ok(())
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

    fn needless(&self, start: &Start) -> Vec<String> {
        let is_needless = |file| start.files.as_ref().is_some_and(|f| !f.contains(file));
        let needless = self.inert.iter().filter(|(file, _)| is_needless(file));
        needless.map(|(_, path)| path.clone()).collect()
    }

    /// Takes over a template's last snapshot. A line that a variant forbids may come from an
    /// import, which a fork would not repeat. So where output is watched, the snapshot waits for
    /// [`Self::ready`].
    pub fn settled(&mut self, id: WorkerId, snapshot: Option<Snapshot>) {
        snapshot.iter().for_each(|it| self.forks.adopt(id, it));
        match self.live.get_mut(&id) {
            Some(it) if it.output.is_watched() && snapshot.is_some() => {
                it.seen.held_snapshot = snapshot
            }
            _ => self.forks.settle(id, snapshot),
        }
    }

    pub fn ready(&mut self, id: WorkerId) {
        if let Some(Handle { seen, .. }) = self.live.get_mut(&id)
            && let Some(snapshot) = seen.held_snapshot.take()
        {
            self.forks
                .settle(id, seen.forbidden_at_start.is_none().then_some(snapshot));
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
            handle
                .awaited_from()
                .into_iter()
                .for_each(|it| self.forks.forget(it));
        }
    }

    pub fn run_test(&mut self, id: WorkerId, test: TestId, suite: &Suite, context: &Context) {
        let Some(handle) = self.live.get_mut(&id) else {
            return;
        };
        handle.output.take_tail();
        handle.seen.failing = None;
        handle.note_test(Some(suite.id(test)));
        handle.seen.tests.push((test, self.clock.now()));
        let routes = Routes::new(&handle.other_hosts.0, handle.files.stem());
        let item = &suite.items[test];
        // The collector was no rank, and cases that only ranks have would be lost in silence.
        let has_own_ranks = item.gang.is_some() && context.ranks.gang().is_none();
        let command = item.command.map(|command| {
            let lease = CommandLease {
                devices: handle.holder.devices.len(),
                ports: handle.process.ticket().ports(),
                variant: handle.variant.as_deref(),
                routes: &routes,
                skips: handle.files.path("skips"),
            };
            self.environment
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

/// Makes each rank's first message. Each rank has files of its own, and only the `first` on this
/// host can leave a snapshot.
fn for_each_rank(
    begin: &Begin,
    rank_envs: &[EnvChange],
    first: usize,
    files: &Files,
    output: &Output,
) -> Vec<Begin> {
    let of_rank = |rank| {
        let file = |kind| files.of_rank(rank, kind).to_string_lossy().into_owned();
        let mut own = begin.clone();
        own.template.take_if(|_| rank != first);
        (own.spool, own.stacks) = (file(SPOOL), file("stacks"));
        own.last_output = file(last_output::FOLDER);
        own.captured = output.captured_file(rank);
        if let Some(env) = rank_envs.get(rank) {
            (own.lease.rank, own.rank_env) = (Some((rank, rank_envs.len())), env.clone());
        }
        own
    };
    (0..rank_envs.len().max(1)).map(of_rank).collect()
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
