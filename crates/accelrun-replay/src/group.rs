//! A process of its own that runs several commands under one lease: ranks, and a neighbour's.
//!
//! The first command leads. It has the terminal, and the others end soon after it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use accelrun_core::model::env::EnvChange;
use accelrun_core::model::gang::{MAX_RANKS, SECONDS_AFTER_FAILURE};
use accelrun_lease::keeper::PASSED_ON;
use accelrun_sys::Error;
use accelrun_sys::signals::Signals;
use serde::{Deserialize, Serialize};

/// The first argument with which a replay starts the binary for this.
pub const COMMAND: &str = "run-group";
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub members: Vec<Member>,
    /// The gate's file. The gate is opened once a member has ended, since the others would wait at
    /// it for ever.
    pub gate: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    /// The member's name in messages, such as "rank 1".
    pub name: String,
    pub command: Vec<OsString>,
    pub env: EnvChange,
    /// The file for the member's output, which is shown if it fails. The leader has none.
    pub log: PathBuf,
}

/// The only argument is the path of a [`Group`]. The first member that failed gives the exit code.
pub fn main(arguments: &[OsString]) -> Result<ExitCode, Error> {
    let group = arguments
        .first()
        .and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
    let Group { members, gate } =
        group.ok_or_else(|| Error::usage("this command is for accelrun replay"))?;
    let start = |(index, member): (usize, &Member)| {
        start(member, index == 0).map_err(Error::io("start pytest"))
    };
    let mut children: Vec<Child> = members
        .iter()
        .enumerate()
        .map(start)
        .collect::<Result<_, _>>()?;
    // The members are in the same process group, and so get these signals themselves.
    let _signals = Signals::catch(&PASSED_ON)?;
    let mut lead_ended = None;
    let statuses = loop {
        let statuses: Vec<Option<ExitStatus>> =
            children.iter_mut().map(|it| it.try_wait().ok()?).collect();
        if statuses.iter().any(Option::is_some) {
            let _ = File::options()
                .append(true)
                .create(true)
                .open(&gate)
                .and_then(|it| it.set_len(2 * MAX_RANKS as u64));
        }
        let since = statuses[0].map(|_| lead_ended.get_or_insert_with(Instant::now).elapsed());
        if statuses.iter().all(Option::is_some)
            || since.is_some_and(|it| it.as_secs_f64() > SECONDS_AFTER_FAILURE)
        {
            break statuses;
        }
        std::thread::sleep(PAUSE);
    };
    let has_failed = |status: &Option<ExitStatus>| !status.is_some_and(|it| it.success());
    for (member, status) in members
        .iter()
        .zip(&statuses)
        .skip(1)
        .filter(|it| has_failed(it.1))
    {
        let ending = status.map_or("had to be ended".into(), |it| format!("ended with {it}"));
        eprintln!("\naccelrun: {} {ending}. Its output:", member.name);
        let _ = std::io::stderr().write_all(&fs::read(&member.log).unwrap_or_default());
    }
    let code = |status: &Option<ExitStatus>| {
        status
            .and_then(|it| it.code().or(Some(128 + it.signal()?)))
            .unwrap_or(1)
    };
    Ok(ExitCode::from(
        statuses.iter().find(|it| has_failed(it)).map_or(0, code) as u8,
    ))
}

fn start(member: &Member, leads: bool) -> std::io::Result<Child> {
    let mut command = Command::new(&member.command[0]);
    command.args(&member.command[1..]).envs(&member.env.set);
    for name in &member.env.unset {
        command.env_remove(name);
    }
    if !leads {
        let log = File::create(&member.log)?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
    }
    command.spawn()
}
