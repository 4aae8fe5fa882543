//! The crate as release 0.1 offered it, on the files that the release wrote.

use accelrun_core::allocator::{Ask, Load};
use accelrun_core::device::{Device, Pool, Vendor};
use accelrun_core::history::{Entry, History, Unusable, Width, pool_kind};
use accelrun_core::plan::Shapes;
use accelrun_core::report::merge::{Merged, Merger, Skips};
use accelrun_core::report::{Listing, Report, Unreadable};
use accelrun_core::scheduler::{COLLECTOR, Command, Event, Limits, Scheduler};
use accelrun_core::settings::{Settings, Source};
use accelrun_core::shape::Shape;
use accelrun_core::slurm::{Array, Job, Phase};
use accelrun_core::text::{decode, with_nearest_key};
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
    serde_json::from_str::<Listing>(RIG).unwrap().pool
}

#[test]
fn a_history_is_read_whole() {
    let history: Result<History, Unusable> = History::parse(HISTORY);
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
    let entry: Entry = history.into_entries(keys[3])["test_suite.py::test_wide"];
    assert_eq!((entry.width, entry.peak_mib), (Width::Wide, Some(900)));
}

#[test]
fn reports_are_read_whole_and_merge() {
    let mut merger = Merger::default();
    for text in [REPORT, MERGED] {
        let report: Result<Report, Unreadable> = Report::parse(text);
        assert_eq!(json!(report.as_ref().unwrap()), value(text));
        merger.add(report.unwrap());
    }
    let merged: Merged = merger.finish(Skips::AsRecorded, Vec::new()).unwrap();
    assert_eq!(json!(merged.report), value(MERGED));
}

#[test]
fn a_need_from_the_settings_is_given_devices() {
    let source = Source {
        name: "accelrun.toml",
        text: SETTINGS,
        masks: &[],
    };
    let settings: Settings = source.settings().unwrap();
    let keywords = json!({"devices": 2, "needs": ["nvlink"], "variants": ["shm"]});
    let need = settings.need(keywords.as_object().unwrap()).unwrap();
    let ask: Ask = Shape::of(&need, &rig()).unwrap().ask(&rig());
    let claims = ask.allocate(&Load::default()).unwrap();
    assert!(claims.iter().map(|it| &it.device).eq(["card-0", "card-1"]));
}

#[test]
fn a_scheduler_begins_with_the_collector() {
    let limits = Limits {
        workers: 2,
        ..Limits::default()
    };
    let mut scheduler = Scheduler::new(Shapes::new(rig()), limits);
    let Some(Command::Lease { ask, .. }) = scheduler.next_command() else {
        panic!("it asked for no lease");
    };
    scheduler.handle(0.0, Event::Granted(ask.allocate(&Load::default()).unwrap()));
    let first = scheduler.next_command();
    assert!(matches!(first, Some(Command::Start(start)) if start.worker == COLLECTOR));
}

#[test]
fn the_small_helpers_answer_as_they_did() {
    let job = Job::new(1, Array::parse("7\n").unwrap(), 1);
    assert_eq!(job.phase(), Phase::Waiting);
    assert_eq!(decode(b"\xff\xfea\0").as_deref(), Some("a"));
    assert_eq!(decode(b"\xff\xfea"), None);
    assert_eq!(
        with_nearest_key("unknown field `tga`, expected one of `image`, `tag`, `run`"),
        r#"unknown key "tga"; the nearest is "tag" (known: image, tag, run)"#
    );
}
