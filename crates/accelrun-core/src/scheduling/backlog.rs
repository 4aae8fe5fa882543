//! The suite's unfinished work. The backlog hands steps to workers, judges their attempts, and
//! queues the retries. It does not decide which workers exist.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::attempt_end::{AttemptEnd, AttemptOutcome};
use super::batches::Take;
use super::event::{Collected, Command};
use super::evidence::Evidence;
use super::failure_limit::FailureLimit;
use super::fixture_memory::share_memory;
use super::fixtures::{Costs, FixtureTime};
use super::ids::{AttemptId, FixtureId, PerTest, QueueId, TestId, WorkerId};
use super::kind::{QueueKind, Turn};
use super::leases;
use super::limits::Limits;
use super::plan::{self, Plan, Test};
use super::queues::Queues;
use super::retries::{Attempt, Decider, Decision, Reason, Retries, Retry};
use super::shapes::Shapes;
use super::situation::{Demand, Situation};
use super::smaller_leases;
use super::trail::Order;
use super::units::{Step, Unit};
use super::worker::{Running, Worker};
use super::workers::Workers;
use crate::model::device::Pool;
use crate::model::need::Count;

pub struct Backlog {
    shapes: Shapes,
    plan: Plan,
    costs: Costs,
    queues: Queues,
    retries: Retries,
    failure_limit: FailureLimit,
}

/// The list to which a call adds its commands.
type Out<'a> = &'a mut VecDeque<Command>;

impl Backlog {
    pub fn new(pool: Pool, max_failures: usize) -> Self {
        Self {
            shapes: Shapes::new(pool),
            plan: Plan::default(),
            costs: Costs::default(),
            queues: Queues::default(),
            retries: Retries::default(),
            failure_limit: FailureLimit::new(max_failures),
        }
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn costs(&self) -> &Costs {
        &self.costs
    }

    pub fn record_fixture(&mut self, time: FixtureTime) {
        self.costs.record(time);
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

    pub fn situation<'a>(
        &'a self,
        now: f64,
        demand: Demand,
        limits: &'a Limits,
        workers: &'a Workers,
    ) -> Situation<'a> {
        Situation {
            now,
            demand,
            limits,
            shapes: &self.shapes,
            plan: &self.plan,
            costs: &self.costs,
            queues: &self.queues,
            workers,
        }
    }

    /// Opens the queue for workers that start before the suite is known, with the shape of unmarked
    /// tests.
    pub fn open_early(&mut self, limits: &Limits, devices: Count, is_whole: bool) -> QueueId {
        let mut shape = self.shapes.unmarked(devices, limits.gang);
        if is_whole {
            shape = self.shapes.whole(shape);
        }
        self.queues.open(QueueKind::early(shape, limits.workers))
    }

    pub fn close(&mut self, queue: QueueId) {
        self.queues[queue].close();
    }

    /// Whether no worker of the queue could have more than `devices` devices.
    pub fn is_widest(&mut self, queue: QueueId, devices: usize) -> bool {
        let shape = self.queues[queue].kind().shape;
        self.shapes.more_devices(shape, devices).is_none()
    }

    /// How many of a queue's workers could run at once.
    pub fn room_for(&self, queue: QueueId, limits: &Limits) -> usize {
        match self.queues[queue].kind() {
            QueueKind { alone: true, .. } => 1,
            QueueKind { shape, .. } => leases::room_for(self.shapes.ask(shape), limits),
        }
    }

