//! However the ranks' messages interleave, the run gets the messages of one worker.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::faults::RankSummary;
use super::rank_states::{Effect, RankStates};
use crate::protocol::worker::{FromWorker, ToWorker};

const OUTCOMES: [&str; 4] = ["failed", "xfailed", "passed", "skipped"];

/// What a rank says in one test, in order. A later rank fails earlier.
fn script(rank: usize, outcome: &str, answers_late: bool) -> Vec<Value> {
    let failure = json!({"place": rank.to_string(), "message": "", "in_shared_teardown": false});
    let failing = json!({"failure": failure, "text": ""});
    let answers = json!({"peak_mib": rank});
    let messages = [
        (outcome == "failed")
            .then(|| json!({"rank_failed": {"failing": failing, "at": -(rank as f64)}})),
        Some(json!({"next": {}})),
        Some(json!({"finished": {
            "outcome": outcome, "reports": [rank, 0], "seconds": 0.0,
            "answers": (!answers_late).then_some(&answers),
        }})),
        answers_late.then(|| json!({"answers": answers})),
    ];
    messages.into_iter().flatten().collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_gang_asks_once_finishes_once_and_its_earliest_failure_decides(
        ranks in prop::collection::vec((0..OUTCOMES.len(), any::<bool>()), 1..6),
        turns in prop::collection::vec(0..30usize, 1..40),
    ) {
        let mut states = RankStates::new(ranks.len(), Default::default());
        let run = json!({"run": {"test": ["a", 0], "roles": {}, "command": null}});
        prop_assert_eq!(states.on_run_message(&serde_json::from_value(run).unwrap()).len(), ranks.len());
        let scripts = ranks.iter().enumerate().map(|(rank, it)| (rank, script(rank, OUTCOMES[it.0], it.1)));
        let mut scripts: Vec<_> = scripts.collect();
        let (mut asked, mut answered, mut finished, mut peaks) = (0, Vec::new(), Vec::new(), Vec::new());
        for turn in turns.into_iter().cycle() {
            scripts.retain(|(_, rest)| !rest.is_empty());
            let Some(index) = turn.checked_rem(scripts.len()) else { break };
            let (rank, rest) = &mut scripts[index];
            let mut effects = states.on_rank_message(*rank, serde_json::from_value(rest.remove(0)).unwrap());
            while let Some(effect) = effects.pop() {
                match effect {
                    Effect::Send(rank, _) => answered.push(rank),
                    Effect::Report(_, message) => match *message {
                        FromWorker::Next {} => {
                            asked += 1;
                            effects.extend(states.on_run_message(&ToWorker::Next { test: None }));
                        }
                        FromWorker::Finished(it) => {
                            finished.push(it.reports.0 as usize);
                            peaks.extend(it.answers.map(|it| it.peak_mib));
                        }
                        FromWorker::Answers(it) => peaks.push(it.peak_mib.filter(|_| !finished.is_empty())),
                        _ => {}
                    },
                }
            }
        }
        answered.sort_unstable();
        prop_assert_eq!((asked, answered), (1, Vec::from_iter(0..ranks.len())));
        prop_assert_eq!(peaks, [Some(ranks.len() as u64 - 1)]);
        let worst = ranks.iter().map(|it| it.0).min().unwrap();
        let mut alike = (0..ranks.len()).filter(|&rank| ranks[rank].0 == worst);
        let deciding = if worst == 0 { alike.next_back() } else { alike.next() }.unwrap();
        prop_assert_eq!(finished, [deciding]);
        prop_assert!(matches!(states.take_summary(), RankSummary::Reported(rank, _) if rank == deciding));
    }
}
