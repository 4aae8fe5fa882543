//! What the scheduler does with gangs, and with declared retries.

use accelrun_core::model::gang::{Gang, Launcher};
use accelrun_core::scheduling::AttemptOutcome::*;
use accelrun_core::scheduling::Reason::*;
use accelrun_core::scheduling::{AttemptEnd, AttemptOutcome, Cause, Resolution};

use crate::calm::*;
use crate::common::devices;
use crate::record::Attempt;
use crate::setup::Spec;

fn gangs(tests: usize, ranks: usize, width: usize) -> Vec<Spec> {
    let (mut specs, launcher) = (needing(vec![devices(width); tests]), Launcher::Torch);
    specs
        .iter_mut()
        .for_each(|it| it.gang = Some(Gang::on_one_host(ranks, launcher)));
    specs
}

fn retrying(mut specs: Vec<Spec>, retries: u8) -> Vec<Spec> {
    specs.iter_mut().for_each(|it| it.traits.retries = retries);
    specs
}

#[test]
fn the_hosts_bound_counts_ranks_and_the_users_counts_gangs() {
    for (ranks, exact, max) in [(2, false, 2), (8, false, 1), (8, true, 4)] {
        let run = calm(8, gangs(60, ranks, 1), passes, |it| it.limits.exact = exact);
        assert_eq!(
            run.attempts[10..].iter().map(|it| it.workers).max(),
            Some(max),
            "{ranks} ranks"
        );
    }
}

#[test]
fn a_gang_runs_no_test_after_one_has_failed() {
    let run = calm(
        2,
        gangs(6, 2, 2),
        |a| passes_unless(a.test == 2, Failed),
        |_| (),
    );
    let before: Vec<usize> = run.attempts.iter().map(|it| it.before.len()).collect();
    assert_eq!(before, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn declared_retries_are_fresh_and_end_at_the_first_pass() {
    let cases: [(&[AttemptOutcome], bool); 4] = [
        (&[Failed, Passed], true),
        (&[Failed, Skipped, Passed], true),
        (&[Failed, Skipped, Skipped], false),
        (&[Failed, Failed, Failed], false),
    ];
    for (outcomes, is_green) in cases {
        let specs = retrying(needing([devices(1)]), 2);
        let run = calm(1, specs, |a| AttemptEnd::of(outcomes[a.tries]), |_| ());
        assert_eq!(
            run.reasons(0),
            [First, Declared, Declared][..outcomes.len()]
        );
        assert!(run.attempts.iter().all(|it| it.before.is_empty()));
        let is_flaky = matches!(run.verdicts[&0].resolution, Resolution::Flaky(_));
        assert_eq!((run.is_green(0), is_flaky), (is_green, is_green));
    }
}

#[test]
fn a_failure_that_names_its_cause_is_checked_before_it_is_retried() {
    let starves = |a: &Attempt| fails_if(a.shape.is_share(), |signs| &mut signs.device_memory);
    let run = calm(1, retrying(unmarked(1), 1), starves, |_| ());
    assert_eq!(run.reasons(0), [First, Without(Cause::DeviceMemory)]);
    let unlucky = |a: &Attempt| fails_if(a.tries < 2, |signs| &mut signs.ordinal);
    let run = calm(2, retrying(unmarked(1), 1), unlucky, guessing);
    assert_eq!(
        run.reasons(0),
        [First, Without(Cause::FewerDevices), Declared]
    );
    assert!(run.is_green(0));
}

#[test]
fn a_test_that_fails_every_declared_retry_is_still_rechecked() {
    let run = calm(2, retrying(unmarked(1), 2), needs_two, guessing);
    assert!(run.is_green(0) && run.reasons(0)[..4] == [First, Declared, Declared, Reference]);
}

#[test]
fn declared_retries_repeat_their_group_only_while_the_run_could_be_green() {
    let ending = |a: &Attempt| passes_unless(a.test % 2 == 1, Failed);
    let run = calm(1, retrying(grouped(unmarked(100)), 1), ending, |_| ());
    assert_eq!(run.attempts.len(), 100 + 50 + 1);
}
