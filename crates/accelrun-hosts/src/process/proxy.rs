//! The process that stands in on the first host for one on another.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use accelrun_core::model::env::{Env, EnvChange};
use accelrun_lease::keeper::CommandExit;
use accelrun_sys::signals::{Signals, spawn_thread};
use accelrun_sys::{Error, poll, readable, socket_file};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::stat::fstat;

use super::child;
use super::destination::{DESTINATION_VARIABLE, Destination};
use super::streams::{Job, Message, Stream, Streams};
use crate::bytes::Bytes;

/// The exit codes that a shell and ssh use for the same cases.
const NOT_STARTED: u8 = 127;
const HOST_LOST: u8 = 255;
const SIGNAL_BASE: i32 = 128;

pub fn main(command: &[OsString]) -> Result<ExitCode, Error> {
    let signals = child::catch_signals()?;
    let destination = std::env::var(DESTINATION_VARIABLE).ok();
    let destination: Option<Destination> =
        destination.and_then(|it| serde_json::from_str(&it).ok());
    let (destination, (program, arguments)) = (destination.zip(command.split_first()))
        .ok_or_else(|| Error::usage("this command is for the pytest plugin"))?;
    let status = match &destination.socket {
        Some(socket) => run_there(socket, job(command, &destination)?, signals)?,
        None => {
            let mut command = Command::new(program);
            command.args(arguments).env_remove(DESTINATION_VARIABLE);
            Some(child::run(command, &signals)?.0)
        }
    };
    Ok(ExitCode::from(match status {
        Some(CommandExit::Code(code)) => code as u8,
        Some(CommandExit::Signal(signal)) => die_of(signal),
        Some(status) => {
            eprintln!("accelrun: {program:?} {status}");
            NOT_STARTED
        }
        None => {
            eprintln!("accelrun: the host of {program:?} was lost");
            HOST_LOST
        }
    }))
}

fn job(command: &[OsString], destination: &Destination) -> Result<Job, Error> {
    let mut own = EnvChange::default();
    own.unset(DESTINATION_VARIABLE);
    let env = Env::from_os(std::env::vars_os()).with(&own);
    let read = |name: &String| {
        let bytes = std::fs::read(env.get(name).unwrap_or_default());
        bytes.map(|bytes| (name.clone(), Bytes(bytes)))
    };
    let file = destination.file_variable.as_ref().map(read).transpose();
    let [stdout, stderr] = [fstat(io::stdout()), fstat(io::stderr())]
        .map(|facts| facts.map(|it| (it.st_dev, it.st_ino)));
    Ok(Job {
        command: command.to_vec(),
        folder: std::env::current_dir().map_err(Error::io("find the current folder"))?,
        mask: destination.mask.clone(),
        file: file.map_err(Error::io("read a file for another host"))?,
        has_one_output: stdout == stderr,
        env,
    })
}

/// Runs the job on another host. Returns `None` if the connection ended before the process did.
fn run_there(socket: &Path, job: Job, signals: Signals) -> Result<Option<CommandExit>, Error> {
    let Ok(socket) = socket_file::connect(socket) else {
        return Ok(None);
    };
    let mut streams = Streams::new(socket)?;
    let outbox = streams.outbox.clone();
    outbox.send(&Message::Job(Box::new(job)));
    streams.send_from(Stream::Stdin, io::stdin())?;
    streams.write_to(Stream::Stdout, io::stdout())?;
    streams.write_to(Stream::Stderr, io::stderr())?;
    spawn_thread(move || {
        while poll(&mut [readable(signals.fd())], None).is_ok() {
            let pending = signals.pending().into_iter();
            pending.for_each(|it| outbox.send(&Message::Signal(it.signal as i32)));
        }
    })?;
    Ok(match streams.receive() {
        Some(Message::Exited(status)) => Some(status),
        _ => None,
    })
}

/// Raises the signal in this process. If that does not end it, returns the code that a shell would
/// give.
fn die_of(number: i32) -> u8 {
    if let Ok(signal) = Signal::try_from(number) {
        // The real process has dumped its own core already.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        accelrun_sys::signals::restore_default(signal);
        let _ = SigSet::from(signal)
            .thread_unblock()
            .and_then(|()| raise(signal));
    }
    (SIGNAL_BASE + number) as u8
}
