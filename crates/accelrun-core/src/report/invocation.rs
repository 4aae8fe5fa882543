//! How pytest was started. A report is passed around, so it holds no secret and no environment.

use regex::Regex;
use serde::{Deserialize, Serialize};

/// What a report has in place of a secret.
pub const HIDDEN: &str = "***";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The arguments of `PYTEST_ADDOPTS`, and then those of the command line.
    pub arguments: Vec<String>,
    /// The current folder.
    pub folder: String,
    /// pytest's `rootdir`, at which the ids of tests begin.
    pub root: String,
    /// Whether the current folder was on `sys.path`, as under `python -m pytest`.
    pub imports_from_folder: bool,
    /// Python's version, such as `3.12.4`.
    pub python: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Invocation {
    /// Hides the values of options that are named like secrets, and the logins in addresses.
    pub fn without_secrets(mut self) -> Self {
        const NAME: &str = "(?:[a-z0-9]+[-_])*(?:token|secret|password|passwd|credentials?|(?:api|access|secret|private)[-_]?key)";
        let patterns = [
            format!("(?i-u)^--{NAME}$"),
            format!("(^--|^-o|^|=)((?i-u:{NAME})=)(?s:.*)"),
            "://[^/@]+@".to_owned(),
        ];
        let [option, assignment, login] =
            patterns.map(|text| Regex::new(&text).expect("a valid pattern"));
        let mut is_value = false;
        for word in &mut self.arguments {
            let follows_option = std::mem::replace(&mut is_value, option.is_match(word));
            *word = match follows_option && !word.starts_with("--") {
                true => HIDDEN.to_owned(),
                false => {
                    let word = assignment.replace(word, format!("${{1}}${{2}}{HIDDEN}"));
                    login
                        .replace_all(&word, format!("://{HIDDEN}@"))
                        .into_owned()
                }
            };
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_their_lookalikes_stay() {
        for (given, kept) in [
            ("--hf-token abc tests", "--hf-token *** tests"),
            ("--API_KEY=a=b -q", "--API_KEY=*** -q"),
            (
                "-o db_password=x --env=HF_TOKEN=y",
                "-o db_password=*** --env=HF_TOKEN=***",
            ),
            ("--hub=https://me:pw@host/a@b", "--hub=https://***@host/a@b"),
            (
                "--max-tokens=5 --tokenizer bpe",
                "--max-tokens=5 --tokenizer bpe",
            ),
            (
                "a.py::test[token=eos] --no-token --accel",
                "a.py::test[token=eos] --no-token --accel",
            ),
        ] {
            let invocation = Invocation {
                arguments: given.split(' ').map(String::from).collect(),
                ..Invocation::default()
            };
            assert_eq!(invocation.without_secrets().arguments.join(" "), kept);
        }
    }
}
