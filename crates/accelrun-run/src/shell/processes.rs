//! Starts a command's line, once or on each rank, and follows it to its end.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{PipeWriter, Read};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use accelrun_core::model::gang::{Launcher, MPIEXEC, SECONDS_AFTER_FAILURE};
use accelrun_core::pattern::Pattern;
use accelrun_core::settings::command::SKIP_STATUS;
use accelrun_core::variant::Variant;
use accelrun_hosts::process::{DESTINATION_VARIABLE, Destination, PROXY_COMMAND};
use accelrun_lease::keeper::CommandExit;
use accelrun_lease::output::{ChildOutput, Scan};
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, descriptors, poll, readable, stacks, tree};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::sink::Sink;
use crate::protocol::worker::LineOptions;
use crate::worker::status;

const SHELL: &str = "bash";
const WHOLE: &str = "the command";
/// The arguments from the fourth on set each rank's own variables. `mpiexec` would end all ranks
/// for one that skips, so such a rank leaves a byte in a file instead.
const MPI_RANK: &str = r#"
r=${OMPI_COMM_WORLD_RANK:-${MV2_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-$PALS_RANKID}}}}
[ -z "$r" ] || eval "${@:4+r:1}"
bash -c "$1"; s=$?; if [ $s = "$2" ]; then echo >> "$3"; else exit $s; fi"#;
/// Enough reads to empty a full pipe. Any more output would be from a process that has escaped.
const LAST_READS: usize = 32;

#[derive(Default)]
pub struct CommandResult {
    /// The name and status of each process, in the order in which they ended.
    pub statuses: Vec<(String, CommandExit)>,
    pub has_matched: bool,
    pub stacks: String,
}

#[derive(Default)]
pub struct Processes {
    /// Each process has its own output, so that no line of one is joined to a line of another.
    outputs: Vec<ChildOutput>,
    expect: Option<Pattern>,
    running: BTreeMap<Pid, String>,
    server: Option<UnixStream>,
    /// Under `mpiexec`: the file of skips, and how many ranks there are.
    skips: Option<(PathBuf, usize)>,
    ended: CommandResult,
}

impl Processes {
    pub fn start(
        line: &OsStr,
        line_options: &LineOptions,
        server: Option<RawFd>,
    ) -> Result<Self, Error> {
        tree::adopt_orphans()?;
        let expect = line_options.expect.as_deref().map(Pattern::new).transpose();
        let mut all = Self {
            expect: expect.map_err(Error::usage)?,
            ..Self::default()
        };
        let shell = || {
            let mut shell = Command::new(SHELL);
            shell.arg("-c").arg(line);
            shell
        };
        match (server.and_then(descriptors::inherited), line_options.gang) {
            (Some(server), _) => {
                descriptors::send(server.as_fd(), &[all.pipe()?.as_fd()])?;
                all.server = Some(server.into());
            }
            (None, None) => all.spawn(WHOLE.into(), shell())?,
            (None, Some(gang)) if gang.launcher == Launcher::Torch => {
                let routes = line_options.routes.clone().unwrap_or_default();
                let names = routes.layout.rank_names(gang);
                for rank in 0..gang.ranks {
                    let mut shell = match names.host_of(rank) {
                        0 => shell(),
                        host => on_host(&routes.to_host(host), line),
                    };
                    shell.envs(gang.rank_variables(rank, line_options.jax_gpus).set);
                    all.spawn(format!("rank {}", names.of(rank)), shell)?;
                }
            }
            (None, Some(gang)) => {
                let _ = std::fs::remove_file(&line_options.skips);
                all.skips = Some((line_options.skips.clone(), gang.ranks));
                let mut mpiexec = Command::new(MPIEXEC);
                mpiexec
                    .args(&gang.command_prefix()[1..])
                    .args([SHELL, "-c", MPI_RANK, SHELL]);
                mpiexec
                    .arg(line)
                    .arg(SKIP_STATUS.to_string())
                    .arg(&line_options.skips);
                let own = |rank| {
                    gang.rank_variables(rank, line_options.jax_gpus)
                        .shell_lines()
                };
                mpiexec.args((0..gang.ranks).map(own));
                all.spawn(MPIEXEC.into(), mpiexec)?;
            }
        }
        Ok(all)
    }

