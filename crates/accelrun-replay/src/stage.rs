//! Makes trials of a recording on this host, each under a lease of its own.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::replay::{Recording, Trial, TrialOutcome};
use accelrun_hosts::{Hosts, Part, Wait};
use accelrun_lease::keeper::{CommandExit, Keeper, Launch, PASSED_ON, lacks_terminal};
use accelrun_lease::wait::WaitLimit;
use accelrun_lease::{Client, Ticket, request};
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, poll, readable, tree};

use crate::job;
use crate::other_hosts::OtherHosts;
use crate::processes::{Processes, progress_file};
use crate::suite::Suite;

const JOB_NAME: &str = "replay";
/// A trial counts as hung after this many seconds, plus three times what the recorded worker took.
const MIN_TRIAL_SECONDS: f64 = 60.0;

pub struct Stage<'a> {
    pub recording: &'a Recording,
    pub suite: Suite,
    pub client: Client,
    pub hosts: Hosts,
    /// PyTorch, if there is one, is new enough to take a cap.
    pub torch_cap: bool,
    /// Tells the user of a wait for devices.
    pub say: &'a dyn Fn(&str),
    /// The signals that are passed on to trials. They are caught from the first trial on.
    pub signals: Option<Signals>,
}

/// How a trial's processes are to run.
struct TrialSetup {
    shape: Shape,
    /// Without a deadline the processes have the terminal. With one their output goes to a file.
    deadline: Option<Instant>,
}

enum TrialExit {
    Exit(CommandExit),
    /// A signal to this process ended the trial.
    Interrupted(CommandExit),
    Overdue,
}

