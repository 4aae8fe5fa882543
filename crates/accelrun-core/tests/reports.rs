//! Properties of the shard split, the merge, and the readers of reports and of Slurm's output.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::pytest_command::PytestCommand;
use accelrun_core::report::merge::{Merged, Merger, Skips};
use accelrun_core::report::summary::Summary;
use accelrun_core::report::{Outcome, Report, Unreadable, junit};
use accelrun_core::scheduling::shard::{self, Item, Part, Shard};
use accelrun_core::slurm::{Array, statuses};
use common::*;
use proptest::prelude::*;
use serde_json::json;

type Suite = Vec<(String, Option<usize>, Option<f64>)>;

fn any_suite() -> impl Strategy<Value = Suite> {
    let group = prop::option::weighted(0.4, 0..5usize);
    let seconds = prop::option::of(prop_oneof![8 => 0.0..100.0, 1 => any::<f64>()]);
    let tests = prop::collection::btree_map("\\PC{1,6}", (group, seconds), 1..60);
    (tests, any::<bool>()).prop_map(|(tests, timed)| {
        let each = tests
            .into_iter()
            .map(|(id, (group, seconds))| (id, group, seconds.filter(|_| timed)));
        each.collect()
    })
}

fn items(suite: &Suite) -> Vec<Item<'_>> {
    suite
        .iter()
        .map(|(id, group, seconds)| Item {
            id,
            group: *group,
            seconds: *seconds,
            fixtures: &[],
        })
        .collect()
}

fn report_text(uid: usize, shard: Option<Part>, tests: &[(&str, Outcome)]) -> String {
    let tests = tests.iter().map(|(id, outcome)| {
        json!({"id": id, "outcome": outcome, "reason": id, "text": id, "devices": [], "seconds": 1.0, "attempts": 1})
    });
    let tests: Vec<_> = tests.collect();
    let mut listing = json!(pool(1));
    listing["schema"] = json!(1);
    let run = json!({
        "uid": uid.to_string(), "host": "h", "pool": pool(1), "shard": shard, "began": 0.0,
        "seconds": 1.0, "complete": true, "exit_code": 0, "planned": tests.len(),
    });
    json!({"schema": 1, "pool": listing, "complete": true, "runs": [run], "tests": tests})
        .to_string()
}

