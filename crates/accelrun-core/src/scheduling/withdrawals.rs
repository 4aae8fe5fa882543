//! What follows when a device is found bad: its workers end, and their work goes elsewhere.

use std::collections::VecDeque;

use super::backlog::Backlog;
use super::event::Command;
use super::evidence::Evidence;
use super::failed_starts::FailedStarts;
use super::worker::{Worker, WorkerState};
use super::workers::Workers;

/// The parts of the scheduler that a withdrawal changes.
pub struct Withdrawals<'a> {
    pub now: f64,
    pub backlog: &'a mut Backlog,
    pub workers: &'a mut Workers,
    pub failed_starts: &'a mut FailedStarts,
    pub out: &'a mut VecDeque<Command>,
}

impl Withdrawals<'_> {
    /// Withdraws a device. The last device stays, unless no lease of it can be had.
    pub fn withdraw(&mut self, device: usize, evidence: Evidence) {
        let shapes = self.backlog.shapes();
        let is_last = shapes.devices_left() == 1 && !shapes.has_withdrawn(&[device]);
        match is_last && evidence != Evidence::StuckProcess {
            true => self.out.push_back(Command::KeptLast { device, evidence }),
            false => self.backlog.withdraw(device, evidence, self.out),
        }
    }

    /// Acts on withdrawals. Call it after every event: any may show a device to be bad, or leave
    /// work that needs one.
    pub fn follow_up(&mut self, was_stopped: bool) {
        while let Some((device, worker)) = self.failed_starts.take_proven() {
            self.withdraw(device, Evidence::FailedStart(worker));
        }
        if self.backlog.shapes().withdrawn().is_empty() {
            return;
        }
        self.end_workers();
        if !was_stopped {
            let workers = &*self.workers;
            let is_served = |queue| workers.iter().any(|it| it.queue() == queue && has_work(it));
            self.backlog.refit(is_served, self.out);
        }
    }

    fn end_workers(&mut self) {
        let shapes = self.backlog.shapes();
        for id in self
            .workers
            .ids(|it| has_work(it) && shapes.has_withdrawn(it.devices()))
        {
            let worker = &mut self.workers[id];
            match worker.state() {
                // The collector goes on, since the suite is what it finds with the whole pool in
                // view.
                WorkerState::Collecting { .. } => {}
                // A group would lose its state. It starts again elsewhere if one of its tests fails.
                WorkerState::Running(it) if self.backlog.retries().is_grouped(it.test()) => {
                    worker.retire_after_steps()
                }
                // On a device that is lost, a test may never end.
                WorkerState::Running(running) => {
                    self.out.push_back(Command::CutShort(running.attempt));
                    self.backlog.discard(worker, self.now, self.out);
                }
                _ => self.backlog.dismiss(worker, self.now, self.out),
            }
        }
    }
}

fn has_work(worker: &Worker) -> bool {
    worker.is_serving() || matches!(worker.state(), WorkerState::Running(_))
}
