//! Merges report files, and writes what was asked for.

use std::path::{Path, PathBuf};

use accelrun_core::model::env::Env;
use accelrun_core::report::junit;
use accelrun_core::report::merge::{Merged, Merger, Skips};
use accelrun_core::report::summary::Summary;
use accelrun_sys::Error;
use accelrun_sys::files::write_output;
use accelrun_sys::settings_file::SettingsFile;

use crate::history_file::HistoryFile;
use crate::{html, report_file, step_summary};

#[derive(Debug, Default)]
pub struct Outputs {
    pub report: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub junit: Option<PathBuf>,
    pub history: Option<PathBuf>,
}

/// The result of a merge: its summary, its warnings, and whether it found no problem.
pub struct Conclusion {
    pub summary: String,
    pub warnings: Vec<String>,
    pub is_success: bool,
}

pub fn files(
    env: &Env,
    found: &SettingsFile,
    paths: &[PathBuf],
    outputs: &Outputs,
) -> Result<Conclusion, Error> {
    for output in [&outputs.html, &outputs.junit, &outputs.history]
        .into_iter()
        .flatten()
    {
        refuse_to_overwrite_report(paths, output)?;
    }
    let skips = match found.root {
        Some(_) => Skips::Listed(&found.settings),
        None => Skips::AsRecorded,
    };
    let mut merger = Merger::default();
    for path in paths {
        merger.add(report_file::read(path)?);
    }
    let merged = merger.finish(skips, Vec::new());
    publish(
        env,
        &merged.ok_or_else(|| Error::usage("name at least one report"))?,
        outputs,
    )
}

pub fn page(report: &Path, html: &Path) -> Result<(), Error> {
    refuse_to_overwrite_report(&[report.to_owned()], html)?;
    html::write(html, &report_file::read(report)?)
}

/// Refuses an output path that is a report. `--junit *.json` would otherwise overwrite the first
/// one.
fn refuse_to_overwrite_report(inputs: &[PathBuf], output: &Path) -> Result<(), Error> {
    let Ok(real) = output.canonicalize() else {
        return Ok(());
    };
    let is_input = inputs
        .iter()
        .any(|input| input.canonicalize().is_ok_and(|input| input == real));
    if is_input || report_file::is_report(output) {
        return Err(
            Error::usage(format!("{output:?} is a report, and would be overwritten"))
                .with_inline_hint("name another file"),
        );
    }
    Ok(())
}

pub fn publish(env: &Env, merged: &Merged, outputs: &Outputs) -> Result<Conclusion, Error> {
    if let Some(path) = &outputs.report {
        report_file::write(path, &merged.report)?;
    }
    if let Some(path) = &outputs.html {
        html::write(path, &merged.report)?;
    }
    if let Some(path) = &outputs.junit {
        write_output(path, |out| junit::write(merged, out))?;
    }
    let mut warnings = Vec::new();
    if let Some(path) = &outputs.history {
        for (kind, entries) in merged.learnt() {
            let mut file = HistoryFile::new(path, kind);
            // Load the file only for its warning, if it is damaged or from a newer release.
            file.load();
            file.save(entries.tests.into_iter(), entries.fixtures.into_iter());
            warnings.extend(file.warning);
        }
    }
    let summary = Summary::of(merged);
    if let Some(path) = env.non_empty("GITHUB_STEP_SUMMARY") {
        let added = step_summary::append(path.as_ref(), &summary.markdown());
        warnings.extend(added.err().map(|error| error.to_string()));
    }
    Ok(Conclusion {
        summary: summary.text(),
        warnings,
        is_success: merged.report.problems.is_empty(),
    })
}
