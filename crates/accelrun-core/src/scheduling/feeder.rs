//! Gives a worker its next test, or ends it.
//!
//! Workers pull. Each is told its next test as late as pytest allows, when it begins to tear the
//! current one down, so that no test waits behind a long one while another worker is idle.

use std::collections::VecDeque;

use super::backlog::Backlog;
use super::event::Command;
use super::ids::WorkerId;
use super::limits::Limits;
use super::outlook::Outlook;
use super::phase::Phase;
use super::queues::WorkQueue;
use super::retries::Reason;
use super::sharing;
use super::situation::Demand;
use super::starts::Starts;
use super::units::Step;
use super::worker::{Activity, Worker, WorkerState};
use super::workers::Workers;

/// The parts of the scheduler that decide what a worker does next.
pub struct Feeder<'a> {
    pub now: f64,
    pub phase: Phase,
    pub limits: &'a Limits,
    pub backlog: &'a mut Backlog,
    pub workers: &'a mut Workers,
    pub starts: &'a mut Starts,
    pub out: &'a mut VecDeque<Command>,
}

impl Feeder<'_> {
    /// Gives an idle worker its next test, or retires it.
    pub fn feed(&mut self, id: WorkerId) {
        let kind = self.backlog.queues()[self.workers[id].queue()].kind();
        let shape = self.backlog.shapes().shape(kind.shape);
        // The collector may have opened any device, so no whole one is used until it is gone.
        let must_wait =
            self.workers.may_use_unleased_devices() && !shape.is_share() && shape.width() > 0;
        let is_idle = *self.workers[id].state() == WorkerState::Idle;
        if self.phase == Phase::Collecting || must_wait || !is_idle {
            return;
        }
        let Some(step) = self.next_step(id) else {
            return self.dismiss(id);
        };
        self.workers.note_neighbours(id);
        let attempt = self.backlog.begin(&mut self.workers[id], step, self.now);
        if step.reason == Reason::First {
            self.starts.first_attempt_began(self.now);
        }
        self.out.push_back(Command::Run {
            worker: id,
            test: step.test,
            attempt,
            reason: step.reason,
        });
    }

    pub fn answer_next(&mut self, id: WorkerId) {
        self.workers[id].begin_teardown();
        let state = self.workers[id].state();
        let goes_on = matches!(state, WorkerState::Running(running) if !running.is_last);
        let step = goes_on.then(|| self.next_step(id)).flatten();
        if step.is_none() {
            self.workers[id].mark_last_test();
        }
        self.out.push_back(Command::Next {
            worker: id,
            test: step.map(|step| step.test),
        });
    }

    /// Gives a new worker its first test at once, so that no worker is started in vain.
    pub fn commit_or_dismiss(&mut self, id: WorkerId) {
        if !self.commit(id) {
            self.dismiss(id);
        }
    }

    pub fn dismiss(&mut self, id: WorkerId) {
        (self.backlog).dismiss(&mut self.workers[id], self.now, self.out);
    }

    /// The step that a worker is to run next, which it now commits to.
    fn next_step(&mut self, id: WorkerId) -> Option<Step> {
        while !self.phase.is_stopped(self.backlog.failure_limit()) {
            match self.backlog.first_step(&mut self.workers[id]) {
                Some(step) => return self.backlog.may_run(step).then_some(step),
                None if self.may_take_more(id) && self.commit(id) => {}
                None => break,
            }
        }
        None
    }

    fn may_take_more(&self, id: WorkerId) -> bool {
        let worker = &self.workers[id];
        worker.working_since().is_none_or(|since| {
            let had_its_turn = || {
                let held = worker.fixtures().held().iter();
                let setups = held.filter_map(|&it| self.backlog.costs().seconds(it));
                self.now - since >= self.starts.turn_seconds(setups.sum())
            };
            let must_yield = self.workers.is_in_the_way(id) && had_its_turn();
            let queues = self.backlog.queues();
            let is_one_too_many =
                self.workers.serving_count() > self.starts.room_in_memory(self.limits);
            !(queues[worker.queue()].kind().fresh
                || worker.must_retire()
                || must_yield
                || self.workers.are_draining()
                || is_one_too_many
                || self.yields_to_priority_retry(worker))
        })
    }

    /// Whether this worker should end, to make room for a priority retry. Only one worker does so
    /// at a time. One that has run a file from its start finishes that first, since splitting the
    /// file could cause further failures.
    fn yields_to_priority_retry(&self, worker: &Worker) -> bool {
        let (queues, plan) = (self.backlog.queues(), self.backlog.plan());
        let has_priority = |it: &Worker| queues[it.queue()].kind().has_priority;
        let continues_file =
            |test| plan.position(test) > 0 && worker.trail().order_of(test, plan).has_its_file;
        let waits = |(id, queue): (_, &WorkQueue)| {
            queue.kind().has_priority && !queue.is_empty() && !self.starts.has_asked(id)
        };
        queues.iter().any(waits)
            && (self.workers.iter()).all(|it| it.is_serving() && !has_priority(it))
            && !(queues[worker.queue()].next_for(worker.id())).is_some_and(continues_file)
    }

    fn commit(&mut self, id: WorkerId) -> bool {
        self.take(id) || self.overtake(id)
    }

    /// Commits a worker to the next unit of its own batch, or of a new one.
    fn take(&mut self, id: WorkerId) -> bool {
        let worker = &self.workers[id];
        let queue = &self.backlog.queues()[worker.queue()];
        if queue.next_for(id).is_none() && !self.backlog.failure_limit().is_waiting() {
            let demand = self.phase.demand(self.backlog.failure_limit());
            let run = self
                .backlog
                .situation(self.now, demand, self.limits, self.workers);
            let outlook = || Outlook::of(worker.queue(), Some(id), self.starts.seconds(), &run);
            let take = match queue.has_fixtures() {
                true => sharing::by_cost(queue, &outlook()),
                false => sharing::in_order(queue),
            };
            if let Some(take) = take {
                self.backlog.lend(worker, take);
            }
        }
        self.backlog.commit(&mut self.workers[id])
    }

    /// At the end of a queue, lets a warm worker take the test of one that is still far from ready.
    fn overtake(&mut self, id: WorkerId) -> bool {
        let (worker, queue) = (&self.workers[id], self.workers[id].queue());
        let is_warm = worker.state().activity() != Activity::Start;
        let demand = self.phase.demand(self.backlog.failure_limit());
        let is_free = !self.limits.exact && demand == Demand::Queued;
        let may = is_warm && is_free && !self.backlog.queues()[queue].kind().fresh;
        let is_late = |other: &&Worker| may && self.starts.is_far_from_ready(other, self.now);
        let late = self.workers.serving(queue).rfind(is_late).map(Worker::id);
        late.is_some_and(|late| {
            self.dismiss(late);
            self.take(id)
        })
    }
}
