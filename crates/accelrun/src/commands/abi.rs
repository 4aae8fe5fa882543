//! `accelrun abi`: prints the unresolved symbols among wheels, folders or libraries.

use std::path::PathBuf;

use accelrun_ci::abi::{self, Analysis, Missing};
use accelrun_core::text::count;
use accelrun_sys::Error;
use clap::Args;

use crate::output;

const MAX_SHOWN: usize = 100;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun abi torch-*.whl torch_xla-*.whl
  accelrun abi build/libext.so .venv/lib/python3.12/site-packages/torch")]
pub struct Flags {
    #[arg(value_name = "PATH", required = true, help = "What is loaded together")]
    paths: Vec<PathBuf>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(args: &Flags) -> Result<(), Error> {
    let analysis = abi::analyze(&args.paths)?;
    if args.json {
        output::json(&analysis)?;
    } else {
        output::lines(text(&analysis))?;
    }
    match (analysis.missing.len(), analysis.problems.len()) {
        (0, 0) => Ok(()),
        (0, problems) => Err(Error::failure(format!(
            "abi found {}",
            count(problems, "problem")
        ))),
        (missing, _) => Err(Error::failure(count(missing, "missing symbol"))),
    }
}

fn text(analysis: &Analysis) -> Vec<String> {
    let mut lines: Vec<String> = analysis
        .missing
        .iter()
        .take(MAX_SHOWN)
        .flat_map(missing)
        .collect();
    if let Some(more @ 1..) = analysis.missing.len().checked_sub(MAX_SHOWN) {
        lines.push(format!("and {more} more, which --json lists"));
    }
    lines.extend(analysis.problems.iter().map(|it| format!("problem: {it}")));
    lines.extend(analysis.unchecked.iter().map(|it| {
        let why = match it.absent.is_empty() {
            true => "defined by a library that it does not link to".to_owned(),
            false => format!("{} not given", it.absent.join(", ")),
        };
        format!(
            "not checked: {} of {} ({why})",
            count(it.symbols.len(), "import"),
            it.library
        )
    }));
    lines.extend(analysis.notes.iter().map(|it| format!("note: {it}")));
    let commits = analysis.commits.iter();
    lines.extend(commits.map(|it| format!("commit: {} is {} in {}", it.commit, it.name, it.file)));
    let read = count(analysis.libraries, "ELF file");
    if analysis.libraries == 0 {
        lines.push("there is no shared library among these, so nothing was checked".into());
    } else if analysis.missing.is_empty() {
        lines.push(format!("no symbol is known to be missing among {read}"));
    }
    lines
}

fn missing(missing: &Missing) -> Vec<String> {
    let mut lines = vec![format!("missing: {}", missing.demangled)];
    if missing.symbol != missing.demangled {
        lines.push(format!("  symbol     {}", missing.symbol));
    }
    lines.extend(
        missing
            .needed_by
            .iter()
            .map(|it| format!("  needed by  {it}")),
    );
    match &missing.nearest {
        Some(nearest) => lines.extend([
            format!("  nearest    {}", nearest.demangled),
            format!("  in         {}", nearest.library),
        ]),
        None => lines.extend(
            missing
                .looked_in
                .iter()
                .take(5)
                .map(|it| format!("  not in     {it}")),
        ),
    }
    lines.extend(
        missing
            .cause
            .map(|it| format!("  likely     {}", it.describe(&missing.symbol))),
    );
    lines.push(String::new());
    lines
}
