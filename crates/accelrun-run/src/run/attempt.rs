//! Gathers the evidence about one finished attempt, has core classify it, and words the result.

use accelrun_core::scheduling::classify::{self, Observed, Overruled, Reported, Texts};
use accelrun_core::scheduling::{AttemptEnd, Signs};

use super::exits;
use super::host::HostWatch;
use super::observer::{self, Observer};
use crate::context::Context;
use crate::protocol::worker::Finished;
use crate::reporter::{AttemptReport, Details};
use crate::worker::{Handle, RankSummary};

/// What the scan of a worker's output found during the attempt.
pub struct Scanned {
    /// A line that the worker's variant forbids.
    pub forbidden: Option<String>,
    /// The end of the log of the variant's library.
    pub library_log: String,
}

/// Returns the attempt's end for the scheduler, and its report for the user.
pub fn judge(
    worker: &mut Handle,
    finished: Finished,
    Scanned {
        forbidden,
        library_log,
    }: Scanned,
    observer: &mut Observer,
    host: &mut HostWatch,
    context: &Context,
) -> (AttemptEnd, AttemptReport) {
    let answers = finished.answers.unwrap_or_default();
    let peak_mib = observer::driver_peak(worker, host.driver.reading()).max(answers.peak_mib);
    let errors = [&finished.errors[..], answers.context_fault.as_slice()].concat();
    let mut signs = Signs::default();
    if finished.outcome != Reported::Passed || !errors.is_empty() || !finished.skips.is_empty() {
        let (has_failed, driver) = (finished.outcome == Reported::Failed, host.driver.reading());
        let texts = Texts {
            errors: &errors,
            skip_reasons: &finished.skips,
            output: &(finished.output + &worker.output.take_tail()),
            is_crowded: has_failed
                && observer::is_crowded(worker.used_devices(), &worker.pids(), driver, context),
        };
        signs = observer.signs(texts, context);
        signs.killed_for_memory = has_failed
            && observer.reader(context).shows_killed_child(&errors)
            && host.memory.claim_kill(&context.bounds.memory);
    }
    // The device at fault may be another host's.
    signs.hardware &= worker.other_hosts.0.is_empty();
    let names = worker.link.ranks.as_ref().map(|it| it.states.names.clone());
    let summary = worker
        .link
        .ranks
        .as_mut()
        .map(|it| it.states.take_summary());
    let (rank, other_ranks, refusal) = match summary.unwrap_or_default() {
        RankSummary::Nothing => (None, None, None),
        RankSummary::Reported(rank, others) => (Some(rank), others, None),
        RankSummary::Refused(why) => (None, None, Some(why)),
    };
    let (ending, outcome, overruled) = classify::attempt(&Observed {
        reported: finished.outcome,
        absent: finished.absent,
        failures: finished.failures,
        has_skips: !finished.skips.is_empty(),
        signs,
        failure: finished.failure.as_ref(),
        context_was_healthy: finished.context_was_healthy,
        context_is_broken: answers.context_fault.is_some(),
        forbidden: forbidden.as_deref(),
        forbidden_at_start: worker.observed.forbidden_at_start.as_deref(),
        ranks_differ: refusal.as_deref(),
    });
    let reports = refusal.is_none().then_some(finished.reports);
    let fail = overruled.map(|why| match why {
        Overruled::Forbidden(line) => format!(
            "variant {} took a forbidden path: {line}",
            worker.variant().unwrap_or_default()
        ),
        Overruled::BrokeContext => format!(
            "the test left its device context poisoned: {}",
            answers.context_fault.unwrap_or_default()
        ),
        Overruled::RanksDiffer(why) => why.to_owned(),
    });
    let rank_name = rank.zip(names).map(|(rank, names)| names.of(rank));
    let message = finished.failure.as_ref().map(|it| match &rank_name {
        Some(rank) => format!("rank {rank}: {}", it.message),
        None => it.message.clone(),
    });
    let mut sections = Vec::from_iter(other_ranks.map(|text| (exits::OTHER_RANKS, text)));
    if outcome == Reported::Failed && !library_log.is_empty() {
        sections.push(("Library log", library_log));
    }
    let details = Details {
        error: fail.clone().or(message),
        signature: (outcome == Reported::Failed).then_some(ending.signature),
        rank,
        rank_name: rank_name.filter(|_| !worker.other_hosts.0.is_empty()),
        skips: if fail.is_some() {
            Vec::new()
        } else {
            finished.skips
        },
        sections,
        fail,
        reruns: finished.reruns,
        broke_context: signs.poisoned || overruled == Some(Overruled::BrokeContext),
        invalid_ordinal: signs.ordinal,
        lacked_device_memory: signs.device_memory,
    };
    let report = AttemptReport {
        outcome,
        seconds: Some(finished.seconds),
        reports,
        peak_mib,
        details,
    };
    (ending, report)
}
