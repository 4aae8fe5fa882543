//! A *gang* is several processes, its *ranks*, that all run the same test under one lease.

use serde::{Deserialize, Serialize};

use super::env::{Env, EnvChange};

pub const MOST_RANKS: usize = 1024;
pub const MPIEXEC: &str = "mpiexec";
/// When one rank has failed, the others have this long to come to the end of the test.
pub const SECONDS_AFTER_FAILURE: f64 = 10.0;

const HOST: &str = "127.0.0.1";
const PLACES: [&str; 3] = ["RANK", "LOCAL_RANK", "ROLE_RANK"];
const SIZES: [&str; 3] = ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"];
const JAX_COORDINATOR: &str = "JAX_COORDINATOR_ADDRESS";
/// Where it is true, torchrun hosts the store at which ranks meet. Here rank 0 does.
pub const AGENT_STORE: &str = "TORCHELASTIC_USE_AGENT_STORE";
const TORCH_CONSTANTS: [(&str, &str); 7] = [
    ("GROUP_RANK", "0"),
    ("GROUP_WORLD_SIZE", "1"),
    ("MASTER_ADDR", HOST),
    ("ROLE_NAME", "default"),
    ("TORCHELASTIC_MAX_RESTARTS", "0"),
    ("TORCHELASTIC_RESTART_COUNT", "0"),
    (AGENT_STORE, "False"),
];
/// Variables, since flags differ between MPIs. Gangs run side by side, so none may take the first
/// cores for itself, or be refused for having more ranks than there are cores.
const MPI_DEFAULTS: [(&str, &str); 7] = [
    ("I_MPI_PIN", "0"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];
/// With these, `mpiexec` would spread ranks over a cluster job's hosts, where they have no lease.
const CLUSTER_PREFIXES: [&str; 5] = ["LSB_", "PBS_", "PMI_", "PMIX_", "SLURM_"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    /// accelrun starts the ranks itself, with torchrun's variables.
    #[default]
    Torch,
    Mpi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gang {
    pub ranks: usize,
    pub launcher: Launcher,
}

impl Gang {
    /// What all its ranks get. `ports` are its lease's, and `run` names the run.
    pub fn variables(self, given: &Env, ports: &[u16], run: &str) -> EnvChange {
        let mut env = EnvChange::default();
        let defaults: &[_] = match self.launcher {
            Launcher::Torch => {
                for (name, value) in TORCH_CONSTANTS {
                    env.set(name, value);
                }
                for name in SIZES {
                    env.set(name, self.ranks.to_string());
                }
                env.set("TORCHELASTIC_RUN_ID", run);
                &[("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")]
            }
            Launcher::Mpi => {
                let is_clusters =
                    |name: &str| CLUSTER_PREFIXES.iter().any(|it| name.starts_with(it));
                for (name, _) in given.iter().filter(|(name, _)| is_clusters(name)) {
                    env.unset(name);
                }
                &MPI_DEFAULTS
            }
        };
        for (name, value) in defaults.iter().filter(|it| given.get(it.0).is_none()) {
            env.set(name, *value);
        }
        // The first port is `MASTER_PORT`, the last is Neuron's, and tests take theirs from the front.
        if let Some(port) = ports.iter().nth_back(1) {
            env.set(JAX_COORDINATOR, format!("{HOST}:{port}"));
        }
        env
    }

    /// What sets one rank apart. `mpiexec` sees to that by itself.
    pub fn rank_variables(self, rank: usize) -> EnvChange {
        let mut env = EnvChange::default();
        for name in PLACES.iter().filter(|_| self.launcher == Launcher::Torch) {
            env.set(name, rank.to_string());
        }
        env
    }

    /// The words before the command that each rank runs.
    pub fn command_prefix(self) -> Vec<String> {
        match self.launcher {
            Launcher::Torch => Vec::new(),
            Launcher::Mpi => vec![MPIEXEC.into(), "-n".into(), self.ranks.to_string()],
        }
    }

    /// The variables that differ between the ranks of one gang, or between gangs of one size.
    pub fn own_variables() -> impl Iterator<Item = &'static str> {
        PLACES.into_iter().chain([JAX_COORDINATOR])
    }

    /// All that a gang which accelrun starts itself may be given.
    pub fn all_variables() -> impl Iterator<Item = String> {
        let launcher = Launcher::Torch;
        let common = Self { ranks: 1, launcher }.variables(&Env::default(), &[], "");
        (common.set.into_keys()).chain(Self::own_variables().map(String::from))
    }
}

/// Who has started this process as one of its ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    Torchrun,
    Mpiexec,
    Srun,
}

