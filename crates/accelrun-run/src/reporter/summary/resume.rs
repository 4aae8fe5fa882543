//! The summary's account of the job's earlier tries.

use accelrun_core::text::count;

use super::lines::{Lines, short};
use crate::protocol::controller::Tone;
use crate::reporter::results::Results;

pub fn add(lines: &mut Lines, results: &Results) {
    if let Some(why) = &results.started_anew {
        lines.line(Tone::Plain, why);
    }
    if !results.reused.is_empty() {
        let reused = count(results.reused.len(), "result");
        lines.line(
            Tone::Plain,
            format!("--accel-resume: reused {reused} of earlier tries"),
        );
    }
    let cleared = results.suite.items.iter().filter_map(|(test, item)| {
        Some(format!(
            "{}: {}",
            item.id,
            short(results.cleared_error(test)?)
        ))
    });
    let cleared = Vec::from_iter(cleared);
    let title = format!(
        "{} failed in an earlier try, and not since:",
        count(cleared.len(), "flaky test")
    );
    lines.list(Tone::Warning, title, cleared);
    let retried =
        (results.reused.values()).filter(|it| it.flaky == Some(true) && it.earlier_error.is_none());
    let retried = Vec::from_iter(retried.map(|it| it.id.clone()));
    let title = format!(
        "{} passed on a retry in an earlier try:",
        count(retried.len(), "flaky test")
    );
    lines.list(Tone::Warning, title, retried);
}
