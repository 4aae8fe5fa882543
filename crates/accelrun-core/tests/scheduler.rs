//! The scheduler against a world that answers in any order, and in every way that it can.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::allocator::{Claim, Load};
use accelrun_core::device::Pool;
use accelrun_core::history::{Entry, Width};
use accelrun_core::need::Need;
use accelrun_core::plan::{Shapes, Test};
use accelrun_core::scheduler::*;
use accelrun_core::shape::Shape;
use common::*;
use proptest::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Doing {
    Starting,
    Waiting,
    Running(usize),
    TearingDown(usize),
    Leaving,
}

struct Process {
    doing: Doing,
    slot: usize,
    shape: Shape,
    claims: Vec<Claim>,
    families: Option<BTreeSet<usize>>,
    ran: usize,
    torn_down: bool,
}

/// How a test ends, given its number, its lease and the attempts before. `None` is a crash.
type Behaviour<'a> = &'a dyn Fn(usize, &Shape, usize) -> Option<Outcome>;

#[derive(Default)]
struct Run {
    verdicts: BTreeMap<usize, Verdict>,
    /// The test, its lease, and how many tests its worker had run before.
    attempts: Vec<(usize, Shape, usize)>,
    starts: usize,
    stopped: bool,
    tests: usize,
}

impl Run {
    fn leases(&self, test: usize) -> Vec<String> {
        let own = self.attempts.iter().filter(|attempt| attempt.0 == test);
        own.map(|attempt| attempt.1.to_string()).collect()
    }
}

struct World<'a> {
    scheduler: Scheduler,
    limits: Limits,
    processes: BTreeMap<WorkerId, Process>,
    load: Load,
    granted: Option<Vec<Claim>>,
    queued: bool,
    /// Zero makes a calm world; any other seed, one of refusals, kills and other jobs.
    dice: u64,
    now: f64,
    behaviour: Behaviour<'a>,
    run: Run,
}

