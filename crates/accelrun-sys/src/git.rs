//! Asks git about the checkout that contains a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use accelrun_core::text::printable;

/// Runs git in `folder`, and returns its stdout. `None` outside a checkout.
fn run_git(folder: &Path, arguments: &[&str]) -> Result<Option<Vec<u8>>, String> {
    if !folder.ancestors().any(|it| it.join(".git").exists()) {
        return Ok(None);
    }
    let mut git = Command::new("git");
    // A container often runs as another user than the checkout's owner. Trusting the checkout is
    // safe, since these commands run none of its programs.
    git.args(["-c", "safe.directory=*", "-c", "core.fsmonitor="]);
    let git = git.args(arguments).current_dir(folder).stdin(Stdio::null());
    let output = git
        .output()
        .map_err(|error| format!("cannot run git: {error}"))?;
    match output.status.success() {
        true => Ok(Some(output.stdout)),
        false => Err(printable(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

pub fn commit(folder: &Path) -> Option<String> {
    let output = run_git(folder, &["rev-parse", "HEAD"]).ok()??;
    Some(String::from_utf8_lossy(&output).trim().to_owned())
}

/// How the whole checkout's tracked files differ from its commit, as a patch.
pub fn changes(folder: &Path) -> Option<Vec<u8>> {
    let patch = ["diff-index", "--patch", "--full-index", "HEAD", "--", ":/"];
    run_git(folder, &patch).ok()?
}

/// The tracked files of the whole checkout and its submodules, as paths relative to `folder`.
pub fn tracked_files(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let output =
        run_git(folder, &["ls-files", "-z", "--recurse-submodules", ":/"])?.unwrap_or_default();
    let names = output
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}
