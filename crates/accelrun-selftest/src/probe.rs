//! Runs the probes in the user's Python, in a folder of their own, and reads back what they saw.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::process::Command;
use std::time::Duration;

use accelrun_core::allocation::shape::usable_mib;
use accelrun_core::model::device::Pool;
use accelrun_core::report::Report;
use accelrun_devices::{Host, draws_on_host_memory, used_memory};
use accelrun_report::report_file;
use accelrun_sys::command::{self, Failure, Output};
use accelrun_sys::{Error, tree};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

/// The files of the probes' folder. Its own settings and `pytest.ini` isolate it from any project
/// around it.
const FILES: [(&str, &str); 5] = [
    ("frameworks.py", include_str!("probes/frameworks.py")),
    ("test_promises.py", include_str!("probes/promises.py")),
    ("holder.py", include_str!("probes/holder.py")),
    ("accelrun.toml", ""),
    ("pytest.ini", "[pytest]\n"),
];
const PYTEST_FLAGS: [&str; 10] = [
    "-q",
    "--tb=short",
    "--basetemp=tmp",
    "-paccelrun.plugin",
    "--accel",
    "--accel-report=report.json",
    "--accel-timeout=90",
    // The suite's deliberate faults must happen once each.
    "--accel-recheck=none",
    "--accel-cache=off",
    "--dist=loadgroup",
];
/// The most concurrent holders. More would show nothing new, and each costs a worker.
const MAX_HOLDERS: usize = 16;
/// The size of the share that tests the cap, and of the memory that the killed holder takes.
pub const SHARE_MIB: u64 = 2048;
const MAX_QUOTED_CHARS: usize = 600;

pub struct Python {
    pub program: OsString,
    /// The timeout of each Python process.
    pub timeout: Duration,
}

impl Python {
    pub(crate) fn find_modules(&self, names: &[&str]) -> Result<Vec<String>, Error> {
        // Drop the current folder from `sys.path`: the probes would not import a checkout there.
        let script = "import sys; sys.path[:] = filter(None, sys.path); \
                      from importlib.util import find_spec; print(*filter(find_spec, sys.argv[1:]))";
        let mut command = Command::new(&self.program);
        command.args(["-c", script]).args(names);
        let found = self
            .run(command)
            .and_then(|output| match output.succeeded() {
                true => Ok(output.stdout.split_whitespace().map(String::from).collect()),
                false => Err(describe_failure(&output)),
            });
        let refuse = |why| Error::usage(format!("{:?} {why}", self.program));
        found.map_err(|why| refuse(why).with_hint("--python names the Python that runs your tests"))
    }

    /// The error continues a sentence that starts with the program's name.
    fn run(&self, command: Command) -> Result<Output, String> {
        command::run(command, self.timeout).map_err(|failure| match failure {
            Failure::Io(error) => format!("could not be run: {error}"),
            Failure::TooMuchOutput => "printed too much".into(),
            Failure::Deadline => format!(
                "did not end within {}; `accelrun status` shows whether other jobs hold the devices, and --timeout gives it longer",
                humantime::format_duration(self.timeout)
            ),
        })
    }
}

/// What one test saw of its devices.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Note {
    pub test: String,
    /// The framework's version.
    pub version: String,
    /// The ids of the devices that the test had leased.
    pub leased: Vec<String>,
    pub count: usize,
    /// The UUIDs of the visible devices, if the framework or its driver reports them.
    pub uuids: Vec<String>,
    /// Whether the test's process was forked after the framework had been imported.
    pub is_fork: bool,
    /// When the test began to use its devices, by the host's monotonic clock.
    pub since: f64,
    pub until: f64,
}

pub struct Suite {
    pub report: Report,
    pub notes: Vec<Note>,
}

/// The MiB in use on a device before a holder took [`SHARE_MIB`] of it, and after the holder was
/// killed.
pub struct Killed {
    pub device: String,
    pub used: Option<(u64, u64)>,
}

