//! `accelrun slurm`: turns its flags into a request for the cluster crate.

use std::path::PathBuf;
use std::process::ExitCode;

use accelrun_cluster::Request;
use accelrun_core::hosts::MAX_HOSTS;
use accelrun_core::model::env::Env;
use accelrun_core::scheduling::shard::MAX_SHARDS;
use clap::{Args, value_parser};

use super::merge;
use crate::output;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun slurm --jobs 8 --devices 4 --partition gpu --time 30 -- pytest tests
  accelrun slurm --nodes 2 --devices 8 -- pytest --accel-ranks 16 tests
  accelrun slurm --jobs 8 --history history.json --html run.html --sbatch=--mem=64G -- pytest")]
pub struct Flags {
    /// How many shards, each a job
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_SHARDS as i64))]
    #[arg(required_unless_present = "nodes")]
    jobs: Option<u16>,
    /// Nodes for each job, over which its tests may run [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_HOSTS as i64))]
    nodes: Option<u16>,
    /// Devices on each node. A job that finds fewer fails the run
    #[arg(long, value_name = "K", default_value_t = 1)]
    devices: u16,
    /// What the cluster calls a device, such as gpu:h100
    #[arg(long, value_name = "NAME", default_value = "gpu")]
    gres: String,
    /// Cores on each node [default: the cluster's]
    #[arg(long, value_name = "N")]
    cpus: Option<u16>,
    /// Slurm's partition
    #[arg(long, short, value_name = "NAME")]
    partition: Option<String>,
    /// Slurm's account
    #[arg(long, short = 'A', value_name = "NAME")]
    account: Option<String>,
    /// Each job's time limit, as sbatch takes it: 30 (minutes), 1:30:00
    #[arg(long, short, value_name = "LIMIT")]
    time: Option<String>,
    /// Any other option for sbatch, as in --sbatch=--qos=high. May be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// A folder that the nodes share with this host, for logs and reports
    #[arg(long, value_name = "DIR", default_value = ".accelrun")]
    folder: PathBuf,
    #[command(flatten)]
    outputs: merge::Outputs,
    /// The pytest command. --accel and each job's shard are added to it
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn run(env: &Env, args: Flags) -> ExitCode {
    let options = [
        (
            "gres",
            (args.devices > 0).then(|| format!("{}:{}", args.gres, args.devices)),
        ),
        ("cpus-per-task", args.cpus.map(|cpus| cpus.to_string())),
        ("partition", args.partition),
        ("account", args.account),
        ("time", args.time),
    ];
    let options = options
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    let request = Request {
        jobs: args.jobs.unwrap_or(1).into(),
        nodes: args.nodes.unwrap_or(1).into(),
        devices: args.devices.into(),
        options: options.chain(args.sbatch).collect(),
        folder: args.folder,
        command: args.command,
        outputs: args.outputs.into(),
    };
    merge::conclude(accelrun_cluster::run(env, request, &|text| {
        output::note(text)
    }))
}
