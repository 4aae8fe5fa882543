//! A test run. One loop owns all of its state; messages, signals and exits are its events.

mod cache;
mod hear;
mod obey;
mod output;
mod record;
mod results;
mod suite;
mod summary;
mod variants;
mod worker;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use accelrun_core::allocation::frameworks;
use accelrun_core::faults::Faults;
use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduler::{COLLECTOR, Event, LaneId, Limits, Scheduler, WorkerId};
use accelrun_core::scheduling::history::{Entries, pool_kind};
use accelrun_core::scheduling::plan::Shapes;
use accelrun_lease::Ticket;
use accelrun_lease::environment::FrameworkOptions;
use accelrun_lease::wait::{Requests, WaitLimit};
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;
use accelrun_sys::clock::ProcessClock;
use accelrun_sys::signals::Signals;
use accelrun_sys::{poll, tree};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::Signal;

use self::cache::Cache;
use self::record::Record;
pub(crate) use self::record::Wanted;
use self::results::Results;
use self::worker::Worker;
use crate::channel::Channel;
use crate::protocol::{Abort, AbortKind, Collected, FromPlugin, Start, ToPlugin, ToWorker};
use crate::serve::{Context, refusal};

/// The name under which other jobs see a run's leases.
const COMMAND: &str = "pytest";

struct Run<'a> {
    context: Context,
    start: Start,
    controller: &'a mut Channel,
    scheduler: Scheduler,
    leases: Requests<LaneId>,
    /// The lease that was just granted, until the scheduler starts its worker.
    granted: Option<Ticket>,
    workers: BTreeMap<WorkerId, Worker>,
    workers_started: usize,
    terms: FrameworkOptions,
    /// What every worker gets, whatever its lease.
    common_env: EnvChange,
    remembered: Entries,
    collected: Option<Collected>,
    /// When to start workers beside the collector, should it still be at work, and how many.
    start_early: Option<(Instant, usize)>,
    inert: Vec<(usize, String)>,
    results: Results,
    /// Compiled at the first error.
    faults: Option<Faults>,
    /// How the last worker ended, should that turn out to be a failed start.
    last_words: String,
    began: Instant,
    moments: ProcessClock,
    queue_seen: f64,
    record: Record,
}

#[derive(Clone, Copy)]
enum Source {
    Controller,
    Signals,
    Ledger,
    Output(WorkerId),
    Messages(WorkerId),
    Keeper(WorkerId),
}

pub(crate) fn run(context: Context, start: Start, controller: &mut Channel) -> Result<(), Error> {
    tree::adopt_orphans()?;
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let mut history = start
        .history
        .as_ref()
        .map(|path| HistoryFile::new(path, pool_kind(&context.site.pool)));
    let cache = Cache::new(start.cache.as_deref(), context.site.host.env())?;
    let limit = WaitLimit::new(None, context.site.host.env())?;
    let mut run = Run::new(context, start, limit, controller);
    if let Some(cache) = &cache {
        run.common_env
            .extend(cache.variables(run.context.site.host.env()));
    }
    run.begin_record()?;
    if let Some(history) = &mut history {
        history.read_only = run.start.wanted.splits_by_history();
    }
    // The user has asked for these workers, and on one device there is little else to start.
    if run.start.workers.is_some()
        && run.context.site.pool.devices.len() <= 1
        && !run.start.selective
    {
        run.scheduler.expect_unmarked(usize::MAX);
    }
    run.obey_all();
    run.controller.flush();
    run.remembered = history.as_mut().map(HistoryFile::load).unwrap_or_default();
    while !run.scheduler.is_done() {
        run.turn(&signals)?;
    }

    run.results
        .close(run.scheduler.was_stopped(), run.controller);
    run.controller.flush();
    if let Some(mut history) = history {
        if run.results.verdicts.iter().any(Option::is_some) {
            history.save(run.results.learnt());
        }
        run.results.warnings.extend(history.warning);
    }
    cache.iter().for_each(Cache::trim);
    let summary = summary::lines(
        &run.results,
        &run.context.site.pool,
        run.workers_started,
        run.now(),
    );
    let failed = !(run.results.errors.is_empty() && run.results.unlisted_skips.is_empty());
    run.controller.send(&ToPlugin::Done { summary, failed });
    let end = run.now();
    // The controller reads the spool files until it closes the channel, or dies.
    while run.controller.receive::<FromPlugin>()?.is_some() {}
    let recorded = run.end_record(end);
    let _ = std::fs::remove_dir_all(&run.start.folder);
    recorded
}

