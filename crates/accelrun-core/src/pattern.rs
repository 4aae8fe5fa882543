//! Regular expressions from the settings, compiled where they are read so that errors have a line.

use std::cell::Cell;

use regex_automata::meta::{BuildError, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use serde::{Deserialize, Deserializer, de};

const MAX_COMPILED_MIB: usize = 8;
/// The limit on all the patterns of one file. Searches fill caches that can take a few times as
/// much.
const MAX_TOTAL_MIB: usize = 256;
/// What even the smallest pattern takes, beside the tables that the library counts.
const FIXED_BYTES: usize = 4 << 10;
const SMALLER: &str = r"write [0-9A-Za-z_] for \w, which has all of Unicode's letters, or + for a count such as {100}";

thread_local! {
    /// The bytes that are left of [`MAX_TOTAL_MIB`]. serde has no way to pass a value to what it
    /// deserializes.
    static BYTES_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Calls `read`, in which deserializing a pattern fails once all of them together are too large.
pub(crate) fn within_total_limit<T>(read: impl FnOnce() -> T) -> T {
    let outer = BYTES_LEFT.replace(Some(MAX_TOTAL_MIB << 20));
    let result = read();
    BYTES_LEFT.set(outer);
    result
}

/// A regular expression, which is searched for anywhere in a text. `^` and `$` match at the ends of
/// lines.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let syntax = syntax::Config::new()
            .utf8(false)
            .multi_line(true)
            .crlf(true);
        // Nothing reads a pattern's groups, and a search would need memory for each in each state.
        let config = Regex::config()
            .utf8_empty(false)
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_COMPILED_MIB << 20));
        let built = Regex::builder()
            .syntax(syntax)
            .configure(config)
            .build(text);
        Ok(Self {
            text: text.into(),
            regex: built.map_err(|error| format!("{text:?} {}", describe_error(&error)))?,
        })
    }

    fn within_limit(self) -> Result<Self, String> {
        if let Some(left) = BYTES_LEFT.get() {
            let left = left.checked_sub(FIXED_BYTES + self.regex.memory_usage());
            BYTES_LEFT.set(Some(left.ok_or_else(|| {
                format!("the patterns together are beyond the limit of {MAX_TOTAL_MIB} MiB when compiled; {SMALLER}")
            })?));
        }
        Ok(self)
    }

    /// The pattern that matches just this text.
    pub fn escape(text: &str) -> String {
        regex::escape(text)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn find(&self, bytes: &[u8]) -> Option<std::ops::Range<usize>> {
        self.regex.find(bytes).map(|found| found.range())
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Describes a pattern's error in one line. The library gives its reason only at the end of a
/// drawing of several lines.
fn describe_error(error: &BuildError) -> String {
    let cause = match (error.syntax_error(), error.size_limit()) {
        (Some(regex_syntax::Error::Parse(error)), _) => error.kind().to_string(),
        (Some(regex_syntax::Error::Translate(error)), _) => error.kind().to_string(),
        (_, Some(_)) => {
            return format!(
                "is beyond the limit of {MAX_COMPILED_MIB} MiB when compiled; {SMALLER}"
            );
        }
        _ => error.to_string(),
    };
    format!("is not a regular expression: {cause}")
}

/// This uses a visitor, since only an error raised inside one has the line of the item and not of
/// its list.
impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Compile;

        impl de::Visitor<'_> for Compile {
            type Value = Pattern;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a regular expression in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Pattern, E> {
                Pattern::new(text)
                    .and_then(Pattern::within_limit)
                    .map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Compile)
    }
}
