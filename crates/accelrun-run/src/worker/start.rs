//! Starts one worker: its environment, its sockets, its parts on other hosts and its process.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use accelrun_core::hosts::Layout;
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::gang::Gang;
use accelrun_core::report::Conditions;
use accelrun_core::scheduling::snapshots::Profile;
use accelrun_core::scheduling::{FileId, Start};
use accelrun_core::variant::Variant;
use accelrun_hosts::Part;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, Holder};
use accelrun_lease::output::{LogFolder, Scan};
use accelrun_sys::Error;
use accelrun_sys::channel::Channel;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::caps::caps;
use super::environment::{Common, Environment, of_ranks};
use super::files::{Files, LOGS, RANKS, SPOOL};
use super::forks::{Forks, StartKind};
use super::gang::Ranks;
use super::handle::Handle;
use super::last_output;
use super::launcher::Launch;
use super::link::Link;
use super::observations::Observations;
use super::other_hosts::OtherHosts;
use super::output::Output;
use super::own_ranks::OwnRanks;
use crate::context::Context;
use crate::protocol::LeaseView;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::worker::{Begin, Listing, ToWorker};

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

pub struct Starter {
    pub environment: Environment,
    pub options: LaunchOptions,
    /// Files that only define tests, so that a worker with no use for one need not import it.
    inert: Vec<(FileId, String)>,
}

impl Starter {
    pub fn new(context: &Context, options: LaunchOptions) -> Self {
        Self {
            environment: Environment::new(context, &options),
            options,
            inert: Vec::new(),
        }
    }

    /// Takes what later workers need of the collector's list.
    pub fn learn_from(&mut self, listing: &Listing) {
        let typed = |(file, path): &(usize, String)| (FileId(*file), path.clone());
        self.inert = listing.inert.iter().map(typed).collect();
        (self.environment).set_allocator_settings(listing.allocator_settings.clone());
    }

    pub fn start(
        &self,
        forks: &mut Forks,
        start: &Start,
        Granted {
            ticket,
            mut parts,
            layout,
        }: Granted,
        variant: Option<&Variant>,
        context: &Context,
    ) -> Result<Handle, Error> {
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
            reports_imports: self.environment.has_journal,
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
            sees_devices: !(holder.devices.is_empty() || start.shape.is_for_children),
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
        let (process, kind) = forks.launch(start, profile, launch)?;
        let mut forked_from = None;
        match kind {
            StartKind::Spawned => {}
            // A template imports every module, since its forks may need any of them.
            StartKind::Template(template) => {
                (begin.template, begin.leave_out) = (Some(template), Vec::new())
            }
            StartKind::Forked(template, fork) => {
                forked_from = Some(template);
                link.channel.send(&ToWorker::Fork(fork));
            }
        }
        lead.iter().for_each(|lead| link.channel.send(lead));
        Ok(Handle {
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
            is_rotated: start.shape.is_rotated(),
            is_widest: start.is_widest,
            conditions: Conditions {
                shared: start.shape.is_share(),
                memory_mib: start.shape.amount.declared(),
                variant: start.shape.variant.clone(),
                gang: start.shape.gang,
                hosts: layout.names(),
                forked: forked_from.is_some(),
                variables,
            },
            observed: Observations::default(),
        })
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

    /// The test modules that this worker need not import.
    fn needless(&self, start: &Start) -> Vec<String> {
        let is_needless = |file| start.files.as_ref().is_some_and(|f| !f.contains(file));
        let needless = self.inert.iter().filter(|(file, _)| is_needless(file));
        needless.map(|(_, path)| path.clone()).collect()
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
