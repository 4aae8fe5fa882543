//! Which workers may be forked, and from which snapshot.
//!
//! A *template* is a spawned worker that leaves a copy of itself behind as it starts: the snapshot.
//! A fork of that must behave as a spawned worker would, so it may differ from the template only
//! in variables that the template watched, and had not read.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ids::WorkerId;
use crate::model::env::{Env, EnvChange};

/// The limit on snapshots, since each keeps its imports in memory until the run ends.
const MAX_SNAPSHOTS: usize = 16;
/// The words by which a run's warning of a wrong fork is known.
pub const WRONG_FORK: &str = "in a forked worker did not see its lease";
/// Repeated imports that take fewer seconds than this are not reported.
const SLOW_IMPORTS: f64 = 0.25;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartMethod {
    #[default]
    Auto,
    /// As `Auto`, but it is an error if the slow imports cannot be shared.
    Fork,
    Spawn,
}

/// The variables that a template watches.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    /// Variables in which each worker has its own value, so that no snapshot may come after a read.
    pub own: BTreeSet<String>,
    /// Variables after whose read a snapshot serves only the workers with the same value.
    pub shared: BTreeSet<String>,
    /// The shared variables in which a lease's value replaces the suite's.
    pub caps: BTreeSet<String>,
}

/// What a worker is started with.
#[derive(Debug, Clone)]
pub struct Profile {
    pub variant: Option<String>,
    /// The CPU affinity, by which thread pools size themselves as they load.
    pub cpus: Option<Vec<usize>>,
    /// Whether the worker sees any device. A runtime that found none looks as if it had not
    /// started, and a fork would inherit that.
    pub sees_devices: bool,
    pub env: Env,
    pub watched: Watched,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Spawn,
    Template,
    /// A fork of that template's snapshot, with this change to its environment.
    Fork(WorkerId, EnvChange),
}

#[derive(Debug)]
enum State {
    Pending,
    /// The snapshot exists, and had read these shared variables.
    Taken(BTreeSet<String>),
    Failed,
}

#[derive(Debug, Default)]
pub struct Snapshots {
    method: StartMethod,
    templates: BTreeMap<WorkerId, (Profile, State)>,
}

impl Snapshots {
    pub fn new(method: StartMethod) -> Self {
        Self {
            method,
            ..Self::default()
        }
    }

    /// Chooses how to start a worker. A collector is never forked, since it must see the whole
    /// collection happen.
    pub fn choose(&mut self, worker: WorkerId, profile: Profile, is_collector: bool) -> Origin {
        let mut may_be_template = self.templates.len() < MAX_SNAPSHOTS;
        if self.method == StartMethod::Spawn {
            return Origin::Spawn;
        }
        for (&template, (other, state)) in &self.templates {
            let is_blind = profile.sees_devices && !other.sees_devices;
            if is_blind || (&other.variant, &other.cpus) != (&profile.variant, &profile.cpus) {
                continue;
            }
            let (change, Watched { own, shared, .. }) =
                (difference(&other.env, &profile.env), &other.watched);
            let names = || change.set.keys().chain(&change.unset);
            let is_watched = names().all(|name| own.contains(name) || shared.contains(name));
            match state {
                State::Taken(read) if is_watched && !is_collector => {
                    if !names().any(|name| read.contains(name)) {
                        return Origin::Fork(template, change);
                    }
                }
                // A further template would do no better.
                _ => may_be_template = false,
            }
        }
        if !may_be_template {
            return Origin::Spawn;
        }
        self.templates.insert(worker, (profile, State::Pending));
        Origin::Template
    }

    pub fn is_pending(&self, template: WorkerId) -> bool {
        matches!(self.templates.get(&template), Some((_, State::Pending)))
    }

    /// Records a template's snapshot with the shared variables that it had `read`, or `None` if it
    /// could take none.
    pub fn settle(&mut self, template: WorkerId, read: Option<BTreeSet<String>>) {
        if let Some((_, state)) = self.templates.get_mut(&template) {
            *state = read.map_or(State::Failed, State::Taken);
        }
    }

    /// Drops a snapshot that is gone or will never come. The next worker of its kind takes another.
    pub fn forget(&mut self, template: WorkerId) {
        self.templates.remove(&template);
    }

