//! `accelrun report`: turns a JSON report into an HTML page.

use std::path::PathBuf;

use accelrun_sys::Error;
use clap::Args;

#[derive(Args)]
#[command(after_help = "\
Examples:
  pytest --accel --accel-report run.json
  accelrun report run.json --html run.html")]
pub struct Flags {
    /// From pytest --accel-report, or from accelrun merge --report
    #[arg(value_name = "RUN.json")]
    report: PathBuf,
    /// The page to write
    #[arg(long, value_name = "OUT")]
    html: PathBuf,
}

pub fn run(args: &Flags) -> Result<(), Error> {
    accelrun_report::merge::page(&args.report, &args.html)
}
