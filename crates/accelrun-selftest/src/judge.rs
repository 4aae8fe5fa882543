//! Judges each check from the probes' notes and the run's report. Nothing here does I/O.

use accelrun_core::allocation::frameworks::{first_torch_with_cap, torch_is_at_least};
use accelrun_core::model::device::Pool;
use accelrun_core::model::size::Mib;
use accelrun_core::report::{Outcome, Test};
use accelrun_core::scheduling::snapshots::{DevicesSeen, WRONG_FORK};
use accelrun_core::scheduling::{Cause, Reason};
use accelrun_core::text::count;
use accelrun_devices::may_share_uuid;

use crate::check::CheckResult;
use crate::probe::{Killed, Note, SHARE_MIB, Suite};

/// A check's result. `Err` lets a check return early with `?`.
type Judged = Result<CheckResult, CheckResult>;

pub fn lease(suite: &Suite) -> CheckResult {
    run_check(|| {
        // A wrong fork is reported by the `fork` check, and its test has run again, so skip its
        // note.
        let is_discarded = |note: &&Note| note.is_fork && wrong_fork(suite).is_some();
        let notes: Vec<&Note> = suite.notes.iter().filter(|it| !is_discarded(it)).collect();
        notes.iter().try_for_each(|note| saw_its_lease(note))?;
        passed(suite, "test_lease")?;
        let mut devices: Vec<&String> = notes.iter().flat_map(|note| &note.leased).collect();
        devices.sort_unstable();
        devices.dedup();
        let is_by_uuid = |note: &&Note| {
            !note.uuids.is_empty() && note.leased.iter().all(|id| id.starts_with("GPU-"))
        };
        let how = match notes.iter().all(is_by_uuid) {
            true => "compared by UUID",
            false => "compared only by their number, since no UUID could be matched",
        };
        Ok(CheckResult::passed(format!(
            "each lease showed just its own devices; {} used, {how}",
            count(devices.len(), "device")
        )))
    })
}

pub fn holders(suite: &Suite, pool: &Pool) -> CheckResult {
    run_check(|| {
        ran(suite, "test_lease")?;
        let holders: Vec<&Note> = suite
            .notes
            .iter()
            .filter(|it| it.test == "test_lease")
            .collect();
        let pairs = (holders.iter().enumerate())
            .flat_map(|(at, a)| holders[..at].iter().map(move |b| (a, b)));
        let together: Vec<_> = pairs
            .filter(|(a, b)| a.since < b.until && b.since < a.until)
            .collect();
        let (alike, distinct): (Vec<_>, Vec<_>) =
            (together.iter()).partition(|(a, b)| a.uuids.iter().any(|it| b.uuids.contains(it)));
        let device = |note: &Note| Some(&pool.devices[pool.index_of(note.leased.first()?)?]);
        let is_one_board = |a, b| {
            let devices = device(a).zip(device(b));
            devices.is_some_and(|(a, b)| a.id != b.id && may_share_uuid(pool.vendor, a, b))
        };
        if let Some((a, _)) = alike.into_iter().find(|&&(a, b)| !is_one_board(a, b)) {
            return Err(CheckResult::failed(format!(
                "two holders of whole devices both saw {}",
                a.uuids.join(", ")
            )));
        }
        Ok(match together.first() {
            None if pool.devices.len() < 2 => CheckResult::not_run("the pool has one device"),
            None => CheckResult::not_run("no two devices were free at the same time"),
            Some((a, _)) if a.uuids.is_empty() => {
                CheckResult::not_run("the framework does not tell its devices' UUIDs")
            }
            Some(_) if distinct.is_empty() => {
                CheckResult::not_run("the devices share a UUID, as the parts of one board do")
            }
            Some(_) => CheckResult::passed("holders that ran at the same time saw different UUIDs"),
        })
    })
}

pub fn fork(suite: &Suite) -> CheckResult {
    run_check(|| {
        if let Some(warning) = wrong_fork(suite) {
            return Err(CheckResult::failed(warning));
        }
        let forks: Vec<&Note> = suite.notes.iter().filter(|note| note.is_fork).collect();
        forks.iter().try_for_each(|note| saw_its_lease(note))?;
        if forks.is_empty() {
            ran(suite, "test_lease")?;
            return Err(CheckResult::not_run(
                "importing the framework left no state that is safe to fork",
            ));
        }
        Ok(CheckResult::passed(
            "workers that were forked after the import each saw their own lease",
        ))
    })
}

pub fn cap(suite: &Suite, framework: &str, pool: &Pool) -> CheckResult {
    run_check(|| {
        let version = suite.notes.first().map(|note| note.version.as_str());
        let min_version @ (major, minor) = first_torch_with_cap(pool.vendor);
        if framework == "torch" && !torch_is_at_least(version, min_version) {
            return Err(CheckResult::not_run(format!(
                "PyTorch takes a cap only from {major}.{minor}"
            )));
        }
        passed(suite, "test_cap")?;
        Ok(CheckResult::passed(format!(
            "under a share of {}, half of that could be had, and more than all of it could not",
            Mib(SHARE_MIB)
        )))
    })
}

