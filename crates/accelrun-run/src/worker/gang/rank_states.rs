//! Follows each rank's messages, and merges them into the messages of one worker. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use accelrun_core::hosts::RankNames;
use accelrun_core::journal::TestName;
use accelrun_core::scheduling::classify::{self, Failure, Reported};
use accelrun_core::scheduling::snapshots::Missed;
use serde_json::{Value, json};

use super::faults::{self, GangFaults, RankFault, RankSummary};
use crate::protocol::AbortKind;
use crate::protocol::worker::{Answers, Failing, Finished, FromWorker, RankFailure, ToWorker};
use crate::worker::status;

pub enum Effect {
    /// Pass a message to the run, as from this rank.
    Report(usize, Box<FromWorker>),
    Send(usize, Value),
}

#[derive(Default)]
struct Rank {
    is_loaded: bool,
    /// Set once the rank is ready.
    pid: Option<u32>,
    /// The ids that the rank has collected, kept until all ranks are ready.
    tests: BTreeSet<String>,
    uncollected: Vec<(String, String)>,
    attempt: RankAttempt,
    /// Set once pytest has ended in the rank: its plugins' output, and the error at the session's
    /// end.
    exit_message: Option<(String, Option<String>)>,
    is_gone: bool,
}

/// A rank's part in the running test.
#[derive(Default)]
struct RankAttempt {
    waits_for_next: bool,
    has_finished: bool,
    /// The rank's result, kept until all ranks have finished.
    finished: Option<Finished>,
    answers: Option<Answers>,
}

/// All ranks must tear the same fixtures down, so the first to ask decides for all.
#[derive(Default)]
enum NextTest {
    #[default]
    Unasked,
    Asked,
    Known(Option<TestName>),
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Starting,
    Idle,
    Testing,
    Retiring,
}

#[derive(Default)]
pub struct RankStates {
    ranks: Vec<Rank>,
    pub names: RankNames,
    stage: Stage,
    next: NextTest,
    missed: Option<Missed>,
    /// Tests that only some ranks have collected, each with those that lack it.
    uneven: BTreeMap<String, Vec<usize>>,
    faults: Vec<RankFault>,
    /// The run is ending the gang, so later failures and deaths are not the ranks' own doing.
    is_being_ended: bool,
    /// The rank whose late reports are shown. A shared fixture's teardown fails in every rank, and
    /// is shown once.
    late_rank: Option<usize>,
    summary: RankSummary,
    /// A rank's `WaitsToCleanUp`, held back until the other ranks have ended their sessions too.
    wait_to_clean_up: Option<FromWorker>,
}

impl RankStates {
    pub fn new(ranks: usize, names: RankNames) -> Self {
        Self {
            names,
            ranks: (0..ranks).map(|_| Rank::default()).collect(),
            ..Self::default()
        }
    }

    pub fn pids(&self, ranks: Range<usize>) -> impl Iterator<Item = u32> {
        self.ranks[ranks]
            .iter()
            .filter(|it| !it.is_gone)
            .filter_map(|it| it.pid)
    }

    pub fn begin_end(&mut self) {
        self.is_being_ended = true;
    }

    pub fn is_gone(&self) -> bool {
        self.ranks.iter().all(|it| it.is_gone)
    }

    /// Whether a rank has died, and no other has a report to give or a session to end.
    pub fn is_broken(&self) -> bool {
        let is_done = |it: &Rank| match self.stage {
            Stage::Testing => it.is_gone || it.attempt.has_finished,
            Stage::Starting | Stage::Idle => true,
            Stage::Retiring => false,
        };
        let has_lost = self.faults.iter().any(RankFault::is_death);
        has_lost && !self.is_gone() && self.ranks.iter().all(is_done)
    }

    /// The tests that rank 0 lacks, each with a rank that has it.
    pub fn extra_tests(&self) -> impl Iterator<Item = (&str, usize)> {
        let extra = self
            .uneven
            .iter()
            .filter(|(_, lacking)| lacking.contains(&0));
        extra.filter_map(|(id, lacking)| {
            let owner = (0..self.ranks.len()).find(|rank| !lacking.contains(rank))?;
            Some((id.as_str(), owner))
        })
    }

    /// The summary of the attempt that was last reported as finished.
    pub fn take_summary(&mut self) -> RankSummary {
        std::mem::take(&mut self.summary)
    }

    /// What went wrong in the gang. Call once it has ended.
    pub fn faults(self) -> GangFaults {
        let is_behind = |rank: &usize| !self.ranks[*rank].attempt.has_finished;
        let behind = (0..self.ranks.len()).filter(is_behind).collect();
        GangFaults::new(self.faults, behind, self.names)
    }