fn merge<'a>(texts: impl IntoIterator<Item = &'a String>) -> Merged {
    let mut merger = Merger::default();
    for text in texts {
        merger.add(Report::parse(text).unwrap());
    }
    merger.finish(Skips::AsRecorded, Vec::new()).unwrap()
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn the_split_keeps_groups_and_ignores_order(suite in any_suite(), count in 1..9usize, turn: usize) {
        let by_id = |suite: &Suite| {
            let ids = suite.iter().map(|test| test.0.clone());
            ids.zip(shard::split(&items(suite), &[], count)).collect::<BTreeMap<_, _>>()
        };
        let mut other: Suite = suite.iter().rev().map(|(id, group, s)| (id.clone(), group.map(|g| 9 - g), *s)).collect();
        other.rotate_left(turn % suite.len());
        let shards = by_id(&suite);
        prop_assert_eq!(&shards, &by_id(&other));
        let homes: BTreeSet<_> = suite.iter().filter_map(|test| Some((test.1?, shards[&test.0]))).collect();
        let groups: BTreeSet<_> = suite.iter().filter_map(|test| test.1).collect();
        prop_assert_eq!(homes.len(), groups.len());
    }

    #[test]
    fn shards_differ_by_one_test_at_most(seconds in prop::collection::vec(0.0..100.0, 1..80), count in 1..9usize) {
        let suite: Suite = seconds.iter().enumerate().map(|(n, s)| (n.to_string(), None, Some(*s))).collect();
        let mut loads = vec![0.0; count];
        for (seconds, shard) in seconds.iter().zip(shard::split(&items(&suite), &[], count)) {
            loads[shard] += seconds;
        }
        loads.sort_by(f64::total_cmp);
        prop_assert!(loads[count - 1] - loads[0] <= seconds.iter().copied().fold(0.0, f64::max) + 0.1);
    }

    #[test]
    fn all_shards_merge_to_the_suite_and_fewer_never_hold(suite in any_suite(), count in 2..6usize, lost: usize) {
        let shard_report = |index| {
            let (own, part) = shard::take(&items(&suite), &[], Shard { index, count });
            let tests: Vec<_> = own.iter().map(|&index| (suite[index].0.as_str(), Outcome::Passed)).collect();
            report_text(index, Some(part), &tests)
        };
        let mut texts: Vec<String> = (1..=count).map(shard_report).collect();
        let whole = merge(&texts).report;
        prop_assert_eq!(whole.problems, Vec::<String>::new());
        prop_assert!(whole.tests.iter().map(|test| &test.id).eq(suite.iter().map(|test| &test.0)));
        texts.remove(lost % count);
        let expected = format!("missing shard {}/{count}", lost % count + 1);
        prop_assert!(merge(&texts).report.problems[0].starts_with(&expected));
    }

    #[test]
    fn lanes_hold_when_none_fails_and_one_ran(outcomes in prop::collection::vec(prop::sample::select(vec![
        Outcome::Skipped, Outcome::Xfailed, Outcome::Passed, Outcome::Error, Outcome::Failed, Outcome::Unfinished,
    ]), 1..4)) {
        let texts: Vec<_> = outcomes.iter().enumerate().map(|(uid, &outcome)| report_text(uid, None, &[("t", outcome)])).collect();
        let bad = outcomes.iter().any(|outcome| outcome.is_failure() || *outcome == Outcome::Unfinished);
        let ran = outcomes.iter().any(|outcome| *outcome != Outcome::Skipped);
        let merged = merge(&texts).report;
        prop_assert_eq!(merged.problems.is_empty(), ran && !bad);
        prop_assert_eq!(&merge([&serde_json::to_string(&merged).unwrap()]).report, &merged);
    }

    #[test]
    fn any_id_stays_text(id in "(?s).{0,30}") {
        let merged = merge([&report_text(0, None, &[(&id, Outcome::Failed)])]);
        let mut xml = Vec::new();
        junit::write(&merged, &mut xml).unwrap();
        let xml = String::from_utf8(xml).unwrap();
        let document = roxmltree::Document::parse(&xml).unwrap();
        prop_assert_eq!(document.descendants().filter(|node| node.is_element()).count(), 6);
        let summary = Summary::of(&merged);
        prop_assert_eq!(summary.markdown().lines().count(), 12);
        prop_assert!(!summary.text().contains(|c: char| c.is_control() && c != '\n'));
    }

    #[test]
    fn a_report_that_is_cut_anywhere_is_called_so(cut: prop::sample::Index) {
        let text = report_text(0, None, &[("a", Outcome::Passed)]);
        let error = Report::parse(&text[..1 + cut.index(text.len() - 1)]).unwrap_err();
        prop_assert!(matches!(error, Unreadable::CutShort(_)), "{}", error);
    }

    #[test]
    fn a_changed_report_is_refused_or_merges(at: prop::sample::Index, with in "[0-9a-z\"{}\\[\\],:-]{0,3}") {
        let part = shard::take(&[], &[], Shard { index: 1, count: 1 }).1;
        let mut text = report_text(0, Some(part), &[("a", Outcome::Passed)]);
        let at = at.index(text.len());
        text.replace_range(at..=at, &with);
        match Report::parse(&text) {
            Ok(report) => prop_assert_eq!(merge([&text]).report.tests.len(), report.tests.len()),
            Err(error) => prop_assert!(error.to_string().starts_with("it ")),
        }
    }

    #[test]
    fn a_shard_is_read_only_within_its_range(index in 0..12usize, count in 0..12usize) {
        let expected = (1 <= index && index <= count).then_some(Shard { index, count });
        prop_assert_eq!(format!("{index}/{count}").parse().ok(), expected);
    }

    #[test]
    fn slurms_lines_are_found_among_others(noise in "[^\n]{0,40}", index in 1..2000usize) {
        let array = Array::parse(&format!("site: {noise}\n71;east\n")).unwrap();
        prop_assert_eq!(&array, &Array { id: 71, cluster: Some("east".into()) });
        let output = format!("{noise}\n71_{index}|REQUEUED|\n71_{index}|CANCELLED by 5|n1\n711_{index}|COMPLETED|n2\n");
        prop_assert_eq!(&statuses(&array, &output)[&index].state, "CANCELLED");
    }

    #[test]
    fn the_script_passes_each_word_unchanged(words in prop::collection::vec("[^\\x00]{0,8}", 1..5)) {
        let script = PytestCommand::new(words.clone()).script(2, "/a b", "/c", None);
        let line = shlex::split(script.split_once("\nexec ").unwrap().1).unwrap();
        prop_assert_eq!(&line[..words.len()], &words[..]);
    }
}

#[test]
fn without_history_shards_are_even_and_a_new_test_moves_few() {
    let suite: Suite = (0..1001)
        .map(|n| (format!("test_{n}"), None, None))
        .collect();
    let all = items(&suite);
    let (before, after) = (
        shard::split(&all[..1000], &[], 8),
        shard::split(&all, &[], 8),
    );
    assert!((0..8).all(|shard| before.iter().filter(|&&one| one == shard).count() == 125));
    assert!(before.iter().zip(&after).filter(|(a, b)| a != b).count() < 30);
}