    pub fn forget_all(&mut self) {
        self.templates.clear();
    }

    /// Switches forking off for the rest of the run, after a fork has turned out wrong.
    pub fn stop_forking(&mut self) {
        self.method = StartMethod::Spawn;
    }
}

fn difference(from: &Env, to: &Env) -> EnvChange {
    let mut change = EnvChange::default();
    for (name, value) in to.iter().filter(|&(name, it)| from.get(name) != Some(it)) {
        change.set(name, value);
    }
    for (name, _) in from.iter().filter(|(name, _)| to.get(name).is_none()) {
        change.unset(name);
    }
    change
}

/// What kept a template from taking a later snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Obstacle {
    /// The template read a variable in which each worker has its own value.
    Read,
    Runtime,
    /// The template imported a module that may start a runtime.
    Import,
    /// The template loaded native code of the suite's, which may read the mask.
    Native,
    Thread,
    Process,
    /// The template made or opened something that forks would have to share.
    Resource,
}

/// A template's account of the imports that its snapshot lacks.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Missed {
    pub obstacle: Obstacle,
    /// What happened, such as "conftest.py:3 read CUDA_VISIBLE_DEVICES".
    pub event: String,
    /// The slowest import that did not end before the event.
    pub module: String,
    /// The time spent in imports after the snapshot.
    pub seconds: f64,
    /// The time spent in imports before the snapshot.
    pub kept_seconds: f64,
}

impl Missed {
    /// Whether workers repeat more imports than they share.
    pub fn repeats_most_imports(&self) -> bool {
        self.seconds >= self.kept_seconds
    }

    /// Why workers cannot share these imports, and the cure. `None` where they are quick.
    pub fn explain(&self) -> Option<(String, String)> {
        let Self { module, event, .. } = self;
        let cure = match self.obstacle {
            Obstacle::Runtime => "ask for devices only in a fixture or a test",
            Obstacle::Native => "load it in a fixture",
            Obstacle::Import => {
                "import it in a fixture; leave out a plugin that imports it with -p no:NAME"
            }
            Obstacle::Read => "read it in a fixture",
            Obstacle::Thread | Obstacle::Process => "start it in a fixture",
            Obstacle::Resource => "do that in a fixture",
        };
        (self.seconds >= SLOW_IMPORTS).then(|| {
            let cause = format!(
                "each worker repeats {:.1} s of imports, most of all `import {module}`, because {event}",
                self.seconds
            );
            (cause, format!("import the slow modules before that, or {cure}"))
        })
    }
}

/// The devices that a framework has found in a worker.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DevicesSeen {
    pub framework: String,
    /// The number of devices, or `None` where it need not match the lease.
    pub count: Option<usize>,
    /// The devices' UUIDs, if the framework gives them.
    pub uuids: Vec<String>,
    /// Whether these are CPU devices, which follow the lease only under `host-devices`.
    pub on_host: bool,
    /// Whether the framework runs on the CPU only, although it was not asked to.
    pub fell_back: bool,
}

