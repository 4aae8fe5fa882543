//! The scheduler's commands, carried out.

use accelrun_core::allocation::allocator::Ask;
use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::shape::Amount;
use accelrun_core::scheduler::{self, AttemptId, Command, Event, LaneId, WorkerId};
use accelrun_lease::request::{self, Answer};
use accelrun_lease::wait::{Reply, Urgency};
use accelrun_sys::Error;

use super::results::Attempt;
use super::worker::Worker;
use super::{COMMAND, Run};
use crate::protocol::{Reported, ToPlugin, ToWorker};
use crate::serve::refusal;

impl Run<'_> {
    pub(super) fn obey_all(&mut self) {
        while let Some(command) = self.scheduler.next_command() {
            self.record.journal.command(self.now(), &command);
            self.obey(command);
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Lease {
                lane,
                ask,
                adopt,
                queue,
            } => {
                let event = self
                    .lease(lane, &ask, adopt, queue)
                    .unwrap_or_else(|error| {
                        self.fail(&error);
                        Event::Refused
                    });
                self.tell(event);
            }
            Command::Withdraw(lane) => self.leases.withdraw(&lane),
            Command::Start(start) => {
                let worker = start.worker;
                if let Err(error) = self.start_worker(&start) {
                    self.fail(&error);
                    self.tell(Event::Exited {
                        worker,
                        killed: false,
                        failures: 0,
                    });
                }
            }
            Command::Next { worker, test } => {
                let test = test.map(|test| self.results.suite.reference(test));
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.channel.send(&ToWorker::Next { test });
                }
            }
            Command::Run {
                worker,
                test,
                attempt,
            } => self.run_test(worker, test, attempt),
            Command::Retire(id) => self
                .workers
                .get_mut(&id)
                .into_iter()
                .for_each(|worker| worker.channel.send(&ToWorker::Retire {})),
            Command::Cancel(id) => self
                .workers
                .get_mut(&id)
                .into_iter()
                .for_each(Worker::cancel),
            Command::Verdict(verdict) => {
                let strict = self.start.strict.then_some(&self.context.settings);
                self.results.settle(verdict, strict, self.controller);
            }
            Command::CannotStart(_) => {
                self.controller
                    .send(&refusal(&Error::failure(std::mem::take(
                        &mut self.last_words,
                    ))))
            }
        }
    }

    fn lease(
        &mut self,
        lane: LaneId,
        ask: &Ask,
        adopt: Option<WorkerId>,
        queue: bool,
    ) -> Result<Event, Error> {
        let site = &self.context.site;
        if let Some(collector) = adopt.and_then(|id| self.workers.get_mut(&id)) {
            let ticket = &mut collector.keeper.ticket;
            return Ok(match request::ask(site, ticket, ask, false)? {
                Answer::Granted => Event::Granted(ticket.claims().to_vec()),
                Answer::Wait(_) => Event::Refused,
            });
        }
        let idle = self
            .workers
            .values()
            .all(|worker| worker.keeper.ticket.claims().is_empty());
        let urgency = match (queue, idle) {
            (false, _) => Urgency::IfFree,
            (true, false) => Urgency::Queued,
            (true, true) => Urgency::Stalled,
        };
        match self.leases.ask(site, lane, ask, urgency)? {
            Reply::Granted(ticket) => Ok(Event::Granted(
                self.granted.insert(*ticket).claims().to_vec(),
            )),
            Reply::Refused(blocked) => {
                if let Some(blocked) = blocked {
                    self.controller.send(&ToPlugin::Say {
                        text: format!("waiting for devices: {blocked}"),
                    });
                }
                Ok(Event::Refused)
            }
        }
    }

    fn start_worker(&mut self, start: &scheduler::Start) -> Result<(), Error> {
        let ticket = match self.granted.take() {
            Some(ticket) => ticket,
            None => request::ports_only(&self.context.site, COMMAND)?,
        };
        let shape = self.scheduler.shapes().shape(start.shape).clone();
        if let (Amount::Declared(_), false, Some(version)) =
            (shape.amount, self.terms.torch_cap, &self.start.torch)
        {
            let (major, minor) = frameworks::TORCH_WITH_CAP;
            self.results.warn(format!("PyTorch {version} is not capped at a declared memory: that needs {major}.{minor} or later"));
        }
        let worker = self.spawn(start, &shape, ticket)?;
        self.workers.insert(start.worker, worker);
        self.workers_started += 1;
        self.controller.send(&ToPlugin::Starting {
            worker: start.worker.0,
            slot: start.slot,
        });
        Ok(())
    }

    fn run_test(&mut self, id: WorkerId, test: usize, attempt: AttemptId) {
        let from = self.now();
        let worker = self
            .workers
            .get_mut(&id)
            .expect("the scheduler feeds only live workers");
        worker.attempt = Some(attempt);
        worker.output.take_tail();
        self.results.attempts.push(Attempt {
            test,
            worker: id,
            devices: worker.devices.clone(),
            began: self.moments.now(),
            from,
            until: None,
            seconds: 0.0,
            outcome: Reported::Failed,
            reports: None,
            peak_mib: None,
            details: None,
        });
        let suite = &self.results.suite;
        let roles = worker.holder.roles(&self.context.site, suite.roles(test));
        let roles = roles
            .into_iter()
            .map(|(name, env)| (name, env.into()))
            .collect();
        worker.channel.send(&ToWorker::Run {
            test: suite.reference(test),
            roles,
        });
    }
}
