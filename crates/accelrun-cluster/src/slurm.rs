//! Slurm, through its own commands: sbatch, squeue, sacct and scancel.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_core::slurm::{Array, FORGOTTEN, JobStatus, Phase, statuses};
use accelrun_devices::{all_mask_variables, is_numbering_variable};
use accelrun_sys::Error;
use accelrun_sys::command::{self, Failure, OUTPUT_LIMIT_MIB, Output};

use crate::folder::Folder;
use crate::queue_system::{QueueSystem, Shards};
use crate::quote::quoted;

/// The timeout of a Slurm command. The commands themselves retry a silent controller for about a
/// minute.
const DEADLINE: Duration = Duration::from_secs(180);
/// The variables, apart from masks, that describe the submitter's own lease or job and must not
/// reach the jobs. `SBATCH_WAIT` would keep sbatch from printing the job's id.
const NOT_FOR_JOBS: [&str; 7] = [
    accelrun_lease::LEASE_VARIABLE,
    "ACCELRUN_DEVICES",
    "ACCELRUN_DEVICE_NUMBERS",
    "ACCELRUN_PORTS",
    "MASTER_PORT",
    "GITHUB_STEP_SUMMARY",
    "SBATCH_WAIT",
];

/// The default options for sbatch. Requeuing is off, since Slurm's own holds a job back for two
/// minutes, and has no limit.
const DEFAULTS: [&str; 4] = [
    "--job-name=accelrun",
    "--no-requeue",
    "--nodes=1",
    "--export=ALL",
];

pub struct Slurm<'a> {
    pub env: &'a Env,
    /// Options for sbatch, which override the defaults.
    pub options: Vec<String>,
}

impl QueueSystem for Slurm<'_> {
    fn submit(&self, folder: &Folder, shards: Shards, tries: usize) -> Result<Array, Error> {
        let mut sbatch = Command::new("sbatch");
        let mut masks = all_mask_variables();
        // Slurm's own device numbers may rely on the variables that set the numbering.
        masks.retain(|name| !is_numbering_variable(name));
        for name in masks.into_iter().chain(NOT_FOR_JOBS) {
            sbatch.env_remove(name);
        }
        sbatch.arg("--parsable").args(DEFAULTS).args(&self.options);
        sbatch.args([
            match shards {
                Shards::UpTo(last) => format!("--array=1-{last}"),
                Shards::One(shard) => format!("--array={shard}"),
            },
            format!("--output={}", folder.log_pattern(tries)),
            "--open-mode=append".into(),
            folder.script(),
            tries.to_string(),
        ]);
        let output = stdout_if_ok("sbatch", call(sbatch)?)?;
        Array::parse(&output)
            .ok_or_else(|| Error::failure(format!("sbatch gave no job id:\n{}", quoted(&output))))
    }

    fn poll(&self, array: &Array, live: &[usize]) -> Result<BTreeMap<usize, JobStatus>, Error> {
        let (mut known, mut accounts) = (self.queue(array)?, None);
        for &shard in live {
            known.entry(shard).or_insert_with(|| {
                let accounts = accounts.get_or_insert_with(|| self.accounts(array));
                let ended = accounts
                    .remove(&shard)
                    .filter(|status| Phase::of(&status.state).is_over());
                ended.unwrap_or(JobStatus {
                    state: FORGOTTEN.into(),
                    detail: String::new(),
                })
            });
        }
        Ok(known)
    }

    fn cancel(&self, array: &Array) -> Result<(), Error> {
        let (mut scancel, id) = (self.command_for("scancel", array), array.id);
        scancel.arg(id.to_string());
        let answer = call(scancel).and_then(|output| stdout_if_ok("scancel", output));
        answer.map(drop).map_err(|error| {
            Error::failure(format!(
                "{error}\njob {id} may still be running: try scancel {id}"
            ))
        })
    }
}

impl Slurm<'_> {
    /// The jobs that the queue still knows.
    fn queue(&self, array: &Array) -> Result<BTreeMap<usize, JobStatus>, Error> {
        let mut squeue = self.command_for("squeue", array);
        squeue.args([
            "--noheader",
            "--all",
            "--array",
            "--states=all",
            "--format=%F_%K|%T|%R",
        ]);
        squeue.arg(format!("--jobs={}", array.id));
        let output = call(squeue)?;
        // squeue's exit status for an unknown job is the same as for a controller that is down.
        if !output.succeeded() && output.words().contains("Invalid job id") {
            return Ok(BTreeMap::new());
        }
        Ok(statuses(array, &stdout_if_ok("squeue", output)?))
    }

    /// The jobs that sacct knows. Many clusters have no accounting, so a failure gives an empty
    /// map.
    fn accounts(&self, array: &Array) -> BTreeMap<usize, JobStatus> {
        let mut sacct = self.command_for("sacct", array);
        sacct.args([
            "--noheader",
            "--parsable2",
            "--allocations",
            "--format=JobID,State,NodeList",
        ]);
        sacct.arg(format!("--jobs={}", array.id));
        let answer = call(sacct).and_then(|output| stdout_if_ok("sacct", output));
        statuses(array, &answer.unwrap_or_default())
    }

    /// A command for `tool` about this array. The user's defaults for the tool, such as `SQUEUE_*`,
    /// are removed, since they could filter out the jobs.
    fn command_for(&self, tool: &str, array: &Array) -> Command {
        let mut command = Command::new(tool);
        let prefix = format!("{}_", tool.to_uppercase());
        for (name, _) in self
            .env
            .iter()
            .filter(|(name, _)| name.starts_with(&prefix))
        {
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
}

/// Runs a Slurm tool. It has its own process group, so Ctrl-C cannot end sbatch before it has
/// printed the id to cancel.
fn call(command: Command) -> Result<Output, Error> {
    let tool = command.get_program().to_string_lossy().into_owned();
    command::run(command, DEADLINE).map_err(|failure| {
        let cannot = |why: String| Error::failure(format!("cannot run {tool}: {why}"));
        match failure {
            Failure::Io(error) if error.kind() == ErrorKind::NotFound => {
                Error::failure(format!("{tool} is not on PATH"))
                    .with_inline_hint("run this on a host from which Slurm jobs are submitted")
            }
            Failure::Io(error) => cannot(error.to_string()),
            Failure::Deadline => cannot(format!("it gave no answer in {} s", DEADLINE.as_secs())),
            Failure::TooMuchOutput => {
                cannot(format!("it printed more than {OUTPUT_LIMIT_MIB} MiB"))
            }
        }
    })
}

/// The tool's stdout, unless it failed.
fn stdout_if_ok(tool: &str, output: Output) -> Result<String, Error> {
    if output.succeeded() {
        return Ok(output.stdout);
    }
    let words = quoted(&(output.stderr + &output.stdout));
    Err(Error::failure(format!("{tool} refused:\n{words}")))
}
