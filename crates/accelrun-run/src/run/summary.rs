//! The lines that accelrun adds to pytest's summary.

use accelrun_core::model::device::Pool;
use accelrun_core::pattern::Pattern;
use accelrun_core::scheduler::{Route, Verdict};
use accelrun_core::scheduling::history::Escalation;
use accelrun_core::text::{count, printable};

use super::results::{Results, SkipCause};
use super::variants::Tally;
use crate::protocol::{Line, Tone};

/// Longer lists end with a count of the rest.
const LISTED: usize = 20;
const REASON_CHARS: usize = 200;

#[derive(Default)]
struct Page(Vec<Line>);

impl Page {
    fn line(&mut self, tone: Tone, text: impl AsRef<str>) {
        self.0.push(Line(tone, printable(text.as_ref())));
    }

    fn list(&mut self, tone: Tone, title: String, items: Vec<String>) {
        if items.is_empty() {
            return;
        }
        self.line(tone, title);
        for item in items.iter().take(LISTED) {
            self.line(Tone::Plain, format!("  {item}"));
        }
        if items.len() > LISTED {
            self.line(Tone::Plain, format!("  and {} more", items.len() - LISTED));
        }
    }
}

pub fn lines(results: &Results, pool: &Pool, workers_started: usize, seconds: f64) -> Vec<Line> {
    let mut page = Page::default();
    page.line(
        Tone::Plain,
        format!(
            "{pool}, {} started, {seconds:.1} s",
            count(workers_started, "worker")
        ),
    );
    devices(&mut page, results, pool, seconds);
    skips(&mut page, results);
    second_attempts(&mut page, results);
    variants(&mut page, results);
    let cut_short = results
        .attempts
        .iter()
        .filter(|attempt| attempt.until.is_none());
    let cut_short = cut_short
        .map(|attempt| results.suite.cases[attempt.test].id.clone())
        .collect();
    page.list(
        Tone::Warning,
        "interrupted while running:".into(),
        cut_short,
    );
    let unlisted = results
        .unlisted_skips
        .iter()
        .map(|(id, reason)| format!("{id}: {}", short(reason)));
    let title = format!(
        "--accel-strict: {} that allow-skips does not list:",
        count(results.unlisted_skips.len(), "skip")
    );
    page.list(Tone::Error, title, unlisted.collect());
    for warning in &results.warnings {
        page.line(Tone::Warning, format!("warning: {warning}"));
    }
    for error in &results.errors {
        page.line(Tone::Error, format!("error: {error}"));
    }
    page.0
}

fn short(reason: &str) -> String {
    reason.chars().take(REASON_CHARS).collect()
}

/// A device is busy while at least one test runs on it.
fn devices(page: &mut Page, results: &Results, pool: &Pool, seconds: f64) {
    // For each device: busy time, the end of its last test, and its tests.
    let mut usage = vec![(0.0, 0.0, 0); pool.devices.len()];
    for attempt in &results.attempts {
        let until = attempt.until.unwrap_or(seconds);
        for &device in attempt.devices.iter() {
            let (busy, last, tests) = &mut usage[device];
            *busy += (until - attempt.from.max(*last)).max(0.0);
            *last = until.max(*last);
            *tests += 1;
        }
    }
    for (device, (busy, _, tests)) in pool.devices.iter().zip(usage) {
        let part = 100.0 * busy / seconds;
        page.line(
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

fn skips(page: &mut Page, results: &Results) {
    for (cause, tone, title) in [
        (
            SkipCause::Hardware,
            Tone::Warning,
            "skipped for hardware that this pool lacks",
        ),
        (SkipCause::Suite, Tone::Plain, "skipped by the suite itself"),
    ] {
        let mut reasons: Vec<_> = results
            .skips
            .iter()
            .filter(|((kind, _), _)| *kind == cause)
            .collect();
        reasons.sort_by_key(|(_, n)| std::cmp::Reverse(**n));
        let total: usize = reasons.iter().map(|(_, n)| **n).sum();
        let items = reasons
            .iter()
            .map(|((_, reason), n)| format!("[{n}] {}", short(reason)));
        page.list(tone, format!("{total} {title}:"), items.collect());
    }
}

fn second_attempts(page: &mut Page, results: &Results) {
    let by = |route| {
        results
            .verdicts
            .iter()
            .flatten()
            .filter(move |verdict| verdict.route == route)
    };
    let id = |verdict: &Verdict| results.suite.cases[verdict.test].id.as_str();
    let width = |verdict: &Verdict| results.attempts[verdict.attempt.0].devices.len();
    let widened = by(Route::Widened).map(|verdict| {
        let kind = if verdict.width == Escalation::Wide {
            "shared device"
        } else {
            "whole device"
        };
        format!(
            "{} (passed on {})",
            id(verdict),
            count(width(verdict), kind)
        )
    });
    page.list(
        Tone::Plain,
        format!("{} widened:", count(by(Route::Widened).count(), "test")),
        widened.collect(),
    );

    // One rule for each function, whatever its parameters. No rule applies to a test with a marker.
    let mut rules: Vec<(String, String)> = Vec::new();
    for verdict in by(Route::Widened).filter(|verdict| results.suite.is_unmarked(verdict.test)) {
        let function = id(verdict).split('[').next().unwrap_or_default();
        let devices = if verdict.width == Escalation::Whole {
            width(verdict).to_string()
        } else {
            "\"all\"".into()
        };
        let rule = (format!("^{}(\\[|$)", Pattern::escape(function)), devices);
        if rules.len() < LISTED && !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    if !rules.is_empty() {
        page.line(
            Tone::Plain,
            "these rules in accelrun.toml would place them at once:",
        );
    }
    for (pattern, devices) in rules {
        let literal = !pattern.contains('\'') && pattern == printable(&pattern);
        let pattern = if literal {
            format!("'{pattern}'")
        } else {
            serde_json::Value::from(pattern).to_string()
        };
        for line in [
            "[[rules]]".into(),
            format!("match = {pattern}"),
            format!("need = {{ devices = {devices} }}"),
        ] {
            page.line(Tone::Plain, format!("  {line}"));
        }
    }
    let flaky: Vec<String> = by(Route::Flaky)
        .map(|verdict| id(verdict).to_owned())
        .collect();
    page.list(
        Tone::Error,
        format!(
            "{} (failed, then passed under the same lease):",
            count(flaky.len(), "flaky test")
        ),
        flaky,
    );
}

fn variants(page: &mut Page, results: &Results) {
    let label = |name: &str, tally: &Tally| {
        format!(
            "{name}{}",
            if tally.variant.is_probe() {
                " (probe)"
            } else {
                ""
            }
        )
    };
    let all = &results.variants.0;
    let Some(width) = all
        .iter()
        .map(|(name, tally)| label(name, tally).len().max("variant".len()))
        .max()
    else {
        return;
    };
    page.line(
        Tone::Plain,
        format!(
            "{:width$}  passed  failed  skipped  no hardware  evidence",
            "variant"
        ),
    );
    for (name, tally) in all {
        let (holds, evidence) = tally.evidence.finding(&tally.variant);
        let tone = if holds { Tone::Plain } else { Tone::Warning };
        let Tally {
            passed,
            failed,
            skipped,
            unmet,
            ..
        } = tally;
        page.line(
            tone,
            format!(
                "{:width$}  {passed:6}  {failed:6}  {skipped:7}  {unmet:11}  {evidence}",
                label(name, tally)
            ),
        );
    }
}
