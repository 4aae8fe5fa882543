//! Looks for a variant's proof and forbidden line in a stream, in constant memory.

use super::Variant;
use crate::pattern::Pattern;
use crate::text::{printable, without_colours};

/// How much of an unfinished line is kept, and so how long a match may be.
const CARRY_BYTES: usize = 8 << 10;
/// How much of the line is quoted on each side of a match.
const CONTEXT_BYTES: usize = 160;

/// The first line that matched a variant's proof, and the first that matched its forbidden pattern.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Evidence {
    pub proof: Option<String>,
    pub forbidden: Option<String>,
}

impl Evidence {
    /// Whether the variant holds, and a sentence that says why.
    pub fn finding(&self, variant: &Variant) -> (bool, String) {
        match (&self.forbidden, &self.proof, variant.proof()) {
            (Some(line), _, _) => (
                false,
                format!("not proven: a forbidden line was written: {line}"),
            ),
            (None, Some(line), _) => (true, format!("proven: {line}")),
            (None, None, Some(pattern)) => (
                false,
                format!("not proven: no output matched {:?}", pattern.as_str()),
            ),
            (None, None, None) => (true, "not provable".to_owned()),
        }
    }
}

/// Searches one stream. Each stream needs its own, so that lines of two are never joined.
#[derive(Debug, Default)]
pub struct Scanner {
    unfinished: Vec<u8>,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8], variant: &Variant, evidence: &mut Evidence) {
        self.unfinished.extend_from_slice(bytes);
        // A line is judged when it has ended, so that the size of a read never decides a match.
        if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            let end = self.unfinished.len() - bytes.len() + newline + 1;
            search(&self.unfinished[..end], variant, evidence);
            self.unfinished.drain(..end);
        }
        if self.unfinished.len() > 2 * CARRY_BYTES {
            search(&self.unfinished, variant, evidence);
            self.unfinished.drain(..self.unfinished.len() - CARRY_BYTES);
        }
    }

    /// Searches the stream's last line, if it has no line break.
    pub fn finish(&mut self, variant: &Variant, evidence: &mut Evidence) {
        search(&std::mem::take(&mut self.unfinished), variant, evidence);
    }
}

fn search(text: &[u8], variant: &Variant, evidence: &mut Evidence) {
    let searches = [
        (variant.proof(), &mut evidence.proof),
        (variant.forbid(), &mut evidence.forbidden),
    ];
    for (pattern, found) in searches {
        if found.is_none() && !text.is_empty() {
            *found =
                pattern.and_then(|it| quote(it, text).or_else(|| quote_without_colours(it, text)));
        }
    }
}

/// Searches the text without its colours. CI jobs often force colours on, and a pattern is written
/// for the line as people see it.
fn quote_without_colours(pattern: &Pattern, text: &[u8]) -> Option<String> {
    let plain = without_colours(text);
    (plain.len() < text.len()).then(|| quote(pattern, &plain))?
}

fn quote(pattern: &Pattern, text: &[u8]) -> Option<String> {
    let found = pattern.find(text)?;
    let in_line = |byte: &&u8| **byte != b'\n';
    let before = text[..found.start]
        .iter()
        .rev()
        .take(CONTEXT_BYTES)
        .take_while(in_line)
        .count();
    let after = text[found.start..]
        .iter()
        .take(2 * CONTEXT_BYTES)
        .take_while(in_line)
        .count();
    let line = String::from_utf8_lossy(&text[found.start - before..found.start + after]);
    Some(printable(line.trim()))
}
