//! A part that is this host's ranks of a gang. They are started, and forked, as on the first host.
//!
//! Their messages pass through a tunnel. What only concerns this host is taken out, or put in, here.

use std::path::Path;

use accelrun_core::scheduling::WorkerId;
use accelrun_hosts::protocol::{FromPart, PartEnd};
use accelrun_lease::Ticket;
use accelrun_sys::Error;
use accelrun_sys::tree::Process;
use serde::Deserialize;
use serde_json::{Value, json};

use super::leases::in_view;
use crate::context::Context;
use crate::protocol::worker::{FromWorker, ToWorker};
use crate::worker::{
    Exited, Forks, Granted, KeeperLauncher, RanksOrder, Starter, WorkerSet, contradiction,
};

/// Starts a part's ranks. The first call makes the `workers`, whose files go into `folder`.
pub fn start(
    workers: &mut Option<WorkerSet>,
    context: &Context,
    (id, folder): (WorkerId, &Path),
    mut order: RanksOrder,
    ticket: Ticket,
) -> Result<(), Error> {
    order.options.folder = folder.to_owned();
    let launcher = || Box::new(KeeperLauncher::new(order.options.command.clone()));
    let workers =
        workers.get_or_insert_with(|| WorkerSet::new(context, order.options.clone(), launcher()));
    // A conftest has changed the options since the collector's head start.
    if workers.starter.options != order.options {
        workers.forks = Forks::new(launcher(), order.options.method);
        workers.starter = Starter::new(context, order.options.clone());
    }
    workers.starter.environment.common = order.common;
    let mut start = order.start;
    start.worker = id;
    start.devices = match start.lease {
        Some(_) => in_view(&context.client, &ticket),
        None => (0..context.pool().devices.len()).collect(),
    };
    let variant = start
        .shape
        .variant
        .as_deref()
        .map(|name| context.settings.variant(name));
    let variant = variant.transpose().map_err(Error::usage)?;
    let granted = Granted {
        ticket,
        parts: Vec::new(),
        layout: order.layout,
    };
    let worker = workers.start(&start, granted, variant.as_ref(), context)?;
    worker.link.flush();
    Ok(())
}

/// Adapts a message from the first host for a rank on this one.
pub fn prepare(workers: &mut WorkerSet, id: WorkerId, message: &mut Value) {
    match ToWorker::deserialize(&*message) {
        Ok(ToWorker::Begin(first_hosts)) => {
            let rank = first_hosts.lease.rank.map_or(0, |(rank, _)| rank);
            if let Some(mut begin) = workers.get(id).and_then(|it| it.begins.get(rank).cloned()) {
                (begin.data, begin.is_head_start) = (first_hosts.data, first_hosts.is_head_start);
                *message = json!(ToWorker::Begin(begin.into()));
            }
        }
        // A snapshot may rely on what the handler removes.
        Ok(ToWorker::CleanUp {}) => workers.forks.forget_all(),
        _ => {}
    }
}

/// What the agent does with a rank's message.
pub enum Routing {
    Forward,
    /// The message is about this host's forks, so the first host does not get it.
    Keep,
    /// The first host gets this message instead.
    Replace(FromPart),
}

pub fn route(workers: &mut WorkerSet, context: &Context, id: WorkerId, message: &Value) -> Routing {
    let (Ok(message), Some(worker)) = (FromWorker::deserialize(message), workers.get(id)) else {
        return Routing::Forward;
    };
    match message {
        FromWorker::Settled { snapshot, .. } => {
            workers.settled(id, snapshot);
            return Routing::Keep;
        }
        FromWorker::Unforkable { .. } => workers.forks.stop_forking(),
        FromWorker::DevicesSeen(seen) => {
            if let Some(why) = contradiction(&seen, worker, context) {
                workers.forks.stop_forking();
                return Routing::Replace(FromPart::WrongFork(why));
            }
        }
        FromWorker::Ready { pid, .. } => {
            worker.note_ready(pid);
            worker.observed.forbidden_at_start = worker.output.take_evidence().0.forbidden;
            workers.ready(id);
        }
        _ => {}
    }
    Routing::Forward
}

/// Converts a message's times to the first host's clock, by which the ranks' failures are ordered.
pub fn shift_clock(message: &mut Value, offset: f64) {
    for pointer in ["/rank_failed/at", "/rank_exited/at"] {
        if let Some(at) = message.pointer_mut(pointer) {
            *at = json!(at.as_f64().unwrap_or(0.0) + offset);
        }
    }
}

/// Reads the leader's messages. Its only one says that it was forked.
pub fn read_leader(workers: &mut WorkerSet, id: WorkerId) {
    if let Some(worker) = workers.get(id) {
        worker.link.flush();
        worker.link.fill();
        while let Some(message) = worker.link.take() {
            if let Ok(FromWorker::Forked { keeper }) = message {
                worker.process.set_root_pid(keeper);
            }
        }
    }
}

pub fn end(worker: Exited) -> PartEnd {
    PartEnd {
        status: worker.status,
        stacks: worker.stacks.into_parts(),
        captured: worker.observed.captured,
        leaks: worker
            .leaks
            .iter()
            .map(|it| it.process.describe())
            .collect(),
        survivors: worker
            .survivors
            .iter()
            .flatten()
            .map(Process::describe)
            .collect(),
        ..PartEnd::default()
    }
}
