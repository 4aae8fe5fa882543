//! Whole runs on a rig, with the real loop, ledger and protocol, and threads in place of pytest.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use accelrun_core::model::env::Env;
use accelrun_core::scheduling::snapshots::StartMethod;
use accelrun_lease::Ticket;
use accelrun_lease::keeper::{CommandExit, KeeperExit, KeeperReport};
use accelrun_sys::channel::Channel;
use accelrun_sys::{Error, tree};
use serde_json::{Value, json};

use crate::context::Context;
use crate::protocol::controller::{LaunchOptions, Playback, RunOptions, ToController};
use crate::protocol::worker::ToWorker;
use crate::worker::{Launch, Launcher, Process};

const WEDGED: CommandExit = CommandExit::Signal(6);

enum Act {
    Report(&'static str),
    Crash,
    /// Leave a process that cannot be killed.
    Wedge,
    /// Hang until interrupted.
    Hang,
    Send(Value),
}

#[derive(Clone)]
struct Script {
    /// Each test's id, and the `devices` of its marker.
    tests: Vec<(&'static str, Option<usize>)>,
    /// What an attempt does, given the test's id and how many devices it sees.
    act: fn(&str, usize) -> Act,
    can_start: fn(usize) -> bool,
    /// Each attempt's test and mask.
    journal: Arc<Mutex<Vec<(String, String)>>>,
}

struct Thread {
    ticket: Ticket,
    socket: UnixStream,
    exit: UnixStream,
    worker: Option<JoinHandle<CommandExit>>,
}

impl Launcher for Script {
    fn launch(&mut self, launch: Launch) -> Result<Box<dyn Process>, Error> {
        let (script, socket) = (self.clone(), launch.socket.try_clone().unwrap());
        let mask = launch.placement.env.set["CUDA_VISIBLE_DEVICES"].clone();
        let (exit, alive) = UnixStream::pair().unwrap();
        let worker = thread::spawn(move || {
            let _alive = alive;
            let mut binary = Channel::new(launch.socket).unwrap();
            let status = script.work(&mut binary, &mask);
            binary.flush();
            status.unwrap_or(CommandExit::Code(2))
        });
        Ok(Box::new(Thread {
            ticket: launch.ticket,
            socket,
            exit,
            worker: Some(worker),
        }))
    }
}

impl Process for Thread {
    fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    fn ticket_mut(&mut self) -> &mut Ticket {
        &mut self.ticket
    }

    fn root_pid(&self) -> u32 {
        std::process::id()
    }

    fn exit_fd(&self) -> BorrowedFd<'_> {
        self.exit.as_fd()
    }

    fn interrupt(&self) {
        self.socket.shutdown(std::net::Shutdown::Read).unwrap();
    }

    fn kill(&self) {
        self.interrupt();
    }

