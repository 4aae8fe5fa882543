//! Regular expressions from the settings, compiled where they are read so that errors have a line.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de};

const MAX_COMPILED_BYTES: usize = 8 << 20;

/// Searched for anywhere in a text. `^` and `$` match at the ends of lines.
#[derive(Debug, Clone)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(text);
        builder.multi_line(true).crlf(true);
        builder.size_limit(MAX_COMPILED_BYTES);
        builder.build().map(Self).map_err(|error| {
            let cause = syntax_error(text).unwrap_or_else(|| error.to_string());
            format!("{text:?} is not a regular expression: {cause}")
        })
    }

    /// The pattern that matches just this text.
    pub fn escape(text: &str) -> String {
        regex::escape(text)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }

    pub fn find(&self, bytes: &[u8]) -> Option<std::ops::Range<usize>> {
        self.0.find(bytes).map(|found| found.range())
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

/// `regex` gives its reason only at the end of a drawing of several lines.
fn syntax_error(text: &str) -> Option<String> {
    let mut parser = regex_syntax::ParserBuilder::new().utf8(false).build();
    match parser.parse(text).err()? {
        regex_syntax::Error::Parse(error) => Some(error.kind().to_string()),
        regex_syntax::Error::Translate(error) => Some(error.kind().to_string()),
        _ => None,
    }
}

/// A visitor, since only an error raised inside one has the line of the item and not of its list.
impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Compile;

        impl de::Visitor<'_> for Compile {
            type Value = Pattern;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a regular expression in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Pattern, E> {
                Pattern::new(text).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Compile)
    }
}
