//! The ledger at one moment, as JSON and as tables.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use accelrun_core::allocation::allocator::Claim;
use accelrun_core::model::device::Pool;
use accelrun_core::model::size::Mib;
use accelrun_core::text::count;
use accelrun_lease::{Entry, EntryState, Ledger};
use serde::Serialize;

use crate::output;

const SCHEMA: u32 = 1;

#[derive(Clone, PartialEq, Serialize)]
pub struct Snapshot {
    schema: u32,
    vendor: &'static str,
    simulated: bool,
    devices: Vec<Device>,
    holders: Vec<Job>,
    queue: Vec<Job>,
    /// The running tests, longest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tests: Vec<Test>,
}

/// A test that a worker is running.
#[derive(Clone, PartialEq, Serialize)]
struct Test {
    name: String,
    age_seconds: u64,
    /// The pid of the test's run, as in `holders`.
    pid: u32,
    devices: Vec<String>,
}

impl Test {
    fn of(ledger: &Ledger, entry: &Entry) -> Option<Self> {
        let (test, record) = (ledger.running_test(entry)?, entry.record.as_ref()?);
        Some(Self {
            name: test.name,
            age_seconds: test.age.as_secs(),
            pid: record.pid,
            devices: record.claims.iter().map(|it| it.device.clone()).collect(),
        })
    }

    fn row(&self) -> [String; 4] {
        [
            self.name.clone(),
            format_age(self.age_seconds),
            self.pid.to_string(),
            self.devices.join(","),
        ]
    }
}

