//! Asks git which commit a ref or a checkout is at.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use accelrun_sys::Error;

use super::redact;
use crate::child;
use crate::lock::is_commit;

const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_TERMINAL_PROMPT", "0");
    command
}

pub fn resolve(
    root: &Path,
    address: &str,
    reference: &str,
    timeout: Duration,
) -> Result<String, Error> {
    if is_commit(reference) {
        return Ok(reference.to_ascii_lowercase());
    }
    let public = redact::address(address);
    let mut command = git(root);
    command.args(["ls-remote", "--", address]);
    for name in full_names(reference) {
        command.arg(&name).arg(name + "^{}");
    }
    let failed = |why: String| Error::failure(format!("git ls-remote {public:?} {why}"));
    let output = child::run(command, timeout).map_err(failed)?;
    if !output.succeeded() {
        let words = child::tail(&redact::message(&output.stderr, address));
        return Err(failed(format!("{}: {words}", output.describe_exit())));
    }
    choose(&output.stdout, reference)
        .map_err(|(why, hint)| Error::failure(format!("{public:?} {why}")).with_inline_hint(hint))
}

fn full_names(reference: &str) -> Vec<String> {
    if reference == "HEAD" || reference.starts_with("refs/") {
        return vec![reference.to_owned()];
    }
    vec![
        format!("refs/heads/{reference}"),
        format!("refs/tags/{reference}"),
    ]
}

/// Picks the commit of `reference` from the output of `ls-remote`, which matches the ends of names,
/// and lists an annotated tag's commit under `NAME^{}`. The error is a message and a hint.
pub fn choose(listing: &str, reference: &str) -> Result<String, (String, String)> {
    let listed = |wanted: &str| {
        let mut lines = listing.lines().filter_map(|line| line.split_once('\t'));
        lines.find_map(|(id, name)| (name == wanted && is_commit(id)).then_some(id))
    };
    let names = full_names(reference);
    let commit = |name: &String| listed(&format!("{name}^{{}}")).or_else(|| listed(name));
    match names.iter().filter_map(commit).collect::<Vec<_>>()[..] {
        [branch, tag] if branch != tag => Err((
            format!("has both a branch and a tag {reference:?}"),
            format!("write {}", names.join(" or ")),
        )),
        [commit, ..] => Ok(commit.to_owned()),
        [] => Err((
            format!("has no branch or tag {reference:?}"),
            "check its spelling, or write a commit id in full".into(),
        )),
    }
}

/// The commit that the checkout at `folder` is at. `None` if `folder` is not the top of a checkout.
pub fn head(folder: &Path) -> Result<Option<String>, String> {
    if !folder.join(".git").exists() {
        return Ok(None);
    }
    let mut command = git(folder);
    // Naming the repository also overrides a `GIT_DIR` that a hook has exported.
    command.args(["--git-dir=.git", "rev-parse", "--verify", "HEAD"]);
    let output = child::run(command, LOCAL_TIMEOUT).map_err(|why| format!("git {why}"))?;
    match output.stdout.trim() {
        commit if is_commit(commit) => Ok(Some(commit.to_owned())),
        _ => Err(child::tail(&output.stderr)),
    }
}
