//! Describes the processes of a hung tree: their states, command lines and Python stacks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use accelrun_core::text::{count, printable};
use nix::sys::signal::Signal;

use crate::command::{self, Failure};
use crate::tree::Process;

const PY_SPY_DEADLINE: Duration = Duration::from_secs(4);
const OWN_DUMP_DEADLINE: Duration = Duration::from_secs(1);
const MAX_PROCESSES: usize = 64;
const MAX_DUMPS: usize = 16;
const COMMAND_LINE_BYTES: usize = 2000;
const DUMP_BYTES: usize = 16 << 10;
/// The size limit for all dumps together.
const ALL_DUMPS_BYTES: usize = 96 << 10;

enum Detail {
    CommandLine(String),
    Dump(String),
}

struct Description {
    state: String,
    command_line: String,
    dump: String,
}

/// Returns a line for each process, with py-spy's stacks below those that run Python. This takes a
/// few seconds at most, and the text is safe for a terminal.
///
/// With `has_workers`, the topmost processes that handle SIGRTMIN + 9 are sent that signal instead,
/// and dump their own stacks. They are a worker or a gang's ranks; their forks only inherit the
/// handler.
pub fn describe(processes: &[Process], has_workers: bool) -> String {
    if processes.is_empty() {
        return "no process was found in /proc\n".into();
    }
    let (shown, others) = processes.split_at(processes.len().min(MAX_PROCESSES));
    let catches = |it: &&Process| has_workers && catches_dump_signal(it);
    let catching: BTreeSet<u32> = processes.iter().filter(catches).map(|it| it.pid).collect();
    let is_topmost = |it: &&Process| {
        let parent_of = |pid: &u32| Some(processes.iter().find(|it| it.pid == *pid)?.parent);
        let mut above = std::iter::successors(Some(it.parent), parent_of).take(MAX_PROCESSES);
        catching.contains(&it.pid) && !above.any(|pid| catching.contains(&pid))
    };
    let workers: Vec<&Process> = processes.iter().filter(is_topmost).collect();
    let mut text = String::new();
    let mut bytes_left = ALL_DUMPS_BYTES;
    for (process, it) in shown.iter().zip(describe_each(shown, &workers)) {
        let command_line = truncated(printable(&it.command_line), COMMAND_LINE_BYTES);
        text += &format!("pid {} ({}): {command_line}\n", process.pid, it.state);
        if !it.dump.is_empty() {
            let indent = |line| format!("    {}", printable(line));
            let lines: Vec<String> = it.dump.lines().map(indent).collect();
            let dump = truncated(lines.join("\n"), DUMP_BYTES.min(bytes_left));
            bytes_left = bytes_left.saturating_sub(dump.len());
            text += &(dump + "\n");
        }
    }
    if !others.is_empty() {
        text += &format!("and {}\n", count(others.len(), "other"));
    }
    // Signal the workers last, since that may interrupt the hanging call and change the whole tree.
    thread::scope(|scope| {
        for &worker in &workers {
            let _ = thread::Builder::new().spawn_scoped(scope, || request_dump(worker));
        }
    });
    text
}

fn truncated(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        let end = (0..=max_bytes).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text += " [cut]";
    }
    text
}

/// Describes each process on a thread of its own, since even reading a command line blocks while a
/// driver holds the lock on that process's memory. py-spy skips `workers`, which dump their own
/// stacks, and their parents, which only wait.
fn describe_each(processes: &[Process], workers: &[&Process]) -> Vec<Description> {
    let basic_description = |process: &Process| Description {
        state: state(process),
        command_line: process.name.clone(),
        dump: String::new(),
    };
    let mut found: Vec<Description> = processes.iter().map(basic_description).collect();
    let deadline = Instant::now() + PY_SPY_DEADLINE;
    let (sender, details) = channel();
    let mut py_spy = std::iter::repeat_n(find_py_spy(), MAX_DUMPS).flatten();
    for (index, process) in processes.iter().enumerate() {
        let is_wanted = !workers
            .iter()
            .any(|it| [it.pid, it.parent].contains(&process.pid))
            && runs_python(process);
        let py_spy = is_wanted.then(|| py_spy.next()).flatten();
        let (pid, sender) = (process.pid, sender.clone());
        let _ =
            thread::Builder::new().spawn(move || inspect(index, pid, py_spy, deadline, &sender));
    }
    drop(sender);
    // A py-spy that is ended at the deadline takes a moment to be reaped.
    let end = deadline + Duration::from_millis(500);
    let left = || end.saturating_duration_since(Instant::now());
    while let Ok((index, detail)) = details.recv_timeout(left()) {
        match detail {
            Detail::CommandLine(text) => found[index].command_line = text,
            Detail::Dump(text) => found[index].dump = text,
        }
    }
    found
}