    pub fn wait(mut self, sink: &mut Sink) -> Result<CommandResult, Error> {
        let children = Signals::catch(&[Signal::SIGCHLD])?;
        let mut deadline = None;
        loop {
            self.reap();
            if self.has_failed() {
                deadline
                    .get_or_insert(Instant::now() + Duration::from_secs_f64(SECONDS_AFTER_FAILURE));
            }
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if self.running.is_empty() && self.server.is_none() {
                break;
            } else if left == Some(Duration::ZERO) {
                self.ended.stacks =
                    stacks::describe(&tree::descendants(tree::own_pid(), &[]), false);
                break;
            }
            let first = self.server.as_ref().map_or(children.fd(), AsFd::as_fd);
            let fds = [first]
                .into_iter()
                .chain(self.outputs.iter().flat_map(ChildOutput::fds));
            let ready = poll(&mut Vec::from_iter(fds.map(readable)), left)?;
            children.pending();
            self.read(sink);
            if let Some(server) = self.server.take_if(|_| ready[0]) {
                self.ended
                    .statuses
                    .push((WHOLE.into(), status_from(server)));
            }
        }
        if tree::has_children() {
            let _ = tree::try_end_descendants(tree::GRACE);
        }
        (0..LAST_READS)
            .take_while(|_| self.read(sink))
            .for_each(drop);
        let has_matched = |output: &mut ChildOutput| output.take_evidence().proof.is_some();
        self.ended.has_matched = self.outputs.iter_mut().any(has_matched);
        Ok(self.ended)
    }

    fn pipe(&mut self) -> Result<PipeWriter, Error> {
        let scan = (self.expect.clone()).map(|it| Scan::new(Variant::proven_by(it), None));
        let (output, [pipe, _]) = ChildOutput::new(scan)?;
        self.outputs.push(output);
        Ok(pipe)
    }

    fn spawn(&mut self, name: String, mut command: Command) -> Result<(), Error> {
        let stdout = self.pipe()?;
        let stderr = stdout.try_clone().map_err(Error::io("make a pipe"))?;
        // In a group of its own, a script's `kill 0` does not reach the worker.
        command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0);
        match command.spawn() {
            Ok(child) => {
                _ = self
                    .running
                    .insert(Pid::from_raw(child.id().cast_signed()), name)
            }
            Err(error) => {
                let program = command.get_program().to_string_lossy().into_owned();
                let status = CommandExit::NotStarted(error.raw_os_error().unwrap_or(0));
                self.ended.statuses.push((program, status));
            }
        }
        Ok(())
    }

    fn read(&mut self, sink: &mut Sink) -> bool {
        let mut write = |_, bytes: &[u8]| {
            sink.write(bytes);
            Ok(())
        };
        (self.outputs.iter_mut()).fold(false, |any, output| output.read_pipes(&mut write) | any)
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = tree::reap_child() {
            let have_all_skipped = |(file, ranks): &(PathBuf, usize)| {
                std::fs::read(file).is_ok_and(|skips| skips.len() == *ranks)
            };
            let status = match status.code() {
                Some(0) if self.skips.as_ref().is_some_and(have_all_skipped) => {
                    CommandExit::Code(SKIP_STATUS)
                }
                Some(code) => CommandExit::Code(code),
                None => CommandExit::Signal(status.signal().unwrap_or(0)),
            };
            self.ended
                .statuses
                .extend(self.running.remove(&pid).map(|name| (name, status)));
        }
    }

    fn has_failed(&self) -> bool {
        let is_good = |status: &CommandExit| matches!(status, CommandExit::Code(0 | SKIP_STATUS));
        !self
            .ended
            .statuses
            .iter()
            .all(|(_, status)| is_good(status))
    }
}

fn on_host(destination: &Destination, line: &OsStr) -> Command {
    let mut proxy = Command::new(tree::own_binary());
    proxy.args([PROXY_COMMAND, SHELL, "-c"]).arg(line);
    proxy.env(DESTINATION_VARIABLE, destination.to_text());
    proxy
}

/// Reads a script's status from its server. A server that gives none was killed, and the script
/// with it.
fn status_from(mut server: UnixStream) -> CommandExit {
    let mut answer = [0; 16];
    let length = server.read(&mut answer).unwrap_or(0);
    let number = String::from_utf8_lossy(&answer[..length]).parse();
    number.map_or(
        CommandExit::Signal(Signal::SIGKILL as i32),
        status::from_number,
    )
}