    fn try_finish(&mut self, _: &[u32]) -> Option<KeeperExit> {
        let status = self.worker.take()?.join().unwrap();
        let leaks = Vec::new();
        Some(KeeperExit {
            survivors: Vec::from_iter(tree::Process::own().filter(|_| status == WEDGED)),
            report: Some(KeeperReport { status, leaks }),
            ..KeeperExit::default()
        })
    }
}

impl Script {
    fn new(tests: &[(&'static str, Option<usize>)], act: fn(&str, usize) -> Act) -> Self {
        Self {
            tests: tests.to_vec(),
            act,
            can_start: |_| true,
            journal: Arc::default(),
        }
    }

    /// Plays a worker. Returns `None` when it is interrupted.
    fn work(&self, binary: &mut Channel, mask: &str) -> Option<CommandExit> {
        let receive = |binary: &mut Channel| binary.receive::<ToWorker>().unwrap();
        let ToWorker::Begin(begin) = receive(binary)? else {
            panic!("the first message is `begin`");
        };
        let devices = begin.lease.devices.len();
        if begin.collector {
            let marker = |n| json!([{"name": "accel", "kwargs": {"devices": n}}]);
            let markers = self
                .tests
                .iter()
                .map(|test| test.1.map_or(json!([]), marker));
            let tests = (0..).zip(&self.tests);
            let tests = tests.map(|(n, test)| json!([test.0, n, null, 0, n, null, false, 0]));
            binary.send(&json!({"collected": {
                "tests": tests.collect::<Value>(), "markers": markers.collect::<Value>(),
                "skips": [], "inert": [], "errors": [], "reports": [0, 0],
            }}));
        } else if !(self.can_start)(devices) {
            return Some(CommandExit::Code(3));
        }
        binary.send(&json!({"ready": {"pid": 0}}));
        while let ToWorker::Run { test, .. } = receive(binary)? {
            let entry = (test.0.clone(), mask.to_owned());
            self.journal.lock().unwrap().push(entry);
            match (self.act)(&test.0, devices) {
                Act::Report(outcome) => {
                    binary.send(&json!({"next": {}}));
                    receive(binary)?;
                    // The test can tell from the span which attempt is replayed.
                    binary.send(&json!({"finished": {
                        "outcome": outcome, "reports": [devices, 0], "seconds": 0.0, "answers": {},
                        "failures": usize::from(outcome == "failed"),
                    }}));
                }
                Act::Crash => return Some(CommandExit::Signal(11)),
                Act::Wedge => return Some(WEDGED),
                Act::Hang => drop(receive(binary)?),
                Act::Send(message) => binary.send(&message),
            }
        }
        binary.send(&json!({"exiting": {"output": ""}}));
        Some(CommandExit::Code(0))
    }

    fn masks(&self, test: &str) -> Vec<String> {
        let journal = self.journal.lock().unwrap();
        let own = journal.iter().filter(|(id, _)| id == test);
        own.map(|(_, mask)| mask.clone()).collect()
    }
}

/// What the controller has received.
#[derive(Default)]
struct Received {
    verdicts: BTreeMap<String, Playback>,
    errors: Vec<String>,
    summary: String,
}

/// Runs on two devices with one worker. The controller answers each verdict with `reply`.
fn run(script: &Script, reply: Option<Value>) -> Received {
    let folder = tempfile::tempdir().unwrap();
    let locks = folder.path().join("locks");
    let env = Env::from_iter([
        ("ACCELRUN_RIG", "nvidia:2:16G"),
        ("ACCELRUN_LOCK_DIR", locks.to_str().unwrap()),
    ]);
    let hello = json!({"version": 0, "folders": [], "variants": [], "default_devices": "1"});
    let context = Context::new(&env, &serde_json::from_value(hello).unwrap()).unwrap();
    let options = RunOptions {
        launch: LaunchOptions {
            folder: folder.path().join("run"),
            workers: Some(1),
            method: StartMethod::Spawn,
            ..LaunchOptions::default()
        },
        ..RunOptions::default()
    };
    let (ours, theirs) = UnixStream::pair().unwrap();
    let controller = thread::spawn(move || control(Channel::new(theirs).unwrap(), reply));
    let mut channel = Channel::new(ours).unwrap();
    let setup = super::Setup::new(&context, options.launch.clone(), Box::new(script.clone()));
    super::run(context, &options, setup.unwrap(), &mut channel).unwrap();
    assert_eq!(locks.read_dir().unwrap().count(), 0, "a lease is left");
    controller.join().unwrap()
}

fn control(mut binary: Channel, reply: Option<Value>) -> Received {
    let mut received = Received::default();
    loop {
        match binary.receive().unwrap().expect("a run ends with `done`") {
            ToController::WorkerStarting { worker, .. } => {
                binary.send(&json!({"worker_input": {"worker": worker, "data": ""}}))
            }
            ToController::Verdict(verdict) => {
                assert!(
                    received
                        .verdicts
                        .insert(verdict.id.clone(), verdict)
                        .is_none()
                );
                reply.iter().for_each(|message| binary.send(message));
            }
            ToController::Error(error) => received.errors.push(error.message),
            ToController::Abort(abort) => received.errors.push(abort.text),
            ToController::Done { summary, .. } => {
                received.summary = summary.into_iter().map(|line| line.1 + "\n").collect();
                return received;
            }
            _ => {}
        }
    }
}

#[test]
fn a_skip_on_one_device_is_held_back_and_the_attempt_on_both_is_replayed() {
    let script = Script::new(&[("a", None), ("wide", None)], |test, devices| {
        Act::Report(if (test, devices) == ("wide", 1) {
            "skipped"
        } else {
            "passed"
        })
    });
    let received = run(&script, None);
    assert_eq!(script.masks("wide"), ["0", "0,1"]);
    assert_eq!(received.verdicts["wide"].reports.unwrap().1, (2, 0));
    assert!(
        received
            .summary
            .contains("wide (passed on 2 shared devices)")
    );
}

#[test]
fn a_crash_fails_its_own_test_and_no_other() {
    let tests = [("a", Some(1)), ("dies", Some(1)), ("z", Some(1))];
    let script = Script::new(&tests, |test, _| match test {
        "dies" => Act::Crash,
        _ => Act::Report("passed"),
    });
    let received = run(&script, None);
    let failure = received.verdicts["dies"].fail.as_ref().unwrap();
    assert!(failure.contains("SIGSEGV") && failure.ends_with("while running dies"));
    assert!(
        ["a", "z"]
            .iter()
            .all(|id| received.verdicts[*id].fail.is_none())
    );
}

#[test]
fn a_process_that_cannot_be_killed_is_named_and_the_run_ends_without_its_device() {
    let tests = [("wedges", Some(1)), ("both", Some(2)), ("z", Some(1))];
    let script = Script::new(&tests, |test, _| match test {
        "wedges" => Act::Wedge,
        _ => Act::Report("passed"),
    });
    let received = run(&script, None);
    assert!(
        received
            .summary
            .contains("could not be killed, and keeps its lease")
    );
    assert!(
        received
            .summary
            .contains("device 0 (sim-nvidia-0) was withdrawn")
    );
    assert!(
        received.verdicts["both"]
            .fail
            .as_ref()
            .unwrap()
            .contains("withdrawn")
    );
    assert_eq!([script.masks("wedges"), script.masks("z")], [["0"], ["1"]]);
}

#[test]
fn a_queue_that_cannot_start_a_worker_fails_alone() {
    let script = Script {
        can_start: |devices| devices == 1,
        ..Script::new(&[("two", Some(2)), ("one", Some(1))], |_, _| {
            Act::Report("passed")
        })
    };
    let received = run(&script, None);
    assert!(
        received.verdicts["two"]
            .fail
            .as_ref()
            .unwrap()
            .contains("status 3")
    );
    assert!(received.verdicts["one"].fail.is_none() && received.verdicts["one"].reports.is_some());
    assert!(
        matches!(&received.errors[..], [error] if error.contains("before it could run a test"))
    );
}

#[test]
fn a_test_that_the_pool_cannot_meet_is_skipped_without_a_worker() {
    let received = run(&Script::new(&[("many", Some(3))], |_, _| Act::Crash), None);
    assert!(
        received.verdicts["many"]
            .skip
            .as_ref()
            .unwrap()
            .contains("needs 3 devices")
    );
    assert!(
        received.summary.contains("1 worker started"),
        "{}",
        received.summary
    );
}

#[test]
fn an_interrupt_cuts_the_running_test_short_and_begins_no_other() {
    let tests = [("a", Some(1)), ("hangs", Some(1)), ("z", Some(1))];
    let script = Script::new(&tests, |test, _| match test {
        "hangs" => Act::Hang,
        _ => Act::Report("passed"),
    });
    let received = run(&script, Some(json!({"interrupt": {}})));
    assert_eq!(Vec::from_iter(received.verdicts.keys()), ["a"]);
    assert!(
        received
            .summary
            .contains("interrupted while running:\n  hangs\n")
    );
}

#[test]
fn a_worker_that_writes_nonsense_is_ended_and_its_test_fails() {
    let script = Script::new(
        &[("noisy", Some(1)), ("z", Some(1))],
        |test, _| match test {
            "noisy" => Act::Send(json!("nonsense")),
            _ => Act::Report("passed"),
        },
    );
    let received = run(&script, None);
    let failure = received.verdicts["noisy"].fail.as_ref().unwrap();
    assert!(failure.contains("wrote to its socket") && received.verdicts["z"].fail.is_none());
}

#[test]
fn a_malformed_message_from_the_controller_is_an_error() {
    let tests = [("a", Some(2)), ("b", Some(1))];
    let received = run(
        &Script::new(&tests, |_, _| Act::Report("passed")),
        Some(json!({"pause": {}})),
    );
    assert!(received.errors[0].contains("cannot understand the pytest plugin"));
}
