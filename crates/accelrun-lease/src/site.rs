//! Where a job stands: its pool, the ledger, and the lease around it, if there is one.

use std::collections::BTreeMap;

use accelrun_core::allocation::allocator::{Ask, Claim, Load};
use accelrun_core::allocation::shape::{Amount, Shape, Unmet};
use accelrun_core::allocation::{frameworks, queue};
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::{Env, Placement};
use accelrun_devices::Host;

use crate::ledger::{Entry, Ledger, Names, Standing};
use crate::record::{self, Record};
use crate::ticket::{Ticket, random};
use crate::wait::Blocked;
use crate::{Error, LEASE_VARIABLE};

const NEURON_ROOT: &str = "NEURON_RT_ROOT_COMM_ID";

pub enum Answer {
    Granted,
    Wait(Blocked),
}

/// What the holder's environment should say, beside its devices.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// PyTorch, if there is one, is new enough to take a cap.
    pub torch_cap: bool,
    pub host_devices: bool,
}

pub struct Site {
    pub host: Host,
    pub pool: Pool,
    pub ledger: Ledger,
    /// The lease that this job runs under, as its variable has it; empty at the top.
    scope: String,
    job: String,
}

impl Site {
    pub fn open(env: Env, vendor: Option<Vendor>) -> Result<Self, Error> {
        let host = Host::new(env)?;
        let ledger = Ledger::open(host.env())?;
        let path = host.env().non_empty(LEASE_VARIABLE).unwrap_or_default();
        let (outer_scope, id) = path.rsplit_once('/').unwrap_or(("", path));
        let is_outer = |entry: &Entry| match &entry.record {
            Some(record) => record.id == id,
            None => entry.holds_devices() && id.starts_with(&format!("{}-", entry.slot)),
        };
        let outer = if path.is_empty() {
            None
        } else {
            ledger.entries()?.into_iter().find(is_outer)
        };
        let record = outer.as_ref().and_then(|entry| entry.record.as_ref());
        let has_rig = host.env().non_empty("ACCELRUN_RIG").is_some();
        let inherited = record.filter(|_| !has_rig).and_then(|record| record.vendor);
        let mut pool = accelrun_devices::discover(&host, vendor.or(inherited))?;

        // A rig inside a real lease takes nothing from it.
        let is_nested = record.is_none_or(|record| record.simulated || !pool.simulated);
        let mut scope = String::new();
        if let Some(outer) = outer.filter(|_| is_nested) {
            let claims = outer.claims(&Names::new(
                outer_scope,
                pool.devices.iter().map(|d| d.id.as_str()),
            ));
            pool.devices
                .retain(|device| claims.iter().any(|claim| claim.device == device.id));
            pool.allotted_mib = claims
                .into_iter()
                .filter_map(|claim| Some((claim.device, claim.mib?)))
                .collect();
            scope = path.to_owned();
        }
        Ok(Self {
            host,
            pool,
            ledger,
            scope,
            job: format!("{:016x}", random()),
        })
    }

    pub fn is_nested(&self) -> bool {
        !self.scope.is_empty()
    }

    /// Why a need can never be met here, with what would change that.
    pub fn explain(&self, unmet: &Unmet) -> String {
        let mut text = unmet.to_string();
        if self.is_nested() {
            let need = &unmet.need;
            text += &format!(
                "; this runs inside another lease, so the outer test or command should declare {need} \
                 (devices= or memory= in its marker, --devices or --memory for accelrun exec)"
            );
        } else if self.pool.devices.is_empty() && !self.pool.problems.is_empty() {
            text += &format!(" ({})", self.pool.problems.join("; "));
        }
        text
    }

