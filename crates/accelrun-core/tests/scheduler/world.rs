//! A simulated host, whose processes answer in any order. It checks each command as it is given.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::allocation::allocator::{Claim, Load};
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::gang::Gang;
use accelrun_core::scheduling::fixtures::{FixturePhase, FixtureTime};
use accelrun_core::scheduling::plan::Traits;
use accelrun_core::scheduling::*;

use crate::record::{Attempt, Run};
use crate::setup::{FIXTURE_SECONDS, Setup, fixtures};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Waiting,
    Running(AttemptId),
    TearingDown(AttemptId),
    Leaving,
    WaitingToCleanUp,
    CleaningUp,
}

struct Process {
    stage: Stage,
    start: Start,
    lease: Option<Vec<Claim>>,
    ran: Vec<usize>,
    torn_down: bool,
}

struct World<'a> {
    setup: Setup<'a>,
    scheduler: Scheduler,
    suite: Option<Collected>,
    traits: PerTest<Traits>,
    gangs: PerTest<Option<Gang>>,
    fixtures: PerTest<Vec<FixtureId>>,
    processes: BTreeMap<WorkerId, Process>,
    load: Load,
    request: Option<LeaseRequest>,
    granted: BTreeMap<QueueId, Vec<Claim>>,
    was_refused: bool,
    failures: BTreeMap<AttemptId, usize>,
    tries: BTreeMap<TestId, usize>,
    now: f64,
    run: Run,
}

pub fn run(setup: Setup) -> Run {
    let (shapes, tests) = setup.collect();
    let traits = tests.values().map(|test| test.traits).collect();
    let resumed = (setup.resumed)(tests.len());
    let mut world = World {
        gangs: tests
            .values()
            .map(|test| shapes.shape(test.shape).gang)
            .collect(),
        traits,
        fixtures: tests.values().map(|test| test.fixtures.to_vec()).collect(),
        scheduler: Scheduler::new(setup.pool.clone(), setup.limits),
        run: Run {
            tests: tests.len(),
            devices: setup.pool.devices.len(),
            ..Run::default()
        },
        suite: Some(Collected {
            tests,
            fixtures: fixtures(),
            shapes,
            failures: 0,
            wants_files: setup.seed.is_multiple_of(2),
            is_selection: setup.is_selection,
            recheck: setup.recheck,
            resumed,
        }),
        setup,
        processes: BTreeMap::new(),
        load: Load::default(),
        request: None,
        granted: BTreeMap::new(),
        was_refused: false,
        failures: BTreeMap::new(),
        tries: BTreeMap::new(),
        now: 0.0,
    };
    let early = EarlyStart {
        workers: world.roll(4),
        after_seconds: world.roll(2) as f64,
    };
    world.send(Event::ExpectUnmarked(early));
    for turn in 0..200_000 {
        while let Some(command) = world.scheduler.next_command() {
            world.execute(command);
        }
        if world.scheduler.is_done() {
            assert!(world.processes.is_empty() && world.granted.is_empty());
            world.run.stopped = world.scheduler.was_stopped();
            return world.run;
        }
        world.let_something_happen(turn);
    }
    panic!("the run does not end");
}

