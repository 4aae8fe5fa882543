//! Second attempts. One device for an unmarked test is a guess, so only a pass under it is final.

use super::protocol::{AttemptId, Outcome, Route, Verdict};
use crate::scheduling::history::Escalation;
use crate::scheduling::plan::{ShapeId, Shapes};

/// After this many failures in a row that the whole pool does not cure, failures stand at once.
const HOPELESS_AFTER: usize = 20;

/// An attempt that may yet be reported.
#[derive(Debug, Clone, Copy)]
pub struct Ended {
    pub attempt: AttemptId,
    pub failures: usize,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    /// Waiting for an attempt that is judged by itself. Each one is on a larger lease than the
    /// last, in devices or in memory, so there are three at most.
    Open {
        again: bool,
    },
    /// It failed on `narrow`, and is to run on the whole pool.
    Confirm {
        first: Ended,
        narrow: ShapeId,
    },
    /// It met a poisoned context in a warm worker, and is to run in a fresh one.
    Suspect {
        first: Ended,
    },
    /// The second attempt cured it, and it is to run as at first. If it fails again, the cure
    /// stands, with this width and route.
    Control {
        first: Ended,
        cure: Ended,
        width: Escalation,
        route: Route,
    },
    Settled,
}

#[derive(Debug, Clone, Copy)]
struct Progress {
    stage: Stage,
    guessed: bool,
    width: Escalation,
}

/// Where a test is to run next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retry {
    pub shape: ShapeId,
    /// In a worker that has run nothing else.
    pub fresh: bool,
    /// It decides whether a failure stands.
    pub decisive: bool,
}

pub enum Judgement {
    /// With the failures that it adds to the run's count.
    Final(Verdict, usize),
    Again(Retry),
}

#[derive(Debug, Default)]
pub struct Attempts {
    tests: Vec<Progress>,
    uncured_in_a_row: usize,
}

impl Attempts {
    pub fn add(&mut self, guessed: bool, width: Escalation) {
        let stage = Stage::Open { again: false };
        self.tests.push(Progress {
            stage,
            guessed,
            width,
        });
    }

    pub fn is_settled(&self, test: usize) -> bool {
        matches!(self.tests[test].stage, Stage::Settled)
    }

    pub fn is_first(&self, test: usize) -> bool {
        matches!(self.tests[test].stage, Stage::Open { again: false })
    }

    /// Its next attempt must follow the tests that came before its first, or it would be no control.
    pub fn needs_prelude(&self, test: usize) -> bool {
        matches!(self.tests[test].stage, Stage::Control { width, .. } if width == self.tests[test].width)
    }

    pub fn is_hopeless(&self) -> bool {
        self.uncured_in_a_row >= HOPELESS_AFTER
    }

    pub fn judge(
        &mut self,
        test: usize,
        on: ShapeId,
        outcome: Outcome,
        ended: Ended,
        shapes: &mut Shapes,
    ) -> Judgement {
        let Progress {
            stage,
            guessed,
            width,
        } = self.tests[test];
        let failed = !matches!(outcome, Outcome::Passed | Outcome::Skipped);
        match stage {
            _ if outcome == Outcome::Forbidden => self.settle(test, ended, Route::Direct),
            Stage::Open { .. } if outcome == Outcome::Poisoned => {
                self.tests[test].stage = Stage::Suspect { first: ended };
                Judgement::Again(Retry {
                    shape: on,
                    fresh: true,
                    decisive: true,
                })
            }
            Stage::Suspect { first } if outcome == Outcome::Passed => {
                self.tests[test].stage = Stage::Control {
                    first,
                    cure: ended,
                    width,
                    route: Route::Direct,
                };
                Judgement::Again(Retry {
                    shape: on,
                    fresh: true,
                    decisive: true,
                })
            }
            Stage::Open { .. } | Stage::Suspect { .. } => {
                let again = matches!(stage, Stage::Open { again: true });
                let is_share = shapes.shape(on).is_share();
                // A test that is absent has not run at all, whatever it declared.
                let wider = shapes
                    .widened(on)
                    .filter(|_| guessed || outcome == Outcome::Absent);
                let was_whole = matches!(width, Escalation::Whole | Escalation::Pool);
                match (outcome, wider) {
                    (Outcome::OutOfMemory, _) if is_share => {
                        let was_wide = width == Escalation::Wide;
                        self.reopen(
                            test,
                            shapes.whole(on),
                            if was_wide {
                                Escalation::Pool
                            } else {
                                Escalation::Whole
                            },
                        )
                    }
                    (Outcome::Skipped | Outcome::Absent, Some(wide)) => self.reopen(
                        test,
                        wide,
                        if was_whole {
                            Escalation::Pool
                        } else {
                            Escalation::Wide
                        },
                    ),
                    (_, Some(wide)) if failed && !self.is_hopeless() => {
                        self.tests[test].stage = Stage::Confirm {
                            first: ended,
                            narrow: on,
                        };
                        Judgement::Again(Retry {
                            shape: shapes.whole(wide),
                            fresh: false,
                            decisive: true,
                        })
                    }
                    (Outcome::Passed, _) if again => self.settle(test, ended, Route::Widened),
                    _ => self.settle(test, ended, Route::Direct),
                }
            }
            Stage::Confirm { first, .. } if failed => {
                self.uncured_in_a_row += 1;
                let reported = if outcome == Outcome::Absent {
                    first
                } else {
                    ended
                };
                self.settle(test, reported, Route::Direct)
            }
            Stage::Confirm { first, narrow } => {
                if !self.is_hopeless() {
                    self.uncured_in_a_row = 0;
                }
                let route = if outcome == Outcome::Passed {
                    Route::Widened
                } else {
                    Route::Direct
                };
                self.tests[test].stage = Stage::Control {
                    first,
                    cure: ended,
                    width: Escalation::Pool,
                    route,
                };
                Judgement::Again(Retry {
                    shape: narrow,
                    fresh: true,
                    decisive: true,
                })
            }
            Stage::Control {
                cure, width, route, ..
            } if failed && outcome != Outcome::Absent => {
                self.tests[test].width = width;
                self.settle(test, cure, route)
            }
            Stage::Control { first, .. } => self.settle(test, first, Route::Flaky),
            Stage::Settled => unreachable!("a settled test is never judged"),
        }
    }

    /// Lets the first failure stand for tests that await the whole pool; with `interrupted`, also
    /// for those that await their control run.
    pub fn give_up(&mut self, interrupted: bool) -> Vec<Judgement> {
        let route = if interrupted {
            Route::Unconfirmed
        } else {
            Route::Direct
        };
        let tests = 0..self.tests.len();
        let stands = |test: usize| match self.tests[test].stage {
            Stage::Confirm { first, .. } => Some(self.settle(test, first, route)),
            Stage::Suspect { first } | Stage::Control { first, .. } if interrupted => {
                Some(self.settle(test, first, route))
            }
            _ => None,
        };
        tests.filter_map(stands).collect()
    }

    fn reopen(&mut self, test: usize, shape: ShapeId, width: Escalation) -> Judgement {
        self.tests[test].stage = Stage::Open { again: true };
        self.tests[test].width = width;
        Judgement::Again(Retry {
            shape,
            fresh: false,
            decisive: false,
        })
    }

    fn settle(&mut self, test: usize, ended: Ended, route: Route) -> Judgement {
        let progress = &mut self.tests[test];
        progress.stage = Stage::Settled;
        let verdict = Verdict {
            test,
            attempt: ended.attempt,
            width: progress.width,
            route,
        };
        Judgement::Final(verdict, ended.failures)
    }
}
