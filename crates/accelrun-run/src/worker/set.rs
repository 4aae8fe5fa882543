//! The live worker processes of a run.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::gang::Gang;
use accelrun_core::report::Conditions;
use accelrun_core::scheduling::snapshots::Profile;
use accelrun_core::scheduling::{FileId, Start, TestId, WorkerId};
use accelrun_core::variant::Variant;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, Holder};
use accelrun_lease::keeper::Ended;
use accelrun_lease::output::{LogFolder, Scan};
use accelrun_sys::Error;
use accelrun_sys::clock::ProcessClock;

use super::caps::caps;
use super::console::Console;
use super::environment::{Environment, of_ranks};
use super::exited::Exited;
use super::files::{Files, SPOOL};
use super::forks::{Birth, Forks};
use super::gang::Ranks;
use super::handle::Handle;
use super::last_output;
use super::launcher::Launch;
use super::link::Link;
use super::output::Output;
use super::seen::Seen;
use crate::channel::Channel;
use crate::context::Context;
use crate::protocol::worker::{Begin, Listing, Snapshot, ToWorker};
use crate::protocol::{LeaseView, RoleView};
use crate::suite::Suite;

/// For the workers of a run that cannot go on to be killed.
const LAST_WAIT: Duration = Duration::from_secs(20);

pub struct WorkerSet {
    live: BTreeMap<WorkerId, Handle>,
    pub forks: Forks,
    pub console: Console,
    environment: Environment,
    /// For their spool files and logs.
    folder: PathBuf,
    /// Files that only define tests, so that a worker with no use for one need not import it.
    inert: Vec<(FileId, String)>,
    clock: ProcessClock,
}

impl WorkerSet {
    pub fn new(forks: Forks, environment: Environment, folder: PathBuf) -> Self {
        Self {
            live: BTreeMap::new(),
            forks,
            console: Console::default(),
            environment,
            folder,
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

    /// Those that have a message which no socket will announce.
    pub fn with_news(&self) -> Vec<WorkerId> {
        let workers = self.iter().filter(|(_, it)| it.link.has_news());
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
        ticket: Ticket,
        variant: Option<&Variant>,
        context: &Context,
    ) -> Result<&mut Handle, Error> {
        let files = Files::new(&self.folder, start.worker);
        let frameworks = self.environment.frameworks();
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
            let logs = LogFolder::new(files.path("logs"), variant, &mut holder.placement.env)?;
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
        let meeting = files.path("ranks");
        let ranks = start
            .shape
            .gang
            .map(|gang| Ranks::listen(&meeting, gang.ranks).map(Box::new));
        let mut link = Link {
            channel: Channel::new(ours)?,
            ranks: ranks.transpose()?,
        };
        let prefix = start
            .shape
            .gang
            .map(Gang::command_prefix)
            .filter(|it| !it.is_empty());
        let lead = (start.shape.gang.filter(|_| prefix.is_none())).map(|gang| ToWorker::Lead {
            socket: meeting.to_string_lossy().into_owned(),
            ranks: gang.ranks,
        });
        let Placement { env, cpus } = holder.placement.clone();
        let rank_envs = of_ranks(start, &env, context);
        let env = self.environment.of(start, env, ticket.ports(), context);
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
            // Its forks may need any module.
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
            ranks: start.shape.gang.map(|gang| gang.ranks),
            begins: for_each_rank(&begin, &rank_envs, &files, &output),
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
                forked: forked_from.is_some(),
                variables,
            },
            seen: Seen::default(),
        }))
    }

    pub fn read_output(&mut self, id: WorkerId, show: bool) {
        if let Some(handle) = self.live.get_mut(&id) {
            handle.output.read(show.then_some(&mut self.console));
        }
    }

    fn needless(&self, start: &Start) -> Vec<String> {
        let is_needless = |file| start.files.as_ref().is_some_and(|f| !f.contains(file));
        let needless = self.inert.iter().filter(|(file, _)| is_needless(file));
        needless.map(|(_, path)| path.clone()).collect()
    }

    /// A line that a variant forbids may come from an import, which a fork would not repeat. So
    /// where output is watched, the snapshot waits for [`Self::ready`].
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
            handle.process.ticket().note_test(None);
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
        handle.process.ticket().note_test(Some(suite.id(test)));
        handle.seen.tests.push((test, self.clock.now()));
        let roles = handle.holder.roles(&context.client, suite.roles(test));
        let item = &suite.items[test];
        // The collector was no rank, and cases that only ranks have would be lost in silence.
        let has_own_ranks = item.gang.is_some() && context.ranks.gang().is_none();
        let command = item.command.map(|command| {
            let skips = handle.files.path("skips");
            let lease = LeaseView {
                devices: environment::ids(context.pool(), &handle.holder.devices),
                ports: handle.process.ticket().ports().to_vec(),
                variant: handle.variant.clone(),
                ..LeaseView::default()
            };
            self.environment
                .of_command(command, item.gang, &lease, skips, context)
                .into()
        });
        handle.link.send(&ToWorker::Run {
            test: suite.name(test),
            cases: item.cases.filter(|_| !handle.is_widest || has_own_ranks),
            roles: RoleView::of_all(roles),
            command,
        });
    }

    /// Call once its process has ended, until its tree has too. `spared` is another child's.
    pub fn try_remove(&mut self, id: WorkerId, spared: Option<u32>) -> Option<Exited> {
        let others = self.iter().filter(|(other, _)| *other != id);
        let others = others.map(|(_, other)| other.process.root_pid());
        let others: Vec<u32> = others
            .chain(self.forks.standby_pids())
            .chain(spared)
            .collect();
        let ended = self.get(id)?.process.try_finish(&others)?;
        self.remove(id, Some(ended))
    }

    /// Without `ended` it is left behind.
    pub fn remove(&mut self, id: WorkerId, ended: Option<Ended>) -> Option<Exited> {
        let handle = self.live.remove(&id)?;
        if self.forks.is_pending(id) {
            self.forks.forget(id);
        }
        Some(handle.finish(ended))
    }
}

/// Each rank has files of its own, and only the first can leave a snapshot.
fn for_each_rank(
    begin: &Begin,
    rank_envs: &[EnvChange],
    files: &Files,
    output: &Output,
) -> Vec<Begin> {
    let of_rank = |rank| {
        let file = |kind| files.of_rank(rank, kind).to_string_lossy().into_owned();
        let mut own = begin.clone();
        own.template.take_if(|_| rank > 0);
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
    /// Only a run that could not begin, or go on, has workers left.
    fn drop(&mut self) {
        self.forks.end();
        self.live.values_mut().for_each(Handle::kill);
        let began = Instant::now();
        while let Some(&id) = self.live.keys().next() {
            if began.elapsed() > LAST_WAIT {
                self.remove(id, None);
            } else if self.try_remove(id, None).is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
