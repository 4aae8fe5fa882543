//! Where a worker was when it was ended: its own Python stacks, and what its keeper found of its tree.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use accelrun_lease::output::Tail;

use super::files::Files;

/// Frames that are the same under every test.
const MACHINERY: [&str; 5] = [
    "/_pytest/",
    "/pluggy/",
    "/accelrun/worker/",
    "\"<frozen ",
    "\"<string>\"",
];
const BOOT: &str = " -c import gc, sys; usual";
const PLACES: usize = 4;
const CAPTURED_BYTES: u64 = 16 << 10;

#[derive(Debug, Default)]
pub struct Stacks {
    /// As `faulthandler` wrote them.
    own: String,
    tree: String,
}

impl Stacks {
    pub fn read(files: &Files, ranks: Option<usize>, tree: String) -> Self {
        let of_rank = |rank| {
            let bytes = fs::read(files.of_rank(rank, "stacks")).unwrap_or_default();
            let label = ranks.map(|_| format!("Rank {rank}, ")).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let threads = text.split("\n\n").filter(|it| !it.trim().is_empty());
            Vec::from_iter(threads.map(|thread| format!("{label}{}", thread.trim_end())))
        };
        let own = Vec::from_iter((0..ranks.unwrap_or(1)).flat_map(of_rank)).join("\n\n");
        Self::new(own, &tree)
    }

    pub fn new(own: String, tree: &str) -> Self {
        // Its command line is a page of accelrun's own.
        let shortened = |line: &str| match line.split_once("): ").filter(|_| line.contains(BOOT)) {
            Some((process, _)) => format!("{process}): the worker's interpreter\n"),
            None => format!("{line}\n"),
        };
        let tree = tree.lines().map(shortened).collect();
        Self { own, tree }
    }

    /// Empty if none were taken.
    pub fn text(&self) -> String {
        let threads = self.threads().map(|lines| lines.join("\n"));
        let parts: Vec<String> = threads.chain([self.tree.clone()]).collect();
        parts.join("\n\n").trim().to_owned()
    }

    /// Such as ", in spin (test_a.py:3)": the innermost frame of each thread that runs the suite's code.
    pub fn places(&self) -> String {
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
        let places: Vec<String> = self.threads().filter_map(innermost).take(PLACES).collect();
        match places.is_empty() {
            true => String::new(),
            false => format!(", in {}", places.join(" and ")),
        }
    }

    /// Each one's heading and frames. The innermost frame is kept, whatever it is.
    fn threads(&self) -> impl Iterator<Item = Vec<&str>> {
        self.own.split("\n\n").map(|thread| {
            let is_telling = |(at, line): &(usize, &str)| {
                *at < 2 || !MACHINERY.iter().any(|it| line.contains(it))
            };
            thread
                .lines()
                .enumerate()
                .filter(is_telling)
                .map(|(_, line)| line)
                .collect()
        })
    }
}

/// The end of what pytest has captured of the running test, which would be lost with its process.
pub fn captured_output(pid: u32) -> String {
    let end_of = |fd| {
        let path = format!("/proc/{pid}/fd/{fd}");
        let length = fs::metadata(&path)
            .ok()
            .filter(fs::Metadata::is_file)?
            .len();
        let mut bytes = vec![0; length.min(CAPTURED_BYTES) as usize];
        let from = length - bytes.len() as u64;
        File::open(path)
            .ok()?
            .read_exact_at(&mut bytes, from)
            .ok()?;
        Some(bytes)
    };
    let mut tail = Tail::default();
    [1, 2]
        .into_iter()
        .filter_map(end_of)
        .for_each(|it| tail.push(&it));
    tail.take()
}
