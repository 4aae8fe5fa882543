//! The crate as release 0.1 offered it, on the rig file that the release wrote.

use std::process::Command;
use std::time::Duration;

use accelrun_core::device::{Pool, Vendor};
use accelrun_core::env::{Env, Placement};
use accelrun_devices::process::{self, Failure, Output};
use accelrun_devices::{Error, Host, discover, mask_variables, place};

const RIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/rig.json");

fn host() -> Host {
    Host::new(Env::from_iter([("ACCELRUN_RIG", RIG)])).unwrap()
}

#[test]
fn a_rig_is_read_whole_and_masked() {
    let pool: Pool = discover(&host(), None).unwrap();
    let written: serde_json::Value = serde_json::from_slice(&std::fs::read(RIG).unwrap()).unwrap();
    assert_eq!(serde_json::json!(pool.devices), written["devices"]);
    let placement: Placement = place(&host(), &pool, &[1, 0]);
    assert_eq!(placement.env.set[mask_variables(pool.vendor)[0]], "1,0");
    let error: Error = discover(&host(), Some(Vendor::Amd)).unwrap_err();
    assert!(error.is_usage());
}

#[test]
fn a_command_runs_to_its_end_or_its_deadline() {
    let run = |script: &str, millis| -> Result<Output, Failure> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        process::run(command, Duration::from_millis(millis))
    };
    assert!(matches!(run("echo a", 60_000), Ok(output) if output.stdout == "a\n"));
    assert!(matches!(run("sleep 60", 10), Err(Failure::Deadline)));
}