fn inspect(
    index: usize,
    pid: u32,
    py_spy: Option<PathBuf>,
    deadline: Instant,
    details: &Sender<(usize, Detail)>,
) {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = String::from_utf8_lossy(&bytes).replace('\0', " ");
    if !words.trim().is_empty() {
        let _ = details.send((index, Detail::CommandLine(words.trim().to_owned())));
    }
    if let Some(py_spy) = py_spy {
        // A process that is stuck in a driver cannot be paused, and a busy one must be.
        let dump = dump(&py_spy, pid, &["--nonblocking"], deadline)
            .or_else(|_| dump(&py_spy, pid, &[], deadline))
            .unwrap_or_else(|why| format!("py-spy gave no stack: {}", truncated(why, 200)));
        let _ = details.send((index, Detail::Dump(dump)));
    }
}

fn dump(py_spy: &Path, pid: u32, flags: &[&str], deadline: Instant) -> Result<String, String> {
    let mut command = Command::new(py_spy);
    command
        .args(["dump", "--pid", &pid.to_string()])
        .args(flags);
    match command::run(command, deadline.saturating_duration_since(Instant::now())) {
        Ok(output) if output.succeeded() => {
            // Drop py-spy's header, which repeats the command line.
            let threads = output.stdout.find("\nThread ").unwrap_or(0);
            Ok(output.stdout[threads..].trim().to_owned())
        }
        Ok(output) => Err(output.words()),
        Err(Failure::Io(error)) => Err(error.to_string()),
        Err(Failure::Deadline) => Err("it did not answer in time".into()),
        Err(Failure::TooMuchOutput) => Err("it printed too much".into()),
    }
}

fn find_py_spy() -> Option<PathBuf> {
    let beside = || command::find("py-spy", env::current_exe().ok()?.parent()?.to_str());
    command::find("py-spy", env::var("PATH").ok().as_deref()).or_else(beside)
}

/// Judges by the executable, since scripts and servers rename their processes.
fn runs_python(process: &Process) -> bool {
    let program = fs::read_link(format!("/proc/{}/exe", process.pid));
    let program = program.unwrap_or_else(|_| process.name.clone().into());
    let name = program.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"python")
}

fn state(process: &Process) -> String {
    let state = match process.state() {
        Some('R') => return "running".into(),
        Some('T') => return "stopped".into(),
        Some('t') => return "stopped by a debugger".into(),
        Some('S') => "sleeping",
        Some('D') => "in an uninterruptible wait",
        _ => "ending",
    };
    // `wchan` reads 0 for a user who lacks the permission.
    match fs::read_to_string(format!("/proc/{}/wchan", process.pid)).as_deref() {
        Ok("" | "0") | Err(_) => state.into(),
        Ok(function) => format!("{state}, at {}", printable(function)),
    }
}

/// The signal that workers register with Python's `faulthandler`, which needs no GIL.
fn dump_signal() -> i32 {
    nix::libc::SIGRTMIN() + 9
}

/// Whether a set of signals in a `status` file has the dump signal.
fn has_dump_signal(folder: &Path, set: &str) -> bool {
    let status = fs::read(folder.join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix(set));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (dump_signal() - 1) & 1 == 1)
}

fn folder(process: &Process) -> PathBuf {
    format!("/proc/{}", process.pid).into()
}

/// Whether the process handles the dump signal, which would otherwise kill it.
fn catches_dump_signal(process: &Process) -> bool {
    has_dump_signal(&folder(process), "SigCgt:")
}

/// Sends the dump signal and waits for its handler, so that a SIGTERM does not cut the dump short.
fn request_dump(process: &Process) {
    let folder = folder(process);
    // A thread blocks the signal while it is in the handler.
    let blocking = || -> BTreeSet<PathBuf> {
        let threads = fs::read_dir(folder.join("task")).into_iter().flatten();
        let threads = threads.filter_map(|thread| Some(thread.ok()?.path()));
        threads
            .filter(|thread| has_dump_signal(thread, "SigBlk:"))
            .collect()
    };
    let (before, began) = (blocking(), Instant::now());
    if !catches_dump_signal(process) {
        return;
    }
    process.signal_by_number(dump_signal());
    if process.state() == Some('T') {
        process.signal(Signal::SIGCONT);
    }
    // Require two idle checks in a row, since the signal stops being pending a moment before it is
    // blocked.
    let mut idle_polls = 0;
    while idle_polls < 2 && began.elapsed() < OWN_DUMP_DEADLINE {
        thread::sleep(Duration::from_millis(5));
        let is_busy = has_dump_signal(&folder, "ShdPnd:") || !blocking().is_subset(&before);
        idle_polls = if is_busy { 0 } else { idle_polls + 1 };
    }
}
