//! What is reported of a worker that has ended.

use accelrun_core::scheduling::classify::Exit;
use accelrun_core::text::printable;
use accelrun_lease::blame;
use accelrun_sys::tree::Process;

use crate::protocol::ErrorMessage;
use crate::reporter::{AttemptReport, RunEvent};
use crate::suite::Suite;
use crate::worker::Exited;

pub const OTHER_RANKS: &str = "Ranks";
/// How many lines of output to show from a worker whose session failed.
const LAST_LINES: usize = 20;

/// The end of the attempt that the worker died in.
pub fn crashed_attempt(worker: &Exited, test: &str) -> AttemptReport {
    let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let mut logged = worker.observed.failing.as_ref().map(|it| it.text.clone());
    let mut end = match worker
        .faults
        .first_failure()
        .filter(|_| worker.observed.host_failure.is_none())
    {
        Some((rank, failing)) => {
            let mut end =
                AttemptReport::failed(format!("rank {rank}: {}", failing.failure.message));
            end.details.fail = (end.details.fail.zip(logged.take()))
                .map(|(line, text)| format!("{line}\n\n{text}"));
            end
        }
        None => AttemptReport::failed(format!("{} while running {test}", worker.describe())),
    };
    let sections = [
        ("Failure that was logged before the worker ended", logged),
        (OTHER_RANKS, worker.faults.rest()),
        ("Stacks", unless_empty(worker.stacks.text())),
        (
            "Captured output",
            unless_empty(worker.observed.captured.clone()),
        ),
        ("Worker output", unless_empty(worker.output.clone())),
        ("Forbidden line", worker.evidence.forbidden.clone()),
    ];
    let present = |(title, text): (_, Option<String>)| Some((title, text?));
    end.details.sections = sections.into_iter().filter_map(present).collect();
    end
}

/// What an exit outside any test means for the run. A probe never fails it.
pub fn outside_tests(
    worker: &Exited,
    exit: Exit,
    is_probe: bool,
    allows_errors: bool,
) -> Option<RunEvent> {
    let name = worker.name();
    if let Some(line) = worker.evidence.forbidden.as_ref().filter(|_| !is_probe) {
        let error = format!("worker {name} wrote a forbidden line outside its tests: {line}");
        return Some(RunEvent::Error(error));
    }
    let text = match (exit, &worker.observed.session_error) {
        (Exit::Badly, Some(error)) => {
            let written = worker.output.lines().rev().take(LAST_LINES);
            let written = Vec::from_iter(written).into_iter().rev();
            let lines = Vec::from_iter(error.lines().chain(written).map(printable));
            format!(
                "worker {name} failed at the end of its session: {}",
                lines.join("\n  ")
            )
        }
        // This is only a warning, since no test is lost.
        (Exit::Badly, None) if worker.was_killed_for_memory => {
            return Some(RunEvent::Warning(format!(
                "{} outside any test",
                worker.describe()
            )));
        }
        (Exit::Badly, None) => format!(
            "{} outside any test{}{}",
            worker.describe(),
            worker.stacks.locations(),
            last_line(worker)
        ),
        (Exit::Overdue, _) => {
            let why = "a thread or an exit handler kept it from exiting";
            return Some(RunEvent::Warning(format!(
                "worker {name} was killed: {why}{}",
                worker.stacks.locations()
            )));
        }
        _ => return None,
    };
    Some(match is_probe || allows_errors {
        true => RunEvent::Warning(text),
        false => RunEvent::Error(format!(
            "{text} (allow-exit-errors = true makes this a warning)"
        )),
    })
}

pub fn leaks(worker: &Exited, suite: &Suite) -> impl Iterator<Item = RunEvent> {
    let tests = worker.observed.tests.iter();
    let tests = tests.map(|&(test, began)| (suite.id(test), began));
    worker.leaks.iter().map(move |leak| {
        let culprit = blame::leaking_test(leak, tests.clone()).unwrap_or("collection");
        let (name, pid) = (printable(&leak.process.name), leak.process.pid);
        RunEvent::Warning(format!(
            "{culprit} leaked a process, {name} (pid {pid}), which was ended with its worker"
        ))
    })
}

/// Reports the processes that a worker has left behind on other hosts. Leaks are included only with
/// `reports_leaks`.
pub fn left_on_other_hosts(worker: &Exited, reports_leaks: bool) -> Vec<RunEvent> {
    let mut events = Vec::new();
    for (host, end) in &worker.other_hosts {
        let who = format!("worker {} on host {host}", worker.name());
        events.extend(end.leaks.iter().filter(|_| reports_leaks).map(|leak| {
            RunEvent::Warning(format!(
                "{who} leaked a process, {leak}, which was ended with it"
            ))
        }));
        events.extend(end.survivors.iter().map(|survivor| {
            RunEvent::Error(format!(
                "{survivor}, of {who}, could not be killed, and keeps its lease until it ends"
            ))
        }));
    }
    events
}

/// The error for processes that outlast SIGKILL, as in a call into a driver that never returns.
pub fn stuck(worker: &Exited) -> RunEvent {
    let survivors: Vec<String> = worker
        .survivors
        .iter()
        .flatten()
        .map(Process::describe)
        .collect();
    let who = match survivors.is_empty() {
        true => format!("worker {}", worker.name()),
        false => format!("{}, of worker {},", survivors.join(", "), worker.name()),
    };
    RunEvent::Error(format!(
        "{who} could not be killed, and keeps its lease until it ends; the run went on without it"
    ))
}

/// Describes in one line a failed start that other workers made up for.
pub fn failed_start(worker: &Exited) -> String {
    format!(
        "{} before it could run a test{}{}",
        worker.describe(),
        worker.stacks.locations(),
        last_line(worker)
    )
}

/// Describes in full a failed start that kept tests from running.
pub fn fatal_start(worker: &Exited) -> ErrorMessage {
    let stacks = Some(worker.stacks.text()).filter(|text| !text.is_empty());
    let abort = worker
        .observed
        .abort
        .iter()
        .chain(&stacks)
        .map(|text| format!("\n{text}"));
    ErrorMessage {
        message: format!(
            "{} before it could run a test. Its output:",
            worker.describe()
        ),
        hint: None,
        details: Some(worker.output.clone() + &abort.collect::<String>()),
        usage: false,
    }
}

/// The last line that says something, since a message may end with a rule of dashes.
fn last_line(worker: &Exited) -> String {
    let has_words = |line: &&str| line.contains(char::is_alphanumeric);
    let last = (worker.observed.abort.as_deref()).or(worker.output.lines().rfind(has_words));
    last.map(|line| format!(": {line}")).unwrap_or_default()
}
