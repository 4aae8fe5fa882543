//! A view of a run, for the decisions of which worker to start and which tests a worker takes.

use super::fixtures::Costs;
use super::limits::Limits;
use super::plan::Plan;
use super::queues::Queues;
use super::shapes::Shapes;
use super::workers::Workers;

/// What workers are wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// The suite is not known yet.
    Expected,
    Queued,
    /// `--maxfail` waits for a failure to be checked.
    Urgent,
    Nothing,
}

pub struct Situation<'a> {
    pub now: f64,
    pub demand: Demand,
    pub limits: &'a Limits,
    pub shapes: &'a Shapes,
    pub plan: &'a Plan,
    pub costs: &'a Costs,
    pub queues: &'a Queues,
    pub workers: &'a Workers,
}
