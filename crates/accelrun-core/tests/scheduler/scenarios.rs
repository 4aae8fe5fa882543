//! What the scheduler does with particular suites, in a calm world.

use accelrun_core::model::need::Need;
use accelrun_core::scheduling::Outcome::{self, *};
use accelrun_core::scheduling::history::Escalation;
use accelrun_core::scheduling::{AttemptId, Ending, Limits, Resolution};

use crate::common::{devices, pool};
use crate::world::{self, Attempt, Run, Setup, Spec};

const SHARE: &str = "2 GiB on 1 device";

fn calm(
    devices: usize,
    specs: Vec<Spec>,
    outcome: impl Fn(&Attempt) -> Outcome,
    change: impl FnOnce(&mut Setup),
) -> Run {
    let ending = |attempt: &Attempt| {
        let outcome = outcome(attempt);
        Some(Ending {
            replace_worker: outcome == Poisoned,
            ..Ending::of(outcome)
        })
    };
    let mut setup = Setup {
        pool: pool(devices),
        limits: Limits {
            workers: 4,
            ..Limits::default()
        },
        specs,
        seed: 0,
        interrupts: false,
        ending: &ending,
        can_start: &|_| true,
    };
    change(&mut setup);
    world::run(setup)
}

fn unmarked(tests: usize) -> Vec<Spec> {
    vec![Spec::default(); tests]
}

fn needing(needs: impl IntoIterator<Item = Need>) -> Vec<Spec> {
    let spec = |need| Spec {
        need,
        ..Spec::default()
    };
    needs.into_iter().map(spec).collect()
}

fn passes_unless(condition: bool, outcome: Outcome) -> Outcome {
    if condition { outcome } else { Passed }
}

#[test]
fn a_skip_goes_straight_to_a_share_of_every_device() {
    let short = |a: &Attempt| passes_unless(a.shape.width() < 2, Skipped);
    let run = calm(4, needing([Need::default(), devices(1)]), short, |_| ());
    assert_eq!(run.leases(0), [SHARE, "2 GiB on 4 devices"]);
    let verdict = run.verdicts[&0];
    assert_eq!(verdict.resolution, Resolution::Widened);
    assert_eq!(verdict.escalation, Escalation::Wide);
    assert_eq!(run.leases(1), ["1 whole device"]);
}

#[test]
fn a_failure_that_more_devices_cure_is_checked_in_a_fresh_worker() {
    let narrow = |a: &Attempt| passes_unless(a.test == 9 && a.shape.width() < 2, Failed);
    let run = calm(2, unmarked(20), narrow, |_| ());
    assert_eq!(run.leases(9), [SHARE, "2 whole devices", SHARE]);
    assert!(run.attempts.last().unwrap().before.is_empty());
    assert_eq!(run.attempts[run.verdicts[&9].attempt.0].shape.width(), 2);
}

#[test]
fn a_flaky_test_keeps_its_first_failure() {
    let run = calm(
        2,
        unmarked(1),
        |a| passes_unless(a.tries == 0, Failed),
        |_| (),
    );
    assert_eq!(run.verdicts[&0].resolution, Resolution::Flaky);
    assert_eq!(run.verdicts[&0].attempt, AttemptId(0));
}

#[test]
fn on_a_pool_of_one_only_memory_earns_a_retry() {
    let run = calm(
        1,
        unmarked(3),
        |a| [Failed, Skipped, OutOfMemory][a.test],
        |_| (),
    );
    assert_eq!(
        [0, 1, 2].map(|test| run.leases(test)),
        [vec![SHARE], vec![SHARE], vec![SHARE, "1 whole device"]]
    );
}

#[test]
fn a_poisoned_context_is_checked_after_the_same_tests() {
    let victim = |a: &Attempt| passes_unless(a.test == 2 && a.before.contains(&1), Poisoned);
    let run = calm(1, unmarked(3), victim, |setup| setup.limits.workers = 1);
    assert_eq!(run.order(), [0, 1, 2, 2, 0, 1, 2]);
    assert_eq!(run.verdicts[&2].attempt, AttemptId(3));
}

#[test]
fn after_twenty_uncured_failures_the_rest_stand_at_once() {
    let run = calm(2, unmarked(100), |_| Failed, |_| ());
    assert_eq!((run.verdicts.len(), run.attempts.len()), (100, 120));
}

#[test]
fn under_exitfirst_a_failure_is_confirmed_before_the_rest_run() {
    let first_fails = |a: &Attempt| passes_unless(a.test == 0, Failed);
    let run = calm(2, unmarked(200), first_fails, |s| s.limits.max_failures = 1);
    assert_eq!(run.leases(0), [SHARE, "2 whole devices"]);
    assert!(run.stopped && run.attempts.len() < 12, "{:?}", run.order());
}

#[test]
fn many_skips_cost_one_more_round_of_starts() {
    let run = calm(
        4,
        unmarked(2000),
        |a| passes_unless(a.test % 5 < 2, Skipped),
        |_| (),
    );
    assert_eq!(run.attempts.len(), 2800);
    assert!(run.starts <= 1 + 4 + 4, "{} starts", run.starts);
}

#[test]
fn a_group_runs_again_whole_and_keeps_only_the_new_verdict() {
    let grouped = Spec {
        group: Some(0),
        ..Spec::default()
    };
    let short = |a: &Attempt| passes_unless(a.test == 1 && a.shape.width() < 2, Skipped);
    let run = calm(2, vec![grouped; 3], short, |_| ());
    assert_eq!(run.order(), [0, 1, 2, 0, 1, 2]);
    assert_eq!([0, 1, 2].map(|t| run.verdicts[&t].attempt.0), [0, 4, 2]);
}

#[test]
fn the_other_queues_go_on_when_one_cannot_start_a_worker() {
    let specs = needing([devices(2), devices(1), devices(2), Need::default()]);
    let run = calm(
        4,
        specs,
        |_| Passed,
        |s| s.can_start = &|shape| shape.width() != 2,
    );
    assert_eq!(Vec::from_iter(run.not_started), [0, 2]);
    assert_eq!(
        (run.verdicts.len(), run.failures, run.stopped),
        (4, 2, false)
    );
}
