//! Which test a worker runs next, and when it has run its last.

use super::lane::{Batch, Step, Unit};
use super::{AttemptId, COLLECTOR, Command, Ending, LaneId, Phase, Scheduler, State, WorkerId};

/// Before a worker makes way for another job it works for this many times its start, and for a
/// second at least. Two runs would otherwise spend their time starting workers.
const TURN_IN_STARTS: f64 = 3.0;
const SHORTEST_TURN: f64 = 1.0;
/// A starting worker keeps its first test if it is expected within this many seconds.
const NEARLY_READY: f64 = 0.2;

impl Scheduler {
    pub(super) fn ready(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        if let State::Starting = worker.state {
            worker.state = State::Idle;
            let took = self.now - worker.started;
            self.start_seconds = if id == COLLECTOR {
                took
            } else {
                (self.start_seconds + took) / 2.0
            };
            self.feed(id);
        }
    }

    pub(super) fn answer_next(&mut self, id: WorkerId) {
        let running = |state| {
            matches!(
                state,
                State::Running {
                    told_last: false,
                    ..
                }
            )
        };
        let test = match self.workers.get(&id) {
            Some(worker) if running(worker.state) => self.next_step(id).map(|step| step.test),
            Some(_) => None,
            None => return,
        };
        if let Some(State::Running { told_last, .. }) =
            self.workers.get_mut(&id).map(|w| &mut w.state)
        {
            *told_last = test.is_none();
        }
        self.commands.push_back(Command::Next { worker: id, test });
    }

    pub(super) fn finished(&mut self, id: WorkerId, ending: Ending) {
        let Some(State::Running { told_last, .. }) = self.workers.get(&id).map(|w| w.state) else {
            return;
        };
        self.end_attempt(id, ending);
        // After its last test a worker has torn down its session, and must not set it up again.
        if told_last || ending.spoiled {
            self.dismiss(id);
        } else {
            self.feed(id);
        }
    }

