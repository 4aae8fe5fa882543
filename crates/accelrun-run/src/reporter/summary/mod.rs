//! The lines that accelrun adds to pytest's summary.

pub mod advice;
mod host;
mod lines;
mod replay;
mod resume;
mod retries;
mod rules;
mod time;
mod usage;

use std::path::Path;

use accelrun_core::model::device::Pool;
use accelrun_core::text::count;

use self::lines::Lines;
pub use self::lines::short;
use super::counts::{SkipCause, Tally};
use super::event::VariantFinding;
use super::results::Results;
use crate::protocol::controller::{Line, Tone};

pub fn lines(results: &Results, pool: &Pool, seconds: f64, report: Option<&Path>) -> Vec<Line> {
    let mut lines = Lines::default();
    let forks = match results
        .workers
        .values()
        .filter(|it| it.conditions.forked)
        .count()
    {
        0 => String::new(),
        forks => format!(" ({forks} forked)"),
    };
    // The devices below are only the first host's.
    let first_host = (results.workers.values()).find_map(|it| it.conditions.hosts.first());
    let host = first_host.map(|it| format!(" on {it}")).unwrap_or_default();
    lines.line(
        Tone::Plain,
        format!(
            "{pool}{host}, {} started{forks}, {seconds:.1} s",
            count(results.workers.len(), "worker")
        ),
    );
    devices(&mut lines, results, pool, seconds);
    time::add(&mut lines, results, pool, seconds);
    resume::add(&mut lines, results);
    skips(&mut lines, results);
    retries::add(&mut lines, results);
    variants(&mut lines, results);
    host::add(&mut lines, results, pool);
    host::add_interrupted(&mut lines, results);
    let unlisted = results
        .counts
        .unlisted_skips
        .iter()
        .map(|(id, reason)| format!("{id}: {}", short(reason)));
    let title = format!(
        "--accel-strict: {} that allow-skips does not list:",
        count(results.counts.unlisted_skips.len(), "skip")
    );
    lines.list(Tone::Error, title, unlisted.collect());
    if let Some(path) = report {
        replay::add(&mut lines, results, path);
    }
    for warning in &results.warnings {
        lines.line(Tone::Warning, format!("warning: {warning}"));
    }
    for error in &results.errors {
        lines.line(Tone::Error, format!("error: {error}"));
    }
    lines.0
}

/// Adds a line for each device. A device is busy while at least one test runs on it.
fn devices(lines: &mut Lines, results: &Results, pool: &Pool, seconds: f64) {
    // For each device: busy time, the end of its last attempt, and its number of verdicts.
    let mut usage = vec![(0.0, 0.0, 0); pool.devices.len()];
    for attempt in &results.attempts {
        let until = attempt.worked_until(seconds);
        for &device in attempt.used_devices() {
            let (busy, last, _) = &mut usage[device];
            *busy += (until - attempt.from.max(*last)).max(0.0);
            *last = until.max(*last);
        }
    }
    for verdict in results.verdicts.values().flatten() {
        for &device in results.attempt(verdict.attempt).used_devices() {
            usage[device].2 += 1;
        }
    }
    for (device, (busy, _, tests)) in pool.devices.iter().zip(usage) {
        let part = 100.0 * busy / seconds;
        lines.line(
            Tone::Plain,
            format!(
                "  device {} ({}): busy {busy:.1} s ({part:.0}%), {}",
                device.selector,
                device.id,
                count(tests, "test")
            ),
        );
    }
}

fn skips(lines: &mut Lines, results: &Results) {
    for (cause, tone, title) in [
        (
            SkipCause::Hardware,
            Tone::Warning,
            "skipped for hardware that this pool lacks",
        ),
        (SkipCause::Suite, Tone::Plain, "skipped by the suite itself"),
    ] {
        let mut reasons: Vec<_> = results
            .counts
            .skips
            .iter()
            .filter(|((kind, _), _)| *kind == cause)
            .collect();
        reasons.sort_by_key(|(_, n)| std::cmp::Reverse(**n));
        let total: usize = reasons.iter().map(|(_, n)| **n).sum();
        let items = reasons
            .iter()
            .map(|((_, reason), n)| format!("[{n}] {}", short(reason)));
        lines.list(tone, format!("{total} {title}:"), items.collect());
    }
}

fn variants(lines: &mut Lines, results: &Results) {
    let label = |finding: &VariantFinding| {
        let probe = if finding.is_probe { " (probe)" } else { "" };
        format!("{}{probe}", finding.variant)
    };
    let widths = results.findings.iter().map(|finding| label(finding).len());
    let Some(width) = widths.max().map(|width| width.max("variant".len())) else {
        return;
    };
    let header = format!(
        "{:width$}  passed  failed  skipped  no hardware  evidence",
        "variant"
    );
    lines.line(Tone::Plain, header);
    for finding in &results.findings {
        let tone = if finding.holds {
            Tone::Plain
        } else {
            Tone::Warning
        };
        let Tally {
            passed,
            failed,
            skipped,
            unmet,
        } = results
            .counts
            .tallies
            .get(&finding.variant)
            .copied()
            .unwrap_or_default();
        let (label, evidence) = (label(finding), &finding.evidence);
        let row =
            format!("{label:width$}  {passed:6}  {failed:6}  {skipped:7}  {unmet:11}  {evidence}");
        lines.line(tone, row);
    }
}
