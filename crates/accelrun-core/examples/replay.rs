//! Replays a trace through the scheduler, and compares its wall time with the lower bound.
//!
//! Usage: replay TRACE.json [START_SECONDS]. A trace is a list of `[test id, seconds]`.

use accelrun_core::model::device::{Device, Pool, Vendor};
use accelrun_core::model::need::Count;
use accelrun_core::scheduling::history::Entry;
use accelrun_core::scheduling::plan::Test;
use accelrun_core::scheduling::shapes::Shapes;
use accelrun_core::scheduling::simulate::{Simulation, simulate};
use accelrun_core::scheduling::{AttemptOutcome, FileId, FunctionId, Limits, PerTest, TestId};

/// One device with room for every worker. `error` is how far history is off, up and down in turn.
fn simulate_trace(
    trace: &[(String, f64)],
    workers: usize,
    start: f64,
    error: Option<f64>,
) -> Simulation {
    let card = Device {
        id: "card".into(),
        memory_mib: Some(1 << 20),
        ..Device::default()
    };
    let mut shapes = Shapes::new(Pool::new(Vendor::Nvidia, vec![card]));
    let shape = shapes.unmarked(Count::All, None);
    let module = |id: &str| id.split(['.', ':']).next().map(str::to_owned);
    let (mut tests, mut file) = (PerTest::default(), 0);
    for (index, (id, seconds)) in trace.iter().enumerate() {
        let is_new = index > 0 && module(id) != module(&trace[index - 1].0);
        file += usize::from(is_new);
        let sign = if index % 2 == 0 { 1.0 } else { -1.0 };
        let history = error.map(|error| Entry {
            seconds: seconds * (1.0 + sign * error),
            ..Entry::default()
        });
        tests.push(Test {
            history,
            ..Test::unmarked(shape, FileId(file), FunctionId(index))
        });
    }
    let attempt = |test: TestId| (trace[test.0].1, AttemptOutcome::Passed);
    let limits = Limits {
        workers,
        ..Limits::default()
    };
    let result = simulate(shapes, limits, tests, &[], attempt, start, workers);
    assert_eq!(result.verdicts, trace.len());
    result
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("give the path of a trace")?;
    let start: f64 = arguments.next().map_or(Ok(5.0), |text| text.parse())?;
    let trace: Vec<(String, f64)> = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    let total: f64 = trace.iter().map(|(_, seconds)| seconds).sum();
    let longest = trace
        .iter()
        .map(|(_, seconds)| *seconds)
        .fold(0.0, f64::max);
    println!(
        "simulated: {} tests, {total:.0} s in all, longest {longest:.1} s, {start} s to start",
        trace.len()
    );
    println!("workers  lower bound  with history  history 20% off  no history");
    let mut worst = [1.0f64; 3];
    for workers in 2..=64 {
        let bound = start + longest.max(total / workers as f64);
        let ratios = [Some(0.0), Some(0.2), None]
            .map(|error| simulate_trace(&trace, workers, start, error).seconds / bound);
        worst = std::array::from_fn(|column| worst[column].max(ratios[column]));
        if workers.is_power_of_two() {
            let [known, rough, blind] = ratios;
            println!("{workers:7}  {bound:9.1} s  {known:12.3}  {rough:15.3}  {blind:10.3}");
        }
    }
    let [known, rough, blind] = worst;
    println!("worst of 2 to 64      {known:12.3}  {rough:15.3}  {blind:10.3}");
    Ok(())
}
