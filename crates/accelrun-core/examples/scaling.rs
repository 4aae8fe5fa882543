//! Simulates a suite on 1 to 1,000 devices: the real shard split and scheduler, on a made-up clock.
//!
//! The argument is a trace, a JSON list of `[id, seconds]`. The output is a Markdown table.

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::need::Count;
use accelrun_core::scheduling::history::Entry;
use accelrun_core::scheduling::plan::Test;
use accelrun_core::scheduling::shapes::Shapes;
use accelrun_core::scheduling::shard::{Item, split};
use accelrun_core::scheduling::simulate::simulate;
use accelrun_core::scheduling::{AttemptOutcome, FileId, FunctionId, Limits, TestId};

const NODE_DEVICES: usize = 8;
const START_SECONDS: f64 = 5.0;
const LARGE_COPIES: usize = 200;

type Suite = Vec<(String, f64)>;

/// One job, with a worker for each device. Tests of one class stay together.
fn job_seconds(suite: &[&(String, f64)], devices: usize, informed: bool) -> f64 {
    let device = |index: usize| Device {
        id: format!("card{index}"),
        selector: index.to_string(),
        memory_mib: Some(80 << 10),
        ..Device::default()
    };
    let mut shapes = Shapes::new(Pool::new(
        Vendor::Nvidia,
        (0..devices).map(device).collect(),
    ));
    let shape = shapes.unmarked(Count::All, None);
    let classes = suite.chunk_by(|a, b| a.0.split("::").next() == b.0.split("::").next());
    let tests = classes.enumerate().flat_map(|(file, class)| {
        class.iter().map(move |test| Test {
            history: informed.then(|| Entry {
                seconds: test.1,
                ..Entry::default()
            }),
            ..Test::unmarked(shape, FileId(file), FunctionId(0))
        })
    });
    let attempt = |test: TestId| (suite[test.0].1, AttemptOutcome::Passed);
    let limits = Limits {
        workers: devices,
        per_device: Some(1),
        ..Limits::default()
    };
    let result = simulate(
        shapes,
        limits,
        tests.collect(),
        &[],
        attempt,
        START_SECONDS,
        0,
    );
    assert_eq!(result.verdicts, suite.len());
    result.seconds
}

/// The slowest job, when all of them start together.
fn wall_seconds(suite: &Suite, devices: usize, informed: bool) -> f64 {
    let jobs = devices.div_ceil(NODE_DEVICES);
    let items = suite.iter().map(|(id, seconds)| Item {
        fixtures: &[],
        id,
        group: None,
        seconds: informed.then_some(*seconds),
    });
    let mut shards = vec![Vec::new(); jobs];
    for (test, shard) in suite
        .iter()
        .zip(split(&items.collect::<Vec<_>>(), &[], jobs))
    {
        shards[shard].push(test);
    }
    let each = shards
        .iter()
        .map(|shard| job_seconds(shard, devices / jobs, informed));
    each.fold(0.0, f64::max)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a trace")?;
    let small: Suite = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    let copy = |number| {
        small
            .iter()
            .map(move |(id, seconds)| (format!("{number}{id}"), *seconds))
    };
    let large: Suite = (0..LARGE_COPIES).flat_map(copy).collect();
    let longest = small.iter().map(|test| test.1).fold(0.0, f64::max);
    println!(
        "Simulated. A worker starts in {START_SECONDS} s; the longest test takes {longest:.1} s.\n"
    );
    println!(
        "| Devices | Jobs | {} tests | Floor | {} tests | Without history | Floor |",
        small.len(),
        large.len()
    );
    println!("|{}", "--:|".repeat(7));
    for devices in [1, 2, 4, 8, 16, 64, 256, 1000] {
        let floor = |suite: &Suite| {
            let total: f64 = suite.iter().map(|test| test.1).sum();
            START_SECONDS + longest.max(total / devices as f64)
        };
        let seconds = [
            wall_seconds(&small, devices, true),
            floor(&small),
            wall_seconds(&large, devices, true),
            wall_seconds(&large, devices, false),
            floor(&large),
        ];
        let cells = seconds.map(|seconds| format!("{seconds:.0} s")).join(" | ");
        println!(
            "| {devices} | {} | {cells} |",
            devices.div_ceil(NODE_DEVICES)
        );
    }
    Ok(())
}
