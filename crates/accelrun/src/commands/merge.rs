//! `accelrun merge`: joins reports, and prints the summary.

use std::path::PathBuf;
use std::process::ExitCode;

use accelrun_core::model::env::Env;
use accelrun_report::merge::{self, Conclusion};
use accelrun_sys::Error;
use clap::Args;

use super::shared;
use crate::{exit, output};

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun merge cpu.json cuda-1.json cuda-2.json --junit all.xml --html all.html

Exit status: 1 for a failed test, a missing or incomplete shard, or a test that every lane skipped
and allow-skips does not list; 2 for a report that cannot be read.")]
pub struct Flags {
    /// The reports of every shard of every lane
    #[arg(required = true, value_name = "RUN.json")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Args)]
pub struct Outputs {
    /// Write the merged report
    #[arg(long, value_name = "OUT")]
    report: Option<PathBuf>,
    /// Write its page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Write a JUnit file
    #[arg(long, value_name = "OUT")]
    junit: Option<PathBuf>,
    /// Add the durations to this history, by which shards are balanced
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
}

impl From<Outputs> for merge::Outputs {
    fn from(
        Outputs {
            report,
            html,
            junit,
            history,
        }: Outputs,
    ) -> Self {
        Self {
            report,
            html,
            junit,
            history,
        }
    }
}

pub fn run(env: &Env, args: Flags) -> ExitCode {
    let found = shared::settings();
    conclude(found.and_then(|found| merge::files(env, &found, &args.reports, &args.outputs.into())))
}

pub fn conclude(conclusion: Result<Conclusion, Error>) -> ExitCode {
    let conclusion = match conclusion {
        Ok(conclusion) => conclusion,
        Err(error) => return exit::code(Err(error)),
    };
    for warning in &conclusion.warnings {
        output::note(format_args!("warning: {warning}"));
    }
    if conclusion.is_success {
        return exit::code(output::text(&conclusion.summary));
    }
    // Avoid `output::text`, which exits with status 0 if the reader has gone.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), conclusion.summary.as_bytes());
    ExitCode::from(exit::FAILED)
}
