//! Submits the jobs and polls them until all have ended. A lost job is submitted again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use accelrun_core::slurm::{Array, Phase, ShardJob, progress};
use accelrun_core::text::{count, printable};
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, poll, readable};

use crate::folder::Folder;
use crate::queue_system::{QueueSystem, Shards};

/// The bounds of the polling interval, which is a tenth of the time so far.
const PAUSE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));
/// How long Slurm's controller may be unreachable. The jobs do not need it meanwhile.
const MAX_OUTAGE: Duration = Duration::from_secs(600);
/// How long cancelled jobs get to end and leave their reports.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a job's files may take to appear on this host.
const FILE_DELAY: Duration = Duration::from_secs(5);

pub struct Jobs<'a> {
    system: &'a dyn QueueSystem,
    folder: &'a Folder,
    signals: &'a Signals,
    say: &'a dyn Fn(&str),
    jobs: Vec<ShardJob>,
}

impl<'a> Jobs<'a> {
    /// Submits the shards as one job array. Any of `signals` interrupts later waits for the jobs.
    pub fn submit(
        system: &'a dyn QueueSystem,
        folder: &'a Folder,
        shards: usize,
        signals: &'a Signals,
        say: &'a dyn Fn(&str),
    ) -> Result<Self, Error> {
        let array = system.submit(folder, Shards::UpTo(shards), 1)?;
        say(&format!(
            "submitted {} as job {}; logs are in {:?}",
            count(shards, "shard"),
            array.id,
            folder.path()
        ));
        let jobs = (1..=shards).map(|shard| ShardJob::new(shard, array.clone(), 1));
        Ok(Self {
            system,
            folder,
            signals,
            say,
            jobs: jobs.collect(),
        })
    }

    /// The latest submission of each shard.
    pub fn latest(&self) -> &[ShardJob] {
        &self.jobs
    }

    fn live(&self) -> impl Iterator<Item = &ShardJob> {
        self.jobs.iter().filter(|job| !job.phase().is_over())
    }

    fn live_arrays(&self) -> BTreeSet<Array> {
        self.live().map(|job| job.array.clone()).collect()
    }

    fn refresh(&mut self) -> Result<(), Error> {
        for array in self.live_arrays() {
            let live = self.live().filter(|job| job.array == array);
            let live: Vec<usize> = live.map(|job| job.index).collect();
            let mut statuses = self.system.poll(&array, &live)?;
            for job in self.jobs.iter_mut().filter(|job| job.array == array) {
                if let Some(status) = statuses.remove(&job.index) {
                    job.status = status;
                }
            }
        }
        Ok(())
    }

    /// Sleeps for `time`, and fails if a signal arrives.
    fn pause(&self, time: Duration) -> Result<(), Error> {
        poll(&mut [readable(self.signals.fd())], Some(time))?;
        match self.signals.pending().first() {
            Some(received) => Err(Error::failure(format!(
                "interrupted by {}",
                received.signal
            ))),
            None => Ok(()),
        }
    }

    pub fn follow(&mut self) -> Result<(), Error> {
        let (began, mut answered, mut last_message) =
            (Instant::now(), Instant::now(), String::new());
        while !self.live_arrays().is_empty() {
            self.pause((began.elapsed() / 10).clamp(PAUSE.0, PAUSE.1))?;
            let message = match self.refresh() {
                Ok(()) => {
                    answered = Instant::now();
                    self.check_shared()?;
                    self.submit_lost()?;
                    printable(&progress(&self.jobs))
                }
                Err(error) if answered.elapsed() > MAX_OUTAGE => return Err(error),
                Err(error) => format!("{error}\ntrying again"),
            };
            if message != last_message {
                (self.say)(&message);
                last_message = message;
            }
        }
        Ok(())
    }

    /// Fails if an ended job has no log here, which means that the folder is not shared: creating
    /// the log is the first thing that Slurm does for a job.
    fn check_shared(&self) -> Result<(), Error> {
        let ended = || self.jobs.iter().filter(|job| job.phase() == Phase::Ended);
        let since = Instant::now();
        while let Some(job) = ended().find(|job| !self.folder.log(job).exists()) {
            if since.elapsed() > FILE_DELAY {
                return Err(Error::failure(format!(
                    "shard {} ended as {} and left no log in {:?}: the nodes need a shared folder, and \
                     that seems to be none",
                    job.index,
                    job.status.state,
                    self.folder.path()
                )).with_hint("run from a shared file system, or name a shared --folder"));
            }
            self.pause(PAUSE.0)?;
            self.folder.list();
        }
        Ok(())
    }

    fn submit_lost(&mut self) -> Result<(), Error> {
        for position in 0..self.jobs.len() {
            let job = &self.jobs[position];
            if job.should_resubmit() {
                let array =
                    self.system
                        .submit(self.folder, Shards::One(job.index), job.tries + 1)?;
                (self.say)(&format!(
                    "shard {} was lost ({}); submitted again as job {}",
                    job.index, job.status.state, array.id
                ));
                self.jobs[position] = ShardJob::new(job.index, array, job.tries + 1);
            }
        }
        Ok(())
    }

    /// Cancels the jobs and waits for them to end. A second signal ends that wait.
    pub fn cancel(&mut self) {
        for array in self.live_arrays() {
            if let Err(error) = self.system.cancel(&array) {
                (self.say)(&error.to_string());
            }
        }
        let since = Instant::now();
        while self.refresh().is_ok() && !self.live_arrays().is_empty() {
            if since.elapsed() > CANCEL_TIMEOUT || self.pause(PAUSE.0).is_err() {
                return;
            }
        }
    }
}
