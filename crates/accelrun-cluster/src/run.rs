//! A run over a cluster: submits the shards as a job array, follows the jobs, and merges.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::model::env::Env;
use accelrun_core::report::merge::{Merger, Skips};
use accelrun_core::slurm::command::Command;
use accelrun_core::slurm::{Array, FORGOTTEN, Job, Phase, progress};
use accelrun_core::text::{count, printable};
use accelrun_report::merge::{self, Outputs, Verdict};
use accelrun_report::report_file;
use accelrun_sys::Error;
use accelrun_sys::signals::Signals;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;

use crate::folder::{Folder, as_text};
use crate::slurm;

/// The pause between two looks at the queue is a tenth of the time so far, within these bounds.
const PAUSE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));
/// How long the controller may be out of reach. The jobs do not need it meanwhile.
const OUTAGE: Duration = Duration::from_secs(600);
/// How long cancelled jobs get to end and leave their reports.
const AFTER_CANCEL: Duration = Duration::from_secs(60);
/// How long a job's files may take to be seen here.
const FILE_DELAY: Duration = Duration::from_secs(5);
/// The logs of this many jobs are quoted.
const QUOTED_LOGS: usize = 3;

pub struct Request {
    pub jobs: usize,
    /// For sbatch, after accelrun's own, over which they win.
    pub options: Vec<String>,
    pub folder: PathBuf,
    pub command: Vec<String>,
    pub outputs: Outputs,
}

struct Cluster<'a> {
    env: &'a Env,
    options: Vec<String>,
    folder: Folder,
    signals: Signals,
    jobs: Vec<Job>,
    say: &'a dyn Fn(&str),
}

pub fn run(env: &Env, request: Request, say: &dyn Fn(&str)) -> Result<Verdict, Error> {
    let (mut command, mut outputs) = (Command::new(request.command), request.outputs);
    adopt_files(&mut command, &mut outputs).map_err(Error::usage)?;
    let cwd = std::env::current_dir().map_err(Error::io("find the current folder"))?;
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let folder = Folder::new(&cwd.join(&request.folder))?;
    let mut cluster = Cluster {
        env,
        options: request.options,
        folder,
        signals,
        jobs: Vec::new(),
        say,
    };
    let mut start = || {
        let folder = &cluster.folder;
        let history = outputs
            .history
            .as_deref()
            .map(|path| folder.freeze_history(path))
            .transpose()?;
        let script = command.script(
            request.jobs,
            &as_text(&cwd)?,
            folder.path(),
            history.as_deref(),
        );
        std::fs::write(folder.script(), script).map_err(Error::io("write the job script"))?;
        let array = cluster.submit(&format!("1-{}", request.jobs), 1)?;
        say(&format!(
            "submitted {} as job {}; logs are in {:?}",
            count(request.jobs, "shard"),
            array.id,
            folder.path()
        ));
        cluster
            .jobs
            .extend((1..=request.jobs).map(|index| Job::new(index, array.clone(), 1)));
        Ok(())
    };
    start().inspect_err(|_: &Error| cluster.folder.remove())?;

    let mut problems = Vec::new();
    if let Err(error) = cluster.follow() {
        say(&format!("{error}\ncancelling the jobs"));
        problems.push(
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned(),
        );
        cluster.cancel();
    }
    let merger = cluster.gather(&mut problems);
    // This is one run on many hosts, so a skip means what it means on one.
    let Some(merged) = merger.finish(Skips::Any, problems.clone()) else {
        return Err(Error::failure(format!(
            "no shard left a report:\n{}",
            slurm::quoted(&problems.join("\n"))
        )));
    };
    let verdict = merge::publish(env, &merged, &outputs)?;
    if verdict.holds {
        cluster.folder.remove();
    } else {
        say(&format!(
            "the shards' logs and reports stay in {:?}",
            cluster.folder.path()
        ));
    }
    Ok(verdict)
}

