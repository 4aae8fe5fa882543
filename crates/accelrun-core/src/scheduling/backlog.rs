//! The suite's unfinished work: it hands steps to workers, takes their attempts, and queues what
//! follows from those. Which workers exist is not its business.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::ending::{Ending, Outcome};
use super::event::{Collected, Command, Limits};
use super::failure_limit::FailureLimit;
use super::ids::{AttemptId, QueueId, TestId, WorkerId};
use super::kind::Kind;
use super::plan::{self, Plan, Test};
use super::queues::{Queues, Step, Unit};
use super::retries::{Attempt, Decider, Decision, Retries, RetryOptions};
use super::shapes::{ShapeId, Shapes};
use super::starts;
use super::verdict::{Evidence, Reason};
use super::worker::{Running, Worker};
use crate::allocation::shape::Shape;
use crate::model::device::Pool;
use crate::model::gang::Gang;

pub struct Backlog {
    shapes: Shapes,
    plan: Plan,
    queues: Queues,
    retries: Retries,
    failure_limit: FailureLimit,
    /// That of the workers which start before the suite is known.
    early_gang: Option<Gang>,
}

/// Where the commands that follow from a call are put.
type Out<'a> = &'a mut VecDeque<Command>;

impl Backlog {
    pub fn new(pool: Pool, max_failures: usize, early_gang: Option<Gang>) -> Self {
        Self {
            shapes: Shapes::new(pool),
            plan: Plan::default(),
            queues: Queues::default(),
            retries: Retries::default(),
            failure_limit: FailureLimit::new(max_failures),
            early_gang,
        }
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn retries(&self) -> &Retries {
        &self.retries
    }

    pub fn failure_limit(&self) -> &FailureLimit {
        &self.failure_limit
    }

    /// The queue for workers that start before the suite is known. `shape` derives theirs from
    /// that of an unmarked test.
    pub fn open_early(
        &mut self,
        limits: &Limits,
        shape: fn(&mut Shapes, ShapeId) -> ShapeId,
    ) -> QueueId {
        let unmarked = Shape::unmarked(self.shapes.pool());
        let unmarked = self.shapes.intern_for(unmarked, self.early_gang);
        let shape = shape(&mut self.shapes, unmarked);
        self.queues.open(Kind::early(shape, limits.workers))
    }

    pub fn close(&mut self, queue: QueueId) {
        self.queues[queue].close();
    }

    pub fn is_widest(&mut self, queue: QueueId) -> bool {
        self.shapes
            .widened(self.queues[queue].kind().shape)
            .is_none()
    }

    /// How many of a queue's workers could run at once.
    pub fn room_for(&self, queue: QueueId, limits: &Limits) -> usize {
        match self.queues[queue].kind() {
            Kind { alone: true, .. } => 1,
            Kind { shape, .. } => starts::room_for(self.shapes.ask(shape), limits),
        }
    }

    /// Queues every test's first attempt. The unmarked tests of a small selection get the
    /// collector's shape, so that it can run them all. Their queue is then given back.
    pub fn fill(&mut self, suite: Collected, limits: &Limits) -> Option<QueueId> {
        let (own, rounded) = (self.shapes.absorb(suite.shapes), self.shapes.rounded_up());
        let is_small = suite.is_selection && !limits.exact && plan::is_small(&suite.tests);
        let unmarked = self.shapes.unmarked();
        let widest = self.shapes.widened(unmarked).unwrap_or(unmarked);
        let with_own_shape = |test: &Test| Test {
            shape: match rounded(own(test.shape)) {
                shape if is_small && shape == unmarked && test.traits.guessed => widest,
                shape => shape,
            },
            ..*test
        };
        let tests = suite.tests.values().map(with_own_shape).collect();
        let sequences = plan::sequences(&tests, &mut self.shapes);
        self.plan = Plan::new(&tests, &sequences);
        let is_hurried = self.failure_limit.is_set();
        let options = RetryOptions {
            recheck: suite.recheck,
            is_hurried,
            is_small,
            is_answer_awaited: suite.is_selection && (is_hurried || tests.len() == 1),
        };
        self.retries = Retries::new(&tests, &sequences, options);
        let kinds = Kind::of_sequences(&sequences, &self.plan, limits.workers);
        let mut units: BTreeMap<QueueId, Vec<Unit>> = BTreeMap::new();
        for (sequence, kind) in sequences.into_iter().zip(kinds) {
            let first = |test| Step::new(test, Reason::First);
            let steps = sequence.tests.into_iter().map(first).collect();
            let unit = Unit::new(steps, false, &self.plan);
            units.entry(self.queues.open(kind)).or_default().push(unit);
        }
        for (queue, units) in units {
            let workers = self.room_for(queue, limits);
            let reorder = self.plan.has_history() && workers > 1 && !limits.keep_order;
            self.queues[queue].fill(units, reorder.then_some(workers), &self.plan);
        }
        self.failure_limit.count(suite.failures);
        is_small.then(|| self.queues.open(Kind::early(widest, limits.workers)))
    }

    /// Commits a worker to its next unit. False if there is none that it may take.
    pub fn commit(&mut self, worker: &mut Worker) -> bool {
        let queue = &mut self.queues[worker.queue()];
        let steps = match self.failure_limit.is_waiting() {
            true => queue.take_urgent(),
            false => queue.take(worker.id()),
        };
        steps.map(|steps| worker.commit(steps)).is_some()
    }

    /// The first of a worker's steps, once those that no longer matter are dropped.
    pub fn first_step(&mut self, worker: &mut Worker, out: Out) -> Option<Step> {
        loop {
            let step = *worker.steps().front()?;
            let is_open = |step: &Step| self.retries.is_open(*step);
            // A group's run is never cut short. Tests that run ahead go with the one they are for.
            let is_needed = match step.is_with_group {
                true => !step.is_judged() || is_open(&step),
                false => worker.steps().iter().any(is_open) && !self.retries.is_fatal_ahead(step),
            };
            if is_needed {
                return Some(step);
            }
            worker.pop_step();
            self.queues[worker.queue()].step_taken(step);
            self.drop_step(step, out);
        }
    }

    /// While `--maxfail` waits for a failure to be checked, only that check and groups go on.
    pub fn may_run(&self, step: Step) -> bool {
        !self.failure_limit.is_waiting()
            || !step.is_judged()
            || self.retries.is_grouped(step.test)
            || self.failure_limit.waits_for(step.test)
    }

    /// Makes a worker's first step its running attempt.
    pub fn begin(&mut self, worker: &mut Worker, step: Step, now: f64) -> AttemptId {
        let attempt = self.retries.new_attempt();
        self.queues[worker.queue()].step_taken(step);
        worker.pop_step();
        let timeout = self.plan.traits(step.test).timeout;
        worker.begin(step, attempt, timeout, now);
        attempt
    }

    /// Judges the attempt that a worker was running, and leaves the worker idle.
    pub fn end_attempt(
        &mut self,
        worker: &mut Worker,
        ending: Ending,
        now: f64,
        out: Out,
    ) -> Option<Running> {
        let running @ Running { step, .. } = worker.finish()?;
        let queue = &mut self.queues[worker.queue()];
        queue.attempt_took(self.plan.seconds(step.test), now - running.since);
        let attempt = Attempt {
            id: running.attempt,
            step,
            ending,
            shape: queue.kind().shape,
            devices: worker.devices(),
            before: worker.recent(),
        };
        self.judge(attempt, out);
        if ending.has_run {
            worker.remember(step.test);
        }
        Some(running)
    }

    /// Ends a worker that is not running a test.
    pub fn dismiss(&mut self, worker: &mut Worker, now: f64, out: Out) {
        if let Some(command) = worker.dismiss(now) {
            out.push_back(command);
            self.put_back(worker);
        }
    }

    /// Kills a worker, and queues again all that it has not finished, as if its running attempt had
    /// never begun.
    pub fn discard(&mut self, worker: &mut Worker, now: f64, out: Out) {
        if let Some(Running { step, .. }) = worker.finish() {
            self.queues[worker.queue()].step_returned(step);
            let rest = worker.take_steps();
            worker.commit([step].into_iter().chain(rest).collect());
        }
        self.put_back(worker);
        worker.stop(now);
        out.push_back(worker.kill(now));
    }

    /// Queues again all that a worker has not begun.
    pub fn put_back(&mut self, worker: &mut Worker) {
        let steps = worker.take_steps();
        let is_awaited = |step: &Step| step.is_judged() && self.failure_limit.waits_for(step.test);
        let urgent = steps.iter().any(is_awaited);
        let unit = (!steps.is_empty()).then(|| Unit::new(steps, urgent, &self.plan));
        self.queues[worker.queue()].put_back(worker.id(), unit, &self.plan);
    }

    /// Gives each test of a queue an attempt that failed with the start of `worker`.
    pub fn fail_queue(&mut self, queue: QueueId, worker: WorkerId, mut ending: Ending, out: Out) {
        ending.outcome = Outcome::NotStarted;
        // These tell of the worker, and another attempt of each test would show no more.
        let signs = &mut ending.signs;
        (
            signs.crashed,
            signs.hardware,
            signs.host_memory,
            signs.timed_out,
        ) = Default::default();
        let units = self.queues[queue].drain();
        for &step in units.iter().flat_map(Unit::steps) {
            if !self.retries.is_open(step) || self.failure_limit.is_reached() {
                self.drop_step(step, out);
                continue;
            }
            let attempt = Attempt {
                id: self.retries.new_attempt(),
                step,
                ending,
                shape: self.queues[queue].kind().shape,
                devices: &Rc::default(),
                before: &VecDeque::new(),
            };
            out.push_back(Command::NotStarted {
                worker,
                test: step.test,
                attempt: attempt.id,
                reason: step.reason,
            });
            self.judge(attempt, out);
        }
    }

    /// An outsider may keep the `busy` devices for good. So work on a lease of accelrun's own
    /// choosing takes what it can get, or does without. Work that asked for its lease waits on.
    pub fn make_do(&mut self, queue: QueueId, busy: Vec<usize>, out: Out) {
        let (kind, mut has_changed) = (self.queues[queue].kind(), false);
        for unit in self.queues[queue].drain() {
            let steps = unit.steps().to_vec();
            let is_retry = steps.iter().all(|step| step.reason != Reason::First);
            // One device again would show a retry nothing new.
            let lesser = self.lesser(kind.shape, &steps, &busy, 1 + usize::from(is_retry));
            has_changed |= is_retry || lesser.is_some();
            match lesser {
                Some(shape) => self.queues.push(Kind { shape, ..kind }, unit, &self.plan),
                None if !is_retry => self.queues[queue].push(unit, &self.plan),
                None => {
                    for step in steps {
                        self.end_step(step, |it| it.block(step.test, &busy), out);
                    }
                }
            }
        }
        out.extend(has_changed.then_some(Command::Shortfall(busy)));
    }

    /// A lease without the `busy` devices, or with less of them, that still gives each step all that
    /// its test has asked for.
    fn lesser(
        &mut self,
        shape: ShapeId,
        steps: &[Step],
        busy: &[usize],
        least: usize,
    ) -> Option<ShapeId> {
        let (ours, asked): (Vec<Step>, Vec<Step>) = steps
            .iter()
            .partition(|&&step| self.retries.is_escalated(step));
        let shapes = &mut self.shapes;
        let narrowed = shapes
            .narrowed(shape, busy)
            .filter(|&it| it != shape && !asked.is_empty());
        let choices = shapes
            .despite(shape, busy, least)
            .into_iter()
            .chain(narrowed);
        choices.filter(|_| !ours.is_empty()).find(|&lesser| {
            let serves =
                |step: &Step| shapes.merged(lesser, self.plan.shape(step.test)) == Some(lesser);
            asked.iter().all(serves)
        })
    }

    pub fn withdraw(&mut self, place: usize, evidence: Evidence, out: Out) {
        if !self.shapes.withdrawn().contains(&place) {
            self.decide(|it| it.withdraw(place, evidence), out);
        }
    }

    /// Moves the work that the remaining devices cannot hold to a lease that they can, or fails it.
    /// A queue that `is_served` still has a worker on a withdrawn device.
    pub fn refit(&mut self, is_served: impl Fn(QueueId) -> bool, out: Out) {
        let mut next = 0;
        while let Some((queue, kind)) = self.queues.next_with_work(next) {
            next = queue.0 + 1;
            if !self.shapes.fits(kind.shape) && !is_served(queue) {
                for unit in self.queues[queue].drain() {
                    self.refit_unit(unit, kind, out);
                }
                // A test that fails may end its group's run, and so queue another.
                next = 0;
            }
        }
    }

    fn refit_unit(&mut self, unit: Unit, kind: Kind, out: Out) {
        let (mut steps, mut shape) = (Vec::new(), self.shapes.narrowed(kind.shape, &[]));
        for &step in unit.steps() {
            let (own, traits) = (self.plan.shape(step.test), self.plan.traits(step.test));
            let least = match traits.guessed || traits.is_elastic {
                true => self.shapes.narrowed(own, &[]),
                false => self.shapes.without(own, &[]),
            };
            let with = |least| {
                shape
                    .and_then(|it| self.shapes.merged(it, least))
                    .unwrap_or(least)
            };
            match least.map(with) {
                Some(both) => {
                    shape = Some(both);
                    steps.push(step);
                }
                None => self.end_step(step, |it| it.give_up_on(step.test), out),
            }
        }
        if let Some(shape) = shape.filter(|_| !steps.is_empty()) {
            let (unit, numbering) = (Unit::new(steps, unit.is_urgent(), &self.plan), None);
            self.queues.push(
                Kind {
                    shape,
                    numbering,
                    ..kind
                },
                unit,
                &self.plan,
            );
        }
    }

    /// Moves on the failures that waited for others on their devices. `is_in_use` says whether a
    /// first attempt is running on some devices.
    pub fn wake(&mut self, is_over: bool, is_in_use: impl Fn(&[usize]) -> bool, out: Out) {
        let queues = &self.queues;
        let is_awaited = |devices: &[usize]| {
            queues.iter().any(|(_, it)| it.has_first_attempts()) || is_in_use(devices)
        };
        let decisions = Decider::run(&mut self.retries, &self.plan, &mut self.shapes, |it| {
            it.wake(is_over, is_awaited)
        });
        self.apply(decisions, out);
    }

    /// Reports the failures that can no longer be checked, however many have been reported.
    pub fn abandon_checks(&mut self, out: Out) {
        let (retries, shapes) = (&mut self.retries, &mut self.shapes);
        for decision in Decider::run(retries, &self.plan, shapes, Decider::abandon) {
            self.apply(vec![decision], out);
        }
    }

    fn judge(&mut self, attempt: Attempt, out: Out) {
        if attempt.step.is_judged() {
            self.failure_limit.stop_waiting_for(attempt.step.test);
        }
        self.decide(|it| it.judge(attempt), out);
    }

    /// Drops a step that cannot run, once `end` has settled its test.
    fn end_step(&mut self, step: Step, end: impl FnOnce(&mut Decider), out: Out) {
        if self.retries.is_open(step) {
            self.failure_limit.stop_waiting_for(step.test);
            self.decide(end, out);
        }
        self.drop_step(step, out);
    }

    fn drop_step(&mut self, step: Step, out: Out) {
        self.decide(|it| it.step_ended(step), out);
    }

    fn decide(&mut self, news: impl FnOnce(&mut Decider), out: Out) {
        let decisions = Decider::run(&mut self.retries, &self.plan, &mut self.shapes, news);
        self.apply(decisions, out);
    }

    fn apply(&mut self, decisions: Vec<Decision>, out: Out) {
        let had_failed_enough = self.failure_limit.is_reached();
        for decision in decisions {
            match decision {
                // Failures that stand all at once are reported only up to the limit.
                Decision::Verdict(_, 1..)
                    if self.failure_limit.is_reached() && !had_failed_enough => {}
                Decision::Verdict(verdict, failures) => {
                    self.failure_limit.stop_waiting_for(verdict.test);
                    self.failure_limit.count(failures);
                    out.push_back(Command::Verdict(verdict));
                }
                Decision::LateFailure(verdict, failures) => {
                    self.failure_limit.stop_waiting_for(verdict.test);
                    self.failure_limit.count(failures);
                    out.push_back(Command::LateFailure(verdict.attempt));
                }
                Decision::Unfit(test) => {
                    self.failure_limit.stop_waiting_for(test);
                    self.failure_limit.count(1);
                    out.push_back(Command::Unfit(test));
                }
                Decision::Withdrawn(device, evidence) => {
                    out.push_back(Command::Withdrawn { device, evidence })
                }
                Decision::Exit(attempt) => {
                    let is_open = |test| self.retries.holds_failure(test);
                    self.failure_limit.keep_waiting_for(is_open);
                    out.push_back(Command::Exit(attempt));
                }
                Decision::Queue(retry, steps) => {
                    let judged = steps.iter().filter(|step| step.is_judged());
                    let mut failed: Vec<TestId> = judged.map(|step| step.test).collect();
                    failed.retain(|&test| {
                        self.failure_limit.is_set() && self.retries.holds_failure(test)
                    });
                    let tests = steps.iter().map(|step| step.test);
                    let kind = Kind::of_retry(&retry, tests, &self.plan);
                    let unit = Unit::new(steps, !failed.is_empty(), &self.plan);
                    self.queues.push(kind, unit, &self.plan);
                    self.failure_limit.wait_for(failed.into_iter());
                }
            }
        }
    }
}