    /// Handles a message from the run to the gang.
    pub fn on_run_message(&mut self, message: &ToWorker) -> Vec<Effect> {
        match message {
            ToWorker::Next { test } => {
                // Ranks that lack the test could not keep its fixtures. The gang ends with it anyway.
                let test = test.clone().filter(|it| !self.uneven.contains_key(&it.0));
                self.next = NextTest::Known(test);
                return self.answer_next();
            }
            ToWorker::Run { test, .. } => {
                self.stage = Stage::Testing;
                (self.next, self.late_rank) = Default::default();
                self.ranks
                    .iter_mut()
                    .for_each(|it| it.attempt = RankAttempt::default());
                if let Some(lacking) = self.uneven.get(&test.0) {
                    let mut modules = self.ranks[lacking[0]].uncollected.iter();
                    let cause = modules.find(|(module, _)| test.0.starts_with(module));
                    let why = faults::uneven(
                        lacking,
                        self.ranks.len(),
                        &self.names,
                        cause.map(|it| &*it.1),
                    );
                    return self.refuse(why);
                }
            }
            ToWorker::Retire { .. } => (self.stage, self.late_rank) = (Stage::Retiring, None),
            _ => {}
        }
        let send = |rank| Effect::Send(rank, json!(message));
        (0..self.ranks.len()).map(send).collect()
    }

    pub fn on_rank_message(&mut self, rank: usize, message: FromWorker) -> Vec<Effect> {
        let own = &mut self.ranks[rank];
        let for_run = match message {
            FromWorker::Collecting { .. }
            | FromWorker::Collected(_)
            | FromWorker::Fixture { .. }
                if rank > 0 =>
            {
                Vec::new()
            }
            FromWorker::Loaded {} => {
                own.is_loaded = true;
                Vec::from_iter(self.ranks.iter().all(|it| it.is_loaded).then_some(message))
            }
            FromWorker::Ready {
                pid,
                missed,
                tests,
                uncollected,
            } => {
                own.uncollected = uncollected;
                (own.pid, own.tests) = (Some(pid), tests.into_iter().collect());
                self.missed = self.missed.take().or(missed);
                Vec::from_iter(self.become_ready())
            }
            FromWorker::Next {} => {
                own.attempt.waits_for_next = true;
                if !matches!(self.next, NextTest::Unasked) {
                    return self.answer_next();
                }
                self.next = NextTest::Asked;
                vec![message]
            }
            FromWorker::RankFailed(failure) => Vec::from_iter(self.fail(rank, failure)),
            FromWorker::Finished(finished) => self.finish(rank, finished),
            FromWorker::Answers(answers) => {
                own.attempt.answers = Some(answers);
                let is_reported = self.ranks.iter().all(|it| it.attempt.finished.is_none());
                let answers = is_reported.then(|| self.take_answers()).flatten();
                Vec::from_iter(answers.map(FromWorker::Answers))
            }
            FromWorker::LateReports { .. } if *self.late_rank.get_or_insert(rank) != rank => {
                Vec::new()
            }
            FromWorker::Abort(ref abort)
                if abort.kind == AbortKind::Exit && self.stage == Stage::Testing =>
            {
                let failed = self.fail(rank, unexplained(format!("pytest.exit: {}", abort.text)));
                failed.into_iter().chain([message]).collect()
            }
            FromWorker::Exiting { output, error } => {
                let error = error.map(|it| format!("in rank {}, {it}", self.names.of(rank)));
                own.exit_message = Some((output, error));
                let exit_message = self.exit_message();
                let wait = exit_message
                    .as_ref()
                    .and_then(|_| self.wait_to_clean_up.take());
                exit_message.into_iter().chain(wait).collect()
            }
            FromWorker::WaitsToCleanUp { .. }
                if self.stage == Stage::Retiring && self.exit_message().is_none() =>
            {
                self.wait_to_clean_up = Some(message);
                Vec::new()
            }
            FromWorker::RankExited { status, at } => {
                let own = &mut self.ranks[rank];
                own.is_gone = true;
                let is_due = self.stage == Stage::Retiring && own.exit_message.is_some();
                if (is_due && status == 0) || self.is_being_ended {
                    return Vec::new();
                }
                self.faults.push(RankFault::death(
                    rank,
                    &self.names,
                    at,
                    status::from_number(status),
                ));
                vec![message]
            }
            other => vec![other],
        };
        (for_run
            .into_iter()
            .map(|it| Effect::Report(rank, it.into())))
        .collect()
    }

    fn become_ready(&mut self) -> Option<FromWorker> {
        let pids: Option<Vec<u32>> = self.ranks.iter().map(|it| it.pid).collect();
        let pid = pids?[0];
        let lists: Vec<_> = (self.ranks.iter_mut())
            .map(|it| std::mem::take(&mut it.tests))
            .collect();
        let differing = lists
            .iter()
            .flat_map(|list| list.symmetric_difference(&lists[0]));
        for id in differing {
            let lacking = (0..lists.len()).filter(|&rank| !lists[rank].contains(id));
            self.uneven.insert(id.clone(), lacking.collect());
        }
        self.stage = Stage::Idle;
        let (missed, tests) = (self.missed.take(), Vec::new());
        Some(FromWorker::Ready {
            pid,
            missed,
            tests,
            uncollected: Vec::new(),
        })
    }

