//! Keepers and real process trees, as an event loop drives them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use accelrun_core::model::env::{Env, Placement};
use accelrun_lease::keeper::{self, CommandExit, Keeper, KeeperExit, Launch};
use accelrun_lease::{Client, request};
use accelrun_sys::tree::{self, Process};
use accelrun_sys::{command, descriptors};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

const PATIENT: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|it| it == keeper::COMMAND) {
        return keeper::main(&arguments[2..]);
    }
    tree::adopt_orphans().unwrap();
    for test in [
        a_stopped_keeper_describes_its_tree_and_then_ends_it,
        only_a_command_with_a_handler_is_asked_for_its_dump,
        a_killed_keepers_strays_are_ended_and_other_trees_spared,
        children_get_the_old_limit_and_numbers_below_it,
    ] {
        let locks = TempDir::new().unwrap();
        let folder = locks.path().to_str().unwrap();
        let variables = [("ACCELRUN_RIG", "nvidia:1"), ("ACCELRUN_LOCK_DIR", folder)];
        test(&Client::open(Env::from_iter(variables), None).unwrap());
        wait_for(|| (std::fs::read_dir(&locks).unwrap().count() == 0).then_some(()));
    }
    ExitCode::SUCCESS
}

fn wait_for<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match condition() {
            Some(result) => return result,
            None => assert!(began.elapsed() < PATIENT, "it never came true"),
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs a script under a keeper. Also returns the first line that the script prints.
fn start(client: &Client, script: &str) -> (Keeper, String) {
    let (output, writer) = std::io::pipe().unwrap();
    let launch = Launch {
        command: &["bash", "-c", script].map(OsString::from),
        placement: &Placement::default(),
        own_group: true,
        stdio: Some([Stdio::null(), writer.into(), Stdio::inherit()]),
    };
    let keeper = Keeper::start(request::ports_only(client, "test").unwrap(), launch).unwrap();
    let line = BufReader::new(output).lines().next().unwrap().unwrap();
    (keeper, line)
}

fn finish(mut keeper: Keeper, spared: &[u32]) -> KeeperExit {
    wait_for(|| keeper.try_finish(spared))
}

fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

fn process(pid: &str) -> Process {
    Process::read(pid.parse().unwrap()).unwrap()
}

fn a_stopped_keeper_describes_its_tree_and_then_ends_it(client: &Client) {
    let (mut keeper, child) = start(client, "(exec -a $'\\e[31m' sleep 601) & echo $!; wait");
    wait_for(|| (process(&child).name == "sleep").then_some(()));
    assert!(keeper.try_finish(&[]).is_none());
    send(keeper.pid(), Signal::SIGSTOP);
    keeper.take_stacks(false);
    keeper.end();
    let KeeperExit { report, stacks, .. } = finish(keeper, &[]);
    let starts = format!("pid {child} (");
    let line = stacks.lines().find(|it| it.starts_with(&starts));
    assert!(line.unwrap().ends_with("\\u{1b}[31m 601"), "{stacks}");
    assert_eq!(report.unwrap().status, CommandExit::Signal(15));
}

fn only_a_command_with_a_handler_is_asked_for_its_dump(client: &Client) {
    for (handler, command_dumps, status) in [
        ("trap 'exit 7' RTMIN+9", true, CommandExit::Code(7)),
        ("trap 'exit 7' RTMIN+9", false, CommandExit::Signal(9)),
        ("true", true, CommandExit::Signal(9)),
    ] {
        let (keeper, pid) = start(client, &format!("{handler}; echo $$; kill -STOP $$; :"));
        wait_for(|| (process(&pid).state() == Some('T')).then_some(()));
        keeper.take_stacks(command_dumps);
        if status == CommandExit::Signal(9) {
            keeper.signal(Signal::SIGKILL);
        }
        let ended = finish(keeper, &[]);
        assert!(ended.stacks.starts_with(&format!("pid {pid} (stopped)")));
        assert_eq!(ended.report.unwrap().status, status);
    }
}

fn a_killed_keepers_strays_are_ended_and_other_trees_spared(client: &Client) {
    let [killed, spared, abandoned] = [(); 3].map(|()| {
        let (keeper, child) = start(client, "setsid sleep 600 & echo $!; wait");
        (keeper, process(&child))
    });
    let stopped = abandoned.0.pid();
    send(stopped, Signal::SIGSTOP);
    wait_for(|| (Process::read(stopped)?.state() == Some('T')).then_some(()));
    abandoned.0.abandon();
    send(killed.0.pid(), Signal::SIGKILL);
    let ended = finish(killed.0, &[spared.0.pid()]);
    assert!(ended.report.is_none() && ended.survivors.is_empty());
    assert!(!killed.1.is_running() && spared.1.is_running() && abandoned.1.is_running());
    assert_eq!(client.ledger.entries().unwrap().len(), 2);

    send(stopped, Signal::SIGCONT);
    spared.0.end();
    assert!(finish(spared.0, &[]).report.is_some());
}

fn children_get_the_old_limit_and_numbers_below_it(client: &Client) {
    descriptors::set_limit(80).unwrap();
    descriptors::raise_limit();
    let mut crowd = Vec::new();
    for _ in 0..10 {
        crowd.extend((0..30).map(|_| File::open("/dev/null").unwrap()));
        let (keeper, setup) = Keeper::expect(request::ports_only(client, "t").unwrap()).unwrap();
        assert!(setup.descriptors.iter().all(|fd| fd.as_raw_fd() < 75));
        drop(setup);
        assert!(finish(keeper, &[]).report.is_none());
    }
    let (keeper, limit) = start(client, "ulimit -Sn");
    finish(keeper, &[]);
    let mut tool = std::process::Command::new("bash");
    tool.args(["-c", "ulimit -Sn"]);
    let tools_limit = command::run(tool, PATIENT).ok().unwrap().stdout;
    assert_eq!((&*limit, &*tools_limit), ("80", "80\n"));
}
