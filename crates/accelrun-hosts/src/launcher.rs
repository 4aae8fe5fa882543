//! The local process that carries an agent's input and output, such as `ssh` or `srun`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use accelrun_core::hosts::{HostCommand, is_of_the_lease};
use accelrun_core::model::env::quote;
use accelrun_core::text::printable;
use accelrun_sys::signals::unblock_in_child;
use accelrun_sys::strays;
use accelrun_sys::tree::{self, Process};
use nix::sys::signal::Signal;

use crate::connection::Connection;
use crate::protocol::COMMAND;

const QUOTED_BYTES: u64 = 1000;

pub struct Launcher {
    process: Option<Process>,
    stderr: File,
}

impl Launcher {
    /// Starts an agent on `host`. The agent's first line is its version, and nothing may be sent
    /// before that has come.
    ///
    /// `ssh` gives its words to a shell and other launchers do not, so the only word is `sh`. It
    /// gets its script on stdin, and outlives the agent to remove its folder.
    pub fn start(
        command: &HostCommand,
        host: &str,
        timeout: Duration,
    ) -> Result<(Self, Connection), String> {
        let words = command.words(host);
        let failed =
            |error: std::io::Error| format!("cannot run {}: {error}", printable(&words[0]));
        let binary = quote(&std::env::current_exe().map_err(failed)?.to_string_lossy());
        let script = format!(
            "{binary} --version && own=$(mktemp -d -t accelrun-XXXXXXXX) && \
             {{ {binary} {COMMAND} \"$own\"; rm -rf \"$own\"; }}; exit\n"
        );
        let stderr = tempfile::tempfile().map_err(failed)?;
        let mut launcher = detached(&words[0]);
        launcher.args(&words[1..]).arg("sh");
        launcher.stdin(Stdio::piped()).stdout(Stdio::piped());
        launcher.stderr(stderr.try_clone().map_err(failed)?);
        let mut child = unblock_in_child(&mut launcher).spawn().map_err(failed)?;
        let process = Process::read(child.id());
        // The clean-up after a killed keeper must not take the launcher for a stray.
        strays::leave_behind(child.id());
        let (mut stdin, stdout) = (child.stdin.take().zip(child.stdout.take())).expect("two pipes");
        // A launcher that has failed already says why on stderr.
        let _ = stdin.write_all(script.as_bytes());
        let connection =
            Connection::new(timeout, stdout, stdin).map_err(|error| error.to_string())?;
        Ok((Self { process, stderr }, connection))
    }

    /// The end of the launcher's stderr, on one line.
    pub fn stderr_tail(&self) -> String {
        let length = self.stderr.metadata().map_or(0, |it| it.len());
        let mut bytes = vec![0; length.min(QUOTED_BYTES) as usize];
        let _ = (self.stderr).read_exact_at(&mut bytes, length.saturating_sub(QUOTED_BYTES));
        let text = String::from_utf8_lossy(&bytes);
        printable(&Vec::from_iter(text.split_whitespace()).join(" "))
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_running)
    }

    /// Kills the launcher's children too, since it may be a wrapper script.
    pub fn kill(&self) {
        if let Some(process) = self.process.as_ref().filter(|it| it.is_running()) {
            let below = tree::descendants(process.pid, &[]);
            for process in below.iter().chain([process]) {
                process.signal(Signal::SIGKILL);
            }
        }
    }

    /// Kills the launcher unless it ends by itself within `grace`.
    pub fn end(&self, grace: Duration) {
        tree::end(grace, Some(grace), || self.is_running().then(Vec::new));
        self.kill();
    }
}

/// A command with no terminal and none of this host's masks. Without a terminal a launcher cannot
/// ask for a password, and fails at once. `srun` passes its environment on, where the masks would
/// hide the other host's devices.
#[allow(unsafe_code)]
fn detached(program: &str) -> Command {
    let mut command = Command::new(program);
    let masks = accelrun_devices::all_mask_variables();
    for (name, _) in std::env::vars_os() {
        if is_of_the_lease(&name.to_string_lossy(), &masks) {
            command.env_remove(name);
        }
    }
    command.env("SSH_ASKPASS_REQUIRE", "never");
    let detach = || {
        nix::unistd::setsid()?;
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
    };
    // SAFETY: the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) };
    command
}