    fn answer_next(&mut self) -> Vec<Effect> {
        let NextTest::Known(test) = &self.next else {
            return Vec::new();
        };
        let answer = json!(ToWorker::Next { test: test.clone() });
        let ranks = self.ranks.iter_mut().enumerate();
        let waiting = ranks.filter_map(|(rank, it)| {
            std::mem::take(&mut it.attempt.waits_for_next).then_some(rank)
        });
        waiting
            .map(|rank| Effect::Send(rank, answer.clone()))
            .collect()
    }

    /// Records a failure, if it is the rank's first.
    fn fail(&mut self, rank: usize, failure: RankFailure) -> Option<FromWorker> {
        let is_first = self.faults.iter().all(|it| it.rank != rank);
        (is_first && !self.is_being_ended).then(|| {
            self.faults
                .push(RankFault::failure(rank, &self.names, failure.clone()));
            FromWorker::RankFailed(failure)
        })
    }

    /// Fails the test without beginning it, since the ranks that have it would wait for the others.
    fn refuse(&mut self, why: String) -> Vec<Effect> {
        let failure = unexplained(why.clone());
        let finished = Finished {
            outcome: Reported::Failed,
            failures: 1,
            failure: Some(failure.failing.failure.clone()),
            answers: Some(Answers::default()),
            ..Finished::default()
        };
        (self.stage, self.summary) = (Stage::Idle, RankSummary::Refused(why));
        let for_run = [
            FromWorker::RankFailed(failure),
            FromWorker::Finished(finished),
        ];
        for_run.map(|it| Effect::Report(0, it.into())).into()
    }

    fn finish(&mut self, rank: usize, mut finished: Finished) -> Vec<FromWorker> {
        let message = finished.failure.as_ref().map(|it| it.message.clone());
        let failure = (finished.outcome == Reported::Failed)
            .then(|| unexplained(message.unwrap_or_default()));
        let mut for_run = Vec::from_iter(failure.and_then(|it| self.fail(rank, it)));
        self.ranks[rank].attempt = RankAttempt {
            waits_for_next: false,
            has_finished: true,
            answers: finished.answers.take(),
            finished: Some(finished),
        };
        if self.ranks.iter().all(|it| it.attempt.has_finished) {
            for_run.push(FromWorker::Finished(self.merged()));
        }
        for_run
    }

    fn merged(&mut self) -> Finished {
        let all = self
            .ranks
            .iter_mut()
            .filter_map(|it| it.attempt.finished.take());
        let mut all: Vec<Finished> = all.collect();
        let failed_at = |rank| Some(self.faults.iter().find(|it| it.rank == rank)?.at);
        let outcomes = all
            .iter()
            .enumerate()
            .map(|(rank, it)| (it.outcome, failed_at(rank)));
        let rank = classify::deciding_rank(outcomes);
        let mut merged = all.remove(rank);
        for other in all {
            merged.seconds = merged.seconds.max(other.seconds);
            merged.context_was_healthy &= other.context_was_healthy;
            if other.outcome == Reported::Failed {
                merged.errors.extend(other.errors);
                merged.output += &format!("\n{}", other.output);
            }
        }
        merged.answers = self.take_answers();
        (self.stage, self.summary) = (Stage::Idle, RankSummary::of(rank, &self.faults));
        merged
    }

    /// Merges the ranks' answers, once every rank has given its own.
    fn take_answers(&mut self) -> Option<Answers> {
        if self.ranks.iter().any(|it| it.attempt.answers.is_none()) {
            return None;
        }
        let mut all = Answers::default();
        for one in self
            .ranks
            .iter_mut()
            .filter_map(|it| it.attempt.answers.take())
        {
            all.context_fault = all.context_fault.or(one.context_fault);
            all.errors.extend(one.errors);
            all.peak_mib = all.peak_mib.max(one.peak_mib);
            all.lost_mask |= one.lost_mask;
        }
        Some(all)
    }

    /// The gang's `Exiting`, once every rank has sent its own. Rank 0's plugins speak for all.
    fn exit_message(&self) -> Option<FromWorker> {
        let all: Option<Vec<_>> = self
            .ranks
            .iter()
            .map(|it| it.exit_message.as_ref())
            .collect();
        let all = all?;
        Some(FromWorker::Exiting {
            output: all[0].0.clone(),
            error: all.iter().find_map(|it| it.1.clone()),
        })
    }
}

/// Makes a failure that came with no traceback, and so counts as later than any that has one.
fn unexplained(message: String) -> RankFailure {
    let failure = Failure {
        place: message.clone(),
        message: message.clone(),
        ..Failure::default()
    };
    RankFailure {
        failing: Failing {
            failure,
            text: message,
        },
        at: f64::INFINITY,
    }
}
