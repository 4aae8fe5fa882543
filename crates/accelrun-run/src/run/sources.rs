//! The descriptors that a run waits on, and what each stands for.

use accelrun_core::scheduling::WorkerId;
use accelrun_sys::readable;
use nix::poll::PollFd;

use super::leases::Leases;
use crate::channel::Channel;
use crate::worker::WorkerSet;

#[derive(Clone, Copy)]
pub enum Source {
    Controller,
    Ledger,
    Output(WorkerId),
    Messages(WorkerId),
    Exit(WorkerId),
}

/// A worker's output and messages come before its exit.
pub fn all<'a>(
    controller: &'a Channel,
    leases: &'a Leases,
    workers: &'a WorkerSet,
) -> impl Iterator<Item = (Source, PollFd<'a>)> {
    let controller = controller.poll_fd().map(|fd| (Source::Controller, fd));
    let ledger = leases.fd().map(|fd| (Source::Ledger, readable(fd)));
    let workers = workers.iter().flat_map(|(id, worker)| {
        let output = worker
            .output
            .fds()
            .map(move |fd| (Source::Output(id), readable(fd)));
        let messages = worker
            .channel
            .poll_fd()
            .map(|fd| (Source::Messages(id), fd));
        let exit = (Source::Exit(id), readable(worker.process.exit_fd()));
        output.chain(messages).chain([exit])
    });
    controller.into_iter().chain(ledger).chain(workers)
}
