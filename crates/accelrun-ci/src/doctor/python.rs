//! The checks that need the lane's Python. Each runs in a child, which may hang or crash.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::EnvChange;
use serde::Deserialize;

use super::Finding;
use crate::child;

const PROBE: &str = include_str!("probe.py");
const MARK: &str = "accelrun-doctor:";
/// The memory that the probe leases. It needs almost none, and a share leaves room for other jobs.
const SHARE_MIB: u64 = 1024;

pub struct Python {
    pub program: OsString,
    pub timeout: Duration,
}

#[derive(Deserialize)]
struct Answer {
    text: String,
    hint: Option<String>,
}

impl Python {
    /// Checks that a framework computes on a device. `mask` narrows the devices that the probe may
    /// lease.
    pub(super) fn framework(&self, mask: &EnvChange, name: &str, pool: &Pool) -> Finding {
        let vendor = pool.vendor.name();
        if pool.is_fallback() || pool.devices.is_empty() {
            let text = format!("{name} has no accelerator to compute on");
            let hint = "see `accelrun devices`; for a lane without one, pass --require cpu";
            return Finding::failure("framework", text, hint);
        }
        let mut command = Command::new(&self.program);
        if pool.vendor != Vendor::Cpu {
            // Like any other user of a device, the probe holds a lease.
            command = Command::new(std::env::current_exe().unwrap_or("accelrun".into()));
            command.envs(&mask.set);
            for name in &mask.unset {
                command.env_remove(name);
            }
            let rooms = pool.devices.iter().filter_map(|it| pool.room_mib(it));
            let share = format!("--memory={}M", rooms.fold(SHARE_MIB, u64::min));
            let wait = format!("--wait={}ms", self.timeout.as_millis() / 2);
            command.args([
                "exec",
                "--vendor",
                vendor,
                &share,
                "--no-torch-cap",
                &wait,
                "--",
            ]);
            command.arg(&self.program);
        }
        command.args(["-c", PROBE, "framework", name, vendor]);
        let mut finding = self.ask("framework", name, command);
        if pool.simulated {
            finding.text += " (the pool is simulated)";
        }
        finding
    }

    pub fn checkout(&self, package: &str, root: &Path, in_settings: bool) -> Finding {
        let mut command = Command::new(&self.program);
        command.args(["-c", PROBE, "checkout", package]).arg(root);
        command.arg(if in_settings { "settings" } else { "flag" });
        self.ask("checkout", package, command)
    }

    fn ask(&self, check: &'static str, subject: &str, command: Command) -> Finding {
        let program = &self.program;
        let failed = |why: String| {
            let text = format!("the check of {subject} with {program:?} {why}");
            let hint = format!(
                "import {subject} by hand, and see `accelrun status`; --python names another Python, and --timeout gives it longer"
            );
            Finding::failure(check, text, hint)
        };
        let output = match child::run(command, self.timeout) {
            Ok(output) => output,
            Err(why) => return failed(why),
        };
        let line = output
            .stdout
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix(MARK));
        match line.and_then(|line| serde_json::from_str(line).ok()) {
            Some(Answer {
                text,
                hint: Some(hint),
            }) => Finding::failure(check, text, hint),
            Some(Answer { text, .. }) if output.succeeded() => Finding::ok(check, text),
            _ => failed(format!(
                "{}: {}",
                output.describe_exit(),
                child::tail(&output.stderr)
            )),
        }
    }
}
