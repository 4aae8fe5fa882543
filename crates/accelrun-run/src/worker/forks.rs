//! Starts each worker in the way that core chooses, and keeps the standbys that forks come from.
//!
//! A *standby* is the process that holds a snapshot. For each request it forks a keeper, and that
//! forks the worker.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use accelrun_core::allocation::compilers::INDUCTOR_POOL;
use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduling::snapshots::{Origin, Profile, Snapshots, StartMethod, Watched};
use accelrun_core::scheduling::{Start, WorkerId};
use accelrun_lease::keeper::Keeper;
use accelrun_sys::{Error, descriptors, strays};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::launcher::{Launch, Launcher, Process};
use crate::protocol::worker::{Fork, Snapshot, Template};

/// `/proc` shows only the variables that a process was started with. A fork writes the name of its
/// own lease over this variable, so that it is found if its keeper and owner are both killed.
const ROOM_VARIABLE: &str = "ACCELRUN_LEASE_ROOM";
const ROOM_BYTES: usize = 256;

/// How a worker was started, with what it must be sent about that.
pub enum StartKind {
    Spawned,
    Template(Template),
    Forked(WorkerId, Fork),
}

struct Standby {
    requests: UnixStream,
    pid: Option<Pid>,
}

impl Standby {
    fn kill(&self) {
        // Only a child that has not been reaped is sure to be the same process.
        let is_alive =
            |&pid: &Pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
        if let Some(pid) = self.pid.filter(is_alive) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        self.kill();
        if let Some(pid) = self.pid {
            strays::leave_behind(pid.as_raw().cast_unsigned());
        }
    }
}

pub struct Forks {
    launcher: Box<dyn Launcher>,
    snapshots: Snapshots,
    /// Each template's standby.
    standbys: BTreeMap<WorkerId, Standby>,
}

impl Forks {
    pub fn new(launcher: Box<dyn Launcher>, method: StartMethod) -> Self {
        Self {
            launcher,
            snapshots: Snapshots::new(method),
            standbys: BTreeMap::new(),
        }
    }

    pub fn launch(
        &mut self,
        start: &Start,
        profile: Profile,
        launch: Launch,
    ) -> Result<(Box<dyn Process>, StartKind), Error> {
        if launch.launcher.is_some() {
            return Ok((self.launcher.launch(launch)?, StartKind::Spawned));
        }
        let watched = profile.watched.clone();
        match self
            .snapshots
            .choose(start.worker, profile, start.is_collector)
        {
            Origin::Spawn => Ok((self.launcher.launch(launch)?, StartKind::Spawned)),
            Origin::Template => self.spawn_template(start.worker, watched, launch),
            Origin::Fork(template, env) => {
                self.fork(template, env, start.shape.gang.is_some(), launch)
            }
        }
    }

    fn spawn_template(
        &mut self,
        id: WorkerId,
        watched: Watched,
        mut launch: Launch,
    ) -> Result<(Box<dyn Process>, StartKind), Error> {
        let pair = || UnixStream::pair().map_err(Error::io("make a socket pair"));
        let ((keepers_end, gate), (requests, standbys_end)) = (pair()?, pair()?);
        // The standby's end is sent, not inherited. If the keeper held it, requests would wait in
        // it after the standby's death.
        descriptors::send(keepers_end.as_fd(), &[standbys_end.as_fd()])?;
        let gate = descriptors::inheritable(gate.as_fd())?;
        launch.gate = Some(keepers_end);
        launch
            .placement
            .env
            .set(ROOM_VARIABLE, "-".repeat(ROOM_BYTES));
        let process = self.launcher.launch(launch)?;
        self.standbys.insert(
            id,
            Standby {
                requests,
                pid: None,
            },
        );
        let gate = gate.as_raw_fd();
        Ok((process, StartKind::Template(Template { gate, watched })))
    }

    fn fork(
        &mut self,
        template: WorkerId,
        env: EnvChange,
        leads_gang: bool,
        launch: Launch,
    ) -> Result<(Box<dyn Process>, StartKind), Error> {
        let (keeper, setup) = Keeper::expect(launch.ticket)?;
        let [locks, file, control] = setup.descriptors.each_ref().map(AsFd::as_fd);
        let [stdout, stderr] = launch.output.each_ref().map(AsFd::as_fd);
        let request = [locks, file, control, launch.socket.as_fd(), stdout, stderr];
        if descriptors::send(self.standbys[&template].requests.as_fd(), &request).is_err() {
            // The standby is gone. This worker then ends without a message, as do those whose
            // requests the standby had taken.
            self.forget(template);
        }
        let fork = Fork {
            env,
            keeper: setup.command,
            leads_gang,
            descriptors: setup.descriptors.each_ref().map(AsRawFd::as_raw_fd),
        };
        Ok((Box::new(keeper), StartKind::Forked(template, fork)))
    }

    /// Whether this worker may yet leave a snapshot.
    pub fn is_pending(&self, template: WorkerId) -> bool {
        self.snapshots.is_pending(template)
    }

    /// Takes over a template's standby. Nothing is forked from it before [`Self::settle`].
    pub fn adopt(&mut self, template: WorkerId, snapshot: &Snapshot) {
        if let Some(standby) = self.standbys.get_mut(&template) {
            standby.pid = Some(Pid::from_raw(snapshot.pid.cast_signed()));
        }
    }

    pub fn settle(&mut self, template: WorkerId, snapshot: Option<Snapshot>) {
        if snapshot.is_none() {
            self.standbys.remove(&template);
        }
        let mut read = snapshot.map(|it| it.read);
        // A fork resizes Inductor's pool, so workers of every shape can share that import.
        if let Some(read) = &mut read {
            read.remove(INDUCTOR_POOL);
        }
        self.snapshots.settle(template, read);
    }

    pub fn forget(&mut self, template: WorkerId) {
        self.snapshots.forget(template);
        self.standbys.remove(&template);
    }

    /// Drops every snapshot, so the next worker of each kind takes a new one.
    pub fn forget_all(&mut self) {
        self.snapshots.forget_all();
        self.standbys.clear();
    }

    /// Stops forking, so every later worker is spawned.
    pub fn stop_forking(&mut self) {
        self.snapshots.stop_forking();
    }

    pub fn standby_pids(&self) -> impl Iterator<Item = u32> {
        let pids = self.standbys.values().filter_map(|standby| standby.pid);
        pids.map(|pid| pid.as_raw().cast_unsigned())
    }

    /// Kills the standbys, without waiting for their memory to be freed.
    pub fn end(&mut self) {
        self.stop_forking();
        self.standbys.values().for_each(Standby::kill);
    }
}
