//! Which of a run's arguments bear on its tests.

use std::path::Path;

use crate::pytest_command::PytestCommand;
use crate::report::{HIDDEN, Invocation};

/// Options whose values only say where results go.
const OUTPUTS: [&str; 12] = [
    "--accel-html",
    "--accel-report",
    "--accel-resume",
    "--alluredir",
    "--basetemp",
    "--cov-report",
    "--html",
    "--json-report-file",
    "--junit-xml",
    "--junitxml",
    "--log-file",
    "--report-log",
];
/// accelrun's switches, and one of pytest's that deletes files. Its other options take a value.
const SWITCHES: [&str; 3] = ["--accel", "--accel-strict", "--cache-clear"];

pub fn without_outputs(arguments: Vec<String>) -> Vec<String> {
    let mut command = PytestCommand::of_arguments(arguments);
    command.remove(&OUTPUTS);
    command.into_words()
}

/// A run's arguments, for a replay.
#[derive(Debug, PartialEq, Eq)]
pub struct Arguments {
    pub words: Vec<String>,
    /// The arguments that were left out, since the report hides a secret in them.
    pub hidden: Vec<String>,
}

impl Arguments {
    /// Selects the arguments for a replay, and moves paths below the run's root to `root`.
    pub fn new(invocation: &Invocation, root: &Path) -> Self {
        let mut given = without_outputs(invocation.arguments.clone())
            .into_iter()
            .peekable();
        let (mut words, mut hidden) = (Vec::new(), Vec::new());
        while let Some(word) = given.next() {
            let takes_value =
                word.starts_with('-') && !word.contains('=') && !SWITCHES.contains(&&*word);
            let is_secret = |next: &String| next.contains(HIDDEN) && !next.starts_with('-');
            if let Some(value) = given.next_if(|next| takes_value && is_secret(next)) {
                hidden.push(format!("{word} {value}"));
            } else if word.contains(HIDDEN) {
                hidden.push(word);
            } else if word.starts_with("--accel-") || SWITCHES.contains(&&*word) {
                given.next_if(|_| takes_value);
            } else {
                words.push(moved(&word, Path::new(&invocation.root), root));
            }
        }
        Self { words, hidden }
    }
}

/// Moves a path, or the path after an option's `=`, from below `from` to below `to`.
fn moved(word: &str, from: &Path, to: &Path) -> String {
    let start = word
        .find('=')
        .filter(|_| !word.starts_with('/'))
        .map_or(0, |at| at + 1);
    let (option, path) = word.split_at(start);
    match Path::new(path).strip_prefix(from) {
        Ok(rest) if from.is_absolute() => format!("{option}{}", to.join(rest).display()),
        _ => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_secrets_and_scheduling_are_left_out_and_paths_follow_the_checkout() {
        let line = "--accel tests --accel-shard 1/2 --accel-strict -q --accel-ranks=2 --basetemp /home \
            --junitxml=/ci/a.xml --cache-clear --hf-token *** --key=*** /ci/src/a.py::t[x=1] \
            --data=/ci/src/data /ci/src2 --big";
        let invocation = Invocation {
            arguments: line.split(' ').map(String::from).collect(),
            root: "/ci/src".into(),
            ..Invocation::default()
        };
        let Arguments { words, hidden } = Arguments::new(&invocation, Path::new("/me"));
        assert_eq!(
            words.join(" "),
            "tests -q /me/a.py::t[x=1] --data=/me/data /ci/src2 --big"
        );
        assert_eq!(hidden, ["--hf-token ***", "--key=***"]);
    }
}
