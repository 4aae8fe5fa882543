//! A run over a cluster: submits the shards as a job array, follows the jobs, and merges.

use std::path::{Path, PathBuf};

use accelrun_core::model::env::Env;
use accelrun_core::pytest_command::PytestCommand;
use accelrun_core::report::merge::Skips;
use accelrun_report::merge::{self, Conclusion, Outputs};
use accelrun_sys::Error;
use accelrun_sys::signals::Signals;
use nix::sys::signal::Signal;

use crate::folder::{Folder, as_text};
use crate::gather::gather;
use crate::jobs::Jobs;
use crate::quote::quoted;
use crate::slurm::Slurm;

pub struct Request {
    pub jobs: usize,
    /// The number of nodes for each job.
    pub nodes: usize,
    /// How many accelerators each node has been asked for.
    pub devices: usize,
    /// Options for sbatch, which override accelrun's own.
    pub options: Vec<String>,
    pub folder: PathBuf,
    pub command: Vec<String>,
    pub outputs: Outputs,
}

pub fn run(env: &Env, request: Request, say: &dyn Fn(&str)) -> Result<Conclusion, Error> {
    let (mut command, mut outputs) = (PytestCommand::new(request.command), request.outputs);
    move_output_flags(&mut command, &mut outputs).map_err(Error::usage)?;
    let mut options = Vec::new();
    if request.nodes > 1 {
        if command
            .take("--accel-hosts")
            .map_err(Error::usage)?
            .is_some_and(|it| it != "slurm")
        {
            return Err(Error::usage(
                "leave out --accel-hosts: the hosts are each job's nodes",
            ));
        }
        command.add("--accel-hosts=slurm");
        options = vec![
            format!("--nodes={}", request.nodes),
            "--ntasks-per-node=1".into(),
        ];
    }
    let cwd = std::env::current_dir().map_err(Error::io("find the current folder"))?;
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let folder = Folder::new(&cwd.join(&request.folder))?;
    let slurm = Slurm {
        env,
        options: [options, request.options].concat(),
    };
    let mut jobs = write_script(&folder, &command, request.jobs, &cwd, &outputs)
        .and_then(|()| Jobs::submit(&slurm, &folder, request.jobs, &signals, say))
        .inspect_err(|_| folder.remove())?;

    let mut problems = Vec::new();
    if let Err(error) = jobs.follow() {
        say(&format!("{error}\ncancelling the jobs"));
        // The summary gets only the error's first line, since the rest has just been shown.
        problems.extend(error.to_string().lines().next().map(str::to_owned));
        jobs.cancel();
    }
    let merger = gather(jobs.latest(), request.devices, &folder, say, &mut problems);
    // The shards are one lane, so any skip is allowed, as in a run on one host.
    let Some(merged) = merger.finish(Skips::Any, problems.clone()) else {
        return Err(Error::failure(format!(
            "no shard left a report:\n{}",
            quoted(&problems.join("\n"))
        )));
    };
    let conclusion = merge::publish(env, &merged, &outputs)?;
    if conclusion.is_success {
        folder.remove();
    } else {
        say(&format!(
            "the shards' logs and reports stay in {:?}",
            folder.path()
        ));
    }
    Ok(conclusion)
}

fn write_script(
    folder: &Folder,
    command: &PytestCommand,
    shards: usize,
    cwd: &Path,
    outputs: &Outputs,
) -> Result<(), Error> {
    let history = outputs.history.as_deref();
    let history = history
        .map(|path| folder.freeze_history(path))
        .transpose()?;
    let script = command.script(shards, &as_text(cwd)?, folder.path(), history.as_deref());
    std::fs::write(folder.script(), script).map_err(Error::io("write the job script"))
}

/// Moves the output flags from the pytest command to `outputs`, so that each file is written once,
/// by the merge.
fn move_output_flags(command: &mut PytestCommand, outputs: &mut Outputs) -> Result<(), String> {
    if command.take("--accel-shard")?.is_some() {
        return Err("leave out --accel-shard: --jobs gives the number of shards".into());
    }
    if command.take("--accel-resume")?.is_some() {
        return Err("leave out --accel-resume: each shard gets a journal of its own".into());
    }
    let Outputs {
        report,
        html,
        junit,
        history,
    } = outputs;
    for (flags, output) in [
        (&["--accel-report"][..], report),
        (&["--accel-html"], html),
        (&["--junitxml", "--junit-xml"], junit),
        (&["--accel-history"], history),
    ] {
        for flag in flags {
            if let Some(path) = command.take(flag)?
                && let Some(other) = output.replace(path.into())
            {
                return Err(format!(
                    "{flag} names a file for which {other:?} was given already"
                ));
            }
        }
    }
    Ok(())
}
