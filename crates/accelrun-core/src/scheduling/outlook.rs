//! When each worker of a queue will be free, and which shared fixtures it will have by then.

use std::collections::{BTreeMap, BTreeSet};

use super::fixtures::Costs;
use super::ids::{FixtureId, QueueId, WorkerId};
use super::plan::Plan;
use super::queues::WorkQueue;
use super::situation::Situation;
use super::worker::{Worker, WorkerState};

/// The state of one worker after the tests that it has committed to.
#[derive(Debug, Default)]
pub struct Forecast {
    /// The seconds from now until the worker is free.
    pub free_in: f64,
    pub fixtures: BTreeSet<FixtureId>,
}

/// A forecast for one queue, by which a worker chooses its next tests.
pub struct Outlook<'a> {
    pub plan: &'a Plan,
    costs: &'a Costs,
    /// How long the set-ups that are under way have taken so far.
    under_way: BTreeMap<FixtureId, f64>,
    /// The worker that looks for work.
    pub taker: Forecast,
    /// The queue's other workers that can still be given tests.
    pub others: BTreeMap<WorkerId, Forecast>,
}

impl<'a> Outlook<'a> {
    /// Makes the forecast for `taker`, or else for a worker that would be started now.
    pub fn of(
        id: QueueId,
        taker: Option<WorkerId>,
        start_seconds: f64,
        run: &Situation<'a>,
    ) -> Self {
        let mut outlook = Self {
            plan: run.plan,
            costs: run.costs,
            under_way: BTreeMap::new(),
            taker: Forecast {
                free_in: start_seconds,
                ..Forecast::default()
            },
            others: BTreeMap::new(),
        };
        for worker in run.workers.iter() {
            if let Some(&fixture) = worker.fixtures().pending().first() {
                let so_far = outlook.under_way.entry(fixture).or_default();
                *so_far = worker.untimed_seconds(run.now).max(*so_far);
            }
        }
        for worker in run.workers.serving(id) {
            let pace = run.queues[id].pace_of(worker.id());
            let mut forecast = outlook.forecast(worker, pace, start_seconds, run.now);
            if Some(worker.id()) == taker {
                // A running worker asks for work as its test ends, so it is free at once.
                if *worker.state() != WorkerState::Starting {
                    forecast.free_in = 0.0;
                }
                outlook.taker = forecast;
            } else {
                outlook.others.insert(worker.id(), forecast);
            }
        }
        outlook
    }

    /// A fixture's cost, which is at least as long as a set-up that is under way has taken.
    pub fn cost(&self, fixture: FixtureId) -> f64 {
        let so_far = self.under_way.get(&fixture).copied().unwrap_or_default();
        self.costs.seconds(fixture).unwrap_or_default().max(so_far)
    }

    /// The seconds of a queue's tests, and of the set-ups that none of the others is sure to make.
    pub fn work(&self, queue: &WorkQueue) -> f64 {
        let is_due = |it: &FixtureId| !self.others.values().any(|by| by.fixtures.contains(it));
        let setups = queue.fixtures().filter(is_due).map(|it| self.cost(it));
        queue.test_seconds() + setups.sum::<f64>()
    }

    pub fn is_untimed(&self, fixture: FixtureId) -> bool {
        self.costs.seconds(fixture).is_none()
    }

    /// Whether the taker would have to set up what another worker has.
    pub fn would_repeat(&self, fixture: FixtureId) -> bool {
        let has = |worker: &Forecast| worker.fixtures.contains(&fixture);
        !has(&self.taker) && self.others.values().any(has)
    }

    fn forecast(&self, worker: &Worker, pace: f64, start_seconds: f64, now: f64) -> Forecast {
        let (plan, pending) = (self.plan, worker.fixtures().pending());
        let mut free_in = match worker.state() {
            WorkerState::Starting => worker.started() + start_seconds - now,
            WorkerState::Running(running) => {
                let so_far = worker.untimed_seconds(now);
                let setups: f64 = pending.iter().map(|&it| self.cost(it)).sum();
                let left = setups + pace * plan.seconds(running.test()) - so_far;
                // A test that is overdue may take as long again.
                left.max(if pending.is_empty() { so_far } else { 0.0 })
            }
            _ => 0.0,
        }
        .max(0.0);
        let mut fixtures = worker.fixtures().held().clone();
        fixtures.extend(pending);
        for step in worker.steps() {
            let new = plan
                .fixtures(step.test)
                .iter()
                .filter(|&&it| fixtures.insert(it));
            free_in += new.map(|&it| self.cost(it)).sum::<f64>() + pace * plan.seconds(step.test);
        }
        Forecast { free_in, fixtures }
    }
}
