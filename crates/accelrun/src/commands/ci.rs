//! `accelrun ci`.

use accelrun_ci::project::Project;
use accelrun_ci::workflow;
use accelrun_sys::Error;
use clap::Subcommand;

use crate::output;

#[derive(Subcommand)]
#[command(after_help = "\
Examples:
  accelrun ci github")]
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

pub fn run(service: Service) -> Result<(), Error> {
    let Service::Github { check } = service;
    let project = Project::here()?.with_settings()?;
    output::lines([match check {
        true => format!("{} is up to date", workflow::check(&project)?.display()),
        false => format!("wrote {}", workflow::write(&project)?.display()),
    }])
}
