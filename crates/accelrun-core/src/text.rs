//! Small pieces of the messages that people read.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Removes colour codes. Other escape sequences stay, since in binary output one could swallow the
/// text after it.
pub fn without_colours(output: &[u8]) -> Cow<'_, [u8]> {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("a valid pattern"));
    COLOUR.replace_all(output, b"")
}

/// A name that is not one of the known ones, with the nearest that is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unknown {
    kind: &'static str,
    given: String,
    known: Vec<String>,
}

impl Unknown {
    pub fn new<S: Into<String>>(
        kind: &'static str,
        given: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        Self {
            kind,
            given: given.chars().take(200).collect(),
            known: known.into_iter().map(Into::into).collect(),
        }
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown {} {:?}", self.kind, self.given)?;
        let given = self.given.to_lowercase();
        let distance = |name: &&String| strsim::damerau_levenshtein(&given, name);
        match self.known.iter().min_by_key(distance) {
            Some(nearest) => write!(
                f,
                "; the nearest is {nearest:?} (known: {})",
                self.known.join(", ")
            ),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Unknown {}

/// A number with its noun: "1 device", "2 devices".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Someone else's text, made safe for one line of a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            let _ = write!(safe, "{}", c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The text of a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}
