//! The recorded suite, as it is on this host.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use accelrun_core::replay::{Arguments, Recording};
use accelrun_core::settings::Settings;
use accelrun_sys::{Error, command, git, settings_file};

const PYTHON_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Suite {
    /// The folder in which pytest starts.
    pub folder: PathBuf,
    pub python: OsString,
    pub arguments: Vec<String>,
    pub settings: Settings,
    /// Each way in which this host differs from the recording, in a few words.
    pub unlike: Vec<String>,
}

impl Suite {
    pub fn find(recording: &Recording, python: OsString) -> Result<Self, Error> {
        let recorded = &recording.invocation;
        let here = std::env::current_dir().map_err(Error::io("find the current folder"))?;
        let found = find_root(&here, recording);
        let (root, folder) = match found.clone() {
            Some(root) => {
                let below = Path::new(&recorded.folder).strip_prefix(&recorded.root);
                let above = Path::new(&recorded.root).strip_prefix(&recorded.folder);
                let folder = match (below, above) {
                    (Ok(below), _) => Some(root.iter().chain(below).collect()),
                    (_, Ok(above)) => root
                        .ancestors()
                        .nth(above.iter().count())
                        .map(Path::to_owned),
                    _ => None,
                };
                (root, folder.filter(|it| it.is_dir()).unwrap_or(here))
            }
            // The tests of an installed package, for example, have no root here.
            None => (here.clone(), here),
        };
        let Arguments { mut words, hidden } = Arguments::new(recorded, &root);
        words.splice(
            0..0,
            found.map(|root| format!("--rootdir={}", root.display())),
        );
        let hidden = hidden
            .iter()
            .map(|it| format!("{it} (the report hides its value; give it after --)"));
        let version = Some(python_version(&python)?).filter(|it| *it != recorded.python);
        let version = version.map(|own| format!("Python {} (here: {own})", recorded.python));
        let commit = recorded.commit.as_ref().zip(git::commit(&root));
        let commit = commit
            .filter(|(then, own)| *then != own)
            .map(|(then, own)| format!("commit {then} (here: {own})"));
        let masks = accelrun_devices::all_mask_variables();
        Ok(Self {
            unlike: commit.into_iter().chain(version).chain(hidden).collect(),
            settings: settings_file::find(&[folder.clone(), root], &masks)?.settings,
            arguments: words,
            folder,
            python,
        })
    }

    pub fn add_arguments(&mut self, added: &[String]) {
        let end = (self.arguments.iter().position(|it| it == "--")).unwrap_or(self.arguments.len());
        self.arguments.splice(end..end, added.iter().cloned());
    }

    pub fn command(&self) -> Vec<OsString> {
        let words = ["-m", "pytest", "--accel"]
            .into_iter()
            .chain(self.arguments.iter().map(String::as_str));
        [self.python.clone()]
            .into_iter()
            .chain(words.map(OsString::from))
            .collect()
    }
}

/// Finds the folder from which the test's id leads to a file. It tries `here`, each folder above,
/// and then `here` joined with the last parts of the recorded root.
fn find_root(here: &Path, recording: &Recording) -> Option<PathBuf> {
    let file = recording.id.split("::").next()?;
    let parts = Vec::from_iter(Path::new(&recording.invocation.root).iter().skip(1));
    let below = (0..parts.len())
        .rev()
        .map(|at| here.join(PathBuf::from_iter(&parts[at..])));
    (here.ancestors().map(Path::to_owned).chain(below)).find(|root| root.join(file).is_file())
}

fn python_version(python: &OsString) -> Result<String, Error> {
    let mut ask = Command::new(python);
    ask.args(["-c", "import sys; print(sys.version.split()[0])"]);
    let answer = command::run(ask, PYTHON_TIMEOUT).ok();
    let version = answer
        .filter(command::Output::succeeded)
        .map(|it| it.stdout.trim().to_owned());
    version.ok_or_else(|| {
        Error::usage(format!(
            "cannot run {python:?}; name your Python with --python"
        ))
    })
}