impl World<'_> {
    fn roll(&mut self, sides: usize) -> usize {
        self.dice ^= self.dice << 13;
        self.dice ^= self.dice >> 7;
        self.dice ^= self.dice << 17;
        (self.dice % sides as u64) as usize
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.roll(sides) == 1
    }

    fn send(&mut self, event: Event) {
        self.scheduler.handle(self.now, event);
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Lease { .. } if self.one_in(5) => {
                self.queued = true;
                self.send(Event::Refused);
            }
            Command::Lease { ask, adopt, .. } => {
                let claims = ask.allocate(&self.load).expect("the run waits for itself");
                self.load.add(&claims);
                let most = self.limits.per_device.unwrap_or(usize::MAX);
                assert!(
                    claims
                        .iter()
                        .all(|claim| self.load.of(&claim.device).holders <= most)
                );
                match adopt {
                    Some(worker) => {
                        self.processes.get_mut(&worker).unwrap().claims = claims.clone()
                    }
                    None => self.granted = Some(claims.clone()),
                }
                self.send(Event::Granted(claims));
            }
            Command::Start(Start {
                worker,
                slot,
                shape,
                booked,
                families,
                ..
            }) => {
                assert_eq!(booked, self.granted.is_some());
                assert!(
                    slot < self.limits.workers && self.processes.values().all(|p| p.slot != slot)
                );
                let (shape, claims) = (
                    self.scheduler.shapes().shape(shape).clone(),
                    self.granted.take().unwrap_or_default(),
                );
                self.processes.insert(
                    worker,
                    Process {
                        doing: Doing::Starting,
                        slot,
                        shape,
                        claims,
                        families,
                        ran: 0,
                        torn_down: false,
                    },
                );
                self.run.starts += 1;
            }
            Command::Run {
                worker,
                test,
                attempt,
            } => {
                let process = self.processes.get_mut(&worker).unwrap();
                assert!(process.doing == Doing::Waiting && !process.torn_down);
                assert_eq!(
                    process.claims.len(),
                    process.shape.width(),
                    "a test ran without its lease"
                );
                assert_eq!(attempt.0, self.run.attempts.len());
                assert!(
                    process
                        .families
                        .as_ref()
                        .is_none_or(|only| only.contains(&(test / 5)))
                );
                self.run
                    .attempts
                    .push((test, process.shape.clone(), process.ran));
                (process.doing, process.ran) = (Doing::Running(attempt.0), process.ran + 1);
            }
            Command::Next { worker, test } => {
                self.processes.get_mut(&worker).unwrap().torn_down = test.is_none()
            }
            Command::Retire(worker) | Command::Cancel(worker) => {
                self.processes.get_mut(&worker).unwrap().doing = Doing::Leaving
            }
            Command::Verdict(verdict) => {
                assert_eq!(self.run.attempts[verdict.attempt.0].0, verdict.test);
                assert!(
                    self.run.verdicts.insert(verdict.test, verdict).is_none(),
                    "two verdicts"
                );
            }
            Command::Withdraw(_) | Command::CannotStart(_) => {}
        }
    }

    fn exit(&mut self, worker: WorkerId) {
        self.load
            .remove(&self.processes.remove(&worker).unwrap().claims);
        self.send(Event::Exited {
            worker,
            killed: true,
            failures: 1,
        });
    }

    fn advance(&mut self, worker: WorkerId, tests: &[Test]) {
        let doing = self.processes[&worker].doing;
        let killed = (doing != Doing::Starting || worker != COLLECTOR) && self.one_in(60);
        let (next, event) = match doing {
            _ if killed => return self.exit(worker),
            Doing::Leaving | Doing::Waiting => return self.exit(worker),
            Doing::Starting => (Doing::Waiting, Event::Ready(worker)),
            Doing::Running(attempt) if !self.one_in(8) => {
                (Doing::TearingDown(attempt), Event::AsksNext(worker))
            }
            Doing::Running(attempt) | Doing::TearingDown(attempt) => {
                let (test, shape, _) = &self.run.attempts[attempt];
                let before = self.run.attempts[..attempt]
                    .iter()
                    .filter(|a| a.0 == *test)
                    .count();
                let Some(outcome) = (self.behaviour)(*test, shape, before) else {
                    return self.exit(worker);
                };
                let failures = usize::from(!matches!(outcome, Outcome::Passed | Outcome::Skipped));
                (
                    Doing::Waiting,
                    Event::Finished(
                        worker,
                        Ending {
                            outcome,
                            failures,
                            spoiled: self.one_in(20),
                        },
                    ),
                )
            }
        };
        self.processes.get_mut(&worker).unwrap().doing = next;
        let collected = event == Event::Ready(COLLECTOR);
        self.send(event);
        if collected {
            self.scheduler.load(self.now, tests, 0);
        }
    }
}

type Spec = (Need, Option<usize>, Option<Entry>);