impl Stage<'_> {
    /// Runs a trial in the foreground, with the user's terminal.
    pub fn replay(&mut self, trial: &Trial) -> Result<CommandExit, Error> {
        let (pool, folder) = (&self.client.pool, scratch()?);
        let pinned = self
            .recording
            .own_devices(pool)
            .and_then(|_| trial.shape(pool));
        let setup = TrialSetup {
            shape: pinned.unwrap_or_else(|| trial.shape_anywhere(pool)),
            deadline: None,
        };
        match self.run(trial, &setup, folder.path())? {
            TrialExit::Exit(status) | TrialExit::Interrupted(status) => Ok(status),
            TrialExit::Overdue => Err(Error::failure("the wait for devices ran out")),
        }
    }

    /// Runs a trial with its output hidden. Returns `None` if the `deadline` came first.
    pub fn try_until(
        &mut self,
        trial: &Trial,
        deadline: Instant,
    ) -> Result<Option<TrialOutcome>, Error> {
        let (pool, folder) = (&self.client.pool, scratch()?);
        let setup = TrialSetup {
            shape: trial
                .shape(pool)
                .unwrap_or_else(|| trial.shape_anywhere(pool)),
            deadline: Some(deadline),
        };
        let ending = match self.run(trial, &setup, folder.path())? {
            TrialExit::Overdue if Instant::now() >= deadline => return Ok(None),
            TrialExit::Overdue => "it hung, and was ended".to_owned(),
            TrialExit::Interrupted(_) => return Err(Error::failure("interrupted")),
            TrialExit::Exit(status) => {
                let output = fs::read(folder.path().join("output")).unwrap_or_default();
                let output = String::from_utf8_lossy(&output);
                let error = output
                    .lines()
                    .rfind(|it| it.starts_with("ERROR") || it.starts_with("E  "));
                let last = error
                    .or(output.trim_end().lines().last())
                    .unwrap_or_default();
                format!("pytest {status}, after the words {last:?}")
            }
        };
        Ok(Some(job::outcome(
            &progress_file(folder.path()),
            trial.conditions.ranks(),
            ending,
        )))
    }

    fn run(
        &mut self,
        trial: &Trial,
        setup: &TrialSetup,
        folder: &Path,
    ) -> Result<TrialExit, Error> {
        let Some((ticket, parts)) = self.lease(setup)? else {
            return Ok(TrialExit::Overdue);
        };
        let hosts = &mut self.hosts;
        let mut others = OtherHosts { hosts, parts };
        let routes = others.serve(folder)?;
        let ports = (trial
            .neighbour
            .map(|_| request::ports_only(&self.client, JOB_NAME)))
        .transpose()?;
        let processes = Processes {
            recording: self.recording,
            suite: &self.suite,
            client: &self.client,
            shape: &setup.shape,
            routes: &routes,
            torch_cap: self.torch_cap,
            folder,
        };
        let (command, placement) = processes.command(trial, &ticket, ports.as_ref())?;
        let to_file = |_| {
            let file = File::options()
                .append(true)
                .create(true)
                .open(folder.join("output"))?;
            std::io::Result::Ok([Stdio::null(), file.try_clone()?.into(), file.into()])
        };
        let launch = Launch {
            command: &command,
            placement: &placement,
            own_group: setup.deadline.is_some() || lacks_terminal(),
            stdio: setup
                .deadline
                .map(to_file)
                .transpose()
                .map_err(Error::io("keep pytest's output"))?,
        };
        let own_group = launch.own_group;
        tree::adopt_orphans()?;
        let signals = self
            .signals
            .take()
            .map_or_else(|| Signals::catch(&PASSED_ON), Ok)?;
        let keeper = Keeper::start(ticket, launch)?;
        let limit =
            Duration::try_from_secs_f64(MIN_TRIAL_SECONDS + 3.0 * self.recording.seconds.max(0.0));
        let limit = limit.ok().and_then(|it| Instant::now().checked_add(it));
        let ending = wait_for(
            (keeper, &mut others),
            &signals,
            own_group,
            setup.deadline.map(|it| limit.unwrap_or(it).min(it)),
        );
        self.signals = Some(signals);
        others.end()?;
        ending
    }

    /// Waits for the trial's leases. Returns `None` if the deadline came first.
    fn lease(&mut self, setup: &TrialSetup) -> Result<Option<(Ticket, Vec<Part>)>, Error> {
        let (client, shape) = (&self.client, &setup.shape);
        let left = (setup.deadline).map(|it| it.saturating_duration_since(Instant::now()));
        let wait = Wait {
            limit: WaitLimit::new(left, client.host.env())?,
            cancel: self.signals.as_ref().map(Signals::fd),
            on_wait: &|why| (self.say)(&format!("waiting for {shape}: {why}")),
        };
        match accelrun_hosts::acquire(&mut self.hosts, (client, JOB_NAME), shape, &wait) {
            Err(_) if setup.deadline.is_some_and(|it| it <= Instant::now()) => Ok(None),
            acquired => acquired?
                .map(Some)
                .ok_or_else(|| Error::failure("interrupted")),
        }
    }
}

fn scratch() -> Result<tempfile::TempDir, Error> {
    tempfile::tempdir().map_err(Error::io("make a temporary folder"))
}

fn wait_for(
    (keeper, others): (Keeper, &mut OtherHosts),
    signals: &Signals,
    own_group: bool,
    deadline: Option<Instant>,
) -> Result<TrialExit, Error> {
    let mut is_interrupted = false;
    let is_overdue = loop {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let own = [readable(keeper.fd()), readable(signals.fd())];
        let ready = poll(
            &mut Vec::from_iter(own.into_iter().chain(others.poll_fds())),
            left,
        )?;
        if let Some(loss) = others.update().pop() {
            keeper.end();
            keeper.wait(|| tree::try_end_descendants(tree::GRACE));
            return Err(Error::failure(loss));
        }
        is_interrupted |= keeper.pass_on(signals, own_group);
        if ready[0] || left == Some(Duration::ZERO) {
            break !ready[0];
        }
    };
    if is_overdue {
        keeper.end();
    }
    let report = keeper
        .wait(|| tree::try_end_descendants(tree::GRACE))
        .report;
    let report = report.ok_or_else(|| Error::failure("the lease's keeper was killed or failed"))?;
    Ok(match (is_interrupted, is_overdue) {
        (true, _) => TrialExit::Interrupted(report.status),
        (false, true) => TrialExit::Overdue,
        (false, false) => TrialExit::Exit(report.status),
    })
}
