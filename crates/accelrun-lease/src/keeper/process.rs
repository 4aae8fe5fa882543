//! The keeper process: runs the command, obeys its owner, and ends what the command leaves behind.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use accelrun_sys::descriptors::{close_on_exec, detach_all_except, inherited, set_limit};
use accelrun_sys::signals::Signals;
use accelrun_sys::tree::Process;
use accelrun_sys::{poll, readable, stacks, tree};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, setpgid};

use super::protocol::{
    COMMAND, CommandExit, END, INTERRUPT_AND_END, KeeperArgs, KeeperExit, KeeperReport,
    LastMessage, Leak, OPEN_GATE, TAKE_STACKS, TAKE_STACKS_AND_DUMP,
};
use crate::Error;
use crate::ledger::marks;
use crate::ticket::LeaseDescriptors;

/// How long a process may outlive the command before it counts as a leak. Helpers such as Python's
/// resource tracker exit by themselves just after their parent.
const LEAK_GRACE: Duration = Duration::from_millis(200);
/// The time from SIGINT to SIGTERM, if the owner has asked for both.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// The keeper's entry point. `arguments` are a `KeeperArgs` as JSON, and then the command.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let args = arguments
        .first()
        .and_then(|args| serde_json::from_slice(args.as_encoded_bytes()).ok());
    ExitCode::from(args.map_or_else(refuse, |args| run(&args, &arguments[1..], |_| ())))
}

fn refuse() -> u8 {
    eprintln!("accelrun: `{COMMAND}` is started by accelrun itself; use `accelrun exec`");
    2
}

pub(super) fn run(
    args: &KeeperArgs,
    command: &[OsString],
    prepare: impl FnOnce(&mut Command),
) -> u8 {
    // Block every signal, so that only SIGKILL can end a keeper before its tree.
    let _ = SigSet::all().thread_block();
    let take = || {
        let descriptors = LeaseDescriptors {
            slot: args.slot,
            locks: inherited(args.locks)?,
            file: inherited(args.file)?.into(),
        };
        let control = inherited(args.control)?;
        close_on_exec(&control).ok()?;
        Some((
            descriptors,
            UnixStream::from(control),
            command.split_first()?,
        ))
    };
    let Some((descriptors, mut control, (program, arguments))) = take() else {
        return refuse();
    };
    marks::mark_as_keeper(&descriptors.file);
    let mut command = Command::new(program);
    prepare(command.args(arguments));
    match keep(args, &mut command, &control) {
        Ok(message) => {
            if !message.stays {
                descriptors.release();
            }
            let mut line = serde_json::to_vec(&message).unwrap_or_default();
            line.push(b'\n');
            let _ = control.write_all(&line);
            if message.stays {
                let _ = control.shutdown(Shutdown::Both);
                hold_lease_for_survivors(&descriptors);
            }
            0
        }
        // With no report, the owner takes the tree over.
        Err(error) => {
            let _ = writeln!(io::stderr(), "accelrun: {error}");
            1
        }
    }
}

/// Holds the lease until the processes that survived SIGKILL are gone, even after the owner has
/// exited. A process that is stuck in a driver may still use its device.
fn hold_lease_for_survivors(lease: &LeaseDescriptors) {
    detach_all_except(&[lease.locks.as_fd(), lease.file.as_fd()]);
    tree::end_descendants(Duration::ZERO);
    lease.release();
}

/// Builds the keeper's last message. The error of `cleared` lists the processes that survived
/// SIGKILL.
fn last_message(
    report: KeeperReport,
    stacks: String,
    cleared: Result<(), Vec<Process>>,
) -> LastMessage {
    LastMessage {
        stays: cleared.is_err(),
        ended: KeeperExit {
            report: Some(report),
            stacks,
            survivors: cleared.err().unwrap_or_default(),
        },
    }
}

/// Starts the command, and serves the owner's requests until the command's tree is gone.
fn keep(
    args: &KeeperArgs,
    command: &mut Command,
    mut control: &UnixStream,
) -> Result<LastMessage, Error> {
    tree::adopt_orphans()?;
    let children = Signals::catch(&[Signal::SIGCHLD])?;
    if let Some(cpus) = &args.cpus {
        set_affinity(cpus)?;
    }
    let gate = args.gate.and_then(inherited);
    let mut gate = gate
        .filter(|fd| close_on_exec(fd).is_ok())
        .map(UnixStream::from);
    let started = match args.is_forked {
        true => forked_child(command),
        false => spawn(command, args),
    };
    let pid = match started {
        Ok(pid) => pid,
        Err(error) => {
            let report = KeeperReport {
                status: CommandExit::NotStarted(error.raw_os_error().unwrap_or(0)),
                leaks: Vec::new(),
            };
            return Ok(last_message(report, String::new(), Ok(())));
        }
    };
    // Leave the command's group, so that the keeper survives a SIGKILL for that group and can clean
    // up.
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));

    let (mut stacks, mut end_at) = (String::new(), None::<Instant>);
    let status = loop {
        if let Some(status) = reap(pid) {
            break status;
        }
        let fds = [children.fd(), control.as_fd()].into_iter();
        let mut fds: Vec<_> = fds
            .chain(gate.as_ref().map(AsFd::as_fd))
            .map(readable)
            .collect();
        let left = end_at.map(|time| time.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Ok(end_early(pid, stacks));
        }
        let ready = poll(&mut fds, left)?;
        children.pending();
        let (child_ended, has_request) = (ready[0], ready[1]);
        if ready.get(2) == Some(&true) {
            gate.take_if(|gate| !answer_gate(gate));
        }
        let mut byte = [END];
        // Handle SIGCHLD before the owner's request: a command that has exited is not ended early.
        if has_request && !child_ended {
            // If the owner has gone, the read gets nothing, and `byte` stays `END`.
            let _ = control.read(&mut byte);
            match (byte[0], Signal::try_from(i32::from(byte[0]))) {
                (TAKE_STACKS, _) => stacks = take_stacks(false),
                (TAKE_STACKS_AND_DUMP, _) => stacks = take_stacks(true),
                (INTERRUPT_AND_END, _) if end_at.is_none() => {
                    pass_on(Signal::SIGINT, pid, args.own_group);
                    end_at = Some(Instant::now() + INTERRUPT_GRACE);
                }
                (_, Ok(signal)) => pass_on(signal, pid, args.own_group),
                (_, Err(_)) => return Ok(end_early(pid, stacks)),
            }
        }
    };
    end_leftovers(pid, status, stacks, &children)
}

