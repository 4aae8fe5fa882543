//! `[[commands]]`: shell lines that are run as tests, and what their exit statuses mean.

use serde_json::{Map, Value};

use crate::model::env::EnvChange;
use crate::pattern::Pattern;

const FILE: &str = "{file}";
/// The exit status that means "skipped" to Automake, CTest and Meson.
pub const SKIP_STATUS: i32 = 77;

#[derive(Debug, Clone)]
pub struct Command {
    pub name: String,
    /// Glob patterns. Each file that they match is a test.
    pub files: Vec<String>,
    /// The shell line, split at each `{file}`.
    pub line: Vec<String>,
    pub env: EnvChange,
    /// The keywords of the `accel` marker that the command's tests get.
    pub keywords: Map<String, Value>,
    pub expect: Option<Pattern>,
}

/// Splits a shell line at each `{file}`. One inside quotes is refused: the quotes around the file's
/// name would be undone there, and the shell would run a part of the name.
pub(super) fn split_line(line: &str, has_files: bool) -> Result<Vec<String>, String> {
    if line.trim().is_empty() || line.contains('\0') {
        return Err("`run` must be a shell line".into());
    }
    let (mut parts, mut from) = (Vec::new(), 0);
    for (at, _) in line
        .match_indices(FILE)
        .filter(|(at, _)| !line[..*at].ends_with('$'))
    {
        if shlex::split(&line[..at]).is_none() {
            return Err(format!(
                "{FILE} is quoted for the shell already, so take it out of the quotes"
            ));
        }
        parts.push(line[from..at].to_owned());
        from = at + FILE.len();
    }
    parts.push(line[from..].to_owned());
    match (parts.len() > 1, has_files) {
        (true, false) => Err(format!("`run` has {FILE}, so the command needs `files`")),
        (false, true) => Err(format!(
            "the command has `files`, so `run` must say where each goes, with {FILE}"
        )),
        _ => Ok(parts),
    }
}

/// The result of a command that has run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandOutcome {
    Passed,
    Skipped,
    /// The process with this index in the list of statuses was the first to fail.
    Failed(usize),
    /// The exit status was good, but the output does not match `expect`.
    Unexpected,
}

impl CommandOutcome {
    /// `statuses` are in the order in which the ranks ended; `None` is a death by a signal.
    pub fn of(statuses: &[Option<i32>], lacks_expected: bool) -> Self {
        let has_failed = |status: &Option<i32>| !matches!(status, Some(0 | SKIP_STATUS));
        match statuses.iter().position(has_failed) {
            Some(first) => Self::Failed(first),
            None if !statuses.contains(&Some(0)) => Self::Skipped,
            None if lacks_expected => Self::Unexpected,
            None => Self::Passed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_goes_only_where_its_quotes_hold() {
        let cut = |line| split_line(line, true);
        assert_eq!(
            cut("a {file} 'b c' ${file}{file}").unwrap(),
            ["a ", " 'b c' ${file}", ""]
        );
        for line in ["sh -c 'a {file}'", "a \"{file}\"", "a \\{file}"] {
            assert!(cut(line).unwrap_err().contains("quoted"), "{line}");
        }
        assert!(cut("true").is_err() && split_line("a {file}", false).is_err());
    }

    #[test]
    fn ranks_fail_if_any_does_and_skip_if_all_do() {
        let of = CommandOutcome::of;
        assert_eq!(
            of(&[Some(77), None, Some(1)], false),
            CommandOutcome::Failed(1)
        );
        assert_eq!(of(&[Some(77), Some(77)], true), CommandOutcome::Skipped);
        assert_eq!(of(&[Some(77), Some(0)], false), CommandOutcome::Passed);
        assert_eq!(of(&[Some(0)], true), CommandOutcome::Unexpected);
    }
}
