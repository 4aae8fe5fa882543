//! `accelrun explain`: runs a failed test under varied conditions, and prints the cause.

use std::time::{Duration, Instant};

use accelrun_core::model::env::Env;
use accelrun_core::replay::{Cause, Trial, TrialOutcome, explain};
use accelrun_core::text::printable;
use accelrun_sys::Error;
use accelrun_sys::duration::parse_deadline;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::recorded::{self, RecordedFlags};
use crate::output;

const SCHEMA: u32 = 1;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun explain run.json 'tests/test_ops.py::test_add[2]'
  accelrun explain --timeout 2h --json run.html 'tests/test_ops.py::test_add[2]'

Exit status: 0 with an answer, and 1 if the failure did not come again or the time ran out.")]
pub struct Flags {
    /// Give up after this long, with any wait for devices
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_deadline)]
    timeout: Duration,
    #[arg(long, help = "Print JSON")]
    json: bool,
    #[command(flatten)]
    recorded: RecordedFlags,
}

#[derive(Serialize)]
struct Run {
    condition: String,
    outcome: &'static str,
    error: Option<String>,
}

pub fn run(env: Env, args: Flags) -> Result<(), Error> {
    let deadline = Instant::now() + args.timeout;
    let recording = args.recorded.recording()?;
    if recording.worker.conditions.host_count() > 1 {
        let error = Error::usage("that test ran over several hosts, and explain works on one");
        return Err(error.with_hint("accelrun replay runs it again on all of them"));
    }
    if recording.error.is_none() {
        return Err(Error::usage(
            "that test did not fail in this report, so there is nothing to explain",
        ));
    }
    let mut stage = args.recorded.stage(env, &recording)?;
    // Use a temporary pytest cache, so that these trials do not change what `--lf` remembers.
    let cache = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    (stage.suite).add_arguments(&[format!(
        "--override-ini=cache_dir={}",
        cache.path().display()
    )]);
    recorded::show_command(&stage);
    let (missing, pool) = (recorded::not_recreated(&stage), stage.client.pool.clone());
    if !missing.is_empty() {
        output::note(printable(&format!("not recreated: {}", missing.join("; "))));
    }
    let mut runs = Vec::new();
    // The error is `None` once the time has run out.
    let mut make = |trial: &Trial, condition: &str| -> Result<TrialOutcome, Option<Error>> {
        let outcome = stage
            .try_until(trial, deadline)
            .map_err(Some)?
            .ok_or(None)?;
        let run = Run::new(condition, &outcome);
        let error = run
            .error
            .as_ref()
            .map(|it| format!(": {it}"))
            .unwrap_or_default();
        output::note(printable(&format!(
            "run {}, {condition}: {}{error}",
            runs.len() + 1,
            run.outcome
        )));
        runs.push(run);
        Ok(outcome)
    };
    let cause = match explain(&recording, &pool, &mut make) {
        Ok(cause) => cause,
        Err(None) => Cause::OutOfTime(runs.len()),
        Err(Some(error)) => return Err(error),
    };
    if args.json {
        output::json(&json!({
            "schema": SCHEMA,
            "test": recording.id,
            "cause": cause.name(),
            "culprits": cause.culprits(),
            "answer": cause.sentence(),
            "cure": cause.cure(),
            "not_recreated": missing,
            "runs": runs,
        }))?;
    } else {
        output::lines([cause.sentence(), cause.cure()])?;
    }
    match cause.is_answer() {
        true => Ok(()),
        false => Err(Error::failure("the cause was not found")),
    }
}

impl Run {
    fn new(condition: &str, outcome: &TrialOutcome) -> Self {
        let (outcome, error) = match outcome {
            TrialOutcome::Passed => ("passed", None),
            TrialOutcome::Failed(error) => ("failed", Some(error.clone())),
            TrialOutcome::NotRun(why) => ("not run", Some(why.clone())),
        };
        let condition = condition.to_owned();
        Self {
            condition,
            outcome,
            error,
        }
    }
}
