//! The released events and commands, translated to and from those of [`crate::scheduling`].

use std::collections::BTreeSet;

use super::plan::{self, ShapeId, Shapes, Test};
use crate::allocation::allocator::{Ask, Claim};
use crate::scheduling::history::Escalation;
use crate::scheduling::{self, Collected, EarlyStart, Recheck, Resolution, Signs};
pub use crate::scheduling::{AttemptId, COLLECTOR, Limits, QueueId as LaneId, WorkerId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    Widened,
    Flaky,
    Unconfirmed,
}

impl From<Resolution> for Route {
    fn from(resolution: Resolution) -> Self {
        use Resolution::*;
        match resolution {
            Direct | Poisoned(_) | Reordered(_) | AfterOthers => Self::Direct,
            BadDevice(_) | NeedsHostMemory(_) => Self::Direct,
            Widened | NeedsDevices(_) | NeedsMemory(_) => Self::Widened,
            Flaky | PassedOnRetry(_) => Self::Flaky,
            Unconfirmed | Blocked => Self::Unconfirmed,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Skipped,
    Absent,
    Failed,
    OutOfMemory,
    Poisoned,
    Forbidden,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    pub failures: usize,
    pub spoiled: bool,
}

impl From<Ending> for scheduling::Ending {
    fn from(ending: Ending) -> Self {
        let outcome = match ending.outcome {
            Outcome::Passed => scheduling::Outcome::Passed,
            Outcome::Skipped => scheduling::Outcome::Skipped,
            Outcome::Absent => scheduling::Outcome::Absent,
            Outcome::Failed | Outcome::OutOfMemory | Outcome::Poisoned => {
                scheduling::Outcome::Failed
            }
            Outcome::Forbidden => scheduling::Outcome::Forbidden,
        };
        Self {
            failures: ending.failures,
            replace_worker: ending.spoiled,
            signs: Signs {
                memory: ending.outcome == Outcome::OutOfMemory,
                poisoned: ending.outcome == Outcome::Poisoned,
                ..Signs::default()
            },
            ..Self::of(outcome)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Granted(Vec<Claim>),
    Refused,
    HostChanged,
    InTheWay(Vec<WorkerId>),
    Ready(WorkerId),
    AsksNext(WorkerId),
    Finished(WorkerId, Ending),
    Exited {
        worker: WorkerId,
        killed: bool,
        failures: usize,
    },
    Stop,
    Interrupt,
    Tick,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Lease {
        lane: LaneId,
        ask: Ask,
        adopt: Option<WorkerId>,
        queue: bool,
    },
    Withdraw(LaneId),
    Start(Start),
    Next {
        worker: WorkerId,
        test: Option<usize>,
    },
    Run {
        worker: WorkerId,
        test: usize,
        attempt: AttemptId,
    },
    Retire(WorkerId),
    Cancel(WorkerId),
    Verdict(Verdict),
    CannotStart(WorkerId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub worker: WorkerId,
    pub slot: usize,
    pub shape: ShapeId,
    pub booked: bool,
    pub peers: usize,
    pub families: Option<BTreeSet<usize>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub test: usize,
    pub attempt: AttemptId,
    pub width: Escalation,
    pub route: Route,
}

pub struct Scheduler {
    inner: scheduling::Scheduler,
    shapes: Shapes,
    now: f64,
    asked: Option<LaneId>,
    names_families: bool,
    /// The last attempt that never began, of which the released commands cannot tell.
    not_started: Option<AttemptId>,
}

impl Scheduler {
    pub fn new(shapes: Shapes, limits: Limits) -> Self {
        Self {
            inner: scheduling::Scheduler::new(shapes.pool().clone(), limits),
            shapes,
            now: 0.0,
            asked: None,
            names_families: false,
            not_started: None,
        }
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub fn shapes_mut(&mut self) -> &mut Shapes {
        &mut self.shapes
    }

    pub fn expect_unmarked(&mut self, workers: usize) {
        let early = EarlyStart {
            workers,
            after_seconds: 0.0,
        };
        (self.inner).handle(self.now, scheduling::Event::ExpectUnmarked(early));
    }

    pub fn name_families(&mut self) {
        self.names_families = true;
    }

    pub fn load(&mut self, now: f64, tests: &[Test], failures: usize) {
        let suite = Box::new(Collected {
            tests: plan::typed(tests),
            shapes: self.shapes.clone(),
            failures,
            wants_files: self.names_families,
            is_selection: false,
            recheck: Recheck::All,
        });
        self.now = now;
        self.inner.handle(now, scheduling::Event::Collected(suite));
    }

    pub fn handle(&mut self, now: f64, event: Event) {
        use scheduling::Event as New;
        self.now = now;
        let event = match event {
            Event::Granted(claims) => {
                (self.asked.take()).map(|queue| New::LeaseGranted { queue, claims })
            }
            Event::Refused => self.asked.take().map(|queue| New::LeaseRefused {
                queue,
                outsiders: None,
            }),
            Event::HostChanged => Some(New::LedgerChanged),
            Event::InTheWay(workers) => Some(New::InTheWay(workers)),
            Event::Ready(worker) => Some(New::Ready(worker)),
            Event::AsksNext(worker) => Some(New::AsksNext(worker)),
            Event::Finished(worker, ending) => Some(New::Finished(worker, ending.into())),
            Event::Exited {
                worker,
                killed,
                failures,
            } => Some(New::Exited {
                worker,
                killed,
                ending: scheduling::Ending {
                    failures,
                    ..scheduling::Ending::of(scheduling::Outcome::Failed)
                },
            }),
            Event::Stop => Some(New::Stop),
            Event::Interrupt => Some(New::Interrupt),
            Event::Tick => Some(New::Tick),
        };
        if let Some(event) = event {
            self.inner.handle(now, event);
        }
    }

    pub fn next_command(&mut self) -> Option<Command> {
        use scheduling::Command as New;
        loop {
            return Some(match self.inner.next_command()? {
                New::RequestLease(request) => Command::Lease {
                    lane: *self.asked.insert(request.queue),
                    ask: request.ask,
                    adopt: request.adopt,
                    queue: request.wait,
                },
                New::CancelRequest(queue) => Command::Withdraw(queue),
                New::Start(start) => Command::Start(Start {
                    worker: start.worker,
                    slot: start.slot,
                    shape: self.shapes.intern(start.shape),
                    booked: start.lease.is_some(),
                    peers: start.peers,
                    families: (start.files).map(|files| files.iter().map(|file| file.0).collect()),
                }),
                New::Next { worker, test } => Command::Next {
                    worker,
                    test: test.map(|test| test.0),
                },
                New::Run {
                    worker,
                    test,
                    attempt,
                    ..
                } => Command::Run {
                    worker,
                    test: test.0,
                    attempt,
                },
                New::Retire(worker) => Command::Retire(worker),
                New::Interrupt(worker) => Command::Cancel(worker),
                New::CannotStart(worker) => {
                    self.handle(self.now, Event::Stop);
                    Command::CannotStart(worker)
                }
                New::NotStarted { attempt, .. } => {
                    self.not_started = Some(attempt);
                    continue;
                }
                New::Verdict(verdict) if self.not_started == Some(verdict.attempt) => {
                    continue;
                }
                New::Verdict(verdict) => Command::Verdict(Verdict {
                    test: verdict.test.0,
                    attempt: verdict.attempt,
                    width: verdict.escalation,
                    route: verdict.resolution.into(),
                }),
                _ => continue,
            });
        }
    }

    pub fn deadline(&self) -> Option<f64> {
        self.inner.deadline()
    }

    pub fn is_done(&self) -> bool {
        self.inner.is_done()
    }

    pub fn is_collecting(&self) -> bool {
        self.inner.is_collecting()
    }

    pub fn was_stopped(&self) -> bool {
        self.inner.was_stopped()
    }
}

pub mod simulate {
    use super::{Limits, Shapes, Test, plan};
    pub use crate::scheduling::simulate::Replay;

    pub fn replay(
        shapes: Shapes,
        limits: Limits,
        tests: &[Test],
        durations: &[f64],
        start_seconds: f64,
        early: usize,
    ) -> Replay {
        let tests = plan::typed(tests);
        crate::scheduling::simulate::replay(shapes, limits, tests, durations, start_seconds, early)
    }
}
