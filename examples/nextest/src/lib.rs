//! Stands in for tests that each need a device to themselves: `cargo nextest run -j 4`.
#![cfg(test)]

use std::fs::File;
use std::{env, thread, time::Duration};

/// Fails if another test has the device.
fn use_device() {
    let device = env::var("ACCELRUN_DEVICES").expect("a lease from accelrun exec");
    let claim = File::create(env::temp_dir().join(format!("example-{device}"))).unwrap();
    claim.try_lock().expect("the device to itself");
    thread::sleep(Duration::from_millis(300));
}

macro_rules! device_tests {
    ($($name:ident),*) => { $(#[test] fn $name() { use_device() })* };
}

device_tests!(add, copy, gather, matmul, reduce, scan);
