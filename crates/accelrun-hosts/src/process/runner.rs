//! On another host, under a part's lease: the server, and a runner for each proxy that connects.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use accelrun_core::hosts::environment_there;
use accelrun_core::model::env::Env;
use accelrun_lease::keeper::CommandExit;
use accelrun_sys::signals::spawn_thread;
use accelrun_sys::{Error, poll, readable, tree};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::child::{self, KILL_REQUEST};
use super::streams::{Job, Message, Stream, Streams};

/// The first argument that makes the binary a server, whose stdin is the listening socket. Its
/// other arguments name variables that are part of its lease, beside the masks.
pub const SERVER_COMMAND: &str = "serve-processes";
/// The first argument that makes the binary a runner, whose stdin is a proxy's connection. Its
/// other arguments are the server's.
pub const COMMAND: &str = "run-for-proxy";
/// How long to keep copying the output of a process that a signal has ended.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

fn stdin_socket() -> Result<OwnedFd, Error> {
    let socket = io::stdin().as_fd().try_clone_to_owned();
    socket.map_err(Error::io("set up a socket"))
}

/// Starts a runner for each connection, until the keeper ends this process.
pub fn serve(variables: &[OsString]) -> Result<ExitCode, Error> {
    let listener = UnixListener::from(stdin_socket()?);
    loop {
        let (proxy, _) = listener
            .accept()
            .map_err(Error::io("accept a connection"))?;
        // This call reaps the runners that have ended.
        tree::has_children();
        let mut runner = Command::new(tree::own_binary());
        runner
            .arg(COMMAND)
            .args(variables)
            .stdin(OwnedFd::from(proxy));
        runner.spawn().map_err(Error::io("start a runner"))?;
    }
}

pub fn main(variables: &[OsString]) -> Result<ExitCode, Error> {
    let signals = child::catch_signals()?;
    let mut streams = Streams::new(stdin_socket()?.into())?;
    let Some(Message::Job(job)) = streams.receive() else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = command(&job, variables);
    // The copy is removed when this is dropped.
    let copy =
        (job.file.as_ref()).map(|(variable, bytes)| copy_file(variable, &bytes.0, &mut command));
    let _copy = copy.transpose().map_err(Error::io("copy a file"))?;
    let pipe = || io::pipe().map_err(Error::io("make a pipe"));
    let (stdin, stdout, mut stderr) = (pipe()?, pipe()?, pipe()?);
    if job.has_one_output {
        stderr.1 = stdout.1.try_clone().map_err(Error::io("make a pipe"))?;
    }
    command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
    streams.write_to(Stream::Stdin, stdin.1)?;
    let copiers = [
        streams.send_from(Stream::Stdout, stdout.0)?,
        streams.send_from(Stream::Stderr, stderr.0)?,
    ];
    let outbox = streams.outbox.clone();
    spawn_thread(move || take_signals(streams))?;

    let (status, was_signalled) = child::run(command, &signals)?;
    let is_cut_short = was_signalled || matches!(status, CommandExit::Signal(_));
    let mut deadline = is_cut_short.then(|| Instant::now() + LAST_OUTPUT);
    while !copiers.iter().all(|it| it.is_finished())
        && deadline.is_none_or(|it| Instant::now() < it)
    {
        poll(
            &mut [readable(signals.fd())],
            Some(Duration::from_millis(1)),
        )?;
        if (signals.pending().iter()).any(|it| it.signal != Signal::SIGCHLD) {
            deadline.get_or_insert(Instant::now() + LAST_OUTPUT);
        }
    }
    outbox.send(&Message::Exited(status));
    Ok(ExitCode::SUCCESS)
}

/// Writes a temporary file, and names it in the command's `variable`.
fn copy_file(variable: &str, bytes: &[u8], command: &mut Command) -> io::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    command.env(variable, copy.path());
    copy.write_all(bytes)?;
    Ok(copy)
}

fn command(job: &Job, variables: &[OsString]) -> Command {
    let mut of_the_lease: Vec<&str> = accelrun_devices::all_mask_variables();
    of_the_lease.extend(variables.iter().filter_map(|name| name.to_str()));
    let own = Env::from_os(std::env::vars_os());
    let env = environment_there(&job.env, &own, &of_the_lease).with(&job.mask);
    let mut words = job.command.iter();
    let mut command = Command::new(words.next().cloned().unwrap_or_default());
    command.args(words).current_dir(&job.folder);
    command.env_clear().envs(env.iter());
    command
}

/// Turns the proxy's signals into this process's own. If the connection ends, the proxy was killed,
/// and so is the process.
fn take_signals(mut streams: Streams) {
    while let Some(Message::Signal(number)) = streams.receive() {
        let _ = Signal::try_from(number).and_then(|signal| kill(Pid::this(), signal));
    }
    let _ = kill(Pid::this(), KILL_REQUEST);
}