    /// Gives an idle worker its next test, or retires it.
    pub(super) fn feed(&mut self, id: WorkerId) {
        let worker = &self.workers[&id];
        let lane = worker.lane;
        // The collector may have opened any device, so no whole one is used until it is gone.
        let collector_looks = self
            .workers
            .get(&COLLECTOR)
            .is_some_and(|w| w.claims.is_none());
        let shape = self.shapes.shape(self.lanes[lane.0].shape);
        let must_wait = collector_looks && !shape.is_share() && shape.width() > 0;
        if self.phase == Phase::Collecting || worker.claims.is_none() || must_wait {
            return;
        }
        let Some(step) = self.next_step(id) else {
            return self.dismiss(id);
        };
        if step.counts && self.attempts.is_first(step.test) {
            self.lanes[lane.0].firsts -= 1;
            self.firsts_begun = self.now;
            self.review |= self.lanes[lane.0].firsts == 0;
        }
        let attempt = AttemptId(self.attempts_begun);
        self.attempts_begun += 1;
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.steps.pop_front();
            worker.working_since.get_or_insert(self.now);
            worker.state = State::Running {
                step,
                attempt,
                since: self.now,
                told_last: false,
            };
        }
        self.commands.push_back(Command::Run {
            worker: id,
            test: step.test,
            attempt,
        });
    }

    /// The step that a worker is to run next, which it now commits to.
    fn next_step(&mut self, id: WorkerId) -> Option<Step> {
        if self.phase != Phase::Running {
            return None;
        }
        loop {
            let worker = self.workers.get_mut(&id)?;
            match worker.steps.front().copied() {
                Some(step) if step.counts && self.attempts.is_settled(step.test) => {
                    worker.steps.pop_front();
                    self.step_ended(step);
                }
                Some(step) => return self.may_run(step).then_some(step),
                None if self.may_take_more(id) && self.commit(id) => {}
                None => return None,
            }
        }
    }

    /// While `--maxfail` waits for a failure to be checked, only that check and groups go on.
    fn may_run(&self, step: Step) -> bool {
        self.undecided.is_empty()
            || !step.counts
            || self.group_of[step.test].is_some()
            || self.undecided.contains(&step.test)
    }

    fn may_take_more(&self, id: WorkerId) -> bool {
        let worker = &self.workers[&id];
        let turn = (TURN_IN_STARTS * self.start_seconds).max(SHORTEST_TURN);
        worker.working_since.is_none_or(|since| {
            let makes_way = worker.in_the_way && self.now - since >= turn;
            !(self.lanes[worker.lane.0].fresh || makes_way)
        })
    }

    /// Commits a worker to its next unit. False if there is none that it may take.
    pub(super) fn commit(&mut self, id: WorkerId) -> bool {
        let lane = self.workers[&id].lane;
        let unit = if self.undecided.is_empty() {
            self.own_unit(id, lane)
        } else {
            self.urgent_unit(lane)
        };
        let (Some(unit), Some(worker)) = (unit, self.workers.get_mut(&id)) else {
            return false;
        };
        self.lanes[lane.0].count_out(&unit);
        self.review |= self.lanes[lane.0].units == 0;
        worker.steps.extend(unit.steps);
        true
    }

    pub(super) fn has_urgent(&self, lane: LaneId) -> bool {
        let front = self.lanes[lane.0].queue.front().and_then(Batch::front);
        front.is_some_and(|unit| unit.urgent)
    }

    fn urgent_unit(&mut self, lane: LaneId) -> Option<Unit> {
        self.has_urgent(lane)
            .then(|| self.lanes[lane.0].queue.pop_front()?.pop())?
    }

    fn own_unit(&mut self, id: WorkerId, lane: LaneId) -> Option<Unit> {
        if self.workers[&id].batch.is_empty() {
            let batch = self.lanes[lane.0]
                .queue
                .pop_front()
                .or_else(|| self.steal(id, lane))?;
            self.workers.get_mut(&id)?.batch = batch;
        }
        self.workers.get_mut(&id)?.batch.pop()
    }

    /// Takes over half of the largest batch or, at the very end, the test of a worker that is
    /// still far from ready.
    fn steal(&mut self, thief: WorkerId, lane: LaneId) -> Option<Batch> {
        let is_warm = !matches!(self.workers[&thief].state, State::Starting);
        let loaded = self
            .workers
            .values_mut()
            .filter(|w| w.lane == lane && !w.batch.is_empty());
        if let Some(victim) = loaded.max_by(|a, b| a.batch.seconds().total_cmp(&b.batch.seconds()))
        {
            return Some(victim.batch.split());
        }
        if !is_warm || self.limits.exact || self.lanes[lane.0].fresh {
            return None;
        }
        let (&late, _) = self.workers.iter().rfind(|(_, worker)| {
            let far = worker.started + self.start_seconds - self.now > NEARLY_READY;
            worker.lane == lane && matches!(worker.state, State::Starting) && far
        })?;
        self.dismiss(late);
        self.lanes[lane.0].queue.pop_front()
    }

    /// Ends a worker that is not running a test.
    pub(super) fn dismiss(&mut self, id: WorkerId) {
        match self.workers[&id].state {
            State::Starting => self.commands.push_back(Command::Cancel(id)),
            State::Idle => self.commands.push_back(Command::Retire(id)),
            State::Running { .. } | State::Leaving => return,
        }
        self.release_work(id);
    }

    /// Puts back all that a worker has not begun. It is leaving from now on.
    pub(super) fn release_work(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get_mut(&id) else {
            return;
        };
        worker.state = State::Leaving;
        let (lane, batch) = (worker.lane, std::mem::take(&mut worker.batch));
        let steps: Vec<Step> = worker.steps.drain(..).collect();
        let urgent = steps
            .iter()
            .any(|step| step.counts && self.undecided.contains(&step.test));
        let unit = (!steps.is_empty()).then(|| self.unit(steps, urgent));
        let lane = &mut self.lanes[lane.0];
        let is_urgent = |batch: &&Batch| batch.front().is_some_and(|unit| unit.urgent);
        let behind_urgent = lane.queue.iter().take_while(is_urgent).count();
        if !batch.is_empty() {
            lane.queue.insert(behind_urgent, batch);
        }
        if let Some(unit) = unit {
            lane.count_in(&unit);
            lane.queue.insert(behind_urgent, Batch::of(unit));
        }
        self.review = true;
    }
}