fn format_age(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

#[derive(Clone, PartialEq, Serialize)]
struct Device {
    id: String,
    selector: String,
    name: String,
    memory_mib: Option<u64>,
    used_mib: Option<u64>,
    booked_mib: u64,
    state: &'static str,
    holders: usize,
}

/// A holder or a waiter. Where its record is damaged, only its devices are known.
#[derive(Clone, PartialEq, Serialize)]
struct Job {
    state: &'static str,
    command: Option<String>,
    user: Option<u32>,
    pid: Option<u32>,
    age_seconds: Option<u64>,
    nested: bool,
    /// Whether this is a stopped waiter, which others pass until it is continued.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stopped: bool,
    /// The devices that the job holds or, for a waiter, could use.
    devices: Vec<String>,
    count: usize,
    /// The size of the job's share. `None` for whole devices.
    memory_mib: Option<u64>,
    ports: Vec<u16>,
    #[serde(skip)]
    claims: Vec<Claim>,
}

impl Job {
    fn of(entry: &Entry, claims: Vec<Claim>, count: usize) -> Self {
        let record = entry.record.as_ref();
        Self {
            state: match entry.state {
                EntryState::Holding => "holding",
                EntryState::Waiting => "waiting",
                EntryState::Orphaned | EntryState::Settling => "orphaned",
            },
            command: record.map(|record| record.command_name()),
            user: record.map(|record| record.user),
            pid: record.map(|record| record.pid),
            age_seconds: record.map(|record| record.age().as_secs()),
            nested: record.is_some_and(|record| !record.scope.is_empty()),
            stopped: false,
            count,
            memory_mib: claims.iter().filter_map(|claim| claim.mib).max(),
            devices: claims.iter().map(|claim| claim.device.clone()).collect(),
            ports: record
                .map(|record| record.ports.clone())
                .unwrap_or_default(),
            claims,
        }
    }

    fn row(&self, devices: String) -> [String; 7] {
        let known = |value: Option<String>| value.unwrap_or("?".into());
        let user = self.user.map(|uid| {
            nix::unistd::User::from_uid(uid.into())
                .ok()
                .flatten()
                .map_or(uid.to_string(), |user| user.name)
        });
        [
            format!(
                "{}{}",
                if self.stopped { "stopped" } else { self.state },
                if self.nested { " (nested)" } else { "" }
            ),
            known(self.command.clone()),
            known(user),
            known(self.pid.map(|pid| pid.to_string())),
            known(self.age_seconds.map(format_age)),
            self.memory_mib
                .map_or("whole".into(), |mib| Mib(mib).to_string()),
            devices,
        ]
    }
}

impl Snapshot {
    pub fn of(
        pool: &Pool,
        ledger: &Ledger,
        entries: &[Entry],
        used: &BTreeMap<String, u64>,
    ) -> Self {
        let holder = |entry: &Entry| {
            let claims =
                entry.described_claims(pool.devices.iter().map(|device| device.id.as_str()));
            let count = claims.len();
            (count > 0).then(|| Job::of(entry, claims, count))
        };
        let holders: Vec<Job> = entries.iter().filter_map(holder).collect();
        let mut waiters: Vec<_> = entries
            .iter()
            .filter_map(|entry| Some((entry, entry.queued()?)))
            .collect();
        waiters.sort_by_key(|(_, (order, _))| *order);
        let queue = waiters.into_iter().map(|(entry, (_, ask))| {
            let claims = ask.candidates.iter().map(|it| it.claim.clone()).collect();
            Job {
                stopped: ledger.is_stopped(entry),
                ..Job::of(entry, claims, ask.groups.iter().sum())
            }
        });
        let devices = pool.devices.iter().map(|device| {
            let here: Vec<&Claim> = holders
                .iter()
                .filter(|job| !job.nested)
                .filter_map(|job| job.claims.iter().find(|it| it.device == device.id))
                .collect();
            let whole = here.iter().any(|claim| claim.mib.is_none());
            let shares = here
                .iter()
                .filter_map(|claim| claim.mib)
                .fold(0, u64::saturating_add);
            Device {
                id: device.id.clone(),
                selector: device.selector.clone(),
                name: device.name.clone(),
                memory_mib: device.memory_mib,
                used_mib: used.get(&device.id).copied(),
                booked_mib: if whole {
                    device.memory_mib.unwrap_or(0)
                } else {
                    shares
                },
                state: if whole {
                    "held"
                } else if here.is_empty() {
                    "free"
                } else {
                    "shared"
                },
                holders: here.len(),
            }
        });
        let mut tests: Vec<Test> = entries
            .iter()
            .filter_map(|it| Test::of(ledger, it))
            .collect();
        tests.sort_by_key(|test| Reverse(test.age_seconds));
        Self {
            schema: SCHEMA,
            vendor: pool.vendor.name(),
            simulated: pool.simulated,
            devices: devices.collect(),
            queue: queue.collect(),
            holders,
            tests,
        }
    }

    pub fn without_ages(&self) -> Self {
        let mut status = self.clone();
        status
            .holders
            .iter_mut()
            .chain(&mut status.queue)
            .for_each(|job| job.age_seconds = None);
        status
            .tests
            .iter_mut()
            .for_each(|test| test.age_seconds = 0);
        status.tests.sort_by(|a, b| a.name.cmp(&b.name));
        status
    }

    pub fn text(&self, pool: &Pool) -> String {
        let size = |mib: Option<u64>| mib.map_or("unknown".into(), |mib| Mib(mib).to_string());
        let devices = self.devices.iter().map(|d| {
            [
                d.selector.clone(),
                d.id.clone(),
                d.state.into(),
                size(Some(d.booked_mib)),
                size(d.used_mib),
                size(d.memory_mib),
            ]
        });
        let holders = self
            .holders
            .iter()
            .map(|job| job.row(job.devices.join(",")));
        let waiters = self
            .queue
            .iter()
            .map(|job| job.row(format!("any {} of {}", job.count, job.devices.len())));
        let tests = self.tests.iter().map(Test::row);
        let tests = output::table(["TEST", "RUNNING FOR", "PID", "DEVICES"], tests);
        let gap = if tests.is_empty() { "" } else { "\n" };
        format!(
            "{pool}\n{}\n{}, {} waiting\n{}{gap}{tests}",
            output::table(
                ["SELECTOR", "ID", "STATE", "BOOKED", "IN USE", "MEMORY"],
                devices
            ),
            count(self.holders.len(), "holder"),
            self.queue.len(),
            output::table(
                [
                    "STATE", "COMMAND", "USER", "PID", "AGE", "AMOUNT", "DEVICES"
                ],
                holders.chain(waiters)
            ),
        )
    }
}