fn run(pool: &Pool, limits: Limits, specs: &[Spec], dice: u64, behaviour: Behaviour) -> Run {
    let mut shapes = Shapes::new(pool.clone());
    let test = |(need, group, history): &Spec| {
        let shape = shapes.intern(Shape::of(need, pool).ok()?);
        Some(Test {
            shape,
            guessed: !need.declares_size(),
            group: *group,
            family: 0,
            history: *history,
        })
    };
    let mut tests: Vec<Test> = specs.iter().filter_map(test).collect();
    tests
        .iter_mut()
        .enumerate()
        .for_each(|(index, test)| test.family = index / 5);
    let scheduler = Scheduler::new(shapes, limits);
    let run = Run {
        tests: tests.len(),
        ..Run::default()
    };
    let (processes, load) = Default::default();
    let mut world = World {
        scheduler,
        limits,
        processes,
        load,
        granted: None,
        queued: false,
        dice,
        now: 0.0,
        behaviour,
        run,
    };
    let early = world.roll(4);
    world.scheduler.expect_unmarked(early);
    if dice.is_multiple_of(2) {
        world.scheduler.name_families();
    }
    for turn in 0..200_000 {
        while let Some(command) = world.scheduler.next_command() {
            world.obey(command);
        }
        if world.scheduler.is_done() {
            assert!(world.processes.is_empty());
            world.run.stopped = world.scheduler.was_stopped();
            return world.run;
        }
        world.now += 0.01 + world.roll(100) as f64 / 100.0;
        let active = world
            .processes
            .iter()
            .filter(|(_, process)| process.doing != Doing::Waiting);
        let active: Vec<WorkerId> = active.map(|(&id, _)| id).collect();
        if world.queued && (active.is_empty() || world.one_in(3)) {
            world.queued = false;
            world.send(Event::HostChanged);
        } else if world
            .scheduler
            .deadline()
            .is_some_and(|deadline| deadline <= world.now)
        {
            world.send(Event::Tick);
        } else if world.one_in(30) {
            world.send(Event::InTheWay(active.into_iter().step_by(2).collect()));
        } else if world.one_in(3000) {
            world.send(Event::Interrupt);
        } else {
            assert!(!active.is_empty(), "the run is stuck");
            let pick = (turn + world.roll(active.len())) % active.len();
            world.advance(active[pick], &tests);
        }
    }
    panic!("the run does not end");
}

fn any_spec() -> impl Strategy<Value = Spec> {
    let width = prop::sample::select(vec![
        Width::Own,
        Width::Own,
        Width::Whole,
        Width::Wide,
        Width::Pool,
    ]);
    let entry = (0.0..5.0, width, prop::option::of(0..40_000u64));
    let entry = entry.prop_map(|(seconds, width, peak_mib)| Entry {
        seconds,
        width,
        peak_mib,
        day: 0,
    });
    (
        any_need(),
        prop::option::weighted(0.3, 0..4usize),
        prop::option::of(entry),
    )
}

fn any_limits() -> impl Strategy<Value = Limits> {
    let max_failures = prop_oneof![3 => Just(0usize), 1 => 1..4usize, 1 => Just(1000usize)];
    (
        1..7usize,
        any::<bool>(),
        prop::option::of(1..3usize),
        max_failures,
    )
        .prop_map(|(workers, exact, per_device, max_failures)| Limits {
            workers,
            exact,
            per_device,
            max_failures,
            keep_order: false,
        })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn every_test_ends_with_one_verdict_under_any_order_of_events(
        pool in any_pool(),
        limits in any_limits(),
        specs in prop::collection::vec(any_spec(), 0..70),
        dice in 1..u64::MAX,
        outcomes in prop::collection::vec(0..10usize, 1..40),
    ) {
        use Outcome::*;
        let kinds = [Some(Passed), Some(Passed), Some(Skipped), Some(Absent), Some(Failed), Some(Failed), Some(OutOfMemory), Some(Forbidden), Some(Poisoned), None];
        let run = run(&pool, limits, &specs, dice, &|test, _, before| kinds[outcomes[(test * 7 + before) % outcomes.len()]]);
        prop_assert!(run.stopped || run.verdicts.len() == run.tests, "a test was lost");
        if specs.iter().all(|spec| spec.1.is_none()) && !outcomes.contains(&8) {
            prop_assert!((0..run.tests).all(|test| run.leases(test).len() <= 4));
        }
    }
}

fn calm(devices: usize, max_failures: usize, needs: &[Need], behaviour: Behaviour) -> Run {
    let specs: Vec<Spec> = needs
        .iter()
        .map(|need| (need.clone(), None, None))
        .collect();
    let limits = Limits {
        workers: 4,
        max_failures,
        ..Limits::default()
    };
    run(&pool(devices), limits, &specs, 0, behaviour)
}

fn unmarked(tests: usize) -> Vec<Need> {
    vec![Need::default(); tests]
}

const SHARE: &str = "2 GiB on 1 device";

