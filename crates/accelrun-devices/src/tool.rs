//! Runs a vendor's command-line tool: finds it, tries its commands in turn, and explains failures.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::PoisonError;

use accelrun_core::model::env::EnvChange;
use accelrun_sys::command::{self, Failure, OUTPUT_LIMIT_MIB, Output};
use nix::unistd::{AccessFlags, access};

use crate::error::{Error, quote};
use crate::machine::Machine;

const CHECK_DRIVER: &str = "run that command by hand, and check the driver";

pub(crate) struct Tool<'a> {
    machine: &'a Machine,
    path: PathBuf,
    /// Changes to the host's environment, for this tool alone.
    pub env: EnvChange,
}

impl<'a> Tool<'a> {
    pub fn at(machine: &'a Machine, path: PathBuf) -> Self {
        let mut env = EnvChange::default();
        env.set("LC_ALL", "C");
        Self { machine, path, env }
    }

    /// Looks on `PATH`, and then in the vendor's install `folders`.
    pub fn find(machine: &'a Machine, name: &str, folders: &[&str]) -> Option<Self> {
        let listed = machine.env().get("PATH").unwrap_or_default().split(':');
        let listed = listed.filter(|folder| !folder.is_empty());
        listed
            .map(|folder| Path::new(folder).join(name))
            .chain(folders.iter().map(|folder| machine.path(folder).join(name)))
            .find(|path| access(path, AccessFlags::X_OK).is_ok() && path.is_file())
            .map(|path| Self::at(machine, path))
    }

    /// Tries `commands` in turn, and returns the first result that `read` can parse. The exit
    /// status is ignored: tools fail with status 0, and list their healthy devices with a nonzero
    /// one.
    pub fn ask<T>(
        &self,
        commands: &[&str],
        read: impl Fn(&str, &Output) -> Option<T>,
    ) -> Result<T, Error> {
        let mut failures = Vec::new();
        for &arguments in commands {
            let output = self.run(arguments)?;
            match read(arguments, &output) {
                Some(answer) => return Ok(answer),
                None => failures.push((arguments, output)),
            }
        }
        Err(self.explain(&failures))
    }

    /// Runs one command for details that discovery can do without, so any failure is `None`.
    pub fn optional<T>(&self, arguments: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        read(&self.run(arguments).ok()?.stdout)
    }

    fn explain(&self, failures: &[(&str, Output)]) -> Error {
        let is_unparsable = |output: &Output| {
            output.succeeded() && (output.stderr.is_empty() || !output.stdout.trim().is_empty())
        };
        if let Some((arguments, output)) = failures.iter().find(|(_, output)| is_unparsable(output))
        {
            let (command, words) = (self.command_line(arguments), quote(&output.words()));
            return Error::unreadable(
                format!("{command} printed no device that can be read: {words}"),
                "run that command by hand; if it lists devices, report its output as a bug",
            );
        }
        // The most detailed command was tried first and the simplest last. Either may have printed
        // the reason, so quote both unless they agree.
        let mut ends: Vec<_> = failures
            .last()
            .into_iter()
            .chain(failures.first())
            .collect();
        ends.dedup_by_key(|(_, output)| output.words());
        let causes = ends.iter().rev().map(|(arguments, output)| {
            let (command, words) = (self.command_line(arguments), quote(&output.words()));
            format!("{command} {}: {words}", output.describe_exit())
        });
        Error::broken(causes.collect::<Vec<_>>().join("; "), CHECK_DRIVER)
    }

    pub fn run(&self, arguments: &str) -> Result<Output, Error> {
        let failed_tools = || {
            let lock = self.machine.failed_tools.lock();
            lock.unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(error) = failed_tools().get(&self.path) {
            return Err(error.clone());
        }
        let (command_line, timeout) = (self.command_line(arguments), self.machine.tool_timeout());
        let error = match command::run(self.command(arguments), timeout) {
            Ok(output) => return Ok(output),
            Err(Failure::Io(error)) => {
                let cause = format!("{command_line} could not be run: {error}");
                return Err(Error::broken(cause, "check how that tool is installed"));
            }
            Err(Failure::Deadline) => Error::stuck(
                format!(
                    "{command_line} did not answer within {}",
                    humantime::format_duration(timeout)
                ),
                "check the driver, or raise ACCELRUN_TOOL_TIMEOUT",
            ),
            Err(Failure::TooMuchOutput) => Error::unreadable(
                format!("{command_line} printed more than the limit of {OUTPUT_LIMIT_MIB} MiB"),
                CHECK_DRIVER,
            ),
        };
        failed_tools().insert(self.path.clone(), error.clone());
        Err(error)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments.split_whitespace()).env_clear();
        command.envs(self.machine.env().with(&self.env).iter());
        command
    }

    fn command_line(&self, arguments: &str) -> String {
        let command = format!("{} {arguments}", self.path.display());
        format!("`{}`", command.trim_end())
    }
}
