//! `accelrun selftest`: runs the checks for each framework, and prints the results.

use std::time::Duration;

use accelrun_core::model::device::Pool;
use accelrun_core::model::env::Env;
use accelrun_core::report::Rig;
use accelrun_core::text::count;
use accelrun_lease::Client;
use accelrun_selftest::{CheckOutcome, FRAMEWORKS, Framework, Python};
use accelrun_sys::Error;
use accelrun_sys::duration::parse_deadline;
use clap::Args;
use serde_json::json;

use super::shared::{PythonFlag, VendorFlag};
use crate::output;

const SCHEMA: u32 = 1;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun selftest                        with each of torch, jax and cupy that is installed
  accelrun selftest --json > selftest.json    to attach to a bug report

Exit status: 0 if checks ran on hardware and none failed, and 1 otherwise.")]
pub struct Flags {
    /// Use only this framework [default: each one that is installed]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = FRAMEWORKS)]
    framework: Vec<String>,
    #[command(flatten)]
    python: PythonFlag,
    /// The deadline for each framework, with any wait for busy devices
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_deadline)]
    timeout: Duration,
    #[command(flatten)]
    choice: VendorFlag,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(env: Env, args: Flags) -> Result<(), Error> {
    let has_own_root = env.non_empty("ACCELRUN_ROOT").is_some();
    let Client { host, pool, .. } = Client::open(env, args.choice.vendor)?;
    let is_simulated = pool.simulated || has_own_root;
    let python = Python {
        program: args.python.program()?,
        timeout: args.timeout,
    };
    let installed = accelrun_selftest::installed(&python)?;
    let names = if args.framework.is_empty() {
        &installed
    } else {
        &args.framework
    };
    if !args.json {
        output::lines([heading(&pool, is_simulated)])?;
    }
    let mut frameworks = Vec::new();
    for name in names {
        let framework =
            accelrun_selftest::run(name, installed.contains(name), &host, &pool, &python)?;
        if !args.json {
            output::lines(lines(&framework))?;
        }
        frameworks.push(framework);
    }
    let verdict = verdict(&frameworks, is_simulated, &python);
    if args.json {
        output::json(&json!({
            "schema": SCHEMA,
            "version": env!("CARGO_PKG_VERSION"),
            "python": python.program.to_string_lossy(),
            "pool": Rig::from(pool),
            "simulated": is_simulated,
            "passed": verdict.is_ok(),
            "frameworks": frameworks,
        }))?;
    }
    verdict
}

fn heading(pool: &Pool, is_simulated: bool) -> String {
    let mut models: Vec<&str> = pool.devices.iter().map(|it| it.name.as_str()).collect();
    models.dedup();
    let warning = if is_simulated {
        "; a simulated pool proves nothing about hardware"
    } else {
        ""
    };
    format!("{pool} ({}){warning}", models.join(", "))
}

fn lines(framework: &Framework) -> impl Iterator<Item = String> {
    let title = format!(
        "{} {}",
        framework.name,
        framework.version.as_deref().unwrap_or_default()
    );
    let checks = framework.checks.iter().map(|it| {
        let outcome = match it.finding.outcome {
            CheckOutcome::Passed => "passed",
            CheckOutcome::Failed => "FAILED",
            CheckOutcome::NotRun => "not run",
        };
        format!("  {outcome:9}{:15}{}", it.check.name(), it.finding.text)
    });
    [title.trim_end().to_owned()].into_iter().chain(checks)
}

fn verdict(frameworks: &[Framework], is_simulated: bool, python: &Python) -> Result<(), Error> {
    let checks = frameworks.iter().flat_map(|it| &it.checks);
    let with = |outcome| {
        checks
            .clone()
            .filter(|it| it.finding.outcome == outcome)
            .count()
    };
    let failed = with(CheckOutcome::Failed);
    if failed > 0 {
        let error = Error::failure(format!("{} failed", count(failed, "check")));
        return Err(
            error.with_hint("attach the output of `accelrun selftest --json` to a bug report")
        );
    }
    let why = if frameworks.is_empty() {
        format!("{:?} has none of {}", python.program, FRAMEWORKS.join(", "))
    } else if is_simulated {
        "the pool is simulated".into()
    } else if with(CheckOutcome::Passed) == 0 {
        "each check says why".into()
    } else {
        return Ok(());
    };
    Err(Error::failure(format!("nothing ran on hardware: {why}")))
}