impl<'a> Run<'a> {
    fn new(context: Context, start: Start, limit: WaitLimit, controller: &'a mut Channel) -> Self {
        let limits = Limits {
            workers: start.workers.unwrap_or(context.default_workers()),
            exact: start.workers.is_some(),
            per_device: start.per_device,
            max_failures: start.max_failures,
            keep_order: start.keep_order,
        };
        let env = context.site.host.env();
        let mut common_env = EnvChange::default();
        common_env.set("PYTEST_XDIST_WORKER_COUNT", limits.workers.to_string());
        common_env.set("PYTEST_XDIST_TESTRUNUID", start.uid.clone());
        // Parameters taken from a set must have the same ids, and the same values, in every worker.
        if env
            .non_empty("PYTHONHASHSEED")
            .is_none_or(|seed| seed == "random")
        {
            common_env.set(
                "PYTHONHASHSEED",
                (RandomState::new().hash_one(()) as u32).to_string(),
            );
        }
        Self {
            scheduler: Scheduler::new(Shapes::new(context.site.pool.clone()), limits),
            terms: FrameworkOptions {
                torch_cap: frameworks::torch_takes_cap(start.torch.as_deref()),
                host_devices: context.settings.host_devices,
            },
            context,
            start,
            controller,
            leases: Requests::new(COMMAND, limit),
            granted: None,
            workers: BTreeMap::new(),
            workers_started: 0,
            common_env,
            remembered: Entries::new(),
            collected: None,
            start_early: None,
            inert: Vec::new(),
            results: Results::default(),
            faults: None,
            last_words: String::new(),
            began: Instant::now(),
            moments: ProcessClock::default(),
            queue_seen: 0.0,
            record: Record::default(),
        }
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    fn tell(&mut self, event: Event) {
        let now = self.now();
        self.record.journal.event(now, &event);
        self.scheduler.handle(now, event);
    }

    /// Ends the run in good order, with an error for the controller to raise.
    fn fail(&mut self, error: &Error) {
        self.controller.send(&refusal(error));
        self.tell(Event::Stop);
    }

    /// Waits for events, and handles those that have come.
    fn turn(&mut self, signals: &Signals) -> Result<(), Error> {
        self.controller.flush();
        self.workers
            .values_mut()
            .for_each(|worker| worker.channel.flush());
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut sources = vec![(Source::Signals, readable(signals.fd()))];
        sources.extend(self.controller.poll_fd().map(|fd| (Source::Controller, fd)));
        sources.extend(self.leases.fd().map(|fd| (Source::Ledger, readable(fd))));
        for (&id, worker) in &self.workers {
            sources.extend(
                worker
                    .output
                    .fds()
                    .map(|fd| (Source::Output(id), readable(fd))),
            );
            sources.extend(
                worker
                    .channel
                    .poll_fd()
                    .map(|fd| (Source::Messages(id), fd)),
            );
            sources.push((Source::Keeper(id), readable(worker.keeper.fd())));
        }
        let tick = self
            .scheduler
            .deadline()
            .map(|seconds| self.began + Duration::from_secs_f64(seconds));
        let deadlines = self
            .workers
            .values()
            .filter_map(|worker| worker.end_at)
            .chain(tick)
            .chain(self.start_early.map(|(time, _)| time))
            .chain(self.leases.deadline());
        let timeout = deadlines
            .min()
            .map(|time| time.saturating_duration_since(Instant::now()));
        let (sources, mut fds): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        let ready = poll(&mut fds, timeout)?;

        for (source, _) in sources.into_iter().zip(ready).filter(|(_, ready)| *ready) {
            match source {
                Source::Signals => self.signalled(signals),
                Source::Controller => self.read_controller(),
                Source::Ledger => {}
                Source::Output(id) => self.read_output(id),
                Source::Messages(id) => self.read_messages(id),
                Source::Keeper(id) => self.ended(id),
            }
            self.obey_all();
        }
        let now = Instant::now();
        for worker in self.workers.values_mut() {
            if worker.end_at.take_if(|time| *time <= now).is_some() {
                worker.keeper.end();
            }
        }
        if let Some((_, workers)) = self.start_early.take_if(|(time, _)| *time <= now) {
            self.scheduler.expect_unmarked(workers);
        }
        if self.leases.should_ask_again() {
            self.tell(Event::HostChanged);
        }
        if tick.is_some_and(|tick| tick <= now) {
            self.tell(Event::Tick);
        }
        self.obey_all();
        Ok(())
    }

    fn signalled(&mut self, signals: &Signals) {
        for received in signals.pending() {
            let abort = Abort {
                kind: AbortKind::Interrupt,
                text: received.signal.to_string(),
                code: None,
            };
            self.controller.send(&ToPlugin::Abort(&abort));
            self.tell(Event::Interrupt);
        }
    }

    fn read_controller(&mut self) {
        self.controller.fill();
        let mut kill = self.controller.is_closed();
        while let Some(Ok(message)) = self.controller.take() {
            match message {
                FromPlugin::Input { worker, data } => self.begin(WorkerId(worker), &data),
                FromPlugin::Stop {} => self.tell(Event::Stop),
                FromPlugin::Interrupt {} => self.tell(Event::Interrupt),
                FromPlugin::Kill {} => kill = true,
                _ => {}
            }
        }
        if kill {
            self.tell(Event::Interrupt);
            for worker in self.workers.values_mut() {
                worker.cancelled = true;
                worker.keeper.end();
            }
        }
    }

    fn begin(&mut self, id: WorkerId, data: &str) {
        let Some(Worker {
            channel,
            output,
            lease,
            spool,
            leave_out,
            ..
        }) = self.workers.get_mut(&id)
        else {
            return;
        };
        let captured = output.captured_file();
        let suite = &self.context.rules;
        channel.send(&ToWorker::Begin {
            data,
            collector: id == COLLECTOR,
            spool,
            captured: captured.as_deref(),
            leave_out,
            lease,
            suite,
        });
    }
}