    /// A place in the ledger that holds nothing yet.
    pub fn ticket(&self, command: &str) -> Result<Ticket, Error> {
        let record = Record {
            schema: record::SCHEMA,
            id: String::new(),
            scope: self.scope.clone(),
            job: self.job.clone(),
            command: command.chars().take(64).collect(),
            user: nix::unistd::getuid().as_raw(),
            pid: std::process::id(),
            since: record::now_millis(),
            simulated: self.pool.simulated,
            vendor: self.pool.chosen.then_some(self.pool.vendor),
            claims: Vec::new(),
            ports: Vec::new(),
            queued: None,
            gone: None,
        };
        Ticket::new(&self.ledger.folder, record)
    }

    /// Grants all of `ask` or nothing. With `queue`, a ticket that is refused joins the queue, or
    /// keeps its place there.
    pub fn ask(&self, ticket: &mut Ticket, ask: &Ask, queue: bool) -> Result<Answer, Error> {
        // Inside a lease, what is in use is the outer holder's own.
        let takes_devices = ask.groups.iter().any(|&size| size > 0);
        let used = match takes_devices && !self.is_nested() {
            true => accelrun_devices::used_memory(&self.host, &self.pool),
            false => BTreeMap::new(),
        };
        let folder = &self.ledger.folder;
        let turn = folder.turn()?;
        let (own, entries): (Vec<_>, Vec<_>) = self
            .ledger
            .read(&turn)?
            .into_iter()
            .partition(|e| e.slot == ticket.hold.slot);
        let last = entries
            .iter()
            .filter_map(|entry| Some(entry.queued()?.0))
            .max();
        let order = ticket
            .order()
            .unwrap_or(last.map_or(0, |last| last.saturating_add(1)));
        let mut ahead = self.waiters(&entries);
        ahead.retain(|(entry, _)| {
            entry
                .queued()
                .is_some_and(|(theirs, _)| (theirs, entry.slot) < (order, ticket.hold.slot))
        });
        let names = self.names(&ahead);
        let asks = || ahead.iter().map(|(_, ask)| *ask);

        let leased = load(entries.iter(), &names);
        let mut taken = leased.clone();
        for (device, &mib) in &used {
            taken.observe(device, mib);
        }
        if let Some(claims) = ask.allocate(&queue::behind(taken.clone(), asks())) {
            ticket.grant(folder, &turn, claims)?;
            return Ok(Answer::Granted);
        }
        if queue {
            let intact = own
                .first()
                .is_some_and(|entry| entry.record.as_ref() == Some(&ticket.record));
            ticket.enqueue(folder, &turn, order, ask, intact)?;
        }
        drop(turn);
        let in_the_way = |entry: &&Entry| {
            entry
                .claims(&names)
                .iter()
                .any(|claim| ask.could_use(&claim.device))
        };
        let holders: Vec<&Entry> = entries.iter().filter(in_the_way).collect();
        Ok(Answer::Wait(Blocked::new(
            ask,
            ticket.hold.slot,
            &holders,
            &ahead,
            leased,
            taken,
        )))
    }

    /// Which of this job's leases should end, so that other jobs can be served.
    pub fn in_the_way(&self, own: &[&[Claim]]) -> Result<Vec<usize>, Error> {
        if !self.ledger.anyone_waits() {
            return Ok(Vec::new());
        }
        let entries = self.ledger.entries()?;
        let waiters = self.waiters(&entries);
        let others = entries
            .iter()
            .filter(|entry| entry.record.as_ref().is_none_or(|r| r.job != self.job));
        let others = load(others, &self.names(&waiters));
        Ok(queue::in_the_way(
            others,
            own,
            waiters.iter().map(|(_, ask)| *ask),
        ))
    }

