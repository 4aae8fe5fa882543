//! The check before a lane starts: is this host what the lane says it is?

mod finding;
mod hosts;
mod judge;
mod python;

use accelrun_core::allocation::policy::Requirement;
use accelrun_core::hosts::HostList;
use accelrun_core::model::device::Pool;
use accelrun_core::model::env::{Env, EnvChange};
use accelrun_devices::{Host, discover, driver_failure, faults, place};
use accelrun_lease::Ledger;
use accelrun_sys::Error;

pub use self::finding::{Finding, Level};
pub use self::python::Python;
use crate::project::Project;

pub struct Checks<'a> {
    pub require: Option<Requirement>,
    pub frameworks: &'a [String],
    /// The packages to check in addition to those in the settings.
    pub checkouts: &'a [String],
    pub python: Python,
    pub hosts: Option<HostList>,
}

/// Runs every check. A failure stops no later check, so that one run shows all that is wrong.
pub fn diagnose(project: &Project, env: Env, checks: &Checks) -> Result<Vec<Finding>, Error> {
    let host = Host::new(env)?;
    let mut findings = Vec::new();
    // A rig of another vendor is a finding here, and not a mistake in the flags.
    let is_rig = host.env().non_empty("ACCELRUN_RIG").is_some();
    let vendor = checks.require.map(|it| it.vendor).filter(|_| !is_rig);
    match discover(&host, vendor) {
        Ok(pool) => {
            findings.push(judge::pool(&pool, checks.require));
            findings.extend(judge::masks(host.env(), &pool));
            findings.extend(devices(&host, &pool, checks));
        }
        Err(error) if error.is_usage() => return Err(error.into()),
        Err(error) => {
            let hint = "repair that first: masks and frameworks are not checked without a pool";
            findings.push(Finding::failure("pool", error.to_string(), hint));
        }
    }
    let listed = &project.settings.checkout;
    let asked = checks.checkouts.iter().filter(|it| !listed.contains(it));
    for package in listed.iter().chain(asked) {
        findings.push(
            checks
                .python
                .checkout(package, &project.root, listed.contains(package)),
        );
    }
    findings.extend([lock_folder(host.env()), shm()]);
    if let Some(list) = &checks.hosts {
        findings.extend(hosts::check(
            list,
            project,
            (host.env().clone(), vendor),
            &checks.python,
        ));
    }
    Ok(findings)
}

/// The checks that ask the driver, or use a device.
fn devices(host: &Host, pool: &Pool, checks: &Checks) -> Vec<Finding> {
    let faults = faults(host, pool);
    if let Some(error) = driver_failure(host) {
        let hint = "repair that first: frameworks are not checked without a driver";
        return vec![Finding::failure("health", error.to_string(), hint)];
    }
    // A run avoids bad devices, so a framework need not be able to compute on one.
    let is_healthy = |index: &usize| {
        !faults
            .get(&pool.devices[*index].id)
            .is_some_and(|it| it.is_unfit())
    };
    let healthy: Vec<usize> = (0..pool.devices.len()).filter(is_healthy).collect();
    let mask = match healthy.len() == pool.devices.len() || healthy.is_empty() {
        true => EnvChange::default(),
        false => place(host, pool, &healthy).env,
    };
    let frameworks = checks.frameworks.iter();
    let frameworks = frameworks.map(|name| checks.python.framework(&mask, name, pool));
    let health = judge::health(pool, &faults, checks.require);
    health.into_iter().chain(frameworks).collect()
}

fn lock_folder(env: &Env) -> Finding {
    let usable = || -> Result<String, Error> {
        let ledger = Ledger::open(env)?;
        ledger.entries()?;
        let path = ledger.path();
        tempfile::tempfile_in(path).map_err(|error| {
            Error::failure(format!("cannot write to the lock folder {path:?}: {error}"))
        })?;
        Ok(format!("{path:?} can be locked and written to"))
    };
    match usable() {
        Ok(text) => Finding::ok("locks", text),
        Err(error) => {
            let otherwise =
                "set ACCELRUN_LOCK_DIR to a folder that every job on this host can write to";
            Finding::failure("locks", error.message(), error.hint().unwrap_or(otherwise))
        }
    }
}

fn shm() -> Finding {
    match nix::sys::statvfs::statvfs("/dev/shm") {
        Ok(stats) => {
            let mib =
                |blocks| ((u128::from(blocks) * u128::from(stats.fragment_size())) >> 20) as u64;
            judge::shm(mib(stats.blocks()), mib(stats.blocks_available()))
        }
        Err(error) => Finding::warning(
            "shm",
            format!("cannot read /dev/shm: {error}"),
            "mount a tmpfs there",
        ),
    }
}
