//! `accelrun selftest`: checks the manual's promises on a host's own devices.
//!
//! For each framework, a small suite runs under `pytest --accel` and only notes what it sees.
//! `judge` compares those notes and the run's report with the promises.

mod check;
mod judge;
mod probe;

use accelrun_core::model::device::Pool;
use accelrun_devices::Host;
use accelrun_sys::Error;
use serde::Serialize;

pub use self::check::{Check, CheckOutcome, CheckResult};
use self::probe::Probe;
pub use self::probe::Python;

pub const FRAMEWORKS: [&str; 3] = ["torch", "jax", "cupy"];

#[derive(Debug, Serialize)]
pub struct Framework {
    pub name: String,
    /// The framework's version. `None` if it is not installed, or could not be imported.
    pub version: Option<String>,
    pub checks: Vec<Checked>,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub check: Check,
    #[serde(flatten)]
    pub finding: CheckResult,
}

/// The [`FRAMEWORKS`] that this Python has installed.
pub fn installed(python: &Python) -> Result<Vec<String>, Error> {
    python.find_modules(&FRAMEWORKS)
}

/// Runs every check with one framework. This takes leases like any other job, so it waits for busy
/// devices, and works inside a lease.
pub fn run(
    name: &str,
    is_installed: bool,
    host: &Host,
    pool: &Pool,
    python: &Python,
) -> Result<Framework, Error> {
    let with = |version, find: &dyn Fn(Check) -> CheckResult| Framework {
        name: name.to_owned(),
        version,
        checks: (Check::ALL.map(|check| Checked {
            check,
            finding: find(check),
        }))
        .into(),
    };
    if !is_installed {
        return Ok(with(None, &|_| {
            CheckResult::not_run(format!("{name} is not installed for {:?}", python.program))
        }));
    } else if pool.is_fallback() || pool.devices.is_empty() {
        return Ok(with(None, &|_| {
            CheckResult::not_run("no accelerator is in view; see `accelrun devices`")
        }));
    }
    let probe = Probe::new(name, pool, python)?;
    let suite = match probe.run_suite() {
        Ok(suite) => suite,
        Err(why) => return Ok(with(None, &|_| CheckResult::failed(&why))),
    };
    let lease = judge::lease(&suite);
    if suite.notes.is_empty() {
        // The framework has not started on any device, so its other errors say nothing more.
        let find = |check| match (check, lease.outcome) {
            (Check::Lease, _) | (_, CheckOutcome::NotRun) => lease.clone(),
            _ => CheckResult::not_run(format!("{name} could not start on a device")),
        };
        return Ok(with(None, &find));
    }
    let version = suite.notes.first().map(|note| note.version.clone());
    let find = |check| match check {
        Check::Lease => lease.clone(),
        Check::Holders => judge::holders(&suite, pool),
        Check::Fork => judge::fork(&suite),
        Check::Cap => judge::cap(&suite, name, pool),
        Check::OutOfMemory => judge::out_of_memory(&suite),
        Check::StickyFault => judge::sticky_fault(&suite),
        Check::Kill => probe
            .kill_holder(host)
            .map_or_else(CheckResult::failed, |it| judge::kill(&it)),
        Check::Ranks => judge::ranks(&suite),
    };
    Ok(with(version, &find))
}
