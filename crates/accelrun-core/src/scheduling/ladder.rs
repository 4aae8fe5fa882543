//! One test's attempts: what follows each, and which becomes its verdict.
//!
//! One device for an unmarked test is a guess, so only a pass under it is final.

use super::event::{Outcome, Resolution};
use super::history::Escalation;
use super::ids::AttemptId;
use super::queues::Kind;
use super::shapes::{ShapeId, Shapes};

/// An attempt that may yet be reported.
#[derive(Debug, Clone, Copy)]
pub struct Ended {
    pub attempt: AttemptId,
    pub failures: usize,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    First,
    /// It runs again on a larger lease, in devices or in memory, and is judged as if at first.
    Escalated,
    /// It failed on `narrow`, and runs on the whole pool.
    WholePool {
        first: Ended,
        narrow: ShapeId,
    },
    /// It met a poisoned context in a warm worker, and runs in a fresh one.
    Fresh {
        first: Ended,
    },
    /// The whole pool cured it, and it runs on one device again. The cure stands if it fails.
    NarrowAgain {
        first: Ended,
        cure: Ended,
        resolution: Resolution,
    },
    /// A fresh worker cured it, and it runs after the same tests again. The cure stands if it fails.
    AfterSameTests {
        first: Ended,
        cure: Ended,
    },
    Settled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retry {
    pub kind: Kind,
    /// It decides whether a failure stands.
    pub checks_failure: bool,
    /// The tests that came before its first attempt run before it again.
    pub after_same_tests: bool,
}

pub enum Next {
    Verdict(Ended, Resolution),
    Retry(Retry),
}

#[derive(Debug, Clone, Copy)]
pub struct Ladder {
    stage: Stage,
    guessed: bool,
    escalation: Escalation,
}

impl Ladder {
    pub fn new(guessed: bool, escalation: Escalation) -> Self {
        Self {
            stage: Stage::First,
            guessed,
            escalation,
        }
    }

    pub fn escalation(&self) -> Escalation {
        self.escalation
    }

    pub fn is_first(&self) -> bool {
        matches!(self.stage, Stage::First)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled)
    }

    pub fn awaits_whole_pool(&self) -> bool {
        matches!(self.stage, Stage::WholePool { .. })
    }

    /// Judges an attempt on the shape `on`. Without `check_failures`, a plain failure stands.
    pub fn climb(
        &mut self,
        on: ShapeId,
        outcome: Outcome,
        ended: Ended,
        check_failures: bool,
        shapes: &mut Shapes,
    ) -> Next {
        let failed = !matches!(outcome, Outcome::Passed | Outcome::Skipped);
        let fails_again = failed && outcome != Outcome::Absent;
        match self.stage {
            _ if outcome == Outcome::Forbidden => self.settle(ended, Resolution::Direct),
            _ if outcome == Outcome::NotStarted => self
                .give_up(Resolution::Unconfirmed)
                .unwrap_or_else(|| self.settle(ended, Resolution::Direct)),
            Stage::First | Stage::Escalated if outcome == Outcome::Poisoned => {
                self.check(Stage::Fresh { first: ended }, Kind::fresh(on))
            }
            Stage::Fresh { first } if outcome == Outcome::Passed => {
                let stage = Stage::AfterSameTests { first, cure: ended };
                self.check(stage, Kind::fresh(on))
            }
            Stage::First | Stage::Escalated | Stage::Fresh { .. } => {
                self.judge_alone(on, outcome, ended, check_failures, shapes)
            }
            Stage::WholePool { .. } if fails_again => self.settle(ended, Resolution::Direct),
            Stage::WholePool { first, .. } if failed => self.settle(first, Resolution::Direct),
            Stage::WholePool { first, narrow } => {
                let stage = Stage::NarrowAgain {
                    first,
                    cure: ended,
                    resolution: match outcome {
                        Outcome::Passed => Resolution::Widened,
                        _ => Resolution::Direct,
                    },
                };
                self.check(stage, Kind::fresh(narrow))
            }
            Stage::NarrowAgain {
                cure, resolution, ..
            } if fails_again => {
                self.escalation = Escalation::Pool;
                self.settle(cure, resolution)
            }
            Stage::AfterSameTests { cure, .. } if fails_again => {
                self.settle(cure, Resolution::Direct)
            }
            Stage::NarrowAgain { first, .. } | Stage::AfterSameTests { first, .. } => {
                self.settle(first, Resolution::Flaky)
            }
            Stage::Settled => unreachable!("a settled test is never judged"),
        }
    }

    /// Lets a failure that is still being checked stand.
    pub fn give_up(&mut self, resolution: Resolution) -> Option<Next> {
        match self.stage {
            Stage::WholePool { first, .. }
            | Stage::Fresh { first }
            | Stage::NarrowAgain { first, .. }
            | Stage::AfterSameTests { first, .. } => Some(self.settle(first, resolution)),
            Stage::First | Stage::Escalated | Stage::Settled => None,
        }
    }

    fn judge_alone(
        &mut self,
        on: ShapeId,
        outcome: Outcome,
        ended: Ended,
        check_failures: bool,
        shapes: &mut Shapes,
    ) -> Next {
        // A test that is absent has not run at all, whatever it declared.
        let may_widen = self.guessed || outcome == Outcome::Absent;
        let is_whole = matches!(self.escalation, Escalation::Whole | Escalation::Pool);
        match (outcome, shapes.widened(on).filter(|_| may_widen)) {
            (Outcome::OutOfMemory, _) if shapes.shape(on).is_share() => {
                let escalation = match self.escalation {
                    Escalation::Wide => Escalation::Pool,
                    _ => Escalation::Whole,
                };
                self.escalate(shapes.whole(on), escalation)
            }
            (Outcome::Skipped | Outcome::Absent, Some(wide)) if is_whole => {
                self.escalate(wide, Escalation::Pool)
            }
            (Outcome::Skipped | Outcome::Absent, Some(wide)) => {
                self.escalate(wide, Escalation::Wide)
            }
            (Outcome::Passed, _) if matches!(self.stage, Stage::Escalated) => {
                self.settle(ended, Resolution::Widened)
            }
            (Outcome::Passed, _) => self.settle(ended, Resolution::Direct),
            (_, Some(wide)) if check_failures => {
                let stage = Stage::WholePool {
                    first: ended,
                    narrow: on,
                };
                self.check(stage, Kind::warm(shapes.whole(wide)))
            }
            _ => self.settle(ended, Resolution::Direct),
        }
    }

    fn escalate(&mut self, shape: ShapeId, escalation: Escalation) -> Next {
        (self.stage, self.escalation) = (Stage::Escalated, escalation);
        Next::Retry(Retry {
            kind: Kind::warm(shape),
            checks_failure: false,
            after_same_tests: false,
        })
    }

    fn check(&mut self, stage: Stage, kind: Kind) -> Next {
        self.stage = stage;
        Next::Retry(Retry {
            kind,
            checks_failure: true,
            after_same_tests: matches!(stage, Stage::AfterSameTests { .. }),
        })
    }

    fn settle(&mut self, ended: Ended, resolution: Resolution) -> Next {
        self.stage = Stage::Settled;
        Next::Verdict(ended, resolution)
    }
}
