//! The words of a pytest command, in which options can be found, added and removed.

use crate::slurm::script::batch_script;

pub const OPTIONS_VARIABLE: &str = "PYTEST_ADDOPTS";

pub struct PytestCommand {
    words: Vec<String>,
    /// Where pytest's options end: at a `--` of its own, or with the words.
    end: usize,
}

impl PytestCommand {
    pub fn new(words: Vec<String>) -> Self {
        let is_pytest =
            |word: &String| matches!(word.rsplit('/').next(), Some("pytest" | "py.test"));
        let start = words.iter().position(is_pytest).unwrap_or(words.len());
        let end = (start..words.len())
            .find(|&index| words[index] == "--")
            .unwrap_or(words.len());
        Self { words, end }
    }

    /// Reads a line of options, as in `PYTEST_ADDOPTS`.
    pub fn from_line(line: &str) -> Self {
        Self::of_arguments(shlex::split(line).unwrap_or_default())
    }

    /// Takes the words after `pytest`.
    pub fn of_arguments(words: Vec<String>) -> Self {
        let end = (words.iter().position(|word| word == "--")).unwrap_or(words.len());
        Self { words, end }
    }

    pub fn into_words(self) -> Vec<String> {
        self.words
    }

    pub fn add(&mut self, option: &str) {
        self.words.insert(self.end, option.to_owned());
        self.end += 1;
    }

    /// Removes these options with their values, and returns whether there was one.
    pub fn remove(&mut self, flags: &[&str]) -> bool {
        let before = self.words.len();
        flags.iter().for_each(|flag| _ = self.take(flag));
        self.words.len() < before
    }

    /// Removes an option, and returns its last value.
    pub fn take(&mut self, flag: &str) -> Result<Option<String>, String> {
        let (mut found, mut index) = (None, 0);
        while index < self.end {
            let (value, length) = match self.words[index].strip_prefix(flag) {
                Some("") if index + 1 == self.end => return Err(format!("{flag} needs a value")),
                Some("") => (self.words[index + 1].clone(), 2),
                Some(rest) if rest.starts_with('=') => (rest[1..].to_owned(), 1),
                _ => {
                    index += 1;
                    continue;
                }
            };
            self.words.drain(index..index + length);
            self.end -= length;
            found = Some(value);
        }
        Ok(found)
    }

    /// The Slurm batch script that runs one shard of this command.
    pub fn script(&self, jobs: usize, cwd: &str, folder: &str, history: Option<&str>) -> String {
        batch_script(self.words.split_at(self.end), jobs, cwd, folder, history)
    }
}