pub fn out_of_memory(suite: &Suite) -> CheckResult {
    run_check(|| {
        let test = failed(
            suite,
            "test_too_much",
            "twice the device's memory was granted",
        )?;
        if !test
            .attempt_log
            .iter()
            .any(|it| it.why.as_deref() == Some(Reason::Without(Cause::DeviceMemory).name()))
            && is_on_a_share(suite)
        {
            return Err(CheckResult::failed(format!(
                "this was not recognised as a lack of memory, so add it to [faults]: {}",
                reason(test)
            )));
        }
        passed(suite, "test_after_too_much")?;
        Ok(CheckResult::passed(
            "a test ran out of memory, and the next one passed",
        ))
    })
}

pub fn sticky_fault(suite: &Suite) -> CheckResult {
    run_check(|| {
        failed(suite, "test_fault", "the fault went unnoticed")?;
        passed(suite, "test_after_fault")?;
        Ok(CheckResult::passed(
            "a device-side assert failed its own test, and the next one passed",
        ))
    })
}

pub fn kill(killed: &Killed) -> CheckResult {
    let (device, taken) = (&killed.device, Mib(SHARE_MIB));
    match killed.used {
        None => CheckResult::not_run("the driver does not tell how much memory is in use"),
        // Other jobs on the device may have grown a little meanwhile.
        Some((before, after)) if after >= before + SHARE_MIB / 2 => CheckResult::failed(format!(
            "{device} had {before} MiB in use before a holder took {taken}, and {after} MiB once it was killed and its lease had ended"
        )),
        Some(_) => CheckResult::passed(format!(
            "the {taken} of a holder that SIGKILL ended was free when its lease ended"
        )),
    }
}

pub fn ranks(suite: &Suite) -> CheckResult {
    run_check(|| {
        let devices = passed(suite, "test_ranks")?.devices.len();
        Ok(CheckResult::passed(format!(
            "two ranks added their numbers up, on {}",
            count(devices, "device")
        )))
    })
}

fn run_check(judge: impl FnOnce() -> Judged) -> CheckResult {
    judge().unwrap_or_else(|result| result)
}

fn wrong_fork(suite: &Suite) -> Option<&String> {
    let mut warnings = suite.report.runs.iter().flat_map(|run| &run.warnings);
    warnings.find(|text| text.contains(WRONG_FORK))
}

/// Whether tests start on a share. On an exclusive device, a test has all the memory from the
/// start, and is not run again for more.
fn is_on_a_share(suite: &Suite) -> bool {
    suite
        .report
        .pool
        .pool
        .devices
        .iter()
        .all(|device| !device.exclusive)
}

fn saw_its_lease(note: &Note) -> Result<(), CheckResult> {
    let seen = DevicesSeen {
        framework: String::new(),
        count: Some(note.count),
        fell_back: false,
        uuids: note.uuids.clone(),
        on_host: false,
    };
    match seen.contradicts(&note.leased, false) {
        false => Ok(()),
        true => Err(CheckResult::failed(format!(
            "a holder of [{}] saw {} [{}]",
            note.leased.join(", "),
            count(note.count, "device"),
            note.uuids.join(", ")
        ))),
    }
}

/// The worst result among a test's cases. Ends the check if the test is missing, or every case
/// skipped.
fn ran<'a>(suite: &'a Suite, name: &str) -> Result<&'a Test, CheckResult> {
    let is_named = |test: &&Test| test.id.split([':', '[']).any(|part| part == name);
    match suite
        .report
        .tests
        .iter()
        .filter(is_named)
        .max_by_key(|test| test.outcome)
    {
        None => Err(CheckResult::failed(format!(
            "the run has no result for {name}"
        ))),
        Some(test) if test.outcome == Outcome::Skipped => Err(CheckResult::not_run(reason(test))),
        Some(test) => Ok(test),
    }
}

fn passed<'a>(suite: &'a Suite, name: &str) -> Result<&'a Test, CheckResult> {
    let test = ran(suite, name)?;
    match test.outcome {
        Outcome::Passed => Ok(test),
        _ => Err(CheckResult::failed(format!("{name}: {}", reason(test)))),
    }
}

/// Requires that a test failed, as it is meant to. `otherwise` is the message if it passed.
fn failed<'a>(suite: &'a Suite, name: &str, otherwise: &str) -> Result<&'a Test, CheckResult> {
    let test = ran(suite, name)?;
    match test.outcome {
        Outcome::Failed => Ok(test),
        Outcome::Passed => Err(CheckResult::failed(otherwise)),
        _ => Err(CheckResult::failed(format!("{name}: {}", reason(test)))),
    }
}

fn reason(test: &Test) -> &str {
    test.reason
        .as_deref()
        .and_then(|it| it.lines().next())
        .unwrap_or_default()
}
