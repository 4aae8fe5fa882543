//! The commands that run a failure again.

use std::path::Path;

use accelrun_core::model::env::quote;

use super::lines::Lines;
use crate::protocol::controller::Tone;
use crate::reporter::results::Results;

/// A few commands are enough to show how the others are written.
const MAX_COMMANDS: usize = 5;

/// `report` is the file that has the failures.
pub fn add(lines: &mut Lines, results: &Results, report: &Path) {
    let mut failures = results.standing_failures().take(MAX_COMMANDS).peekable();
    if failures.peek().is_some() {
        let title = "to run a failure again as it ran here (add `-- --pdb` to debug it, or write `explain` for `replay` to find its cause):";
        lines.line(Tone::Plain, title);
    }
    let report = quote(&report.to_string_lossy());
    for test in failures {
        let id = quote(results.suite.id(test));
        lines.line(Tone::Plain, format!("  accelrun replay {report} {id}"));
    }
}
