//! What workers say and how they end, turned into the scheduler's events.

use std::time::{Duration, Instant};

use accelrun_core::faults::{Fault, Faults};
use accelrun_core::scheduler::{COLLECTOR, Ending, Event, Outcome, WorkerId};
use accelrun_core::text::printable;
use accelrun_lease::keeper::{CommandExit, Leak};
use accelrun_lease::{blame, request};
use accelrun_sys::Error;
use accelrun_sys::tree;

use super::Run;
use super::results::{Details, SkipCause};
use super::suite::Suite;
use super::worker::{self, Worker};
use crate::protocol::{AbortKind, Collected, Finished, FromWorker, Reported, ToPlugin, ToWorker};

/// How often a run looks at whom it keeps waiting.
const LOOK_AT_QUEUE: f64 = 0.05;
/// A quicker collection is over before a guess at what to start could gain anything.
const SLOW_COLLECTION: Duration = Duration::from_millis(250);
/// The driver takes half a millisecond a device to answer, which is much after a very short test.
const WORTH_ASKING_THE_DRIVER: f64 = 0.02;
const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// Reads a worker's output. Start-up and exit are shown only under `-s`, since every worker repeats them.
    pub(super) fn read_output(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            let wanted = self.start.uncaptured && (worker.pid.is_some() || !worker.cancelled);
            worker.output.read(wanted || worker.attempt.is_some());
        }
    }

    pub(super) fn read_messages(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        worker.channel.fill();
        while let Some(message) = self
            .workers
            .get_mut(&id)
            .and_then(|worker| worker.channel.take())
        {
            match message {
                Ok(message) => self.hear(id, message),
                // Something in the worker wrote to its socket. Its end fails the running test.
                Err(_) => self.workers[&id].keeper.end(),
            }
            self.obey_all();
        }
    }

    fn hear(&mut self, id: WorkerId, message: FromWorker) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        match message {
            FromWorker::Infer(question) => worker.channel.send(&ToWorker::Inferred {
                keywords: self.context.infer(&question),
            }),
            FromWorker::Collecting { many_unmarked } => self.plan_early_starts(many_unmarked),
            FromWorker::Collected(collected) => self.collected = Some(collected),
            FromWorker::Ready { pid } => {
                worker.pid = Some(pid);
                self.ready(id);
            }
            FromWorker::Next {} => {
                self.look_at_queue();
                self.tell(Event::AsksNext(id));
            }
            FromWorker::Finished(finished) => self.finished(id, finished),
            FromWorker::Late { reports } => self.controller.send(&ToPlugin::Late {
                worker: id.0,
                reports,
            }),
            FromWorker::Warn { text } => self.results.warn(text),
            FromWorker::Abort(_)
                if worker.cancelled || (id != COLLECTOR && self.scheduler.is_collecting()) => {}
            FromWorker::Abort(abort) => {
                self.controller.send(&ToPlugin::Abort(&abort));
                let gentle = matches!(abort.kind, AbortKind::ShouldStop | AbortKind::ShouldFail);
                // It is on its way out, and needs no signal.
                worker.cancelled = !gentle;
                self.tell(if gentle {
                    Event::Stop
                } else {
                    Event::Interrupt
                });
            }
            FromWorker::Bye { output } => worker.said_goodbye(output),
        }
    }

    /// On several devices the tests may all declare their needs, so the first guess is a small one.
    fn plan_early_starts(&mut self, many_unmarked: bool) {
        let devices = self.context.site.pool.devices.len();
        let workers = if many_unmarked || devices <= 1 {
            usize::MAX
        } else {
            devices
        };
        let wait = if many_unmarked {
            Duration::ZERO
        } else {
            SLOW_COLLECTION
        };
        self.start_early = (!self.start.selective).then(|| (Instant::now() + wait, workers));
    }

    fn ready(&mut self, id: WorkerId) {
        self.read_output(id);
        let forbidden = self.weigh_evidence(id).0;
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.tainted = forbidden;
        }
        self.tell(Event::Ready(id));
        if let Some(collected) = self.collected.take_if(|_| id == COLLECTOR)
            && let Err(error) = self.load(collected)
        {
            self.fail(&error);
        }
    }

    fn load(&mut self, mut collected: Collected) -> Result<(), Error> {
        self.take_shard(&mut collected)?;
        let (errors, skips) = (collected.errors, std::mem::take(&mut collected.skips));
        let announcement = ToPlugin::Collected {
            reports: collected.reports,
            tests: collected.tests.len(),
        };
        self.inert = std::mem::take(&mut collected.inert);
        if !self.inert.is_empty() {
            self.scheduler.name_families();
        }
        let history = std::mem::take(&mut self.remembered);
        let planned = Suite::plan(
            collected,
            &mut self.context,
            self.scheduler.shapes_mut(),
            &mut self.results.variants,
            &history,
        )?;
        drop(history);
        self.controller.send(&announcement);
        if errors > 0 && !self.start.keep_going_after_collection_errors {
            self.tell(Event::Stop);
        }
        self.results.verdicts = vec![None; planned.tests.len()];
        self.results.suite = planned.suite;
        self.scheduler.load(self.now(), &planned.tests, errors);
        let strict = self.start.strict.then_some(&self.context.settings);
        for (id, reason) in skips {
            self.results
                .count_skip(SkipCause::Suite, &id, &reason, strict);
        }
        for (case, reason) in planned
            .unmet
            .iter()
            .filter(|_| !self.scheduler.was_stopped())
        {
            self.results
                .skip_unmet(case, reason, strict, self.controller);
        }
        self.record.unmet = planned.unmet;
        Ok(())
    }

    /// Tells the scheduler which workers keep other jobs waiting.
    fn look_at_queue(&mut self) {
        let now = self.now();
        if now - self.queue_seen < LOOK_AT_QUEUE {
            return;
        }
        self.queue_seen = now;
        let (ids, claims): (Vec<_>, Vec<_>) = self
            .workers
            .iter()
            .map(|(&id, worker)| (id, worker.keeper.ticket.claims()))
            .unzip();
        let places = request::in_the_way(&self.context.site, &claims).unwrap_or_default();
        self.tell(Event::InTheWay(
            places.into_iter().map(|place| ids[place]).collect(),
        ));
    }

    /// Passes on a proof, and gives a forbidden line and the library's log, since the last call.
    fn weigh_evidence(&mut self, id: WorkerId) -> (Option<String>, String) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return Default::default();
        };
        let (evidence, log) = worker.output.take_evidence();
        let variant = worker.lease.variant.as_deref();
        if let Some(line) = evidence.proof {
            self.results.prove(variant, line, self.controller);
        }
        if let (Some(line), Some(tally)) =
            (&evidence.forbidden, self.results.variants.tally(variant))
        {
            tally.evidence.forbidden.get_or_insert_with(|| line.clone());
        }
        (evidence.forbidden, log)
    }

    fn is_probe(&self, worker: &Worker) -> bool {
        worker
            .lease
            .variant
            .as_deref()
            .is_some_and(|name| self.results.variants.get(name).is_probe())
    }

    fn finished(&mut self, id: WorkerId, finished: Finished) {
        self.read_output(id);
        let (forbidden, log) = self.weigh_evidence(id);
        let (now, probe) = (self.now(), self.is_probe(&self.workers[&id]));
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        let Some(attempt) = worker.attempt.take().filter(|_| !worker.cancelled) else {
            return;
        };
        let mut shows = |fault| {
            let extra = &self.context.settings.faults;
            !finished.errors.is_empty()
                && self
                    .faults
                    .get_or_insert_with(|| Faults::new(extra))
                    .shows(fault, &finished.errors)
        };
        let poisoned = shows(Fault::Poisoned);
        let mut ending = Ending {
            outcome: match finished.outcome {
                _ if finished.absent => Outcome::Absent,
                Reported::Failed if shows(Fault::OutOfMemory) => Outcome::OutOfMemory,
                Reported::Failed if poisoned && !finished.began_sound => Outcome::Poisoned,
                Reported::Failed => Outcome::Failed,
                Reported::Passed if finished.skips.is_empty() => Outcome::Passed,
                Reported::Passed | Reported::Skipped | Reported::Xfailed => Outcome::Skipped,
            },
            failures: finished.failures,
            spoiled: poisoned || (forbidden.is_some() && worker.tainted.is_none()),
        };
        let mut details = Details {
            skips: finished.skips,
            ..Details::default()
        };
        let ran = finished.outcome != Reported::Skipped && !finished.absent;
        if let Some(line) = forbidden
            .as_ref()
            .or(worker.tainted.as_ref().filter(|_| ran))
        {
            let variant = worker.lease.variant.as_deref().unwrap_or_default();
            details = Details {
                fail: Some(format!("variant {variant} took a forbidden path: {line}")),
                ..Details::default()
            };
            (ending.outcome, ending.failures) = (Outcome::Forbidden, finished.failures.max(1));
        }
        if ending.failures > 0 && !log.is_empty() {
            details.sections.push(("Library log", log));
        }
        if probe {
            ending.failures = 0;
        }

        // A warm worker keeps what earlier tests took, so the driver's figure counts only where it grew.
        let site = &self.context.site;
        let asked = worker
            .pid
            .filter(|_| finished.seconds >= WORTH_ASKING_THE_DRIVER);
        let held = asked.and_then(|pid| {
            accelrun_devices::process_memory(&site.host, &site.pool)
                .get(&pid)
                .copied()
        });
        let grown = held.filter(|&mib| mib > worker.driver_mib);
        worker.driver_mib = grown.unwrap_or(worker.driver_mib);

        let attempt = &mut self.results.attempts[attempt.0];
        (attempt.until, attempt.seconds) = (Some(now), finished.seconds);
        (attempt.outcome, attempt.reports) = (finished.outcome, Some(finished.reports));
        attempt.peak_mib = finished.peak_mib.max(grown);
        if details.fail.is_some() {
            attempt.outcome = Reported::Failed;
        }
        if details.fail.is_some() || !details.skips.is_empty() || !details.sections.is_empty() {
            attempt.details = Some(Box::new(details));
        }
        if poisoned && attempt.outcome != Reported::Failed {
            let test = &self.results.suite.cases[attempt.test].id;
            self.results.warn(format!(
                "{test} poisoned its device context without failing; its worker was replaced"
            ));
        }
        self.tell(Event::Finished(id, ending));
    }

    /// The keeper has finished or died.
    pub(super) fn ended(&mut self, id: WorkerId) {
        self.read_messages(id);
        self.read_output(id);
        let (forbidden, _) = self.weigh_evidence(id);
        let Some(mut worker) = self.workers.remove(&id) else {
            return;
        };
        let (name, probe, output) = (
            worker.name(),
            self.is_probe(&worker),
            worker.output.take_tail(),
        );
        let keepers: Vec<u32> = self
            .workers
            .values()
            .map(|worker| worker.keeper.pid())
            .collect();
        let report = worker
            .keeper
            .finish(|| tree::end_strays(&keepers, UNKILLABLE_AFTER));
        let status = report.as_ref().map(|report| &report.status);
        let how = format!("worker {name} {}", worker::describe(status));

        let crashed = worker.attempt.filter(|_| !worker.cancelled);
        if let Some(attempt) = crashed {
            let now = self.now();
            let attempt = &mut self.results.attempts[attempt.0];
            (attempt.until, attempt.seconds, attempt.outcome) =
                (Some(now), now - attempt.from, Reported::Failed);
            let sections = (!output.is_empty())
                .then(|| ("Worker output", output.clone()))
                .into_iter()
                .collect();
            let fail = Some(format!(
                "{how} while running {}",
                self.results.suite.cases[attempt.test].id
            ));
            attempt.details = Some(Box::new(Details {
                fail,
                sections,
                skips: Vec::new(),
            }));
        } else if let (Some(line), false) = (&forbidden, probe) {
            self.results.errors.push(format!(
                "worker {name} wrote a forbidden line outside its tests: {line}"
            ));
        } else if worker.pid.is_some() && !worker.cancelled && worker.farewell.is_none() {
            let last = output.lines().last().unwrap_or_default();
            self.results.warn(format!("{how} outside any test. {last}"));
        }
        if !worker.cancelled {
            self.blame(id, report.iter().flat_map(|report| &report.leaks));
        }
        if worker.pid.is_some() || !worker.cancelled {
            let error = worker.farewell.is_none().then(|| how.clone());
            self.controller.send(&ToPlugin::Down {
                worker: id.0,
                output: worker.farewell,
                error,
            });
        }
        self.last_words = format!("{how} before it could run a test. Its output:\n{output}");
        if let (Some(attempt), Some(line)) = (crashed, forbidden) {
            self.results.attempts[attempt.0]
                .details
                .get_or_insert_default()
                .sections
                .push(("Forbidden line", line));
            self.tell(Event::Finished(
                id,
                Ending {
                    outcome: Outcome::Forbidden,
                    failures: usize::from(!probe),
                    spoiled: true,
                },
            ));
        }
        let killed = !matches!(
            status,
            Some(CommandExit::Code(_) | CommandExit::NotStarted(_))
        );
        self.tell(Event::Exited {
            worker: id,
            killed,
            failures: usize::from(!probe),
        });
        self.obey_all();
    }

    fn blame<'a>(&mut self, id: WorkerId, leaks: impl Iterator<Item = &'a Leak>) {
        for leak in leaks {
            let own = self
                .results
                .attempts
                .iter()
                .filter(|attempt| attempt.worker == id);
            let tests = own.map(|attempt| {
                (
                    self.results.suite.cases[attempt.test].id.as_str(),
                    attempt.began,
                )
            });
            let culprit = blame::leaking_test(leak, tests).unwrap_or("collection");
            let (name, pid) = (printable(&leak.process.name), leak.process.pid);
            self.results.warn(format!(
                "{culprit} leaked a process, {name} (pid {pid}), which was ended with its worker"
            ));
        }
    }
}
