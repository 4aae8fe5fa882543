//! Finds out which PyTorch a command would import, since an old one refuses to start with a cap.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use accelrun_core::allocation::frameworks;
use accelrun_core::model::env::Env;
use accelrun_lease::Client;
use accelrun_sys::command;

use crate::output;

const PRINT_VERSION: &str = "import importlib.metadata as m; print(m.version('torch'))";
/// The kernel reads no more of a script's first line.
const SHEBANG_BYTES: u64 = 256;

/// Whether the command's PyTorch, if any, accepts a memory cap. Prints a warning if it does not.
pub fn takes_cap(client: &Client, program: &OsStr) -> bool {
    let version = version(program, client.host.env(), client.host.tool_timeout());
    let warning = frameworks::torch_without_cap(version.as_deref(), client.pool.vendor);
    if let Some(text) = &warning {
        output::note(text);
    }
    warning.is_none()
}

/// The version of PyTorch in the command's Python. `None` if it has none, or cannot say.
fn version(program: &OsStr, env: &Env, timeout: Duration) -> Option<String> {
    let mut python = Command::new(python_of(program, env.get("PATH"))?);
    python.args(["-c", PRINT_VERSION]);
    let answer = command::run(python, timeout).ok()?;
    answer.succeeded().then(|| answer.stdout.trim().to_owned())
}

/// The Python that a command runs: the program itself, the interpreter of a script such as
/// `pytest`, or else the one on `PATH`.
fn python_of(program: &OsStr, path: Option<&str>) -> Option<PathBuf> {
    let is_python = |it: &PathBuf| {
        (it.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
    };
    let program = match program.as_encoded_bytes().contains(&b'/') {
        true => Some(PathBuf::from(program)),
        false => program.to_str().and_then(|name| command::find(name, path)),
    };
    let interpreter = program.as_deref().and_then(interpreter_of);
    let own = program.into_iter().chain(interpreter).find(is_python);
    own.or_else(|| command::find("python3", path))
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let start = BufReader::new(File::open(script).ok()?.take(SHEBANG_BYTES));
    let line = start.lines().next()?.ok()?;
    Some(line.strip_prefix("#!")?.split_whitespace().next()?.into())
}