#[test]
fn a_skip_goes_straight_to_a_share_of_every_device() {
    let short = |_, shape: &Shape, _| {
        Some(if shape.width() < 2 {
            Outcome::Skipped
        } else {
            Outcome::Passed
        })
    };
    let run = calm(4, 0, &[Need::default(), devices(1)], &short);
    assert_eq!(run.leases(0), [SHARE, "2 GiB on 4 devices"]);
    assert_eq!(
        (run.verdicts[&0].route, run.verdicts[&0].width),
        (Route::Widened, Width::Wide)
    );
    assert_eq!(run.leases(1), ["1 whole device"]);
}

#[test]
fn a_failure_that_width_cures_is_checked_in_a_fresh_worker() {
    let narrow = |test, shape: &Shape, _| {
        Some(if test == 9 && shape.width() < 2 {
            Outcome::Failed
        } else {
            Outcome::Passed
        })
    };
    let run = calm(2, 0, &unmarked(20), &narrow);
    assert_eq!(run.leases(9), [SHARE, "2 whole devices", SHARE]);
    assert_eq!(run.attempts.last().unwrap().2, 0);
    assert_eq!(run.attempts[run.verdicts[&9].attempt.0].1.width(), 2);
}

#[test]
fn a_flaky_test_keeps_its_first_failure() {
    let run = calm(2, 0, &unmarked(1), &|_, _, before| {
        Some(if before == 0 {
            Outcome::Failed
        } else {
            Outcome::Passed
        })
    });
    assert_eq!(
        (run.verdicts[&0].route, run.verdicts[&0].attempt),
        (Route::Flaky, AttemptId(0))
    );
}

#[test]
fn on_a_pool_of_one_only_memory_earns_a_second_attempt() {
    let ends = [Outcome::Failed, Outcome::Skipped, Outcome::OutOfMemory];
    let run = calm(1, 0, &unmarked(3), &|test, _, _| Some(ends[test]));
    assert_eq!(
        [0, 1, 2].map(|test| run.leases(test)),
        [vec![SHARE], vec![SHARE], vec![SHARE, "1 whole device"]]
    );
}

#[test]
fn after_twenty_uncured_failures_the_rest_stand_at_once() {
    let run = calm(2, 0, &unmarked(100), &|_, _, _| Some(Outcome::Failed));
    assert_eq!((run.verdicts.len(), run.attempts.len()), (100, 120));
}

#[test]
fn under_exitfirst_a_failure_is_confirmed_before_the_rest_run() {
    let run = calm(2, 1, &unmarked(200), &|test, _, _| {
        Some(if test == 0 {
            Outcome::Failed
        } else {
            Outcome::Passed
        })
    });
    assert_eq!(run.leases(0), [SHARE, "2 whole devices"]);
    assert!(
        run.stopped && run.attempts.len() < 12,
        "{} attempts",
        run.attempts.len()
    );
}

#[test]
fn many_skips_cost_one_more_round_of_starts() {
    let run = calm(4, 0, &unmarked(5000), &|test, _, _| {
        Some(if test % 5 < 2 {
            Outcome::Skipped
        } else {
            Outcome::Passed
        })
    });
    assert_eq!(run.attempts.len(), 7000);
    assert!(run.starts <= 1 + 4 + 4, "{} starts", run.starts);
}

#[test]
fn a_group_runs_again_whole_and_keeps_only_the_new_verdict() {
    let specs: Vec<Spec> = vec![(Need::default(), Some(0), None); 3];
    let short = |test, shape: &Shape, _| {
        Some(if test == 1 && shape.width() < 2 {
            Outcome::Skipped
        } else {
            Outcome::Passed
        })
    };
    let run = run(
        &pool(2),
        Limits {
            workers: 4,
            ..Limits::default()
        },
        &specs,
        0,
        &short,
    );
    assert_eq!(
        run.attempts
            .iter()
            .map(|attempt| attempt.0)
            .collect::<Vec<_>>(),
        [0, 1, 2, 0, 1, 2]
    );
    assert_eq!(
        [0, 1, 2].map(|test| run.verdicts[&test].attempt.0),
        [0, 4, 2]
    );
}
