//! Printing. Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use accelrun_core::text::printable;
use accelrun_sys::Error;
use comfy_table::{Table, presets};
use serde::Serialize;

/// Prints text. If the reader has gone, as `head` does, the program exits quietly.
pub fn text(text: &str) -> Result<(), Error> {
    match io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(Error::io("write the output")),
    }
}

pub fn json(value: &impl Serialize) -> Result<(), Error> {
    text(&format!(
        "{}\n",
        serde_json::to_string_pretty(value).expect("plain data")
    ))
}

/// Prints lines, with control characters escaped, since they may hold untrusted text.
pub fn lines(lines: impl IntoIterator<Item = String>) -> Result<(), Error> {
    let lines = lines.into_iter().map(|line| printable(&line) + "\n");
    text(&lines.collect::<String>())
}

pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("accelrun: {text}\n").as_bytes());
}

/// Formats a table, with control characters escaped. Empty if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() {
        String::new()
    } else {
        format!("{}\n", table.trim_fmt())
    }
}