    /// Queues every test's first attempt. The unmarked tests of a small selection get the
    /// collector's shape, so that the collector can run them all. Their queue is then returned.
    pub fn fill(&mut self, mut suite: Collected, limits: &Limits, out: Out) -> Option<QueueId> {
        let (own, rounded) = (self.shapes.absorb(suite.shapes), self.shapes.rounded_up());
        let is_small =
            suite.is_selection && !limits.exact && plan::is_small(&suite.tests, &suite.fixtures);
        let unmarked = self.shapes.unmarked(limits.default_devices, None);
        let widest = self.shapes.unmarked(Count::All, None);
        let takes_all = is_small || limits.is_stepwise;
        let with_own_shape = |test: Test| Test {
            shape: match rounded(own(test.shape)) {
                shape if takes_all && shape == unmarked && test.traits.guessed => widest,
                shape => shape,
            },
            ..test
        };
        let mut tests: PerTest<Test> = suite.tests.into_values().map(with_own_shape).collect();
        self.costs = Costs::new(&suite.fixtures);
        share_memory(&mut tests, &suite.fixtures, &self.costs);
        let mut sequences = plan::sequences(&tests, limits, &mut self.shapes);
        self.plan = Plan::new(&tests, &sequences);
        self.retries = Retries::new(&tests, &sequences, suite.recheck, suite.failures > 0);
        let reused = suite.resumed.take_reused(&tests, &mut sequences);
        self.retries.resume(&reused, suite.resumed.failures);
        out.extend(reused.into_iter().map(Command::Reuse));
        let kinds = QueueKind::of_sequences(&sequences, &self.plan, limits.workers);
        let mut units: BTreeMap<(QueueId, bool), Vec<Unit>> = BTreeMap::new();
        for (sequence, kind) in sequences.into_iter().zip(kinds) {
            let first = |test| Step::new(test, Reason::First);
            let steps = sequence.tests.into_iter().map(first).collect();
            let part = (self.queues.open(kind), !sequence.goes_first);
            (units.entry(part).or_default()).push(Unit::new(steps, false, &self.plan));
        }
        for ((queue, goes_later), units) in units {
            let workers = self.room_for(queue, limits);
            let reorder = workers > 1 && !limits.keep_order;
            self.queues[queue].fill(units, reorder.then_some(workers), &self.plan, &self.costs);
            if !goes_later {
                self.queues[queue].set_goes_first();
            }
        }
        self.failure_limit.count(suite.failures);
        is_small.then(|| self.queues.open(QueueKind::early(widest, limits.workers)))
    }

    pub fn lend(&mut self, worker: &Worker, take: Take) {
        self.queues[worker.queue()].lend(worker.id(), take);
    }

    /// Commits a worker to its next unit. Returns false if there is none that it may take.
    pub fn commit(&mut self, worker: &mut Worker) -> bool {
        let queue = &mut self.queues[worker.queue()];
        let steps = match self.failure_limit.is_waiting() {
            true => queue.take_urgent(&self.plan),
            false => queue.take(worker.id(), &self.plan),
        };
        let Some(steps) = steps else {
            return false;
        };
        worker.commit(steps);
        true
    }

    /// The first of a worker's steps, once those that no longer matter are dropped.
    pub fn first_step(&mut self, worker: &mut Worker) -> Option<Step> {
        loop {
            let step = *worker.steps().front()?;
            // A test that runs ahead of another is dropped when the other's attempt no longer
            // matters.
            let is_needed = match step.is_judged() {
                true => self.retries.is_open(step),
                false => worker.steps().iter().any(|&it| self.retries.matters(it)),
            };
            if is_needed {
                return Some(step);
            }
            worker.pop_step();
            self.queues[worker.queue()].step_taken(step);
        }
    }

