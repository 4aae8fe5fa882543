//! Counts how often a test that fails half of the time gets through its recheck.

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::need::Count;
use accelrun_core::scheduling::plan::Test;
use accelrun_core::scheduling::shapes::Shapes;
use accelrun_core::scheduling::simulate::simulate;
use accelrun_core::scheduling::{AttemptOutcome, FileId, FunctionId, Limits, TestId};
use xxhash_rust::xxh3::xxh3_64;

const RUNS: usize = 10_000;
const COIN: TestId = TestId(1);

/// The test's first attempt fails, apart from its file. No other position makes a recheck shorter.
fn ends_green(run: usize) -> bool {
    let card = |number: usize| Device {
        id: number.to_string(),
        memory_mib: Some(16 << 10),
        ..Device::default()
    };
    let mut shapes = Shapes::new(Pool::new(Vendor::Nvidia, (0..4).map(card).collect()));
    let shape = shapes.unmarked(Count::All, None);
    let tests = (0..2).map(|test| Test::unmarked(shape, FileId(0), FunctionId(test)));
    let limits = Limits {
        workers: 2,
        exact: true,
        ..Limits::default()
    };
    let mut tosses = 0;
    let attempt = |test| {
        tosses += usize::from(test == COIN);
        let is_heads = tosses > 1 && xxh3_64(format!("{run} {tosses}").as_bytes()) % 2 == 1;
        match test != COIN || is_heads {
            true => (1.0, AttemptOutcome::Passed),
            false => (1.0, AttemptOutcome::Failed),
        }
    };
    let result = simulate(shapes, limits, tests.collect(), &[], attempt, 0.1, 0);
    assert!(result.verdicts == 2 && tosses > 1, "no recheck was made");
    result.failures == 0
}

fn main() {
    let green = (0..RUNS).filter(|&run| ends_green(run)).count();
    let percent = 100.0 * green as f64 / RUNS as f64;
    println!(
        "simulated: {green} of {RUNS} coin tosses that first fail end green ({percent:.2}%; target: at most 1%)"
    );
}