pub struct Probe<'a> {
    folder: TempDir,
    pool: &'a Pool,
    python: &'a Python,
}

impl<'a> Probe<'a> {
    pub fn new(framework: &str, pool: &'a Pool, python: &'a Python) -> Result<Self, Error> {
        let plan = json!({
            "framework": framework,
            "vendor": pool.vendor,
            "holders": pool.devices.len().min(MAX_HOLDERS),
            "share_mib": SHARE_MIB,
            "largest_mib": pool.devices.iter().filter_map(usable_mib).max(),
            "draws_on_host": pool.devices.iter().any(draws_on_host_memory),
        });
        let write = || {
            let (folder, plan) = (
                TempDir::with_prefix("accelrun-selftest-")?,
                plan.to_string(),
            );
            let mut files = FILES.into_iter().chain([("plan.json", &*plan)]);
            files.try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
            Ok::<_, std::io::Error>(folder)
        };
        let folder = write().map_err(Error::io("write the probes"))?;
        Ok(Self {
            folder,
            pool,
            python,
        })
    }

    pub fn run_suite(&self) -> Result<Suite, String> {
        let workers = self.pool.devices.len().clamp(2, MAX_HOLDERS).to_string();
        let mut pytest = self.command(&self.python.program);
        pytest.args([
            "-m",
            "pytest",
            "--accel-vendor",
            self.pool.vendor.name(),
            "-n",
            &workers,
        ]);
        pytest
            .args(PYTEST_FLAGS)
            .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
        for name in ["PYTEST_ADDOPTS", "PYTEST_PLUGINS", "GITHUB_STEP_SUMMARY"] {
            pytest.env_remove(name);
        }
        let output = self
            .python
            .run(pytest)
            .map_err(|why| format!("pytest {why}"))?;
        let report = report_file::read(&self.folder.path().join("report.json")).ok();
        let broken = report
            .iter()
            .flat_map(|it| &it.tests)
            .find(|it| it.collector);
        if let Some(reason) = broken.and_then(|it| it.reason.clone()) {
            return Err(format!("the framework could not be imported: {reason}"));
        }
        let report = report.filter(|it| !it.tests.is_empty());
        let notes = fs::read_to_string(self.folder.path().join("notes.jsonl")).unwrap_or_default();
        Ok(Suite {
            report: report.ok_or_else(|| format!("pytest {}", describe_failure(&output)))?,
            notes: notes
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect(),
        })
    }

    pub fn kill_holder(&self, host: &Host) -> Result<Killed, String> {
        let mut exec = self.command(&tree::own_binary().into());
        exec.args([
            "exec",
            "--vendor",
            self.pool.vendor.name(),
            "--no-torch-cap",
        ]);
        // Ask for a share, since an outer lease may be one too. Twice the size leaves room for the
        // runtime's own memory.
        exec.arg(format!("--memory={}M", 2 * SHARE_MIB)).arg("--");
        exec.arg(&self.python.program).arg("holder.py");
        let before: BTreeMap<String, u64> = used_memory(host, self.pool);
        let output = self
            .python
            .run(exec)
            .map_err(|why| format!("the holder {why}"))?;
        let after = used_memory(host, self.pool);
        let device = output
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("holding "));
        let device = device.ok_or_else(|| format!("the holder {}", describe_failure(&output)))?;
        Ok(Killed {
            used: before.get(device).copied().zip(after.get(device).copied()),
            device: device.to_owned(),
        })
    }

    fn command(&self, program: &OsString) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        command
    }
}

/// How a program exited, with the end of its output, where the reason usually is.
fn describe_failure(output: &Output) -> String {
    let words: Vec<char> = output.words().chars().collect();
    let last = String::from_iter(&words[words.len().saturating_sub(MAX_QUOTED_CHARS)..]);
    format!("{}: {last}", output.describe_exit())
}
