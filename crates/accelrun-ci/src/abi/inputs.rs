//! Finds the libraries in the given wheels, folders and files, and reads them in parallel.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use accelrun_sys::Error;
use serde::Serialize;

use super::elf::{self, Dynamic, NameBudget};
use super::names::{self, StringAbi};
use super::wheel::{self, MAX_VERSION_FILE, Member};
use crate::files;

/// The most reader threads. Each holds one file's tables, so this bounds the memory.
const MAX_READERS: usize = 4;
const MAX_LIBRARIES: usize = 10_000;

pub struct Library {
    /// A number that identifies the wheel, folder or file that the library came from.
    pub source: usize,
    pub label: String,
    /// The file's name, and those of links to it.
    pub names: Vec<String>,
    pub dynamic: Dynamic,
    cxx11_string_majority: OnceLock<i64>,
}

impl Library {
    /// The number of the library's symbols that use the C++11 string, minus those that use the old
    /// one.
    pub fn cxx11_string_majority(&self) -> i64 {
        *self.cxx11_string_majority.get_or_init(|| {
            let imports = self.dynamic.imports.iter().map(|it| (&it.name, false));
            let all = imports.chain(self.dynamic.exports.iter().map(|name| (name, true)));
            let votes = all.filter_map(|(name, is_export)| names::string_abi(name, is_export));
            votes
                .map(|abi| if abi == StringAbi::Cxx11 { 1 } else { -1 })
                .sum()
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub file: String,
    pub name: String,
    pub commit: String,
}

/// A file to read: one on disk, or a member of a wheel.
struct InputFile {
    source: usize,
    path: PathBuf,
    member: Option<Member>,
    names: Vec<String>,
}

trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

impl InputFile {
    fn label(&self) -> String {
        match &self.member {
            Some(member) => format!("{}:{}", self.path.display(), member.name),
            None => self.path.display().to_string(),
        }
    }

    fn open(&self) -> io::Result<Box<dyn Input + '_>> {
        Ok(match &self.member {
            Some(member) => Box::new(member.open(&self.path)?),
            None => Box::new(File::open(&self.path)?),
        })
    }

    /// The start of a version file or a linker script. Only their ASCII matters.
    fn text(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.open()?
            .take(MAX_VERSION_FILE)
            .read_to_end(&mut bytes)?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    /// Reads the file as a library. `None` for a linker script, which is named like one but is
    /// never loaded.
    fn library(&self, budget: &NameBudget) -> Result<Option<Library>, Error> {
        let file = self.open().map_err(|error| error.to_string());
        match file.and_then(|file| elf::read(file, budget)) {
            Ok(dynamic) => Ok(Some(Library {
                source: self.source,
                label: self.label(),
                names: self.names.clone(),
                dynamic,
                cxx11_string_majority: OnceLock::new(),
            })),
            Err(_) if self.text().is_ok_and(|text| is_linker_script(&text)) => Ok(None),
            Err(why) => Err(files::unreadable(Path::new(&self.label()), why)),
        }
    }
}

/// The linker, too, takes a file for a script only if it is not ELF.
fn is_linker_script(text: &str) -> bool {
    let mut lines = text.lines().map(|line| line.replace(' ', ""));
    !text.as_bytes().starts_with(&object::elf::ELFMAG)
        && lines.any(|line| line.starts_with("INPUT(") || line.starts_with("GROUP("))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether this is a shared library's name: `a.so` and `a.so.1.2`, but not `a.so.1-gdb.py` or
/// `a.so.debug`.
fn is_library(path: &str) -> bool {
    let numbered = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
    let mut parts = file_name(path).rsplit('.');
    parts.find(|part| !numbered(part)) == Some("so") && parts.next().is_some()
}

/// Whether this is a package's own version file, rather than that of something that it bundles.
fn is_version_file(path: &str) -> bool {
    matches!(
        path.split_once('/'),
        Some((_, "version.py" | "_version.py"))
    )
}

#[derive(Default)]
struct InputFiles {
    libraries: Vec<InputFile>,
    version_files: Vec<InputFile>,
    /// The files met so far, by real path, with each library's index in `libraries`. A wheel has
    /// none. This detects a wheel that is given twice, and several links to one library.
    seen: BTreeMap<PathBuf, Option<usize>>,
    sources: usize,
    notes: Vec<String>,
}

impl InputFiles {
    fn add_path(&mut self, path: &Path) -> Result<(), Error> {
        self.sources += 1;
        let source = self.sources;
        if path.is_file() {
            return self.add_file(source, path);
        }
        if !path.is_dir() {
            return Err(Error::usage(format!(
                "{path:?} is not a wheel, a folder or a library"
            )));
        }
        let below = files::below(path)?;
        if below.is_empty() {
            return Err(Error::failure(format!("{path:?} is empty")));
        }
        self.notes.extend(files::not_entered(path, &below));
        for file in below.into_iter().filter(|file| file.is_file()) {
            let name = file.strip_prefix(path).unwrap_or(&file).to_string_lossy();
            if is_library(&name) || name.ends_with(".whl") {
                self.add_file(source, &file)?;
            } else if is_version_file(&name) || name == "version.py" {
                self.version_files.push(InputFile {
                    source,
                    path: file,
                    member: None,
                    names: Vec::new(),
                });
            }
        }
        Ok(())
    }

    fn add_file(&mut self, source: usize, path: &Path) -> Result<(), Error> {
        let real = path
            .canonicalize()
            .map_err(|error| files::unreadable(path, error))?;
        let name = file_name(&path.to_string_lossy()).to_owned();
        if let Some(known) = self.seen.get(&real) {
            if let Some(index) = known {
                self.libraries[*index].names.push(name);
            }
            return Ok(());
        }
        if !name.ends_with(".whl") && !name.ends_with(".zip") {
            self.seen.insert(real, Some(self.libraries.len()));
            self.libraries.push(InputFile {
                source,
                path: path.into(),
                member: None,
                names: vec![name],
            });
            return Ok(());
        }
        self.seen.insert(real, None);
        self.sources += 1;
        let members = wheel::members(path, |name| is_library(name) || is_version_file(name));
        for member in members.map_err(|why| files::unreadable(path, why))? {
            let list = match is_library(&member.name) {
                true => &mut self.libraries,
                false => &mut self.version_files,
            };
            list.push(InputFile {
                source: self.sources,
                path: path.into(),
                names: vec![file_name(&member.name).to_owned()],
                member: Some(member),
            });
        }
        Ok(())
    }
}

pub struct Inputs {
    pub libraries: Vec<Library>,
    pub commits: Vec<Commit>,
    /// Notes on the files that were left out.
    pub notes: Vec<String>,
}

pub fn read(paths: &[PathBuf]) -> Result<Inputs, Error> {
    let mut inputs = InputFiles::default();
    for path in paths {
        inputs.add_path(path)?;
        if inputs.libraries.len() > MAX_LIBRARIES {
            return Err(files::unreadable(
                path,
                format!("it brings the libraries beyond the limit of {MAX_LIBRARIES}"),
            ));
        }
    }
    let mut commits = Vec::new();
    for input in &inputs.version_files {
        let text =
            (input.text()).map_err(|error| files::unreadable(Path::new(&input.label()), error))?;
        commits.extend(wheel::commits(&text).map(|(name, commit)| Commit {
            file: input.label(),
            name: name.to_owned(),
            commit: commit.to_owned(),
        }));
    }
    Ok(Inputs {
        libraries: read_all(inputs.libraries)?,
        commits,
        notes: inputs.notes,
    })
}

fn read_all(mut inputs: Vec<InputFile>) -> Result<Vec<Library>, Error> {
    // Read the largest first, so that no reader starts a large one when the others have finished.
    inputs.sort_by_key(|input| std::cmp::Reverse(input.member.as_ref().map(|it| it.size)));
    let (next, budget) = (AtomicUsize::new(0), NameBudget::default());
    let reader = || -> Result<Vec<Library>, Error> {
        let mut found = Vec::new();
        while let Some(input) = inputs.get(next.fetch_add(1, Ordering::Relaxed)) {
            let stop = |_: &Error| next.store(inputs.len(), Ordering::Relaxed);
            found.extend(input.library(&budget).inspect_err(stop)?);
        }
        Ok(found)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let read = std::thread::scope(|scope| {
        let readers: Vec<_> = (0..cores.min(MAX_READERS))
            .map(|_| scope.spawn(reader))
            .collect();
        let results = readers
            .into_iter()
            .map(|it| it.join().expect("readers do not panic"));
        results.collect::<Result<Vec<_>, _>>()
    });
    let mut libraries: Vec<Library> = read?.into_iter().flatten().collect();
    libraries.sort_by(|a, b| (a.source, &a.label).cmp(&(b.source, &b.label)));
    Ok(libraries)
}
