//! The report as one HTML file. The page carries the report as JSON and draws it by script, which
//! only ever sets text: nothing from a test is parsed as markup.

use std::io::{self, Write};
use std::path::Path;

use accelrun_core::report::Report;
use accelrun_sys::Error;
use accelrun_sys::files::write_output;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

const BEFORE: &str = concat!(
    include_str!("head.html"),
    "<style>\n",
    include_str!("page.css"),
    "</style>\n",
    include_str!("body.html"),
    r#"<script id="report" type="application/json">"#,
);
const AFTER: &str = concat!(
    "</script>\n<script>\n\"use strict\";\n",
    include_str!("words.js"),
    include_str!("elements.js"),
    include_str!("report.js"),
    include_str!("lanes.js"),
    include_str!("model.js"),
    include_str!("time.js"),
    include_str!("rows.js"),
    include_str!("paint.js"),
    include_str!("timeline.js"),
    include_str!("address.js"),
    include_str!("shell.js"),
    include_str!("commands.js"),
    include_str!("details.js"),
    include_str!("columns.js"),
    include_str!("lists.js"),
    include_str!("query.js"),
    include_str!("search.js"),
    include_str!("overview.js"),
    include_str!("tables.js"),
    include_str!("start.js"),
    "</script>\n</html>\n",
);

pub fn write(path: &Path, report: &Report<impl Serialize>) -> Result<(), Error> {
    write_output(path, |out| {
        out.write_all(BEFORE.as_bytes())?;
        report.serialize(&mut Serializer::with_formatter(&mut *out, InsideScript))?;
        out.write_all(AFTER.as_bytes())
    })
}

/// Extracts the report's JSON from a page. `None` if the text is not such a page.
pub fn report_in(page: &str) -> Option<&str> {
    let start = r#"<script id="report" type="application/json">"#;
    let (_, rest) = page.trim_start().strip_prefix('<')?.split_once(start)?;
    rest.split('<').next()
}

/// A JSON formatter that escapes `<`, the only character that can end a script element or change
/// how its end is found.
struct InsideScript;

impl Formatter for InsideScript {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        for (index, piece) in text.split('<').enumerate() {
            if index > 0 {
                out.write_all(br"\u003c")?;
            }
            out.write_all(piece.as_bytes())?;
        }
        Ok(())
    }
}
