//! `accelrun verify`: checks stamped folders, and prints the problems or a summary.

use std::path::PathBuf;

use accelrun_ci::project::Project;
use accelrun_ci::stamp;
use accelrun_core::model::env::Env;
use accelrun_core::text::{count, printable};
use accelrun_sys::Error;
use clap::Args;

use super::stamp::summary;
use crate::output;

const MAX_PROBLEMS_SHOWN: usize = 50;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun verify torch/dist xla/dist")]
pub struct Flags {
    #[arg(value_name = "DIR", required = true, help = "Stamped folders")]
    folders: Vec<PathBuf>,
}

pub fn run(env: Env, args: &Flags) -> Result<(), Error> {
    let verification = stamp::verify::check(&Project::find()?, &args.folders, env)?;
    if !verification.problems.is_empty() {
        for problem in verification.problems.iter().take(MAX_PROBLEMS_SHOWN) {
            output::note(printable(problem));
        }
        let problems = count(verification.problems.len(), "problem");
        return Err(Error::failure(format!("verify found {problems}")));
    }
    let stamps = verification.stamps.iter();
    let verified = stamps.map(|(folder, stamp)| format!("verified {}", summary(folder, stamp)));
    output::lines(verified.chain(verification.notes))
}
