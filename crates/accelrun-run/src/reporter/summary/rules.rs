//! Rules that would spare widened tests their first attempts: one for each class or module.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::pattern::Pattern;
use accelrun_core::scheduling::TestId;
use accelrun_core::text::printable;

use super::lines::{LISTED, Lines};
use crate::protocol::controller::Tone;
use crate::suite::{Suite, function_of};

pub fn suggest(lines: &mut Lines, suite: &Suite, widened: impl Iterator<Item = TestId>) {
    // No rule applies to a test with a marker, and none helps one that another job left too few devices.
    let mut functions: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for test in widened.filter(|&test| suite.is_unmarked(test) && suite.items[test].is_narrow) {
        let (parent, function) = split(suite.id(test));
        functions.entry(parent).or_default().insert(function);
    }
    if functions.is_empty() {
        return;
    }
    lines.line(
        Tone::Plain,
        "add these rules to accelrun.toml to skip the retries next time:",
    );
    for (parent, names) in functions.iter().take(LISTED) {
        let names: Vec<String> = names.iter().map(|name| Pattern::escape(name)).collect();
        let names = match &names[..] {
            [only] => only.clone(),
            several => format!("({})", several.join("|")),
        };
        let pattern = format!("^{}{names}(\\[|$)", Pattern::escape(parent));
        lines.line(Tone::Plain, "  [[rules]]");
        lines.line(Tone::Plain, format!("  match = {}", toml_string(pattern)));
        lines.line(
            Tone::Plain,
            "  need = { devices = \"all\", optional = true }",
        );
    }
}

/// Splits an id before its function's name, and drops the parameters.
fn split(id: &str) -> (&str, &str) {
    let id = function_of(id);
    id.split_at(id.rfind("::").map_or(0, |at| at + 2))
}

fn toml_string(text: String) -> String {
    match !text.contains('\'') && text == printable(&text) {
        true => format!("'{text}'"),
        false => serde_json::Value::from(text).to_string(),
    }
}
