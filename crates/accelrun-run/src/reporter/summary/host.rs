//! The summary's account of what the host did to the run: bad devices, kills and hangs.

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::scheduling::classify::Reported;
use accelrun_core::text::count;

use super::lines::{LISTED, Lines};
use crate::protocol::controller::Tone;
use crate::reporter::results::Results;

const STACK_LINES: usize = 200;
/// Fewer failures on one device say nothing about it.
const GATHERED_FAILURES: usize = 3;

pub fn add(lines: &mut Lines, results: &Results, pool: &Pool) {
    for &index in results.host.withdrawn.keys() {
        lines.line(Tone::Warning, results.host.withdrawal(index, pool));
    }
    if !results.host.withdrawn.is_empty() {
        let left = count(pool.devices.len() - results.host.withdrawn.len(), "device");
        lines.line(
            Tone::Plain,
            format!("  from then on, a test that asked for all devices had {left}"),
        );
    }
    let ids = results.host.too_few_devices.iter();
    let ids: Vec<String> = ids.map(|&test| results.suite.id(test).to_owned()).collect();
    let title = "could not run on the devices that were left:";
    lines.list(
        Tone::Error,
        format!("{} {title}", count(ids.len(), "test")),
        ids,
    );
    let verdicts = || results.verdicts.values().flatten();
    let narrowed = verdicts().filter(|it| it.saw_fewer_devices).count();
    if narrowed > 0 {
        let text = "saw fewer devices than the pool has, since another job, a program outside \
             accelrun or a withdrawal left no room on the others; --accel-require waits for them";
        lines.line(
            Tone::Warning,
            format!("{} {text}", count(narrowed, "unmarked test")),
        );
    }
    gathered_failures(lines, results, pool);
    if let Some(bound) = &results.host.bound {
        lines.line(Tone::Warning, bound);
    }
}

/// Warns if nearly all failures were on one device. A device that computes wrongly raises no error,
/// so nothing else shows it.
fn gathered_failures(lines: &mut Lines, results: &Results, pool: &Pool) {
    let (mut failed, mut passed) = (vec![0; pool.devices.len()], vec![0; pool.devices.len()]);
    for verdict in results.verdicts.values().flatten() {
        let attempt = results.attempt(verdict.attempt);
        match (attempt.devices.first(), attempt.outcome) {
            (Some(&first), Reported::Failed) => failed[first] += 1,
            (Some(&first), Reported::Passed) => passed[first] += 1,
            _ => {}
        }
    }
    let (failures, passes) = (failed.iter().sum::<usize>(), passed.iter().sum::<usize>());
    for (index, device) in pool.devices.iter().enumerate() {
        let (here, is_cpu) = (failed[index], pool.vendor == Vendor::Cpu);
        if here >= GATHERED_FAILURES
            && here * 10 >= failures * 9
            && passes > passed[index]
            && !is_cpu
        {
            let text = format!(
                "{here} of the {failures} failures were on device {} ({}); if those tests pass on \
                 another, it may compute wrongly",
                device.selector, device.id
            );
            lines.line(Tone::Warning, text);
        }
    }
}

/// What was running when the run ended, with its stacks if it was cancelled.
pub fn add_interrupted(lines: &mut Lines, results: &Results) {
    let cut_short = results.attempts.iter().filter(|it| it.until.is_none());
    let cut_short = cut_short.map(|attempt| results.suite.id(attempt.test).to_owned());
    lines.list(
        Tone::Warning,
        "interrupted while running:".into(),
        cut_short.collect(),
    );
    for (test, stacks) in results.host.cancelled.iter().take(LISTED) {
        let what = test.map_or("the collection", |test| results.suite.id(test));
        lines.line(Tone::Warning, format!("stacks of {what}:"));
        for line in stacks.lines().take(STACK_LINES) {
            lines.line(Tone::Plain, format!("  {line}"));
        }
    }
}
