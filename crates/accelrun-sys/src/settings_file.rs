//! Finds the settings: the nearest `accelrun.toml`, or `pyproject.toml` with `[tool.accelrun]`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use accelrun_core::settings::{MAX_BYTES, Settings, Source};

use crate::Error;
use crate::files::read_text;

const OWN_FILE: &str = "accelrun.toml";
const SHARED_FILE: &str = "pyproject.toml";

#[derive(Default)]
pub struct SettingsFile {
    pub settings: Settings,
    /// The folder of the settings file, if one was found.
    pub root: Option<PathBuf>,
}

impl SettingsFile {
    pub fn file(&self) -> Option<PathBuf> {
        let files = [OWN_FILE, SHARED_FILE].map(|name| Some(self.root.as_ref()?.join(name)));
        files.into_iter().flatten().find(|file| file.exists())
    }
}

/// Looks upward from each of `starts` in turn. `masks` are the variables that choose devices, which
/// a variant may not set.
pub fn find(starts: &[PathBuf], masks: &[&str]) -> Result<SettingsFile, Error> {
    for folder in starts.iter().flat_map(|start| start.ancestors()) {
        for name in [OWN_FILE, SHARED_FILE] {
            if let Some(settings) = read(&folder.join(name), name == SHARED_FILE, masks)? {
                return Ok(SettingsFile {
                    settings,
                    root: Some(folder.to_owned()),
                });
            }
        }
    }
    Ok(SettingsFile::default())
}

/// The settings for the current folder.
pub fn here(masks: &[&str]) -> Result<SettingsFile, Error> {
    find(std::env::current_dir().ok().as_slice(), masks)
}

fn read(path: &Path, is_shared: bool, masks: &[&str]) -> Result<Option<Settings>, Error> {
    let text = match read_text(path, MAX_BYTES) {
        // TOML keeps line ends within a string, and `\r\n` would break a shell script.
        Ok(text) => text.replace("\r\n", "\n"),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        // Skip a parent folder that this user may not enter.
        Err(_) if !path.exists() => return Ok(None),
        Err(error) => return Err(Error::usage(format!("cannot read {path:?}: {error}"))),
    };
    // Syntax errors in a `pyproject.toml` that never mentions accelrun are not ours to report.
    if is_shared && !text.contains("accelrun") {
        return Ok(None);
    }
    let source = Source {
        name: &path.to_string_lossy(),
        text: &text,
        masks,
    };
    if is_shared {
        source.pyproject()
    } else {
        source.settings().map(Some)
    }
    .map_err(Error::usage)
}
