//! Slurm's own commands: submit, ask and cancel.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::Env;
use accelrun_core::slurm::{Array, Status, statuses};
use accelrun_core::text::printable;
use accelrun_sys::Error;

/// Slurm's commands retry a silent controller for about a minute themselves.
const DEADLINE: Duration = Duration::from_secs(180);
/// What else describes the submitter's own lease or job. `SBATCH_WAIT` would hold back the id.
const NOT_FOR_JOBS: [&str; 6] = [
    accelrun_lease::LEASE_VARIABLE,
    "ACCELRUN_DEVICES",
    "ACCELRUN_PORTS",
    "MASTER_PORT",
    "GITHUB_STEP_SUMMARY",
    "SBATCH_WAIT",
];
/// These say how devices are numbered, not which are seen, and Slurm's numbers may rely on them.
const NUMBERING: [&str; 4] = [
    "CUDA_DEVICE_ORDER",
    "NEURON_LOGICAL_NC_CONFIG",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    "ZE_FLAT_DEVICE_HIERARCHY",
];

pub fn submit(arguments: &[String]) -> Result<Array, Error> {
    let mut sbatch = Command::new("sbatch");
    let masks = Vendor::ALL
        .into_iter()
        .flat_map(accelrun_devices::mask_variables);
    for name in masks
        .filter(|name| !NUMBERING.contains(name))
        .chain(&NOT_FOR_JOBS)
    {
        sbatch.env_remove(name);
    }
    let output = call(sbatch.arg("--parsable").args(arguments))?;
    Array::parse(&output)
        .ok_or_else(|| Error::failure(format!("sbatch gave no job id:\n{}", quoted(&output))))
}

/// The tasks that the queue still knows.
pub fn queue(env: &Env, array: &Array) -> Result<BTreeMap<usize, Status>, Error> {
    let mut squeue = about("squeue", env, array);
    squeue.args([
        "--noheader",
        "--all",
        "--array",
        "--states=all",
        "--format=%F_%K|%T|%R",
    ]);
    match call(squeue.arg(format!("--jobs={}", array.id))) {
        Err(error) if error.to_string().contains("Invalid job id") => Ok(BTreeMap::new()),
        output => Ok(statuses(array, &output?)),
    }
}

/// Many clusters keep no accounts, so a refusal is an empty answer.
pub fn accounts(env: &Env, array: &Array) -> BTreeMap<usize, Status> {
    let mut sacct = about("sacct", env, array);
    sacct.args([
        "--noheader",
        "--parsable2",
        "--allocations",
        "--format=JobID,State,NodeList",
    ]);
    statuses(
        array,
        &call(sacct.arg(format!("--jobs={}", array.id))).unwrap_or_default(),
    )
}

pub fn cancel(env: &Env, array: &Array) -> Result<(), Error> {
    call(about("scancel", env, array).arg(array.id.to_string())).map(drop)
}

/// Without the user's defaults for that tool, which could filter the jobs away.
fn about(tool: &str, env: &Env, array: &Array) -> Command {
    let mut command = Command::new(tool);
    let prefix = format!("{}_", tool.to_uppercase());
    for (name, _) in env.iter().filter(|(name, _)| name.starts_with(&prefix)) {
        command.env_remove(name);
    }
    command.args(
        array
            .cluster
            .iter()
            .map(|name| format!("--clusters={name}")),
    );
    command
}

pub fn quoted(text: &str) -> String {
    let lines = text
        .trim()
        .lines()
        .map(|line| format!("  | {}", printable(line)));
    lines.collect::<Vec<_>>().join("\n")
}

fn call(command: &mut Command) -> Result<String, Error> {
    let tool = command.get_program().to_string_lossy().into_owned();
    match output(command) {
        Ok((true, out, _)) => Ok(out),
        Ok((false, out, err)) => Err(Error::failure(format!(
            "{tool} refused:\n{}",
            quoted(&(err + &out))
        ))),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::failure(format!(
            "{tool} is not on PATH; run this on a host from which Slurm jobs are submitted"
        ))),
        Err(error) => Err(Error::failure(format!("cannot run {tool}: {error}"))),
    }
}

fn output(command: &mut Command) -> io::Result<(bool, String, String)> {
    let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
    // In a group of its own, so that Ctrl-C cannot end an sbatch before it has told the id to cancel.
    command.process_group(0).stdin(Stdio::null());
    let mut child = command
        .stdout(out.try_clone()?)
        .stderr(err.try_clone()?)
        .spawn()?;
    let began = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > DEADLINE {
            child.kill()?;
            child.wait()?;
            return Err(io::Error::other(format!(
                "it gave no answer in {} s",
                DEADLINE.as_secs()
            )));
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok((status.success(), text(out)?, text(err)?))
}
