//! The commands of the CI chain, and their flags.

mod abi;
mod doctor;
mod provenance;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use accelrun_ci::project::Project;
use accelrun_ci::stamp::targets::{self, Target};
use accelrun_ci::workflow;
use accelrun_core::allocation::policy::Requirement;
use accelrun_core::model::env::Env;
use accelrun_core::settings::pipeline::FRAMEWORKS;
use accelrun_core::text::printable;
use accelrun_sys::Error;
use accelrun_sys::duration::parse_deadline;
use clap::{Args, Subcommand};

use crate::print;

#[derive(Subcommand)]
pub enum Command {
    /// Check that this host is what a CI lane says it is
    #[command(after_help = "\
Examples:
  accelrun doctor --require nvidia:2 --framework torch
  accelrun doctor --checkout jax")]
    Doctor(Doctor),
    /// Resolve the settings' upstreams and images once, into accelrun.lock
    #[command(after_help = "\
Examples:
  accelrun pin && jq -r .upstreams.torch.commit accelrun.lock")]
    Pin {
        /// The deadline for each call of git or of a registry
        #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_deadline)]
        timeout: Duration,
    },
    /// Record the lock, and what a build made, beside its outputs
    #[command(after_help = "\
Examples:
  accelrun stamp torch/dist
  accelrun stamp dist --arch 8.6,9.0+PTX")]
    Stamp {
        #[arg(value_name = "DIR", help = "The folder of the outputs")]
        folder: PathBuf,
        /// What the build was compiled for [default: TORCH_CUDA_ARCH_LIST and the like]
        #[arg(long, value_name = "LIST", value_parser = targets::list)]
        arch: Option<BTreeSet<Target>>,
    },
    /// Check that stamped outputs are whole, from one pin, and fit this host's devices
    #[command(after_help = "\
Examples:
  accelrun verify torch/dist xla/dist")]
    Verify {
        #[arg(value_name = "DIR", required = true, help = "Stamped folders")]
        folders: Vec<PathBuf>,
    },
    /// Find unresolved symbols among wheels, folders or libraries, without loading them
    #[command(after_help = "\
Examples:
  accelrun abi torch-*.whl torch_xla-*.whl
  accelrun abi build/libext.so .venv/lib/python3.12/site-packages/torch")]
    Abi {
        #[arg(value_name = "PATH", required = true, help = "What is loaded together")]
        paths: Vec<PathBuf>,
        #[arg(long, help = "Print JSON")]
        json: bool,
    },
    /// Write a CI workflow from the settings
    #[command(
        subcommand,
        after_help = "\
Examples:
  accelrun ci github"
    )]
    Ci(Service),
}

#[derive(Subcommand)]
pub enum Service {
    /// Write .github/workflows/accelrun.yml
    #[command(after_help = "\
Examples:
  accelrun ci github --check")]
    Github {
        /// Write nothing, and fail if the file is stale
        #[arg(long)]
        check: bool,
    },
}

#[derive(Args)]
pub struct Doctor {
    /// Fail unless this pool is there, such as nvidia:2
    #[arg(long, value_name = "VENDOR[:N]")]
    require: Option<Requirement>,
    /// Fail unless this framework computes on a device of the pool
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = FRAMEWORKS)]
    framework: Vec<String>,
    /// Fail unless this package is imported from the tree, as for those in the settings
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',')]
    checkout: Vec<String>,
    /// The Python that runs the tests
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: OsString,
    /// The deadline for each framework and package
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = parse_deadline)]
    timeout: Duration,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(env: Env, command: Command) -> Result<(), Error> {
    match command {
        Command::Doctor(args) => doctor::run(env, args),
        Command::Pin { timeout } => provenance::pin(&env, timeout),
        Command::Stamp { folder, arch } => provenance::stamp(&env, &folder, arch),
        Command::Verify { folders } => provenance::verify(env, &folders),
        Command::Abi { paths, json } => abi::run(&paths, json),
        Command::Ci(Service::Github { check }) => {
            let project = Project::here()?.with_settings()?;
            lines([match check {
                true => format!("{} is up to date", workflow::check(&project)?.display()),
                false => format!("wrote {}", workflow::write(&project)?.display()),
            }])
        }
    }
}

/// Each may hold anyone's text.
fn lines(lines: impl IntoIterator<Item = String>) -> Result<(), Error> {
    let lines = lines.into_iter().map(|line| printable(&line) + "\n");
    print::out(&lines.collect::<String>())
}
