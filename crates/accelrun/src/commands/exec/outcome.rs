//! Tells the user how a command ended, and chooses the exit code of `exec`.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::time::Duration;

use accelrun_core::variant::{Evidence, Variant};
use accelrun_lease::keeper::{CommandExit, KeeperExit};
use accelrun_sys::Error;

use crate::{exit, output};

/// Reports a timeout, and any processes that outlived the command. Returns the command's status, or
/// `None` after a timeout.
pub fn report_ending(
    ended: KeeperExit,
    name: &str,
    timeout: Option<Duration>,
) -> Result<Option<CommandExit>, Error> {
    let timeout = timeout.filter(|_| !ended.stacks.is_empty());
    if let Some(timeout) = timeout {
        output::note(format!(
            "{name} timed out after {}. Its processes at that moment:\n{}",
            humantime::format_duration(timeout),
            ended.stacks.trim_end()
        ));
    }

    let leaks = ended.report.iter().flat_map(|report| &report.leaks);
    for leak in leaks.filter(|_| timeout.is_none()) {
        if ended.survivors.iter().all(|it| it.pid != leak.process.pid) {
            let process = leak.process.describe();
            output::note(format!(
                "{name} leaked a process, {process}, which was ended with its lease"
            ));
        }
    }
    for survivor in &ended.survivors {
        output::note(format!(
            "SIGKILL did not end {}; the lease stays taken until it is gone",
            survivor.describe()
        ));
    }
    let report = ended.report.ok_or_else(|| {
        Error::failure("the lease's keeper was killed or failed, so the command was ended")
    })?;
    Ok(timeout.is_none().then_some(report.status))
}

/// Reports that `program` could not be started, and returns the exit code that a shell would.
pub fn report_not_started(program: &OsStr, errno: i32) -> u8 {
    let error = std::io::Error::from_raw_os_error(errno);
    output::note(format!("cannot run {program:?}: {error}"));
    match error.kind() {
        ErrorKind::NotFound => exit::NOT_FOUND,
        _ => exit::CANNOT_RUN,
    }
}

/// Reports whether the output proves the variant, and returns whether the command may succeed.
pub fn report_proof(name: &str, variant: &Variant, evidence: Evidence) -> bool {
    let (holds, finding) = evidence.finding(variant);
    let probe = if variant.is_probe() { " (probe)" } else { "" };
    output::note(format!("variant {name}{probe} is {finding}"));
    holds || variant.is_probe()
}
