//! The histories, reports and settings that each release wrote.

use accelrun_core::allocation::allocator::Load;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::report::merge::{Merger, Skips};
use accelrun_core::report::{Report, Rig};
use accelrun_core::scheduling::history::{Escalation, History, pool_kind};
use accelrun_core::settings::Source;
use serde_json::{Value, json};

const HISTORY: &str = include_str!("../../../tests/released/history.json");
const MERGED: &str = include_str!("../../../tests/released/merged.json");
const REPORT: &str = include_str!("../../../tests/released/report.json");
const RIG: &str = include_str!("../../../tests/released/rig.json");
const SETTINGS: &str = include_str!("../../../tests/released/project/accelrun.toml");

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn rig() -> Pool {
    serde_json::from_str::<Rig>(RIG).unwrap().pool
}

#[test]
fn a_history_is_read_whole() {
    let history = History::parse(HISTORY);
    assert_eq!(json!(history.unwrap()), value(HISTORY));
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
        Report::parse(REPORT).unwrap().pool.pool,
        rig(),
    ];
    let stored = value(HISTORY);
    let keys: Vec<&String> = stored["pools"].as_object().unwrap().keys().collect();
    assert_eq!(keys, pools.each_ref().map(pool_kind).each_ref());

    let history = History::parse(HISTORY).unwrap();
    let known = |vendor| history.clone().into_durations(vendor).len();
    assert_eq!(
        [Vendor::Amd, Vendor::Cpu, Vendor::Tpu].map(known),
        [1, 1, 12]
    );
    let entry = history.into_entries(keys[3])["test_suite.py::test_wide"];
    assert_eq!((entry.width, entry.peak_mib), (Escalation::Wide, Some(900)));
}

#[test]
fn reports_are_read_whole_and_merge() {
    let mut merger = Merger::default();
    for text in [REPORT, MERGED] {
        let report = Report::parse(text);
        assert_eq!(json!(report.as_ref().unwrap()), value(text));
        merger.add(report.unwrap());
    }
    let merged = merger.finish(Skips::AsRecorded, Vec::new()).unwrap();
    assert_eq!(json!(merged.report), value(MERGED));
}

#[test]
fn a_need_from_the_settings_is_given_devices() {
    let source = Source {
        name: "accelrun.toml",
        text: SETTINGS,
        masks: &[],
    };
    let settings = source.settings().unwrap();
    let keywords = json!({"devices": 2, "needs": ["nvlink"], "variants": ["shm"]});
    let need = settings.need(keywords.as_object().unwrap()).unwrap();
    let ask = Shape::of(&need, &rig()).unwrap().ask(&rig());
    let claims = ask.allocate(&Load::default()).unwrap();
    assert!(claims.iter().map(|it| &it.device).eq(["card-0", "card-1"]));
}
