//! Quotes another program's output inside a message.

use accelrun_core::text::printable;

pub fn quoted(text: &str) -> String {
    let lines = text
        .trim()
        .lines()
        .map(|line| format!("  | {}", printable(line)));
    lines.collect::<Vec<_>>().join("\n")
}
