//! The descriptors that a run waits on, and what each stands for.

use accelrun_core::scheduling::WorkerId;
use accelrun_hosts::Hosts;
use accelrun_sys::channel::Channel;
use accelrun_sys::readable;
use nix::poll::PollFd;

use super::awaited::Awaited;
use super::leases::Leases;
use crate::driver::Driver;
use crate::worker::WorkerSet;

#[derive(Clone, Copy)]
pub enum Source {
    Controller,
    Ledger,
    Driver,
    Hosts,
    Console,
    Output(WorkerId),
    Messages(WorkerId),
    Exit(WorkerId),
}

/// Every descriptor to wait on. A worker's output and messages come before its exit.
pub fn all<'a>(
    controller: &'a Channel,
    leases: &'a Leases,
    driver: &'a Driver,
    hosts: &'a Hosts,
    workers: &'a WorkerSet,
    awaited: &'a Awaited,
) -> impl Iterator<Item = (Source, PollFd<'a>)> {
    let controller = controller.poll_fd().map(|fd| (Source::Controller, fd));
    let ledger = leases.fd().map(|fd| (Source::Ledger, readable(fd)));
    let driver = driver.poll_fd().map(|fd| (Source::Driver, fd));
    let console = workers.console.poll_fd().map(|fd| (Source::Console, fd));
    let takes_output = !workers.console.is_full();
    let hosts = (hosts.fds().filter(move |_| takes_output)).map(|fd| (Source::Hosts, readable(fd)));
    let live = workers.iter().filter(|&(id, _)| !awaited.has_exit(id));
    let workers = live.flat_map(move |(id, worker)| {
        let output = worker
            .output
            .fds()
            .filter(move |_| takes_output)
            .map(move |fd| (Source::Output(id), readable(fd)));
        let messages = worker
            .link
            .poll_fds()
            .chain(worker.other_hosts.poll_fds())
            .map(move |fd| (Source::Messages(id), fd));
        let exit = (Source::Exit(id), readable(worker.process.exit_fd()));
        output.chain(messages).chain([exit])
    });
    [controller, ledger, driver, console]
        .into_iter()
        .flatten()
        .chain(hosts)
        .chain(workers)
}
