//! What a report says of one attempt of a test.

use std::collections::HashSet;

use crate::hosts::HostList;
use crate::model::device::Pool;
use crate::model::gang::MAX_RANKS;
use crate::pytest_command::PytestCommand;
use crate::report::{Invocation, Neighbour, Outcome, Place, Report, Test, Worker};
use crate::text::printable;

const NEAR_IDS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotFound {
    #[error("the report has no test {id:?}{}", suggest(.near))]
    Test { id: String, near: Vec<String> },
    #[error("the report has no result of that test in its run number {0}")]
    Run(usize),
    #[error("the report does not say how that test ran: {0}")]
    Attempt(&'static str),
}

fn suggest(ids: &[String]) -> String {
    let lines = ids.iter().map(|id| format!("\n  {}", printable(id)));
    let title = (!ids.is_empty()).then(|| "; the nearest are:".to_owned());
    title.into_iter().chain(lines).collect()
}

#[derive(Debug, Clone)]
pub struct Recording {
    pub id: String,
    pub invocation: Invocation,
    /// The pool of the recorded run.
    pub pool: Pool,
    /// The attempt's worker, whose `tests` are cut down to those before this one, each once.
    pub worker: Worker,
    /// In a gang: the rank whose result counted.
    pub rank: usize,
    /// The last line of the attempt's error. `None` if it did not fail.
    pub error: Option<String>,
    /// The time from the worker's start to the attempt's end.
    pub seconds: f64,
    pub neighbours: Vec<(Neighbour, Worker)>,
    /// Whether the run saw the test fail and pass in the same conditions.
    pub is_flaky: bool,
}

impl Recording {
    /// Finds the attempt to replay: the test's first failure, unless its verdict is a failure too
    /// or it has none. `run` counts from 1.
    pub fn find(report: &Report, id: &str, run: Option<usize>) -> Result<Self, NotFound> {
        let mut results = (report.tests.iter().filter(|it| it.id == id))
            .flat_map(Test::results)
            .peekable();
        results.peek().ok_or_else(|| NotFound::Test {
            id: id.to_owned(),
            near: nearest(report, id),
        })?;
        let results = results.filter(|it| run.is_none_or(|number| it.run + 1 == number));
        let test = results.min_by_key(|it| !it.outcome.is_failure());
        let test = test.ok_or(NotFound::Run(run.unwrap_or(0)))?;
        let run = &report.runs[test.run];
        let invocation =
            (run.invocation.clone()).ok_or(NotFound::Attempt("an older accelrun wrote it"))?;
        let (place, end, error) = attempt_of(test).ok_or(NotFound::Attempt(match test.reused {
            true => "its result is that of an earlier try of the job",
            false => "no worker ran it",
        }))?;
        let worker_at = |index: usize| {
            let is_sound = |it: &&Worker| {
                it.conditions.gang.is_none_or(|gang| {
                    (1..=MAX_RANKS).contains(&gang.ranks)
                        && gang.hosts == it.conditions.host_count()
                        && gang.check().is_ok()
                })
            };
            run.workers.get(index).filter(is_sound).cloned()
        };
        let mut worker =
            worker_at(place.worker).ok_or(NotFound::Attempt("its worker is damaged"))?;
        let mut seen = HashSet::from([id.to_owned()]);
        // Each host gave as many devices, and the first host's lead the list.
        let per_host = worker.devices.len() / worker.conditions.host_count();
        worker.devices.truncate(per_host);
        worker.tests.truncate(place.step);
        worker.tests.retain(|it| seen.insert(it.clone()));
        let neighbour = |it: &Neighbour| Some((it.clone(), worker_at(it.worker)?));
        Ok(Self {
            id: id.to_owned(),
            pool: run.pool.clone(),
            rank: place.rank,
            seconds: end - worker.start,
            neighbours: place.neighbours.iter().filter_map(neighbour).collect(),
            is_flaky: test.flaky == Some(true),
            invocation,
            worker,
            error,
        })
    }

    /// The hosts for a test that had several: the same again, or the nodes of the Slurm job around
    /// a replay.
    pub fn hosts(&self) -> Result<HostList, String> {
        let mut arguments = PytestCommand::of_arguments(self.invocation.arguments.clone());
        match arguments.take("--accel-hosts")?.map(|list| list.parse()) {
            Some(Ok(HostList::Slurm)) => Ok(HostList::Slurm),
            _ => self.worker.conditions.hosts.join(",").parse(),
        }
    }

    /// The indices in `pool` of the very devices that the attempt had, if `pool` has them all.
    pub fn own_devices(&self, pool: &Pool) -> Option<Vec<usize>> {
        self.worker
            .devices
            .iter()
            .map(|id| pool.index_of(id))
            .collect()
    }

    /// How the devices of `pool` differ from those that the attempt had, in a few words each.
    pub fn unlike_devices(&self, pool: &Pool) -> Vec<String> {
        let had = self.worker.devices.len();
        let first = (self.worker.devices.first()).and_then(|id| self.pool.index_of(id));
        let model = first.map(|index| &self.pool.devices[index].name);
        let lacks = |model: &&String| pool.devices.iter().all(|it| it.name != **model);
        let number =
            (had > pool.devices.len()).then(|| format!("its {had} devices (here: {pool})"));
        let model = model
            .filter(lacks)
            .map(|model| format!("the model of its device ({model})"));
        let cards =
            (self.own_devices(pool).is_none() && number.is_none() && model.is_none()).then(|| {
                format!(
                    "the very cards that it had ({})",
                    self.worker.devices.join(", ")
                )
            });
        [number, model, cards].into_iter().flatten().collect()
    }
}

/// The position, the end time and the error of the attempt to replay.
fn attempt_of(test: &Test) -> Option<(&Place, f64, Option<String>)> {
    let is_red = test.outcome.is_failure() || test.outcome == Outcome::Unfinished;
    let logged = test.attempt_log.iter().filter(|it| it.outcome.is_failure());
    let failure = logged.min_by_key(|it| it.place != test.place);
    match failure {
        Some(it) => Some((
            it.place.as_ref()?,
            it.start + it.seconds,
            Some(it.error.clone().unwrap_or_default()),
        )),
        None => {
            let error = is_red.then(|| {
                test.error
                    .clone()
                    .or(test.reason.clone())
                    .unwrap_or_default()
            });
            Some((test.place.as_ref()?, test.start? + test.seconds, error))
        }
    }
}

fn nearest(report: &Report, id: &str) -> Vec<String> {
    let mut ranked = Vec::new();
    for test in &report.tests {
        let likeness = strsim::sorensen_dice(id, &test.id);
        ranked.push((likeness + f64::from(test.id.contains(id)), &test.id));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked
        .into_iter()
        .take(NEAR_IDS)
        .map(|(_, id)| id.clone())
        .collect()
}
