//! Where a worker was when it was ended: its Python stacks, and what its keeper found of its tree.

use std::fs;

use super::files::Files;
use super::own_ranks::OwnRanks;

/// Path fragments of the frames that are the same under every test.
const MACHINERY: [&str; 5] = [
    "_pytest/",
    "pluggy/",
    "accelrun/worker/",
    "<frozen ",
    "<string>",
];
const BOOT: &str = " -c import gc, sys; usual";
const MAX_LOCATIONS: usize = 4;

#[derive(Debug, Default)]
pub struct Stacks {
    /// The worker's Python stacks, as `faulthandler` wrote them.
    own: String,
    tree: String,
}

impl Stacks {
    pub fn read(files: &Files, ranks: &OwnRanks, tree: String) -> Self {
        let of_rank = |rank| {
            let bytes = fs::read(files.of_rank(rank, "stacks")).unwrap_or_default();
            let label = ranks.heading(rank, ", ");
            let text = String::from_utf8_lossy(&bytes);
            let threads = text.split("\n\n").filter(|it| !it.trim().is_empty());
            Vec::from_iter(threads.map(|thread| format!("{label}{}", thread.trim_end())))
        };
        let own = Vec::from_iter(ranks.numbers.clone().flat_map(of_rank)).join("\n\n");
        Self::new(own, &tree)
    }

    pub fn new(own: String, tree: &str) -> Self {
        // The interpreter's command line is a long boot script, which tells the user nothing.
        let shortened = |line: &str| match line.split_once("): ").filter(|_| line.contains(BOOT)) {
            Some((process, _)) => format!("{process}): the worker's interpreter\n"),
            None => format!("{line}\n"),
        };
        let tree = relevant_lines(tree).map(shortened).collect();
        Self { own, tree }
    }

    /// The arguments of [`Self::new`].
    pub fn into_parts(self) -> (String, String) {
        (self.own, self.tree)
    }

    /// Adds the stacks of the worker's processes on another host.
    pub fn add(&mut self, host: &str, other: Self) {
        if !other.own.is_empty() {
            self.own += &format!("\n\n{}", other.own);
        }
        if !other.tree.is_empty() {
            self.tree += &format!("\nOn host {host}:\n{}", other.tree);
        }
    }

    /// All the stacks as one text, which is empty if none were taken.
    pub fn text(&self) -> String {
        let threads = self.threads().map(|lines| lines.join("\n"));
        let parts: Vec<String> = threads.chain([self.tree.clone()]).collect();
        parts.join("\n\n").trim().to_owned()
    }

    /// The innermost frame of each thread that runs the suite's code, as in ", in spin
    /// (test_a.py:3)".
    pub fn locations(&self) -> String {
        let is_python = |line: &&str| line.contains("/threading.py\"");
        let innermost = |lines: Vec<&str>| {
            let frame = lines.into_iter().skip(1).find(|line| !is_python(line))?;
            let (file, rest) = frame
                .trim()
                .strip_prefix("File \"")?
                .rsplit_once("\", line ")?;
            let (line, function) = rest.split_once(" in ")?;
            Some(format!("{function} ({file}:{line})"))
        };
        let locations: Vec<String> = self
            .threads()
            .filter_map(innermost)
            .take(MAX_LOCATIONS)
            .collect();
        match locations.is_empty() {
            true => String::new(),
            false => format!(", in {}", locations.join(" and ")),
        }
    }

    /// Each thread's heading and frames.
    fn threads(&self) -> impl Iterator<Item = Vec<&str>> {
        self.own
            .split("\n\n")
            .map(|it| relevant_lines(it).collect())
    }
}

/// The lines of a dump by `faulthandler` or py-spy, without pytest's own frames. The innermost
/// frame of a thread is kept, whatever it is.
fn relevant_lines(dump: &str) -> impl Iterator<Item = &str> {
    let is_machinery = |line: &str| {
        let mut locations = MACHINERY.iter().flat_map(|it| line.match_indices(it));
        line.starts_with(' ') && locations.any(|(at, _)| line[..at].ends_with(['/', '(', '"']))
    };
    let is_heading =
        |line: &str| !line.starts_with(' ') || line.trim_start().starts_with("Thread ");
    let above = std::iter::once("").chain(dump.lines());
    let lines = above.zip(dump.lines());
    lines
        .filter_map(move |(above, line)| (is_heading(above) || !is_machinery(line)).then_some(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytests_frames_are_left_out_of_both_kinds_of_dump_unless_they_are_innermost() {
        let own = "Thread 0x1 (most recent call first):
  File \"/v/_pytest/capture.py\", line 1 in read
  File \"/suite/not_pytest/test_a.py\", line 2 in test_a
  File \"/v/pluggy/_callers.py\", line 3 in _multicall
  File \"<string>\", line 1 in <module>";
        let tree = "pid 7 (sleeping): python /v/_pytest/x.py
    Thread 7 (idle)
        snap (_pytest/capture.py:1)
        test_a (test_a.py:2)
        _multicall (pluggy/_callers.py:3)
        main (accelrun/worker/main.py:4)";
        let first_lines = |dump: &str, count| Vec::from_iter(dump.lines().take(count)).join("\n");
        assert_eq!(
            Stacks::new(own.into(), tree).text(),
            format!("{}\n\n{}", first_lines(own, 3), first_lines(tree, 4))
        );
    }
}
