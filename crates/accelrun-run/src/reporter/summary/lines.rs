//! The summary as it is built. Every text is made safe for a terminal on its way in.

use accelrun_core::text::printable;

use crate::protocol::controller::{Line, Tone};

/// Longer lists end with a count of the rest.
pub const LISTED: usize = 20;
const REASON_CHARS: usize = 200;

#[derive(Default)]
pub struct Lines(pub Vec<Line>);

impl Lines {
    pub fn line(&mut self, tone: Tone, text: impl AsRef<str>) {
        self.0.push(Line(tone, printable(text.as_ref())));
    }

    /// Adds a list under its title, unless it is empty. Returns whether it had any item.
    pub fn list(&mut self, tone: Tone, title: String, items: Vec<String>) -> bool {
        if !items.is_empty() {
            self.line(tone, title);
        }
        for item in items.iter().take(LISTED) {
            self.line(Tone::Plain, format!("  {item}"));
        }
        if items.len() > LISTED {
            self.line(Tone::Plain, format!("  and {} more", items.len() - LISTED));
        }
        !items.is_empty()
    }
}

pub fn short(reason: &str) -> String {
    reason.chars().take(REASON_CHARS).collect()
}
