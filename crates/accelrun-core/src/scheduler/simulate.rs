//! Replays known durations through the real scheduler, on a clock of its own.

use std::collections::BTreeMap;

use super::{COLLECTOR, Command, Ending, Event, Limits, Outcome, Scheduler};
use crate::scheduling::plan::{Shapes, Test};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Replay {
    pub seconds: f64,
    pub starts: usize,
    pub verdicts: usize,
}

/// Every test passes in `durations[test]` seconds, and every worker starts in `start_seconds`.
/// `early` workers start beside the collector.
pub fn replay(
    shapes: Shapes,
    limits: Limits,
    tests: &[Test],
    durations: &[f64],
    start_seconds: f64,
    early: usize,
) -> Replay {
    let mut scheduler = Scheduler::new(shapes, limits);
    scheduler.expect_unmarked(early);
    let mut result = Replay {
        seconds: 0.0,
        starts: 0,
        verdicts: 0,
    };
    // By time in microseconds, then in the order in which they were caused.
    let mut due: BTreeMap<(u64, usize), Event> = BTreeMap::new();
    let mut caused = 0;
    loop {
        let now = result.seconds;
        while let Some(command) = scheduler.next_command() {
            let (delay, event) = match command {
                Command::Lease { ask, .. } => {
                    let claims = ask.allocate(&scheduler.load);
                    scheduler.handle(now, claims.map_or(Event::Refused, Event::Granted));
                    continue;
                }
                Command::Start(start) => {
                    result.starts += 1;
                    (start_seconds, Event::Ready(start.worker))
                }
                Command::Run { worker, test, .. } => (durations[test], Event::AsksNext(worker)),
                Command::Next { worker, .. } => {
                    let ending = Ending {
                        outcome: Outcome::Passed,
                        failures: 0,
                        spoiled: false,
                    };
                    (0.0, Event::Finished(worker, ending))
                }
                Command::Retire(worker) | Command::Cancel(worker) => (
                    0.0,
                    Event::Exited {
                        worker,
                        killed: false,
                        failures: 0,
                    },
                ),
                Command::Verdict(_) => {
                    result.verdicts += 1;
                    continue;
                }
                Command::Withdraw(_) | Command::CannotStart(_) => continue,
            };
            caused += 1;
            due.insert((((now + delay) * 1e6).round() as u64, caused), event);
        }
        let next = due
            .first_key_value()
            .map(|((micros, _), _)| *micros as f64 / 1e6);
        let (Some(next), false) = (next, scheduler.is_done()) else {
            return result;
        };
        let tick = scheduler.deadline().filter(|&deadline| deadline < next);
        result.seconds = tick.unwrap_or(next).max(now);
        let event = if tick.is_some() {
            None
        } else {
            due.pop_first().map(|(_, event)| event)
        };
        let collected = event == Some(Event::Ready(COLLECTOR));
        scheduler.handle(result.seconds, event.unwrap_or(Event::Tick));
        if collected {
            scheduler.load(result.seconds, tests, 0);
        }
    }
}