impl World<'_> {
    fn roll(&mut self, sides: usize) -> usize {
        let dice = &mut self.setup.seed;
        *dice ^= *dice << 13;
        *dice ^= *dice >> 7;
        *dice ^= *dice << 17;
        (*dice % sides as u64) as usize
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.roll(sides) == 1
    }

    fn send(&mut self, event: Event) {
        self.scheduler.handle(self.now, event);
    }

    fn process(&mut self, worker: WorkerId) -> &mut Process {
        self.processes.get_mut(&worker).expect("a live worker")
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::RequestLease(request) => {
                assert!(self.request.replace(request).is_none());
                if !self.one_in(4) {
                    self.answer_request();
                }
            }
            Command::CancelRequest(queue) => {
                let unused = self.granted.remove(&queue);
                self.load.remove(&unused.unwrap_or_default());
            }
            Command::Start(start) => {
                let is_free = self.processes.values().all(|p| p.start.slot != start.slot);
                assert!(
                    self.processes
                        .values()
                        .all(|p| p.stage != Stage::CleaningUp)
                );
                assert!(is_free && start.slot < self.setup.limits.workers);
                let process = Process {
                    stage: Stage::Starting,
                    lease: start.lease.map(|q| self.granted.remove(&q).unwrap()),
                    ran: Vec::new(),
                    torn_down: false,
                    start,
                };
                self.processes.insert(process.start.worker, process);
                self.run.starts += 1;
            }
            Command::Run {
                worker,
                test,
                attempt,
                reason,
            } => {
                self.check_run(worker, test);
                let process = self.process(worker);
                let (start, before) = (process.start.clone(), process.ran.clone());
                process.stage = Stage::Running(attempt);
                process.ran.push(test.0);
                self.note_attempt(attempt, test, reason, Some(start), before);
                for fixture in self.fixtures[test].clone() {
                    use FixturePhase::*;
                    let time = FixtureTime {
                        fixture: Some(fixture),
                        phase: [Setup, Setup, FailedSetup, Teardown][self.roll(4)],
                        seconds: FIXTURE_SECONDS[fixture.0],
                    };
                    if !self.one_in(4) {
                        self.send(Event::Fixture(worker, time));
                    }
                }
            }
            Command::NotStarted {
                test,
                attempt,
                reason,
                ..
            } => {
                self.run.not_started.insert(test.0);
                self.failures.insert(attempt, 1);
                self.note_attempt(attempt, test, reason, None, Vec::new());
            }
            Command::Next { worker, test } => self.process(worker).torn_down = test.is_none(),
            Command::CleanUp(worker) => {
                let is_at_its_end =
                    |p: &Process| matches!(p.stage, Stage::WaitingToCleanUp | Stage::CleaningUp);
                assert!(
                    self.processes.values().all(is_at_its_end),
                    "a worker is in use"
                );
                self.process(worker).stage = Stage::CleaningUp;
                self.run.early_clean_ups += usize::from(self.scheduler.has_queued_tests());
            }
            Command::Retire(worker) | Command::Interrupt(worker)
                if self.processes[&worker].stage == Stage::WaitingToCleanUp => {}
            Command::Retire(worker)
            | Command::Interrupt(worker)
            | Command::Kill(worker)
            | Command::TimedOut(worker, _)
            | Command::Abandon(worker) => self.process(worker).stage = Stage::Leaving,
            Command::Verdict(verdict) => {
                assert_eq!(self.run.attempts[verdict.attempt.0].test, verdict.test.0);
                let earlier = self.run.verdicts.insert(verdict.test.0, verdict);
                assert!(
                    earlier.is_none() && !self.run.too_few_devices.contains(&verdict.test.0),
                    "two verdicts"
                );
                self.run.failures += self.failures[&verdict.attempt];
            }
            Command::LateFailure(attempt) => {
                self.run.failures += self.failures[&attempt];
                let test = self.run.attempts[attempt.0].test;
                assert!(self.run.is_green(test) && self.run.late_failures.insert(test));
            }
            Command::Reuse(test) => assert!(self.run.reused.insert(test.0)),
            Command::Exit(attempt) => self.run.exit = Some(self.run.attempts[attempt.0].test),
            Command::Withdrawn { device, evidence } => {
                assert_eq!(self.run.withdrawn.insert(device, evidence), None);
            }
            Command::Held(attempt) => _ = self.run.held.insert(self.run.attempts[attempt.0].test),
            Command::TooFewDevices(test) => {
                assert!(
                    self.run.too_few_devices.insert(test.0)
                        && !self.run.verdicts.contains_key(&test.0)
                );
                self.run.failures += 1;
            }
            Command::Unanswered(..) | Command::Slow(..) => panic!("no such limit is set"),
            Command::CannotStart(_)
            | Command::Shortfall(_)
            | Command::TooManyCrashes(_)
            | Command::CutShort(_)
            | Command::KeptLast { .. }
            | Command::Bounded(_) => {}
        }
    }

    /// Checks that a worker may run a test. What a process can reach is decided when it starts,
    /// whatever it books later.
    fn check_run(&self, worker: WorkerId, test: TestId) {
        let process = &self.processes[&worker];
        assert!(process.stage == Stage::Waiting && !process.torn_down);
        assert_eq!(
            process.start.shape.gang, self.gangs[test],
            "another gang ran it"
        );
        let sees = |process: &Process| -> BTreeSet<String> {
            let id = |&index: &usize| self.setup.pool.devices[index].id.clone();
            process.start.devices.iter().map(id).collect()
        };
        let lease = process.lease.as_ref().expect("a test ran without a lease");
        let leased: BTreeSet<String> = lease.iter().map(|c| c.device.clone()).collect();
        assert_eq!(
            sees(process),
            leased,
            "it sees other devices than it leased"
        );
        let (shape, is_roomy) = (&process.start.shape, self.setup.outsiders.is_empty());
        assert!(leased.len() == shape.width() || (shape.is_elastic && !is_roomy));
        let first = process.start.devices.first();
        assert!(shape.firsts.is_empty() || shape.firsts.contains(first.unwrap()));
        for claim in lease.iter().filter(|_| !process.start.shape.is_share()) {
            let seeing = self.processes.values();
            let seeing = seeing.filter(|other| sees(other).contains(&claim.device));
            assert_eq!(seeing.count(), 1, "another process sees a whole device");
        }
        let running = self
            .processes
            .values()
            .filter_map(|other| match other.stage {
                Stage::Running(id) | Stage::TearingDown(id) => {
                    Some(TestId(self.run.attempts[id.0].test))
                }
                _ => None,
            });
        for other in running {
            assert!(
                !self.traits[test].alone && !self.traits[other].alone,
                "not alone"
            );
        }
        let counts_on = |it: &Process| {
            let devices = it.start.devices.iter().filter(|_| it.lease.is_some());
            devices
                .take(if it.start.shape.is_rotated() {
                    1
                } else {
                    usize::MAX
                })
                .copied()
                .collect::<Vec<_>>()
        };
        for device in counts_on(process) {
            let users = self
                .processes
                .values()
                .filter(|it| counts_on(it).contains(&device));
            assert!(users.count() <= self.setup.limits.per_device.unwrap_or(usize::MAX));
        }
        let file = FileId(test.0 / self.setup.tests_in_a_file);
        let files = process.start.files.as_ref();
        assert!(files.is_none_or(|only| only.contains(&file)));
    }

    fn note_attempt(
        &mut self,
        id: AttemptId,
        test: TestId,
        reason: Reason,
        start: Option<Start>,
        before: Vec<usize>,
    ) {
        let devices = start.as_ref().map_or(Vec::new(), |it| it.devices.clone());
        let shape = start.map_or(Shape::one_share(&self.setup.pool), |it| it.shape);
        let (attempts, tries) = (&mut self.run.attempts, self.tries.entry(test).or_default());
        assert_eq!(id.0, attempts.len());
        attempts.push(Attempt {
            test: test.0,
            shape,
            devices,
            before,
            workers: self.processes.len(),
            ending: None,
            reason,
            tries: std::mem::replace(tries, *tries + 1),
        });
    }

    fn answer_request(&mut self) {
        let request = self.request.take().expect("a request");
        let (queue, adopter) = (request.queue, request.adopt);
        if self.one_in(5) || adopter.is_some_and(|id| !self.processes.contains_key(&id)) {
            self.was_refused = true;
            let outsiders = None;
            return self.send(Event::LeaseRefused { queue, outsiders });
        }
        assert!(
            request.ask.allocate(&self.load).is_some(),
            "the run waits for itself"
        );
        let mut taken = self.load.clone();
        for &index in &self.setup.outsiders {
            taken.observe(&self.setup.pool.devices[index].id, u64::MAX);
        }
        let Some(claims) = request.ask.allocate(&taken) else {
            self.was_refused = true;
            let outsiders = Some(self.setup.outsiders.clone());
            return self.send(Event::LeaseRefused { queue, outsiders });
        };
        self.load.add(&claims);
        match adopter {
            Some(worker) => self.process(worker).lease = Some(claims.clone()),
            None => drop(self.granted.insert(queue, claims.clone())),
        }
        self.run.adoptions += usize::from(adopter.is_some());
        self.send(Event::LeaseGranted { queue, claims });
    }

    fn let_something_happen(&mut self, turn: usize) {
        self.now += 0.01 + self.roll(100) as f64 / 100.0;
        let active = self.processes.iter();
        let active =
            active.filter(|(_, it)| !matches!(it.stage, Stage::Waiting | Stage::WaitingToCleanUp));
        let active: Vec<WorkerId> = active.map(|(&id, _)| id).collect();
        let deadline = self.scheduler.deadline();
        if self.request.is_some() && (active.is_empty() || self.one_in(2)) {
            self.answer_request();
        } else if self.was_refused && (active.is_empty() || self.one_in(3)) {
            self.was_refused = false;
            self.send(Event::LedgerChanged);
        } else if deadline.is_some_and(|time| time <= self.now) && self.request.is_none() {
            self.send(Event::Tick);
        } else if let Some(due) =
            (self.setup.events.iter()).position(|it| it.0 <= self.run.attempts.len())
        {
            let (_, event) = self.setup.events.remove(due);
            self.send(event);
        } else if self.one_in(30) {
            self.send(Event::InTheWay(active.into_iter().step_by(2).collect()));
        } else if self.setup.interrupts && self.one_in(100) {
            self.run.interrupted = true;
            let kind = self.roll(3);
            self.send([Event::Stop, Event::Interrupt, Event::Kill][kind].clone());
        } else {
            assert!(!active.is_empty(), "the run is stuck");
            let pick = (turn + self.roll(active.len())) % active.len();
            self.advance(active[pick]);
        }
    }

    fn advance(&mut self, worker: WorkerId) {
        let stage = self.process(worker).stage;
        let is_collecting = stage == Stage::Starting && worker == COLLECTOR;
        if !is_collecting && self.setup.kills && self.one_in(60) {
            return self.exit(worker, true);
        }
        if !is_collecting && stage != Stage::Leaving && self.setup.discards && self.one_in(15) {
            self.run.discards += 1;
            return self.send(Event::Discard(worker));
        }
        let can_start =
            is_collecting || (self.setup.can_start)(&self.processes[&worker].start.shape);
        let (next, event) = match stage {
            Stage::Starting if can_start => (Stage::Waiting, Event::Ready(worker)),
            Stage::Starting | Stage::Leaving if self.setup.cleans_up && !self.one_in(5) => {
                (Stage::WaitingToCleanUp, Event::WaitsToCleanUp(worker))
            }
            Stage::Starting | Stage::Leaving | Stage::CleaningUp => {
                return self.exit(worker, false);
            }
            Stage::Waiting | Stage::WaitingToCleanUp => unreachable!("it waits for the run"),
            Stage::Running(attempt) if !self.one_in(8) => {
                (Stage::TearingDown(attempt), Event::AsksNext(worker))
            }
            Stage::Running(attempt) | Stage::TearingDown(attempt) => {
                let Some(mut ending) = (self.setup.ending)(&self.run.attempts[attempt.0]) else {
                    return self.exit(worker, true);
                };
                ending.replace_worker |= self.one_in(20);
                self.failures.insert(attempt, ending.failures);
                self.run
                    .green
                    .extend(ending.outcome.is_green().then_some(attempt));
                self.run.attempts[attempt.0].ending = Some(ending);
                if ending.outcome == AttemptOutcome::Failed
                    && self.process(worker).start.shape.gang.is_some()
                {
                    self.send(Event::RankFailed(worker));
                }
                (Stage::Waiting, Event::Finished(worker, ending))
            }
        };
        self.process(worker).stage = next;
        self.send(event);
        if let Some(suite) = self.suite.take_if(|_| is_collecting) {
            self.send(Event::Collected(Box::new(suite)));
        }
    }

    fn exit(&mut self, worker: WorkerId, killed: bool) {
        let process = self.processes.remove(&worker).unwrap();
        self.load.remove(&process.lease.unwrap_or_default());
        if let Stage::Running(attempt) | Stage::TearingDown(attempt) = process.stage {
            self.failures.insert(attempt, 1);
        }
        self.send(Event::Exited {
            worker,
            killed,
            ending: classify::crash(Signs::default(), Signature::default(), false, true),
        });
    }
}