    /// Other jobs' waiters in this scope, in order. A job's own requests do not hold each other up.
    fn waiters<'a>(&self, entries: &'a [Entry]) -> Vec<(&'a Entry, &'a Ask)> {
        let rival = |entry: &&Entry| {
            entry
                .record
                .as_ref()
                .is_some_and(|r| r.scope == self.scope && r.job != self.job)
        };
        let mut waiters: Vec<_> = entries
            .iter()
            .filter(rival)
            .filter_map(|entry| Some((entry, entry.queued()?)))
            .collect();
        waiters.sort_by_key(|(entry, (order, _))| (*order, entry.slot));
        waiters
            .into_iter()
            .map(|(entry, (_, ask))| (entry, ask))
            .collect()
    }

    fn names<'a>(&'a self, waiters: &[(&Entry, &'a Ask)]) -> Names<'a> {
        let theirs = waiters
            .iter()
            .flat_map(|(_, ask)| &ask.candidates)
            .map(|c| c.claim.device.as_str());
        Names::new(
            &self.scope,
            self.pool
                .devices
                .iter()
                .map(|d| d.id.as_str())
                .chain(theirs),
        )
    }

    pub fn places(&self, claims: &[Claim]) -> Vec<usize> {
        claims
            .iter()
            .filter_map(|claim| self.pool.index_of(&claim.device))
            .collect()
    }

    pub fn ids(&self, devices: &[usize]) -> Vec<String> {
        devices
            .iter()
            .map(|&index| self.pool.devices[index].id.clone())
            .collect()
    }

    /// The mask for some devices of a lease, their ids, and the frameworks' switches.
    pub fn confine(&self, devices: &[usize], amount: Amount, terms: Terms) -> Placement {
        let env = self.host.env();
        let mut placement = accelrun_devices::place(&self.host, &self.pool, devices);
        placement
            .env
            .set("ACCELRUN_DEVICES", self.ids(devices).join(","));
        if amount != Amount::Whole {
            placement.env.extend(frameworks::preallocation_off());
        }
        // One fraction serves every device, so it is taken of the largest.
        let total = devices
            .iter()
            .filter_map(|&index| self.pool.devices[index].memory_mib)
            .max();
        if let (Amount::Declared(mib), Some(total)) = (amount, total) {
            placement
                .env
                .extend(frameworks::caps(env, mib, total, terms.torch_cap));
        }
        if terms.host_devices {
            placement
                .env
                .extend(frameworks::host_devices(env, devices.len()));
        }
        placement
    }

    /// Puts a lease's devices in the order in which its holder will number them.
    pub fn arrange(&self, mut devices: Vec<usize>, lead: usize) -> Vec<usize> {
        devices.sort_unstable();
        if !devices.is_empty() && accelrun_devices::honours_order(self.pool.vendor) {
            let by = lead % devices.len();
            devices.rotate_left(by);
        }
        devices
    }

    /// All that a holder's environment needs. `devices` come from [`Self::arrange`].
    pub fn environment(
        &self,
        ticket: &Ticket,
        shape: &Shape,
        devices: &[usize],
        terms: Terms,
    ) -> Placement {
        let mut placement = self.confine(
            if shape.hands_off { &[] } else { devices },
            shape.amount,
            terms,
        );
        let env = &mut placement.env;
        env.extend(ticket.port_variables());
        // Neuron's collectives meet at an address, which two jobs on one host must not share.
        if let (Vendor::Neuron, Some(port), None) = (
            self.pool.vendor,
            ticket.ports().last(),
            self.host.env().get(NEURON_ROOT),
        ) {
            env.set(NEURON_ROOT, format!("localhost:{port}"));
        }
        let separator = if self.is_nested() { "/" } else { "" };
        env.set(
            LEASE_VARIABLE,
            format!("{}{separator}{}", self.scope, ticket.id()),
        );
        // A relative path would name another folder once the holder has moved.
        if self
            .host
            .env()
            .non_empty("ACCELRUN_LOCK_DIR")
            .is_some_and(|path| !path.starts_with('/'))
        {
            env.set("ACCELRUN_LOCK_DIR", self.ledger.path().to_string_lossy());
        }
        placement
    }
}

fn load<'a>(entries: impl Iterator<Item = &'a Entry>, names: &Names) -> Load {
    let mut load = Load::default();
    for entry in entries.filter(|entry| entry.standing != Standing::Waiting) {
        load.add(&entry.claims(names));
    }
    load
}
