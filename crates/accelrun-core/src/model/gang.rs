//! A *gang* is several processes, its *ranks*, that all run the same test under one lease.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::device::Vendor;
use super::env::{Env, EnvChange};
use crate::text::count;

pub const MAX_RANKS: usize = 1024;
pub const MPIEXEC: &str = "mpiexec";
/// When one rank has failed, the others have this long to come to the end of the test.
pub const SECONDS_AFTER_FAILURE: f64 = 10.0;

const RANK_VARIABLES: [&str; 4] = ["RANK", "ROLE_RANK", "LOCAL_RANK", "GROUP_RANK"];
const SIZE_VARIABLES: [&str; 4] = [
    "WORLD_SIZE",
    "ROLE_WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_WORLD_SIZE",
];
const JAX_COORDINATOR: &str = "JAX_COORDINATOR_ADDRESS";
/// Without this variable, `jax.distributed.initialize` gives each rank every GPU that it sees.
const JAX_DEVICES: &str = "JAX_LOCAL_DEVICE_IDS";
/// If this variable is true, torchrun hosts the store at which ranks meet. Under accelrun, rank 0
/// does.
pub const AGENT_STORE: &str = "TORCHELASTIC_USE_AGENT_STORE";
const TORCH_CONSTANTS: [(&str, &str); 4] = [
    ("ROLE_NAME", "default"),
    ("TORCHELASTIC_MAX_RESTARTS", "0"),
    ("TORCHELASTIC_RESTART_COUNT", "0"),
    (AGENT_STORE, "False"),
];
/// Defaults for `mpiexec`, given as variables since flags differ between MPIs. Gangs run side by
/// side, so none may pin itself to the first cores, or be refused for having more ranks than there
/// are cores.
const MPI_DEFAULTS: [(&str, &str); 7] = [
    ("I_MPI_PIN", "0"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];
/// Open MPI 4 has one session folder for each user. An `mpiexec` fails if another makes or removes
/// that folder just as it starts.
const OPEN_MPI_FOLDER: &str = "OMPI_MCA_orte_top_session_dir";
/// Prefixes of the variables that would send `mpiexec` to other hosts, where its ranks have no
/// lease, or tie it to the cluster job around it.
const CLUSTER_PREFIXES: &[&str] = &[
    // A queue system's job.
    "COBALT_",
    "LOADL_",
    "LSB_",
    "PBS_",
    "PE_HOSTFILE",
    "SLURM_",
    // How Hydra, the `mpiexec` of MPICH and Intel MPI, reaches hosts. Slurm 23.11 names `srun` here.
    "HYDRA_BOOTSTRAP",
    "HYDRA_LAUNCHER",
    "HYDRA_RMK",
    "I_MPI_HYDRA_BOOTSTRAP",
    "I_MPI_HYDRA_RMK",
    // Lists of hosts.
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_",
    "PRTE_MCA_prte_default_",
    // What a launcher's server tells its processes. PMIx's other variables are the user's settings.
    "PMI_",
    "PMIX_BFROP_",
    "PMIX_DSTORE_",
    "PMIX_GDS_MODULE",
    "PMIX_HOSTNAME",
    "PMIX_ID",
    "PMIX_NAMESPACE",
    "PMIX_PTL_MODULE",
    "PMIX_RANK",
    "PMIX_SECURITY_MODE",
    "PMIX_SERVER_",
    "PMIX_VERSION",
];

/// What starts the ranks of a test.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    /// accelrun starts the ranks itself, with torchrun's variables.
    #[default]
    Torch,
    /// `mpiexec` starts the ranks.
    Mpi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gang {
    pub ranks: usize,
    pub launcher: Launcher,
    /// The number of hosts over which the ranks are split evenly.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub hosts: usize,
}

fn one() -> usize {
    1
}

fn is_one(hosts: &usize) -> bool {
    *hosts == 1
}

impl Gang {
    pub fn on_one_host(ranks: usize, launcher: Launcher) -> Self {
        Self {
            ranks,
            launcher,
            hosts: 1,
        }
    }

    pub fn ranks_per_host(self) -> usize {
        self.ranks.div_ceil(self.hosts)
    }

    /// Refuses a gang that cannot be spread over its hosts.
    pub fn check(self) -> Result<(), String> {
        let Self { ranks, hosts, .. } = self;
        match self.launcher {
            Launcher::Mpi if hosts > 1 => {
                Err("an MPI gang runs on one host; only the torch launcher spans several".into())
            }
            _ if ranks.checked_rem(hosts) != Some(0) => Err(format!(
                "{} cannot be split evenly over {hosts} hosts",
                count(ranks, "rank")
            )),
            _ => Ok(()),
        }
    }

    /// The variables that all ranks get. The ranks meet at the first host's `address`, on their
    /// lease's `ports`. `run` is the id of the run.
    pub fn variables(self, given: &Env, address: &str, ports: &[u16], run: &str) -> EnvChange {
        let mut env = EnvChange::default();
        let defaults: &[_] = match self.launcher {
            Launcher::Torch => {
                for (name, value) in TORCH_CONSTANTS {
                    env.set(name, value);
                }
                let sizes = [self.ranks, self.ranks, self.ranks_per_host(), self.hosts];
                for (name, size) in SIZE_VARIABLES.into_iter().zip(sizes) {
                    env.set(name, size.to_string());
                }
                env.set("MASTER_ADDR", address);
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
            let with_port = match address.contains(':') {
                true => format!("[{address}]:{port}"),
                false => format!("{address}:{port}"),
            };
            env.set(JAX_COORDINATOR, with_port);
        }
        env
    }

    /// Gives `mpiexec` a session folder of its own within `parent`. It is named after one of the
    /// lease's `ports`, which no other gang has at the same time.
    pub fn session_folder(self, given: &Env, parent: &Path, ports: &[u16]) -> EnvChange {
        let mut env = EnvChange::default();
        if let (Launcher::Mpi, None, [port, ..]) =
            (self.launcher, given.get(OPEN_MPI_FOLDER), ports)
        {
            env.set(
                OPEN_MPI_FOLDER,
                parent.join(format!("mpi-{port}")).to_string_lossy(),
            );
        }
        env
    }

    /// How many of a host's `devices` to divide among its ranks for JAX. That is 0 if the user has
    /// set `JAX_LOCAL_DEVICE_IDS`, or if JAX cannot choose among this vendor's devices.
    pub fn jax_gpus(env: &Env, vendor: Vendor, devices: usize) -> usize {
        match (vendor, env.get(JAX_DEVICES)) {
            (Vendor::Nvidia | Vendor::Amd, None) => devices,
            _ => 0,
        }
    }

    /// The variables that differ by rank, beside those of `mpiexec`. `jax_gpus` comes from
    /// [`Self::jax_gpus`].
    pub fn rank_variables(self, rank: usize, jax_gpus: usize) -> EnvChange {
        let mut env = EnvChange::default();
        let per_host = self.ranks_per_host();
        let (host, local_rank) = (rank / per_host, rank % per_host);
        if self.launcher == Launcher::Torch {
            let numbers = [rank, rank, local_rank, host];
            for (name, number) in RANK_VARIABLES.into_iter().zip(numbers) {
                env.set(name, number.to_string());
            }
        }
        if jax_gpus > 0 {
            let each = (jax_gpus / per_host).max(1);
            let first = local_rank * each % jax_gpus;
            let ids: Vec<String> = (first..first + each).map(|id| id.to_string()).collect();
            env.set(JAX_DEVICES, ids.join(","));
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
        RANK_VARIABLES
            .into_iter()
            .chain([JAX_COORDINATOR, JAX_DEVICES])
    }

    /// The name of every variable that accelrun may set for a gang that it starts itself.
    pub fn all_variables() -> impl Iterator<Item = String> {
        let common = Self::on_one_host(1, Launcher::Torch).variables(&Env::default(), "", &[], "");
        (common.set.into_keys()).chain(Self::own_variables().map(String::from))
    }
}

/// The launcher that started this process as one of its ranks.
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
    /// Finds the ranks that this process belongs to. Launchers nest, as when `srun` starts
    /// torchrun, so the first launcher with several ranks counts.
    pub fn around(env: &Env) -> Option<Self> {
        let number = |name| env.get(name)?.trim().parse::<usize>().ok();
        let rank_and_size = |rank, ranks| number(rank).zip(number(ranks)).filter(|it| it.0 < it.1);
        let open_mpi = rank_and_size("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
        let mvapich = rank_and_size("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE");
        // A batch script has `SLURM_NTASKS` too, and is one process.
        let srun = rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
        // Slurm's own MPI plugins repeat a task's rank in the PMI variables.
        let pmi = rank_and_size("PMI_RANK", "PMI_SIZE").filter(|&it| Some(it) != srun);
        let candidates = [
            (Parent::Torchrun, rank_and_size("RANK", "WORLD_SIZE")),
            (Parent::Mpiexec, open_mpi),
            (Parent::Mpiexec, mvapich),
            (Parent::Mpiexec, pmi),
            (Parent::Srun, srun),
        ];
        let worlds = candidates.into_iter().filter_map(|(parent, found)| {
            found.map(|(rank, ranks)| Self {
                rank,
                ranks,
                parent,
            })
        });
        worlds.min_by_key(|world| world.ranks == 1)
    }

    /// Whether other processes run the same command as this one.
    ///
    /// `srun --pty` gives the terminal to its first task alone, so what is typed there runs once.
    /// Later steps inherit its variable, but their other tasks still count as repeats.
    pub fn is_repeated(self, env: &Env) -> bool {
        let is_first_task = self.parent == Parent::Srun && self.rank == 0;
        self.ranks > 1 && !(is_first_task && env.non_empty("SLURM_PTY_PORT").is_some())
    }

    /// Whether the ranks meet at `MASTER_PORT`. Under torchrun, even a single rank uses that port.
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
    fn ranks_get_equal_parts_of_the_gpus_or_take_turns_over_too_few() {
        let ids = |ranks, gpus| {
            let gang = Gang::on_one_host(ranks, Launcher::Mpi);
            let of = |rank| gang.rank_variables(rank, gpus).set;
            let all = (0..ranks).filter_map(|rank| of(rank).remove(JAX_DEVICES));
            all.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(ids(2, 2), "0 1");
        assert_eq!(ids(2, 5), "0,1 2,3");
        assert_eq!(ids(5, 2), "0 1 0 1 0");
        assert_eq!(ids(2, 0), "");
    }

    #[test]
    fn a_rank_on_another_host_gets_torchruns_variables_for_several_nodes() {
        let gang = Gang {
            ranks: 6,
            launcher: Launcher::Torch,
            hosts: 2,
        };
        let mut env = gang.variables(&Env::default(), "fd00::1", &[1, 2, 3], "run");
        env.extend(gang.rank_variables(4, 6));
        for (name, value) in [
            ("RANK", "4"),
            ("LOCAL_RANK", "1"),
            ("GROUP_RANK", "1"),
            ("WORLD_SIZE", "6"),
            ("LOCAL_WORLD_SIZE", "3"),
            ("GROUP_WORLD_SIZE", "2"),
            ("MASTER_ADDR", "fd00::1"),
            (JAX_COORDINATOR, "[fd00::1]:2"),
            (JAX_DEVICES, "2,3"),
        ] {
            assert_eq!(env.set[name], value, "{name}");
        }
    }

    #[test]
    fn a_rank_knows_its_own_world_and_a_users_choice_stands() {
        let given = Env::from_iter([
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"),
            ("SLURM_JOB_ID", "7"),
        ]);
        let of = |launcher| {
            let gang = Gang::on_one_host(3, launcher);
            (given.with(&gang.variables(&given, "127.0.0.1", &[1, 2, 3], "run")))
                .with(&gang.rank_variables(2, 0))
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
