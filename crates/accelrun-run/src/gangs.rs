//! What a run's options and its surroundings say about ranks.

use accelrun_core::allocation::fit::ImpliedRanks;
use accelrun_core::hosts::Layout;
use accelrun_core::model::env::{Env, EnvChange};
use accelrun_core::model::gang::{Gang, Launcher, MAX_RANKS, MPIEXEC, Parent, World};
use accelrun_lease::{Client, Ticket, request};
use accelrun_sys::{Error, command};

use crate::protocol::query::Hello;

/// The launcher inside which `--accel` must not start, since each rank would run the whole suite.
pub fn refusing_world(env: &Env, hello: &Hello) -> Option<World> {
    // Each task of `srun` may well be a shard of its own.
    let are_shards = |world: &World| hello.is_shard && world.parent == Parent::Srun;
    World::around(env)
        .filter(|world| hello.has_accel && world.is_repeated(env) && !are_shards(world))
}

/// Checks that the gang's launcher is installed. A missing one is a usage error, and no test's
/// failure.
pub fn check_launcher(gang: Gang, env: &Env, wanted_by: &str) -> Result<(), Error> {
    if gang.launcher == Launcher::Mpi && command::find(MPIEXEC, env.get("PATH")).is_none() {
        let error = Error::usage(format!("{wanted_by} needs {MPIEXEC}, which is not on PATH"));
        return Err(error.with_hint("install an MPI, or load its module"));
    }
    Ok(())
}

/// The ranks that `--accel-ranks` and `--accel-launcher` give to the whole suite.
pub struct SuiteRanks {
    pub implied: ImpliedRanks,
    /// The number of hosts in the run.
    hosts: usize,
    /// The ports of the user's pytest. It loads the conftests too, so it is set up as a world of
    /// one rank.
    lone_rank: Option<Ticket>,
}

impl SuiteRanks {
    pub fn new(hello: &Hello, client: &Client, hosts: usize, job: &str) -> Result<Self, Error> {
        let mut ranks = Self {
            implied: ImpliedRanks {
                ranks: hello.ranks,
                launcher: hello.launcher.unwrap_or_default(),
                spans_hosts: true,
            },
            hosts,
            lone_rank: None,
        };
        let refuse = |why| Error::usage(format!("--accel-ranks with --accel-hosts: {why}"));
        ranks.gang().map(Gang::check).transpose().map_err(refuse)?;
        match ranks.gang() {
            Some(gang) if gang.ranks > MAX_RANKS => {
                return Err(Error::usage(format!(
                    "--accel-ranks: a gang has at most {MAX_RANKS} ranks"
                )));
            }
            Some(gang) if gang.launcher == Launcher::Torch => {
                ranks.lone_rank = Some(request::ports_only(client, job)?)
            }
            Some(gang) if hello.will_run => {
                check_launcher(gang, client.host.env(), "--accel-launcher mpi")?
            }
            _ => {}
        }
        Ok(ranks)
    }

    /// The gang of every test that declares no ranks itself.
    pub fn gang(&self) -> Option<Gang> {
        self.implied.ranks.map(|ranks| Gang {
            ranks,
            launcher: self.implied.launcher,
            hosts: self.hosts,
        })
    }

    pub fn controller_variables(&self, given: &Env) -> EnvChange {
        let Some(ticket) = &self.lone_rank else {
            return EnvChange::default();
        };
        let (alone, here) = (Gang::on_one_host(1, Launcher::Torch), Layout::default());
        let mut env = ticket.port_variables();
        env.extend(alone.variables(given, here.address(0), ticket.ports(), ticket.id()));
        env.extend(alone.rank_variables(0, 0));
        env
    }
}