/// The ranks that another launcher has started, of which this process is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct World {
    pub rank: usize,
    pub ranks: usize,
    pub parent: Parent,
}

impl World {
    /// Launchers nest, as when `srun` starts torchrun, so the first one with several ranks counts.
    pub fn around(env: &Env) -> Option<Self> {
        let signs = [
            (Parent::Torchrun, "RANK", "WORLD_SIZE"),
            (
                Parent::Mpiexec,
                "OMPI_COMM_WORLD_RANK",
                "OMPI_COMM_WORLD_SIZE",
            ),
            (
                Parent::Mpiexec,
                "MV2_COMM_WORLD_RANK",
                "MV2_COMM_WORLD_SIZE",
            ),
            (Parent::Mpiexec, "PMI_RANK", "PMI_SIZE"),
            // A batch script has `SLURM_NTASKS` too, and is one process.
            (Parent::Srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ];
        let number = |name| env.get(name)?.trim().parse().ok();
        let worlds = signs.into_iter().filter_map(|(parent, rank, ranks)| {
            let (rank, ranks) = (number(rank)?, number(ranks)?);
            (rank < ranks).then_some(Self {
                rank,
                ranks,
                parent,
            })
        });
        worlds.min_by_key(|world| world.ranks == 1)
    }

    /// Whether its ranks meet at `MASTER_PORT`. Even a lone rank of torchrun's looks for it there.
    pub fn uses_master_port(self, env: &Env) -> bool {
        env.non_empty("MASTER_PORT").is_some()
            && (self.ranks > 1 || self.parent == Parent::Torchrun)
    }

    /// The options with which `--accel` starts such ranks itself.
    pub fn flags(self) -> String {
        match self.parent {
            Parent::Mpiexec => format!("--accel-ranks {} --accel-launcher mpi", self.ranks),
            Parent::Torchrun | Parent::Srun => format!("--accel-ranks {}", self.ranks),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn world(variables: &[(&str, &str)]) -> Option<(usize, Parent)> {
        World::around(&variables.iter().copied().collect()).map(|it| (it.ranks, it.parent))
    }

    #[test]
    fn the_launcher_with_several_ranks_is_found_among_nested_ones() {
        let lone_srun = [("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1")];
        let lone_torchrun = [("RANK", "0"), ("WORLD_SIZE", "1")];
        let mpi = [("PMI_RANK", "3"), ("PMI_SIZE", "4")];
        assert_eq!(world(&lone_srun), Some((1, Parent::Srun)));
        assert_eq!(
            world(&[lone_torchrun, mpi, lone_srun].concat()),
            Some((4, Parent::Mpiexec))
        );
        assert_eq!(world(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")]), None);
        assert_eq!(world(&[("WORLD_SIZE", "8")]), None);
        assert_eq!(world(&[("RANK", "gold"), ("WORLD_SIZE", "8")]), None);
    }

    #[test]
    fn a_rank_knows_its_own_world_and_a_users_choice_stands() {
        let given = Env::from_iter([
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"),
            ("SLURM_JOB_ID", "7"),
        ]);
        let of = |launcher| {
            let gang = Gang { ranks: 3, launcher };
            (given.with(&gang.variables(&given, &[1, 2, 3], "run"))).with(&gang.rank_variables(2))
        };
        let (torch, mpi) = (of(Launcher::Torch), of(Launcher::Mpi));
        assert_eq!(
            World::around(&torch).map(|it| (it.rank, it.ranks)),
            Some((2, 3))
        );
        assert_eq!(torch.get("TORCH_NCCL_ASYNC_ERROR_HANDLING"), Some("0"));
        assert_eq!(torch.get(JAX_COORDINATOR), Some("127.0.0.1:2"));
        assert_eq!(
            (torch.get("SLURM_JOB_ID"), mpi.get("SLURM_JOB_ID")),
            (Some("7"), None)
        );
        assert_eq!(World::around(&mpi), None);
    }
}
