//! `accelrun doctor`: checks a host before a CI lane, and prints the findings.

use std::ffi::OsString;
use std::time::Duration;

use accelrun_ci::doctor::{self, Checks, Finding, Level, Python};
use accelrun_ci::project::Project;
use accelrun_core::allocation::policy::Requirement;
use accelrun_core::hosts::HostList;
use accelrun_core::model::env::Env;
use accelrun_core::settings::pipeline::CHECKED_FRAMEWORKS;
use accelrun_core::text::count;
use accelrun_sys::Error;
use accelrun_sys::duration::parse_deadline;
use clap::Args;
use serde_json::json;

use crate::output;

const SCHEMA: u32 = 1;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun doctor --require nvidia:2 --framework torch
  accelrun doctor --checkout jax
  accelrun doctor --hosts node-a,node-b")]
pub struct Flags {
    /// Fail unless this pool is there, such as nvidia:2
    #[arg(long, value_name = "VENDOR[:N]")]
    require: Option<Requirement>,
    /// Fail unless this framework computes on a device of the pool
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = CHECKED_FRAMEWORKS)]
    framework: Vec<String>,
    /// Fail unless this package is imported from the tree, as for those in the settings
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',')]
    checkout: Vec<String>,
    /// Fail unless these hosts, of which the first is this one, can run a test together
    #[arg(long, value_name = "A,B|slurm")]
    hosts: Option<HostList>,
    /// The Python that runs the tests
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: OsString,
    /// The deadline for each framework and package
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = parse_deadline)]
    timeout: Duration,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(env: Env, args: Flags) -> Result<(), Error> {
    let checks = Checks {
        require: args.require,
        frameworks: &args.framework,
        checkouts: &args.checkout,
        hosts: args.hosts,
        python: Python {
            program: args.python,
            timeout: args.timeout,
        },
    };
    let findings = doctor::diagnose(&Project::find()?, env, &checks)?;
    if args.json {
        output::json(&json!({"schema": SCHEMA, "findings": findings}))?;
    } else {
        output::lines(findings.iter().flat_map(text))?;
    }
    match findings
        .iter()
        .filter(|it| it.level == Level::Failure)
        .count()
    {
        0 => Ok(()),
        failed => Err(Error::failure(format!("{} failed", count(failed, "check")))),
    }
}

fn text(finding: &Finding) -> impl Iterator<Item = String> {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Failure => "FAILED",
    };
    let hint = finding
        .hint
        .iter()
        .map(|hint| format!("{:20}try: {hint}", ""));
    [format!("{level:9}{:11}{}", finding.check, finding.text)]
        .into_iter()
        .chain(hint)
}
