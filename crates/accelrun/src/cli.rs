//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use accelrun_core::allocation::policy::Policy;
use accelrun_core::model::device::Vendor;
use accelrun_core::model::gate::{Arch, Capability};
use accelrun_core::model::need::Count;
use accelrun_core::model::size::Mib;
use accelrun_sys::duration;
use clap::{Args, Parser, Subcommand};

/// Runs test suites and commands on leased accelerators.
#[derive(Parser)]
#[command(
    name = "accelrun",
    version,
    after_help = "\
Examples:
  pytest --accel                          run a suite in parallel on this host's devices
  accelrun devices                        show the pool
  accelrun exec --devices 2 -- ./bench    wait for two whole devices, and run a command on them
  ACCELRUN_RIG=nvidia:4:16G pytest --accel    rehearse on a simulated pool"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

// Only the chosen command's options are built, so the others add nothing to the start of `exec`.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show the pool, and why anything is left out of it
    #[command(after_help = "\
Examples:
  accelrun devices --json > rig.json      save this pool, to rehearse with ACCELRUN_RIG=rig.json
  accelrun devices --ctest > gpus.json    for ctest --resource-spec-file")]
    Devices(Devices),
    /// Wait for a lease, and run a command under it
    #[command(after_help = "\
Examples:
  accelrun exec -- python train.py                    one whole device
  accelrun exec --memory 8G --wait 10m -- ./unit      a share of one device
  accelrun exec --devices 2 --variant nccl-shm -- ./all_reduce

Exit status: the command's own (128 + signal); 124 when the wait ran out; 125 for any failure of
accelrun's; 126 when the command cannot be run; 127 when it is not found.")]
    Exec(Exec),
    /// Turn a run's report into a page with its timeline
    Report(crate::reports::Report),
    /// Join the reports of shards and lanes, and fail unless every test ran somewhere
    Merge(crate::reports::Merge),
    /// Run a suite over a Slurm cluster, as a job array of shards
    Slurm(crate::slurm::Slurm),
    /// Print a worker's device mask, with no lease, for any runner
    #[command(after_help = "\
Examples:
  eval \"$(accelrun env --worker 3 --policy pin)\"")]
    Env(Env),
    /// Show who holds and who awaits what
    #[command(after_help = "\
Examples:
  accelrun status --watch
  accelrun status --json | jq .queue")]
    Status(Status),
    #[command(flatten)]
    Chain(crate::chain::Command),
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  source <(accelrun completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Choice {
    /// Use this vendor's devices: nvidia, amd, neuron, xpu, gaudi, ascend, biren, tpu or cpu
    #[arg(long, value_name = "VENDOR")]
    pub vendor: Option<Vendor>,
}

#[derive(Args)]
pub struct Devices {
    #[arg(long, help = "Print JSON")]
    pub json: bool,
    /// Print a resource file for CTest
    #[arg(long, conflicts_with = "json")]
    pub ctest: bool,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Exec {
    /// How many devices: a number, 0 to hide them all, or "all" [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub devices: Option<Count>,
    /// A share of this size on each device, such as 8G, in place of whole devices
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Mib>,
    /// Leave PyTorch without a cap under --memory; versions before 2.10 refuse to start with one
    #[arg(long, requires = "memory")]
    pub no_torch_cap: bool,
    /// Only devices with these capabilities: efa, multicast, nvlink, p2p, rdma, sdma, xgmi
    #[arg(long, value_name = "CAP", value_delimiter = ',')]
    pub needs: Vec<Capability>,
    /// Only devices of this architecture, such as ">=9.0", "10.*" or gfx942
    #[arg(long)]
    pub arch: Option<Arch>,
    /// Run under a variant's environment, and fail without its proof
    #[arg(long, value_name = "NAME")]
    pub variant: Option<String>,
    /// Give up after this long, such as 30s or 10m [default: wait for other leases without limit]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub wait: Option<Duration>,
    #[command(flatten)]
    pub choice: Choice,
    /// The command and its arguments, which are passed untouched
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Env {
    /// The worker's number, from 0; gw3 is 3
    #[arg(long, value_name = "N", value_parser = worker_number, allow_negative_numbers = true)]
    pub worker: usize,
    /// pin: one device. rotate: the whole pool, with the worker's own device first
    #[arg(long, default_value = "pin")]
    pub policy: Policy,
    /// Print {"set": {...}, "unset": [...]} in place of shell lines
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Status {
    #[arg(long, help = "Print JSON; with --watch, one line for each change")]
    pub json: bool,
    /// Keep showing changes until interrupted
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub choice: Choice,
}

fn worker_number(text: &str) -> Result<usize, &'static str> {
    text.strip_prefix("gw")
        .unwrap_or(text)
        .parse()
        .map_err(|_| "write a whole number from 0")
}
