//! `accelrun ci`: writes or checks the CI workflow.

use accelrun_ci::project::Project;
use accelrun_ci::workflow::github;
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
    let project = Project::find()?.require_settings()?;
    output::lines([match check {
        true => format!("{} is up to date", github::check(&project)?.display()),
        false => format!("wrote {}", github::write(&project)?.display()),
    }])?;
    if project.settings.pipeline.ci.install.is_none() {
        output::note(
            "warning: the workflow installs accelrun from PyPI, where this project has not published it, \
             so a package of that name may be anyone's; set `install` in [ci] to a line that installs your copy",
        );
    }
    Ok(())
}