    /// Whether a step may begin. While `--maxfail` waits for a failure to be checked, only that
    /// check and groups go on.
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
        worker.begin(step, attempt, &self.plan, now);
        attempt
    }

    /// Judges the attempt that a worker was running, and leaves the worker idle.
    pub fn end_attempt(
        &mut self,
        worker: &mut Worker,
        ending: AttemptEnd,
        now: f64,
        out: Out,
    ) -> Option<Running> {
        let seconds = worker.untimed_seconds(now);
        let running @ Running { step, .. } = worker.finish()?;
        let queue = &mut self.queues[worker.queue()];
        queue.attempt_took(worker.id(), self.plan.seconds(step.test), seconds);
        let before = worker.trail().recent().iter().copied();
        let attempt = Attempt {
            id: running.attempt,
            test: step.test,
            ending,
            shape: queue.kind().shape,
            devices: worker.devices().clone(),
            before: match ending.outcome {
                AttemptOutcome::Passed => Rc::default(),
                _ => before.collect(),
            },
            order: running.order,
            had_neighbours: worker.has_neighbours(),
        };
        self.judge(step, attempt, worker.queue(), out);
        if ending.has_run {
            worker.remember(step.test);
        }
        Some(running)
    }

    /// Moves the tests of a fixture that did not fit into a share to whole devices, since it would
    /// not fit for them either. That covers all that have not begun, the worker's own too.
    pub fn move_to_whole_devices(&mut self, fixture: FixtureId, worker: &mut Worker) {
        self.put_back(worker);
        let kind = self.queues[worker.queue()].kind();
        let shape = self.shapes.whole(kind.shape);
        let uses_it = |step: &Step| self.plan.fixtures(step.test).contains(&fixture);
        // Tests that must keep their order can only move together.
        let is_ordered = matches!(kind.turn, Turn::InOrder(_));
        let moves = |unit: &Unit| is_ordered || unit.steps().iter().any(uses_it);
        for unit in self.queues[worker.queue()].extract(moves, &self.plan) {
            for step in unit.steps().iter().filter(|step| uses_it(step)) {
                self.retries.give_whole_devices(step.test);
            }
            self.queues
                .push(QueueKind { shape, ..kind }, unit, &self.plan);
        }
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

    /// Puts all the steps that a worker has not begun back into its queue.
    pub fn put_back(&mut self, worker: &mut Worker) {
        let steps = worker.take_steps();
        let is_awaited =
            |step: &Step| self.retries.is_open(*step) && self.failure_limit.waits_for(step.test);
        let urgent = steps.iter().any(is_awaited);
        let unit = (!steps.is_empty()).then(|| Unit::new(steps, urgent, &self.plan));
        self.queues[worker.queue()].put_back(worker.id(), unit, &self.plan);
    }

    /// Fails each test of a queue with an attempt that did not start, because `worker` could not
    /// start on its `devices`.
    pub fn fail_queue(
        &mut self,
        queue: QueueId,
        (worker, devices): (WorkerId, Rc<[usize]>),
        ending: AttemptEnd,
        out: Out,
    ) {
        let mut not_started = AttemptEnd::of(AttemptOutcome::NotStarted);
        // The other signs are about the worker, so another attempt of each test would show no more.
        not_started.signs.device_memory = ending.signs.device_memory;
        let units = self.queues[queue].drain();
        for &step in units.iter().flat_map(Unit::steps) {
            if !self.retries.is_open(step) || self.failure_limit.is_reached() {
                continue;
            }
            let attempt = Attempt {
                id: self.retries.new_attempt(),
                test: step.test,
                ending: not_started,
                shape: self.queues[queue].kind().shape,
                devices: devices.clone(),
                before: Rc::default(),
                order: Order::default(),
                had_neighbours: false,
            };
            out.push_back(Command::NotStarted {
                worker,
                test: step.test,
                attempt: attempt.id,
                reason: step.reason,
            });
            self.judge(step, attempt, queue, out);
        }
    }

    /// Reacts to outsiders, which may keep the `busy` devices for good. Work whose lease accelrun
    /// chose moves to a smaller one, and a retry that has none is given up. Work that declared its
    /// lease keeps waiting.
    pub fn shrink_lease(&mut self, queue: QueueId, busy: Vec<usize>, min_devices: usize, out: Out) {
        let (kind, mut has_changed) = (self.queues[queue].kind(), false);
        for unit in self.queues[queue].drain() {
            let is_retry = (unit.steps().iter()).all(|step| step.reason != Reason::First);
            // A retry on one device again would show nothing new.
            let min = min_devices.max(1 + usize::from(is_retry));
            let is_escalated = |step| self.retries.is_escalated(step);
            let smaller = smaller_leases::beside_outsiders(
                kind.shape,
                unit.steps(),
                is_escalated,
                &busy,
                min,
                &self.plan,
                &mut self.shapes,
            );
            has_changed |= is_retry || smaller.is_some();
            match smaller {
                Some(shape) => self
                    .queues
                    .push(QueueKind { shape, ..kind }, unit, &self.plan),
                None if !is_retry => self.queues[queue].push(unit, &self.plan),
                None => {
                    for &step in unit.steps() {
                        self.end_step(step, |it| it.block(step.test), out);
                    }
                }
            }
        }
        if has_changed {
            out.push_back(Command::Shortfall(busy));
        }
    }

    pub fn withdraw(&mut self, device: usize, evidence: Evidence, out: Out) {
        if !self.shapes.has_withdrawn(&[device]) {
            self.shapes.withdraw(device);
            out.push_back(Command::Withdrawn { device, evidence });
        }
    }

    /// Moves the work that the remaining devices cannot hold to a lease that they can, or fails it.
    /// `is_served` tells whether a queue still has a worker on a withdrawn device.
    pub fn refit(&mut self, is_served: impl Fn(QueueId) -> bool, out: Out) {
        let mut next = 0;
        while let Some((queue, kind)) = self.queues.next_with_work(next) {
            next = queue.0 + 1;
            if !self.shapes.fits(kind.shape) && !is_served(queue) {
                for unit in self.queues[queue].drain() {
                    self.refit_unit(unit, kind, out);
                }
                // A test that fails may let another's recheck begin.
                next = 0;
            }
        }
    }

    fn refit_unit(&mut self, unit: Unit, kind: QueueKind, out: Out) {
        let (mut steps, mut shape) = (Vec::new(), self.shapes.narrowed(kind.shape, &[]));
        for &step in unit.steps() {
            let smallest = smaller_leases::after_withdrawal(step, &self.plan, &mut self.shapes);
            let with = |own| {
                shape
                    .and_then(|it| self.shapes.merged(it, own))
                    .unwrap_or(own)
            };
            match smallest.map(with) {
                Some(both) => {
                    shape = Some(both);
                    steps.push(step);
                }
                None => self.end_step(step, |it| it.give_up_on(step.test), out),
            }
        }
        if let Some(shape) = shape.filter(|_| !steps.is_empty()) {
            let unit = Unit::new(steps, unit.is_urgent(), &self.plan);
            self.queues
                .push(QueueKind { shape, ..kind }, unit, &self.plan);
        }
    }

    /// Reports the failures that can no longer be checked, however many have been reported.
    pub fn abandon_checks(&mut self, out: Out) {
        let (retries, shapes) = (&mut self.retries, &mut self.shapes);
        for decision in Decider::run(retries, &self.plan, shapes, Decider::abandon) {
            self.apply(vec![decision], Turn::Any, out);
        }
    }

    fn judge(&mut self, step: Step, attempt: Attempt, queue: QueueId, out: Out) {
        if self.retries.is_open(step) {
            self.failure_limit.stop_waiting_for(step.test);
        }
        let judge = |it: &mut Decider| it.judge(step, attempt);
        let decisions = Decider::run(&mut self.retries, &self.plan, &mut self.shapes, judge);
        self.apply(decisions, self.queues[queue].kind().turn, out);
    }

    /// Lets `end` decide the verdict of a step that cannot run.
    fn end_step(&mut self, step: Step, end: impl FnOnce(&mut Decider), out: Out) {
        if self.retries.is_open(step) {
            let decisions = Decider::run(&mut self.retries, &self.plan, &mut self.shapes, end);
            self.apply(decisions, Turn::Any, out);
        }
    }

    /// Carries out the decider's decisions. `turn` is the turn of the attempt that they follow
    /// from.
    fn apply(&mut self, decisions: Vec<Decision>, turn: Turn, out: Out) {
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
                Decision::LateFailure(attempt, failures) => {
                    self.failure_limit.count(failures);
                    out.push_back(Command::LateFailure(attempt));
                }
                Decision::Held(attempt) => out.push_back(Command::Held(attempt)),
                Decision::TooFewDevices(test) => {
                    self.failure_limit.stop_waiting_for(test);
                    (self.failure_limit).count(usize::from(!self.plan.traits(test).may_fail));
                    out.push_back(Command::TooFewDevices(test));
                }
                Decision::BadDevice(device, attempt) if self.shapes.devices_left() > 1 => {
                    self.withdraw(device, Evidence::HardwareError(attempt), out)
                }
                Decision::BadDevice(..) => {}
                Decision::Exit(attempt) => {
                    let is_open = |test| self.retries.holds_failure(test);
                    self.failure_limit.keep_waiting_for(is_open);
                    out.push_back(Command::Exit(attempt));
                }
                Decision::Queue(retry, steps) => self.queue(retry, steps, turn),
            }
        }
    }

    /// Queues a retry. The rest of a group keeps its `turn`, and other retries come after all
    /// ordered turns.
    fn queue(&mut self, retry: Retry, steps: Vec<Step>, turn: Turn) {
        let is_awaited = |step: &&Step| {
            let holds_failure = self.retries.holds_failure(step.test);
            self.failure_limit.is_set() && self.retries.is_open(**step) && holds_failure
        };
        let awaited: Vec<TestId> = steps.iter().filter(is_awaited).map(|it| it.test).collect();
        let turn = match steps.iter().any(|step| step.reason == Reason::First) {
            true => turn.min(Turn::Any),
            false => Turn::Any,
        };
        let kind = QueueKind::of_retry(&retry, steps.iter().map(|it| it.test), turn, &self.plan);
        let unit = Unit::new(steps, !awaited.is_empty(), &self.plan);
        self.queues.push(kind, unit, &self.plan);
        self.failure_limit.wait_for(awaited.into_iter());
    }
}