fn set_affinity(cpus: &[usize]) -> Result<(), Error> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu)
            .map_err(Error::system("name the lease's CPUs"))?;
    }
    sched_setaffinity(Pid::from_raw(0), &set).map_err(Error::system("move to the lease's CPUs"))
}

/// Ends what is left once the command has exited by itself.
fn end_leftovers(
    command: Pid,
    status: CommandExit,
    stacks: String,
    children: &Signals,
) -> Result<LastMessage, Error> {
    tree::pause_adoption(false);
    let began = Instant::now();
    while tree::has_children() && began.elapsed() < LEAK_GRACE {
        let left = LEAK_GRACE.saturating_sub(began.elapsed());
        poll(&mut [readable(children.fd())], Some(left))?;
        children.pending();
    }
    let (leaks, cleared) = match tree::has_children() {
        true => (leftovers(command), tree::try_end_descendants(tree::GRACE)),
        false => (Vec::new(), Ok(())),
    };
    Ok(last_message(
        KeeperReport { status, leaks },
        stacks,
        cleared,
    ))
}

fn take_stacks(has_workers: bool) -> String {
    stacks::describe(&tree::descendants(tree::own_pid(), &[]), has_workers)
}

/// Handles one request on the gate. While the gate is open, orphans go to the keeper's owner, which
/// lets a snapshot outlive the worker that takes it. Returns false once the command has closed its
/// end.
fn answer_gate(mut gate: &UnixStream) -> bool {
    let mut byte = [END];
    let is_open = gate.read(&mut byte).is_ok_and(|read| read == 1);
    tree::pause_adoption(byte == [OPEN_GATE]);
    is_open && gate.write_all(&byte).is_ok()
}

fn forked_child(command: &Command) -> io::Result<Pid> {
    let id = command
        .get_program()
        .to_str()
        .and_then(|id| id.parse().ok());
    id.map(Pid::from_raw)
        .ok_or(io::ErrorKind::InvalidInput.into())
}

#[allow(unsafe_code)]
fn spawn(command: &mut Command, args: &KeeperArgs) -> io::Result<Pid> {
    if args.own_group {
        command.process_group(0);
    }
    let limit = args.descriptor_limit;
    let prepare = move || {
        limit.map(set_limit).transpose()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

/// Reaps every child that has ended, and gives the command's status if it is among them.
fn reap(command: Pid) -> Option<CommandExit> {
    let mut found = None;
    while let Some((pid, status)) = tree::reap_child() {
        if pid == command {
            found = status
                .code()
                .map(CommandExit::Code)
                .or(status.signal().map(CommandExit::Signal));
        }
    }
    found
}

/// Forwards a signal. One that ends a job goes to the command's whole group, as it would from a
/// terminal.
fn pass_on(signal: Signal, command: Pid, own_group: bool) {
    let ends_job = matches!(
        signal,
        Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT | Signal::SIGKILL
    );
    if !(own_group && ends_job) || killpg(command, signal).is_err() {
        let _ = kill(command, signal);
    }
}

/// The root of each process tree that the command has started and not waited for.
fn leftovers(command: Pid) -> Vec<Leak> {
    let (own, command) = (tree::own_pid(), command.as_raw() as u32);
    let mut found = tree::descendants(own, &[]);
    found.retain(|process| process.pid != command && [own, command].contains(&process.parent));
    found
        .into_iter()
        .map(|process| Leak {
            // Reading the environment of a process that is stuck in a driver could block forever.
            test: (process.state() != Some('D'))
                .then(|| process.variable("PYTEST_CURRENT_TEST"))
                .flatten(),
            process,
        })
        .collect()
}

/// Ends the whole tree while the command is still running.
fn end_early(command: Pid, stacks: String) -> LastMessage {
    tree::pause_adoption(false);
    let leaks = leftovers(command);
    let left = || tree::descendants(tree::own_pid(), &[]);
    let mut status = None;
    let limit = tree::GRACE + tree::UNKILLABLE_AFTER;
    let is_gone = tree::end(tree::GRACE, Some(limit), || {
        status = status.take().or_else(|| reap(command));
        (status.is_none() || tree::has_children()).then(left)
    });
    let status = status.unwrap_or(CommandExit::Signal(Signal::SIGKILL as i32));
    let cleared = is_gone.then_some(()).ok_or_else(left);
    last_message(KeeperReport { status, leaks }, stacks, cleared)
}
