//! A report in a few lines: for a terminal, and as Markdown for a CI job's page.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::merge::Merged;
use super::{Outcome, Report, Test};
use crate::text::{count, printable};

/// Longer lists end with a count of the rest.
const LISTED: usize = 20;
const LINE_CHARS: usize = 500;

/// A report's counts and lists. Only the lists hold text from the suite, which must be escaped.
pub struct Summary {
    pools: BTreeMap<String, usize>,
    simulated: bool,
    complete: bool,
    outcomes: BTreeMap<Outcome, usize>,
    failed: List,
    flaky: List,
    recovered: List,
    unmet: List,
    never_ran: List,
    withdrawn: List,
    problems: List,
}

#[derive(Default)]
struct List {
    lines: Vec<String>,
    total: usize,
}

impl List {
    fn add(&mut self, line: impl FnOnce() -> String) {
        self.total += 1;
        if self.lines.len() < LISTED {
            self.lines.push(printable(
                &line().chars().take(LINE_CHARS).collect::<String>(),
            ));
        }
    }
}

/// A test's id, and the first line of each different reason.
fn with_reasons(test: &Test) -> String {
    let alike = test
        .results()
        .filter(|result| result.outcome == test.outcome);
    let mut reasons: Vec<_> = alike
        .filter_map(|result| result.reason.as_deref()?.lines().next())
        .collect();
    reasons.sort_unstable();
    reasons.dedup();
    format!("{}: {}", test.id, reasons.join("; "))
}

impl Summary {
    /// Starts the summary of a report. Each test is then to be [counted](Self::count).
    pub fn new<T>(report: &Report<T>) -> Self {
        let mut summary = Self {
            pools: BTreeMap::new(),
            simulated: report.runs.iter().any(|run| run.pool.simulated),
            complete: report.complete,
            outcomes: BTreeMap::new(),
            failed: List::default(),
            flaky: List::default(),
            recovered: List::default(),
            unmet: List::default(),
            never_ran: List::default(),
            withdrawn: List::default(),
            problems: List::default(),
        };
        for run in &report.runs {
            *summary.pools.entry(run.pool.to_string()).or_default() += 1;
            run.withdrawals()
                .for_each(|text| summary.withdrawn.add(|| text));
        }
        for problem in &report.problems {
            summary.problem(problem);
        }
        summary
    }

    pub fn problem(&mut self, text: &str) {
        self.problems.add(|| text.to_owned());
    }

    pub fn count(&mut self, test: &Test) {
        *self.outcomes.entry(test.outcome).or_default() += 1;
        if let Some(flaky) = test.results().find(|result| result.passed_on_retry()) {
            let error = flaky
                .retried_failures()
                .find_map(|it| it.error.as_deref()?.lines().next());
            self.flaky
                .add(|| format!("{}: {}", test.id, error.unwrap_or_default()));
        }
        if test.can_leave_quarantine() {
            self.recovered.add(|| test.id.clone());
        }
        if test.outcome.is_failure() {
            self.failed.add(|| with_reasons(test));
        } else if test.unmet {
            self.unmet.add(|| with_reasons(test));
        }
    }

    pub fn of(merged: &Merged) -> Self {
        let mut summary = Self::new(&merged.report);
        for (index, test) in merged.report.tests.iter().enumerate() {
            if merged.never_ran.binary_search(&index).is_ok() {
                *summary.outcomes.entry(test.outcome).or_default() += 1;
                summary.never_ran.add(|| with_reasons(test));
            } else {
                summary.count(test);
            }
        }
        summary
    }

    fn headline(&self) -> String {
        let each = self
            .outcomes
            .iter()
            .rev()
            .map(|(outcome, n)| format!("{n} {}", outcome.name()));
        let mut parts: Vec<String> = each.collect();
        if parts.is_empty() {
            parts.push("no tests".into());
        }
        parts.join(", ") + if self.complete { "" } else { " (incomplete)" }
    }

    fn setting(&self) -> String {
        let each = self
            .pools
            .iter()
            .map(|(pool, &runs)| format!("{} on {pool}", count(runs, "run")));
        let warning = if self.simulated {
            "; a simulated pool proves nothing about hardware"
        } else {
            ""
        };
        each.collect::<Vec<_>>().join(", ") + warning
    }

    fn lists(&self) -> impl Iterator<Item = (&'static str, &List)> {
        let lists = [
            ("Skipped for hardware that the pool lacks", &self.unmet),
            ("Skipped in every lane", &self.never_ran),
            ("Withdrawn devices", &self.withdrawn),
            ("Flaky (passed on a retry)", &self.flaky),
            ("Quarantined, and passing now", &self.recovered),
            ("Failed", &self.failed),
            ("Problems", &self.problems),
        ];
        lists.into_iter().filter(|(_, list)| list.total > 0)
    }

    pub fn text(&self) -> String {
        let mut text = format!("{}\n", self.setting());
        for (title, list) in self.lists() {
            let _ = writeln!(text, "{title}:");
            for line in &list.lines {
                let _ = writeln!(text, "  {line}");
            }
            if list.total > LISTED {
                let _ = writeln!(text, "  and {} more", list.total - LISTED);
            }
        }
        text + &self.headline() + "\n"
    }

    pub fn markdown(&self) -> String {
        let mut text = format!(
            "\n### accelrun: {}\n\n{}\n",
            self.headline(),
            self.setting()
        );
        for (title, list) in self.lists() {
            let _ = writeln!(text, "\n**{title}**\n");
            for line in &list.lines {
                let _ = writeln!(text, "- {}", code_span(line));
            }
            if list.total > LISTED {
                let _ = writeln!(text, "- and {} more", list.total - LISTED);
            }
        }
        text
    }
}

/// Quotes a line as a Markdown code span. Nothing is markup inside one, and only a run of backticks
/// of its own length ends it.
fn code_span(line: &str) -> String {
    let longest = line.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    format!("{fence} {line} {fence}")
}
