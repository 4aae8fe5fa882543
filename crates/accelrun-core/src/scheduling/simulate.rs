//! Simulates a run with known durations through the real scheduler, on a clock of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::attempt_end::{AttemptEnd, AttemptOutcome};
use super::event::{Collected, Command, EarlyStart, Event};
use super::fixtures::{Fixture, FixturePhase, FixtureTime};
use super::ids::{COLLECTOR, FixtureId, PerTest, TestId, WorkerId};
use super::limits::Limits;
use super::plan::Test;
use super::retries::RecheckMode;
use super::scheduler::Scheduler;
use super::shapes::Shapes;
use crate::allocation::allocator::Load;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Simulation {
    pub seconds: f64,
    pub starts: usize,
    /// The number of set-ups of shared fixtures.
    pub setups: usize,
    pub verdicts: usize,
    /// How many of the verdicts are failures.
    pub failures: usize,
}

fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

/// Simulates a run. `attempt` gives the seconds and the outcome of a test's next attempt. Every
/// worker starts in `start_seconds`, and `early` workers start beside the collector. Each of the
/// `fixtures` has the seconds that its set-up takes, and a worker keeps it until a test does not
/// use it.
pub fn simulate(
    shapes: Shapes,
    limits: Limits,
    tests: PerTest<Test>,
    fixtures: &[(Fixture, f64)],
    mut attempt: impl FnMut(TestId) -> (f64, AttemptOutcome),
    start_seconds: f64,
    early: usize,
) -> Simulation {
    let mut scheduler = Scheduler::new(shapes.pool().clone(), limits);
    let early = EarlyStart {
        workers: early,
        after_seconds: 0.0,
    };
    scheduler.handle(0.0, Event::ExpectUnmarked(early));
    let used: PerTest<Rc<[FixtureId]>> = tests.values().map(|it| it.fixtures.clone()).collect();
    let mut held: BTreeMap<WorkerId, BTreeSet<FixtureId>> = BTreeMap::new();
    let mut suite = Some(Box::new(Collected {
        tests,
        fixtures: fixtures.iter().map(|(it, _)| it.clone()).collect(),
        shapes,
        failures: 0,
        wants_files: false,
        is_selection: false,
        resumed: Default::default(),
        recheck: RecheckMode::All,
    }));
    let mut result = Simulation {
        seconds: 0.0,
        starts: 0,
        setups: 0,
        verdicts: 0,
        failures: 0,
    };
    let (mut load, mut leases, mut granted) = (Load::default(), BTreeMap::new(), Vec::new());
    // The events to come, by time in microseconds and then in the order in which they were caused.
    let mut due: BTreeMap<(u64, usize), Event> = BTreeMap::new();
    let mut caused = 0;
    let (mut outcomes, mut running) = (Vec::new(), BTreeMap::new());
    loop {
        let now = result.seconds;
        while let Some(command) = scheduler.next_command() {
            let (delay, event) = match command {
                Command::RequestLease(request) => {
                    let claims = request.ask.allocate(&load);
                    let claims = claims.expect("the scheduler asks only for what fits");
                    load.add(&claims);
                    match request.adopt {
                        Some(worker) => drop(leases.insert(worker, claims.clone())),
                        None => granted = claims.clone(),
                    }
                    let queue = request.queue;
                    scheduler.handle(now, Event::LeaseGranted { queue, claims });
                    continue;
                }
                Command::Start(start) => {
                    result.starts += 1;
                    leases.insert(start.worker, std::mem::take(&mut granted));
                    (start_seconds, Event::Ready(start.worker))
                }
                Command::Run { worker, test, .. } => {
                    let (seconds, outcome) = attempt(test);
                    outcomes.push(outcome);
                    running.insert(worker, AttemptEnd::of(outcome));
                    let (held, mut delay) = (held.entry(worker).or_default(), 0.0);
                    let ended = held.iter().filter(|it| !used[test].contains(it));
                    let mut times: Vec<_> =
                        ended.map(|&it| (it, FixturePhase::Teardown, 0.0)).collect();
                    held.retain(|it| used[test].contains(it));
                    for &fixture in used[test].iter().filter(|&&it| held.insert(it)) {
                        times.push((fixture, FixturePhase::Setup, fixtures[fixture.0].1));
                        result.setups += 1;
                    }
                    for (fixture, phase, seconds) in times {
                        (caused, delay) = (caused + 1, delay + seconds);
                        let time = FixtureTime {
                            fixture: Some(fixture),
                            phase,
                            seconds,
                        };
                        due.insert((micros(now + delay), caused), Event::Fixture(worker, time));
                    }
                    (delay + seconds, Event::AsksNext(worker))
                }
                Command::Next { worker, .. } => (0.0, Event::Finished(worker, running[&worker])),
                Command::Retire(worker) | Command::Interrupt(worker) => {
                    let exited = Event::Exited {
                        worker,
                        killed: false,
                        ending: AttemptEnd::of(AttemptOutcome::Passed),
                    };
                    (0.0, exited)
                }
                Command::Verdict(verdict) => {
                    result.failures += usize::from(!outcomes[verdict.attempt.0].is_green());
                    result.verdicts += 1;
                    continue;
                }
                _ => continue,
            };
            caused += 1;
            due.insert((micros(now + delay), caused), event);
        }
        let Some(next) = due.first_entry().filter(|_| !scheduler.is_done()) else {
            return result;
        };
        let time = next.key().0 as f64 / 1e6;
        let (time, event) = match scheduler.deadline() {
            Some(deadline) if deadline < time => (deadline, Event::Tick),
            _ => (time, next.remove()),
        };
        result.seconds = time.max(now);
        if let Event::Exited { worker, .. } = event {
            load.remove(&leases.remove(&worker).unwrap_or_default());
        }
        let collected = suite.take_if(|_| matches!(event, Event::Ready(COLLECTOR)));
        for event in [event].into_iter().chain(collected.map(Event::Collected)) {
            scheduler.handle(result.seconds, event);
        }
    }
}