/// The files that the pytest command names are written once, from the merge.
fn adopt_files(command: &mut Command, outputs: &mut Outputs) -> Result<(), String> {
    if command.take("--accel-shard")?.is_some() {
        return Err("leave out --accel-shard: --jobs gives the number of shards".into());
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

impl Cluster<'_> {
    fn submit(&self, indices: &str, tries: usize) -> Result<Array, Error> {
        // Slurm's own requeue holds a job back for two minutes, and has no limit.
        let defaults = [
            "--job-name=accelrun",
            "--no-requeue",
            "--nodes=1",
            "--export=ALL",
        ];
        let mut arguments = Vec::from(defaults.map(String::from));
        arguments.extend(self.options.iter().cloned());
        arguments.extend([
            format!("--array={indices}"),
            format!("--output={}", self.folder.log_pattern(tries)),
            "--open-mode=append".into(),
            self.folder.script(),
            tries.to_string(),
        ]);
        slurm::submit(&arguments)
    }

    fn live_arrays(&self) -> BTreeSet<Array> {
        let live = self.jobs.iter().filter(|job| !job.phase().is_over());
        live.map(|job| job.array.clone()).collect()
    }

    fn look(&mut self) -> Result<(), Error> {
        for array in self.live_arrays() {
            let (mut queue, mut accounts) = (slurm::queue(self.env, &array)?, None);
            for job in self.jobs.iter_mut().filter(|job| job.array == array) {
                if let Some(status) = queue.remove(&job.index) {
                    job.status = status;
                } else if !job.phase().is_over() {
                    let accounts =
                        accounts.get_or_insert_with(|| slurm::accounts(self.env, &array));
                    match accounts
                        .remove(&job.index)
                        .filter(|status| Phase::of(&status.state).is_over())
                    {
                        Some(status) => job.status = status,
                        None => job.status.state = FORGOTTEN.into(),
                    }
                }
            }
        }
        Ok(())
    }

    /// Waits, unless a signal comes.
    fn pause(&self, time: Duration) -> Result<(), Error> {
        accelrun_sys::poll(
            &mut [PollFd::new(self.signals.fd(), PollFlags::POLLIN)],
            Some(time),
        )?;
        match self.signals.pending().first() {
            Some(received) => Err(Error::failure(format!(
                "interrupted by {}",
                received.signal
            ))),
            None => Ok(()),
        }
    }

    fn follow(&mut self) -> Result<(), Error> {
        let (began, mut answered, mut said) = (Instant::now(), Instant::now(), String::new());
        while !self.live_arrays().is_empty() {
            self.pause((began.elapsed() / 10).clamp(PAUSE.0, PAUSE.1))?;
            let news = match self.look() {
                Ok(()) => {
                    answered = Instant::now();
                    self.check_shared()?;
                    self.submit_lost()?;
                    printable(&progress(&self.jobs))
                }
                Err(error) if answered.elapsed() > OUTAGE => return Err(error),
                Err(error) => format!("{error}\ntrying again"),
            };
            if news != said {
                (self.say)(&news);
                said = news;
            }
        }
        Ok(())
    }

    /// The first thing that Slurm does for a job is to make its log.
    fn check_shared(&self) -> Result<(), Error> {
        let ended = || self.jobs.iter().filter(|job| job.phase() == Phase::Ended);
        let since = Instant::now();
        while let Some(job) = ended().find(|job| !self.folder.log(job).exists()) {
            if since.elapsed() > FILE_DELAY {
                return Err(Error::failure(format!(
                    "shard {} ended as {} and left no log in {:?}: the nodes need a shared folder, and \
                     that seems to be none\nhint: run from a shared file system, or name a shared --folder",
                    job.index,
                    job.status.state,
                    self.folder.path()
                )));
            }
            self.pause(PAUSE.0)?;
            self.folder.list();
        }
        Ok(())
    }

    fn submit_lost(&mut self) -> Result<(), Error> {
        for place in 0..self.jobs.len() {
            let job = &self.jobs[place];
            if job.deserves_another_try() {
                let array = self.submit(&job.index.to_string(), job.tries + 1)?;
                (self.say)(&format!(
                    "shard {} was lost ({}); submitted again as job {}",
                    job.index, job.status.state, array.id
                ));
                self.jobs[place] = Job::new(job.index, array, job.tries + 1);
            }
        }
        Ok(())
    }

    /// A second signal ends the wait for the jobs to go.
    fn cancel(&mut self) {
        for array in self.live_arrays() {
            if let Err(error) = slurm::cancel(self.env, &array) {
                (self.say)(&format!(
                    "{error}\njob {0} may still be running: try scancel {0}",
                    array.id
                ));
            }
        }
        let since = Instant::now();
        while self.look().is_ok() && !self.live_arrays().is_empty() {
            if since.elapsed() > AFTER_CANCEL || self.pause(PAUSE.0).is_err() {
                return;
            }
        }
    }

    fn gather(&self, problems: &mut Vec<String>) -> Merger {
        let (mut merger, names, mut quoted) = (Merger::default(), self.folder.list(), 0);
        for job in &self.jobs {
            let path = self.folder.report(job, &names).filter(|path| path.exists());
            let read = path.map(|path| report_file::read(&path)).transpose();
            let report = read.unwrap_or_else(|error| {
                problems.push(error.to_string());
                None
            });
            let exit_code = report.as_ref().and_then(|report| report.runs[0].exit_code);
            let name = format!(
                "shard {}/{} (job {}_{})",
                job.index,
                self.jobs.len(),
                job.array.id,
                job.index
            );
            problems.extend(
                job.fault(report.is_some(), exit_code)
                    .map(|fault| format!("{name} {fault}")),
            );
            // Where no failed test explains a job's failure, its last words may.
            let explained = report
                .as_ref()
                .is_some_and(|report| report.tests.iter().any(|test| test.outcome.is_failure()));
            if job.status.state == "FAILED"
                && !explained
                && quoted < QUOTED_LOGS
                && let Ok(tail) = self.folder.log_tail(job)
            {
                quoted += 1;
                (self.say)(&format!(
                    "the log of {name} ends:\n{}",
                    slurm::quoted(&tail)
                ));
            }
            report.into_iter().for_each(|report| merger.add(report));
        }
        merger
    }
}
