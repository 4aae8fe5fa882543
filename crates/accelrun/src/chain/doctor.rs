//! `accelrun doctor`.

use accelrun_ci::doctor::{self, Checks, Finding, Level, Python};
use accelrun_ci::project::Project;
use accelrun_core::model::env::Env;
use accelrun_core::text::count;
use accelrun_sys::Error;
use serde_json::json;

use crate::print;

const SCHEMA: u32 = 1;

pub fn run(env: Env, args: super::Doctor) -> Result<(), Error> {
    let checks = Checks {
        require: args.require,
        frameworks: &args.framework,
        checkouts: &args.checkout,
        python: Python {
            program: args.python,
            timeout: args.timeout,
        },
    };
    let findings = doctor::examine(&Project::here()?, env, &checks)?;
    if args.json {
        print::json(&json!({"schema": SCHEMA, "findings": findings}))?;
    } else {
        super::lines(findings.iter().flat_map(text))?;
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
