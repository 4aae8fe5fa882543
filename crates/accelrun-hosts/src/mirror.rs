//! Keeps copies on the first host of the files that a part appends to: reports, and libraries' logs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use crate::protocol::{Bytes, FromPart};

const PIECE_BYTES: u64 = 256 << 10;

/// A folder whose files are all copied. Each copy's name is the file's, between the two strings.
struct Folder {
    path: PathBuf,
    prefix: String,
    suffix: String,
}

/// The agent's side, which finds what is new in each file.
#[derive(Default)]
pub struct Mirror {
    /// Each file's path, and the name of its copy.
    files: Vec<(PathBuf, String)>,
    folders: Vec<Folder>,
    sent_bytes: BTreeMap<String, u64>,
}

impl Mirror {
    pub fn add_file(&mut self, path: PathBuf, name: String) {
        self.files.push((path, name));
    }

    /// The files of several hosts meet in one folder, so each copy's name ends in its `host`'s index.
    pub fn add_folder(&mut self, path: PathBuf, name: &str, host: usize) {
        self.folders.push(Folder {
            path,
            prefix: format!("{name}/"),
            suffix: format!("@{host}"),
        });
    }

    /// Passes everything that was appended since the last call to `send`.
    pub fn update(&mut self, mut send: impl FnMut(FromPart)) {
        let in_folders = self.folders.iter().flat_map(
            |Folder {
                 path,
                 prefix,
                 suffix,
             }| {
                let entries = fs::read_dir(path).into_iter().flatten().flatten();
                entries.map(move |it| {
                    (
                        it.path(),
                        format!("{prefix}{}{suffix}", it.file_name().display()),
                    )
                })
            },
        );
        for (path, name) in self.files.iter().cloned().chain(in_folders) {
            let length = fs::metadata(&path).map_or(0, |it| it.len());
            let offset = self.sent_bytes.entry(name.clone()).or_default();
            if length < *offset {
                *offset = 0;
            }
            while *offset < length {
                let mut bytes = vec![0; PIECE_BYTES.min(length - *offset) as usize];
                if (File::open(&path).and_then(|it| it.read_exact_at(&mut bytes, *offset))).is_err()
                {
                    break;
                }
                let from = *offset;
                *offset += bytes.len() as u64;
                send(FromPart::File {
                    name: name.clone(),
                    offset: from,
                    bytes: Bytes(bytes),
                });
            }
        }
    }
}

/// The first host's side, which writes one piece to a copy. `stem` is the stem of the worker's
/// files.
pub(crate) fn write_copy(stem: &Path, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
    if !(Path::new(name).components()).all(|it| matches!(it, Component::Normal(_))) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut path = stem.as_os_str().to_owned();
    path.push(format!(".{name}"));
    let mut options = File::options();
    let copy = options.create(true).write(true).truncate(offset == 0);
    copy.open(path)?.write_all_at(bytes, offset)
}
