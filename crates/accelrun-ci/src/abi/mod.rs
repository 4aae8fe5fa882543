//! Finds the symbols that libraries need of each other and would not get, without loading any.

pub(crate) mod elf;
mod explain;
mod inputs;
pub(crate) mod names;
mod resolve;
pub(crate) mod stream;
pub(crate) mod wheel;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use accelrun_sys::Error;
use serde::Serialize;

pub use self::explain::{Cause, Nearest};
pub use self::inputs::Commit;
use self::inputs::Library;
pub use self::names::StringAbi;
use self::resolve::Links;

const SCHEMA: u32 = 1;
/// The most missing symbols that get a cause. Finding the nearest symbol is slow, and nobody reads
/// more than this many.
const MAX_EXPLAINED: usize = 2000;

#[derive(Debug, Serialize)]
pub struct Analysis {
    schema: u32,
    pub libraries: usize,
    pub missing: Vec<Missing>,
    pub unchecked: Vec<Unchecked>,
    pub commits: Vec<Commit>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Missing {
    pub symbol: String,
    pub demangled: String,
    pub needed_by: Vec<String>,
    /// The given libraries that the first of `needed_by` links to, directly or indirectly.
    pub looked_in: Vec<String>,
    pub nearest: Option<Nearest>,
    pub cause: Option<Cause>,
}

/// Imports that are neither found nor known to be missing.
#[derive(Debug, Serialize)]
pub struct Unchecked {
    pub library: String,
    pub symbols: Vec<String>,
    pub absent: Vec<String>,
}

pub fn analyze(paths: &[PathBuf]) -> Result<Analysis, Error> {
    let inputs = inputs::read(paths)?;
    let mut analysis = judge(&inputs.libraries, inputs.commits);
    analysis.notes.extend(inputs.notes);
    Ok(analysis)
}

fn judge(libraries: &[Library], commits: Vec<Commit>) -> Analysis {
    let links = Links::new(libraries);
    let mut missing: BTreeMap<&str, Missing> = BTreeMap::new();
    let mut unchecked = Vec::new();
    for (index, library) in libraries.iter().enumerate() {
        let found = links.unresolved(index);
        for import in found.missing {
            let is_explained = missing.len() < MAX_EXPLAINED;
            let entry = missing.entry(&import.name).or_insert_with(|| {
                let providers = links.providers(index).filter(|_| is_explained);
                let (cause, nearest) = explain::explain(import, library, providers.clone());
                Missing {
                    symbol: import.name.to_string(),
                    demangled: names::demangle(&import.name),
                    needed_by: Vec::new(),
                    looked_in: providers.map(|it| it.label.clone()).collect(),
                    nearest,
                    cause: is_explained.then_some(cause),
                }
            });
            entry.needed_by.push(library.label.clone());
        }
        if !found.unknown.is_empty() {
            unchecked.push(Unchecked {
                library: library.label.clone(),
                symbols: found.unknown.iter().map(|it| it.name.to_string()).collect(),
                absent: found.absent.into_iter().map(str::to_owned).collect(),
            });
        }
    }
    let (problems, notes) = links.problems_and_notes();
    Analysis {
        schema: SCHEMA,
        libraries: libraries.len(),
        missing: missing.into_values().collect(),
        unchecked,
        commits,
        problems,
        notes,
    }
}

/// The string ABI of most symbols in a folder's libraries. `None` if neither ABI has a majority.
pub(crate) fn string_abi(folder: &Path) -> Result<Option<StringAbi>, Error> {
    let libraries = inputs::read(&[folder.to_owned()])?.libraries;
    let lead: i64 = libraries.iter().map(Library::cxx11_string_majority).sum();
    Ok(match lead {
        0 => None,
        1.. => Some(StringAbi::Cxx11),
        _ => Some(StringAbi::PreCxx11),
    })
}