impl DevicesSeen {
    /// Whether the framework sees other devices than the worker's, whose ids are `leased`.
    pub fn contradicts(&self, leased: &[String], host_devices: bool) -> bool {
        let Some(count) = self.count else {
            return false;
        };
        if self.on_host {
            return host_devices && count != leased.len().max(1);
        }
        // Only a whole NVIDIA card has an id that its runtime knows too.
        let is_other = |(id, uuid): (&String, &String)| {
            let own = id.strip_prefix("GPU-");
            own.is_some_and(|own| !own.eq_ignore_ascii_case(uuid.trim_start_matches("GPU-")))
        };
        count != leased.len() || leased.iter().zip(&self.uuids).any(is_other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(variables: &[(&str, &str)]) -> Profile {
        Profile {
            variant: None,
            cpus: None,
            sees_devices: true,
            env: variables.iter().copied().collect(),
            watched: Watched {
                own: ["MASK".into()].into(),
                shared: ["CAP".into()].into(),
                ..Watched::default()
            },
        }
    }

    /// A snapshot of worker 0, which had the mask 0 and the cap 1, and had `read` these variables.
    fn with_snapshot(read: &[&str]) -> Snapshots {
        let mut snapshots = Snapshots::default();
        let first = profile(&[("MASK", "0"), ("CAP", "1")]);
        assert_eq!(
            snapshots.choose(WorkerId(0), first.clone(), true),
            Origin::Template
        );
        assert_eq!(snapshots.choose(WorkerId(1), first, false), Origin::Spawn);
        snapshots.settle(
            WorkerId(0),
            Some(read.iter().map(|&name| name.into()).collect()),
        );
        snapshots
    }

    #[test]
    fn a_fork_differs_from_its_template_only_in_what_was_watched_and_not_read() {
        let choose = |read, profile| with_snapshot(read).choose(WorkerId(2), profile, false);
        let mut change = EnvChange::default();
        change.set("MASK", "1");
        let same_cap = || profile(&[("MASK", "1"), ("CAP", "1")]);
        assert_eq!(
            choose(&["CAP"], same_cap()),
            Origin::Fork(WorkerId(0), change.clone())
        );
        change.unset("CAP");
        assert_eq!(
            choose(&[], profile(&[("MASK", "1")])),
            Origin::Fork(WorkerId(0), change)
        );
        assert_eq!(
            choose(&["CAP"], profile(&[("MASK", "1")])),
            Origin::Template
        );
        assert_eq!(choose(&[], profile(&[("LOG", "2")])), Origin::Spawn);
        let (variant, cpus) = (Some("tcp".into()), Some(vec![1]));
        assert_eq!(
            choose(
                &[],
                Profile {
                    variant,
                    ..same_cap()
                }
            ),
            Origin::Template
        );
        assert_eq!(
            choose(&[], Profile { cpus, ..same_cap() }),
            Origin::Template
        );
    }

    #[test]
    fn a_worker_that_sees_no_device_is_a_template_only_for_its_like() {
        let blind = || Profile {
            sees_devices: false,
            ..profile(&[])
        };
        let mut snapshots = Snapshots::default();
        snapshots.choose(WorkerId(0), blind(), false);
        snapshots.settle(WorkerId(0), Some(BTreeSet::new()));
        let fork = Origin::Fork(WorkerId(0), EnvChange::default());
        assert_eq!(snapshots.choose(WorkerId(1), blind(), false), fork);
        let origin = snapshots.choose(WorkerId(2), profile(&[]), false);
        assert_eq!(origin, Origin::Template);
    }

    #[test]
    fn a_lost_snapshot_is_taken_again_and_a_failed_or_wrong_one_is_not() {
        let next = |change: fn(&mut Snapshots)| {
            let mut snapshots = with_snapshot(&[]);
            change(&mut snapshots);
            snapshots.choose(WorkerId(2), profile(&[]), false)
        };
        assert_eq!(next(|it| it.forget(WorkerId(0))), Origin::Template);
        assert_eq!(next(|it| it.settle(WorkerId(0), None)), Origin::Spawn);
        assert_eq!(next(Snapshots::stop_forking), Origin::Spawn);
    }

    #[test]
    fn the_number_of_snapshots_is_bounded() {
        let mut snapshots = Snapshots::default();
        let is_template = |&id: &usize| {
            let variant = Some(id.to_string());
            snapshots.choose(
                WorkerId(id),
                Profile {
                    variant,
                    ..profile(&[])
                },
                false,
            ) == Origin::Template
        };
        assert_eq!((0..100).filter(is_template).count(), MAX_SNAPSHOTS);
    }

    #[test]
    fn a_framework_must_see_the_leased_devices_in_their_order() {
        let seen = |uuids: &[&str]| DevicesSeen {
            framework: String::new(),
            count: Some(uuids.len()),
            fell_back: false,
            uuids: uuids.iter().map(|&it| it.into()).collect(),
            on_host: false,
        };
        let leased = ["GPU-aa".to_owned(), "GPU-bb".to_owned()];
        assert!(!seen(&["AA", "GPU-bb"]).contradicts(&leased, false));
        assert!(seen(&["bb", "aa"]).contradicts(&leased, false));
        assert!(seen(&["aa"]).contradicts(&leased, false));
        assert!(!seen(&["cc"]).contradicts(&["MIG-aa".into()], false));
        let on_host = DevicesSeen {
            on_host: true,
            ..seen(&[""])
        };
        assert!(on_host.contradicts(&leased, true) && !on_host.contradicts(&leased, false));
    }
}
