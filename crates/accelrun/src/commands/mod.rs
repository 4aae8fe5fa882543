//! The command line: the list of commands, each of which has a file with its flags.

mod abi;
mod ci;
mod completions;
mod devices;
mod doctor;
mod env;
mod exec;
mod explain;
mod merge;
mod pin;
mod recorded;
mod replay;
mod report;
mod selftest;
mod shared;
mod slurm;
mod stamp;
mod status;
mod torch;
mod verify;

use std::process::ExitCode;

use accelrun_core::model::env::Env;
use clap::{CommandFactory, Parser, Subcommand};

use crate::exit;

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
    command: Command,
}

// Only the chosen command's options are built, so the others add nothing to the start of `exec`.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Show the pool, and why anything is left out of it
    Devices(devices::Flags),
    /// Wait for a lease, and run a command under it
    Exec(exec::Flags),
    /// Turn a run's report into a page with its timeline
    Report(report::Flags),
    /// Run a report's test again as it ran there, in the foreground
    Replay(replay::Flags),
    /// Find the cause of a failure in a report, by changing one thing at a time
    Explain(explain::Flags),
    /// Join the reports of shards and lanes, and fail unless every test ran somewhere
    Merge(merge::Flags),
    /// Run a suite over a Slurm cluster, as a job array of shards
    Slurm(slurm::Flags),
    /// Print a worker's device mask, with no lease, for any runner
    Env(env::Flags),
    /// Show who holds and who awaits what
    Status(status::Flags),
    /// Check that this host is what a CI lane says it is
    Doctor(doctor::Flags),
    /// Check on this host's devices that accelrun does what its manual promises
    Selftest(selftest::Flags),
    /// Resolve the settings' upstreams and images once, into accelrun.lock
    Pin(pin::Flags),
    /// Record the lock, and what a build made, beside its outputs
    Stamp(stamp::Flags),
    /// Check that stamped outputs are whole, from one pin, and fit this host's devices
    Verify(verify::Flags),
    /// Find unresolved symbols among wheels, folders or libraries, without loading them
    Abi(abi::Flags),
    /// Write a CI workflow from the settings
    #[command(subcommand)]
    Ci(ci::Service),
    /// Print a completion script for a shell
    Completions(completions::Flags),
}

pub fn run(env: Env, cli: Cli) -> ExitCode {
    match cli.command {
        Command::Devices(args) => exit::code(devices::run(env, &args)),
        Command::Exec(args) => exec::run(env, &args),
        Command::Report(args) => exit::code(report::run(&args)),
        Command::Replay(args) => replay::run(env, args),
        Command::Explain(args) => exit::code(explain::run(env, args)),
        Command::Merge(args) => merge::run(&env, args),
        Command::Slurm(args) => slurm::run(&env, args),
        Command::Env(args) => exit::code(env::run(env, &args)),
        Command::Status(args) => exit::code(status::run(env, &args)),
        Command::Doctor(args) => exit::code(doctor::run(env, args)),
        Command::Selftest(args) => exit::code(selftest::run(env, args)),
        Command::Pin(args) => exit::code(pin::run(&env, &args)),
        Command::Stamp(args) => exit::code(stamp::run(&env, args)),
        Command::Verify(args) => exit::code(verify::run(env, &args)),
        Command::Abi(args) => exit::code(abi::run(&args)),
        Command::Ci(service) => exit::code(ci::run(service)),
        Command::Completions(args) => exit::code(completions::run(Cli::command(), &args)),
    }
}
