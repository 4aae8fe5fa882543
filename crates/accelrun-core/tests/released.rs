//! The histories, reports and settings that each release wrote.

use accelrun_core::allocation::allocator::Load;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::report::merge::{Merger, Skips};
use accelrun_core::report::{Report, Rig, Run};
use accelrun_core::scheduling::history::{Escalation, History, pool_kind};
use accelrun_core::settings::Source;
use serde_json::{Value, json};

const RELEASES: [&str; 2] = ["0.1", "0.2"];

fn released(release: &str, name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");
    std::fs::read_to_string(format!("{folder}/{release}/{name}")).unwrap()
}

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn rig(release: &str) -> Pool {
    serde_json::from_str::<Rig>(&released(release, "rig.json"))
        .unwrap()
        .pool
}

#[test]
fn a_history_is_read_whole() {
    for release in RELEASES {
        let text = released(release, "history.json");
        assert_eq!(json!(History::parse(&text).unwrap()), value(&text));
    }
}

#[test]
fn each_kind_of_pool_has_the_key_that_it_had() {
    let one = |vendor, name: &str, simulated| {
        let device = Device {
            name: name.into(),
            ..Device::default()
        };
        Pool {
            simulated,
            ..Pool::new(vendor, vec![device])
        }
    };
    let pools = [
        one(Vendor::Cpu, "CPU socket 0", false),
        one(Vendor::Amd, "simulated", true),
        Report::parse(&released("0.1", "report.json"))
            .unwrap()
            .pool
            .pool,
        rig("0.1"),
    ];
    let text = released("0.1", "history.json");
    let stored = value(&text);
    let keys: Vec<&String> = stored["pools"].as_object().unwrap().keys().collect();
    assert_eq!(keys, pools.each_ref().map(pool_kind).each_ref());

    let history = History::parse(&text).unwrap();
    let known = |vendor| history.clone().into_durations(vendor).tests.len();
    assert_eq!(
        [Vendor::Amd, Vendor::Cpu, Vendor::Tpu].map(known),
        [1, 1, 12]
    );
    let entry = history.into_entries(keys[3]).tests["test_suite.py::test_wide"].clone();
    assert_eq!((entry.width, entry.peak_mib), (Escalation::Wide, Some(900)));
}

#[test]
fn reports_are_read_whole_and_merge() {
    for release in RELEASES {
        let mut merger = Merger::default();
        let texts = ["report.json", "merged.json"].map(|name| released(release, name));
        for text in &texts {
            let report = Report::parse(text).unwrap();
            assert_keeps(&json!(report), &value(text));
            merger.add(report);
        }
        let merged = merger.finish(Skips::AsRecorded, Vec::new()).unwrap();
        assert_keeps(&json!(merged.report), &value(&texts[1]));
    }
}

/// Checks that `now` has all that was `stored`. It may have further keys.
fn assert_keeps(now: &Value, stored: &Value) {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => {
            (stored.iter()).for_each(|(key, value)| assert_keeps(&now[key], value))
        }
        (Value::Array(now), Value::Array(stored)) if now.len() == stored.len() => {
            (now.iter().zip(stored)).for_each(|(now, stored)| assert_keeps(now, stored))
        }
        _ => assert_eq!(now, stored),
    }
}

#[test]
fn an_old_reports_attempts_show_which_tests_were_flaky() {
    let report = Report::parse(&released("0.2", "merged.json")).unwrap();
    let flaky = report.tests.iter().filter(|test| test.flaky == Some(true));
    assert_eq!(
        Vec::from_iter(flaky.map(|test| test.id.as_str())),
        ["test_suite.py::TestEndings::test_flaky"]
    );
}

#[test]
fn a_withdrawn_device_is_read_from_its_details() {
    let report = Report::parse(&released("0.2", "merged.json")).unwrap();
    let withdrawals: Vec<_> = report.runs.iter().flat_map(Run::withdrawals).collect();
    assert_eq!(withdrawals.len(), 1);
    assert!(withdrawals[0].starts_with("sim-nvidia-0 on host-b: tests failed on it"));
}

#[test]
fn a_need_from_the_settings_is_given_devices() {
    for release in RELEASES {
        let source = Source {
            name: "accelrun.toml",
            text: &released(release, "project/accelrun.toml"),
            masks: &[],
        };
        let settings = source.settings().unwrap();
        let keywords = json!({"devices": 2, "needs": ["nvlink"], "variants": ["shm"]});
        let need = settings.need(keywords.as_object().unwrap()).unwrap();
        let ask = Shape::of(&need, &rig(release)).unwrap().ask(&rig(release));
        let claims = ask.allocate(&Load::default()).unwrap();
        assert!(claims.iter().map(|it| &it.device).eq(["card-0", "card-1"]));
    }
}
