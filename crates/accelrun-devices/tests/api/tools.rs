//! Tools that hang, flood, fail or leave children, as real processes.

use std::time::{Duration, Instant};

use accelrun_core::model::device::Vendor;
use accelrun_devices::discover;
use nix::sys::signal::{SigSet, Signal};

use crate::machine::*;
use crate::nvidia::row;

fn nvidia_smi(body: &str) -> Machine {
    let machine = Machine::with_nodes(&["nvidia0"]);
    machine.write("row", row(0, "Default", "Disabled"));
    machine.script("bin/nvidia-smi", body);
    machine
}

/// Waits until the process has ended. A zombie counts as ended.
#[track_caller]
fn assert_ends(pid: &str) {
    assert!(!pid.is_empty());
    let deadline = Instant::now() + Duration::from_secs(60);
    let runs = |stat: String| !stat.contains(") Z");
    while std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(runs) {
        assert!(Instant::now() < deadline, "process {pid} is still running");
        std::thread::yield_now();
    }
}

#[test]
fn a_tool_that_never_returns_is_stuck_and_is_not_asked_again() {
    let machine = nvidia_smi("trap '' TERM; sleep 600 & echo $! >child; echo $$ >tool; wait");
    let host = machine.host(&[("ACCELRUN_TOOL_TIMEOUT", "2")]);
    let error = discover(&host, None).unwrap_err();
    assert_eq!(
        (error.state(), error.vendor()),
        ("stuck", Some(Vendor::Nvidia))
    );
    assert_says(
        &error,
        &[
            "nvidia-smi --query-gpu",
            "within 2s",
            "ACCELRUN_TOOL_TIMEOUT",
        ],
    );
    assert_ends(&machine.read("tool"));
    assert_ends(&machine.read("child"));
    assert_eq!(discover(&host, None), Err(error));
    assert_eq!(machine.read("calls").lines().count(), 1);
}

#[test]
fn a_child_left_on_the_pipe_does_not_hold_up_the_answer() {
    let machine = nvidia_smi("sleep 600 & echo $! >child; cat row");
    assert_eq!(selectors(&machine.pool(&[])), "0");
    assert_ends(&machine.read("child"));
}

#[test]
fn endless_output_meets_a_limit() {
    for flood in ["yes", "yes >&2"] {
        let error = nvidia_smi(flood).error(&[]);
        assert_eq!(error.state(), "unreadable");
        assert_says(error, &["4 MiB"]);
    }
}

#[test]
fn a_driver_error_is_quoted_and_never_becomes_a_cpu_pool() {
    let error = nvidia_smi("printf 'Driver/library version mismatch\\a'; exit 18").error(&[]);
    assert!(error.state() == "broken" && !error.is_usage());
    assert_says(error, &["status 18", "version mismatch\\u{7}"]);
    assert_says(nvidia_smi("kill -9 $$").error(&[]), &["signal 9"]);
}

#[test]
fn gibberish_is_unreadable() {
    let error = nvidia_smi("echo 'all is well'").error(&[]);
    assert_eq!(error.state(), "unreadable");
    assert_says(error, &["all is well"]);
}

#[test]
fn a_tool_gets_no_input_no_blocked_signals_and_a_plain_locale() {
    let body =
        "cat >input; echo $LC_ALL $HOME >env; cat row; exec grep SigBlk /proc/self/status >blocked";
    let machine = nvidia_smi(body);
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    machine.pool(&[("LC_ALL", "de_DE.UTF-8"), ("HOME", "/home/someone")]);
    assert_eq!(machine.read("input"), "");
    assert_eq!(machine.read("env"), "C /home/someone\n");
    assert_says(machine.read("blocked"), &["0000000000000000"]);
}

#[test]
fn under_a_root_only_vendors_with_nodes_are_asked() {
    let machine = Machine::with_nodes(&["davinci_manager", "neuronx"]);
    for name in [
        "nvidia-smi",
        "amd-smi",
        "neuron-ls",
        "xpu-smi",
        "clinfo",
        "hl-smi",
        "npu-smi",
        "brsmi",
    ] {
        machine.tool(name, &[]);
    }
    assert!(machine.pool(&[]).is_fallback());
    assert_eq!(machine.read("calls"), "");
}

#[test]
fn with_no_root_and_no_nodes_a_tool_counts_only_if_it_works() {
    let machine = Machine::with_nodes(&[]);
    let found = || discover(&machine.host(&[("ACCELRUN_ROOT", "")]), Some(Vendor::Biren)).unwrap();
    machine.script("bin/brsmi", "echo 'no driver'; exit 1");
    assert_says(&found().problems[0], &["no biren device", "no driver"]);
    machine.script("bin/brsmi", "echo 'GPU 0: Biren106M'");
    assert_eq!(ids(&found()), ["biren-card-0"]);
}
