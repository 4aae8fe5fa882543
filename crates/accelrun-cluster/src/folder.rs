//! The folder that the submitter and the jobs share: the script, the logs and the reports.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use accelrun_core::slurm::ShardJob;
use accelrun_sys::Error;

const LOG_TAIL_BYTES: u64 = 2000;

pub struct Folder(String);

/// The path as UTF-8, since it goes into a script and into Slurm's file name patterns.
pub fn as_text(path: &Path) -> Result<String, Error> {
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| {
        Error::usage(format!(
            "{path:?} is not UTF-8, and cannot be passed to Slurm"
        ))
    })
}

impl Folder {
    pub fn new(parent: &Path) -> Result<Self, Error> {
        if as_text(parent)?.contains('\\') {
            return Err(Error::usage(format!(
                "Slurm cannot write logs below {parent:?}, which has a backslash; choose another --folder"
            )));
        }
        let make = || {
            fs::create_dir_all(parent)?;
            let folder = tempfile::Builder::new()
                .prefix("slurm-")
                .tempdir_in(parent)?
                .keep();
            fs::write(folder.join(".gitignore"), "*\n")?;
            io::Result::Ok(folder)
        };
        let folder = make().map_err(|error| {
            Error::failure(format!(
                "cannot make a folder in {parent:?}: {error}; choose another --folder"
            ))
        })?;
        as_text(&folder).map(Self)
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn script(&self) -> String {
        format!("{}/job.sh", self.0)
    }

    /// Copies the history into the folder, so that a shard which starts late splits the suite as
    /// the first did.
    pub fn freeze_history(&self, history: &Path) -> Result<String, Error> {
        let copy = format!("{}/history.json", self.0);
        match fs::copy(history, &copy) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::usage(format!(
                "cannot read history {history:?}: {error}"
            ))),
            _ => Ok(copy),
        }
    }

    pub fn log_pattern(&self, tries: usize) -> String {
        format!("{}/%a.{tries}.log", self.0.replace('%', "%%"))
    }

    pub fn log(&self, job: &ShardJob) -> PathBuf {
        format!("{}/{}.{}.log", self.0, job.index, job.tries).into()
    }

    pub fn log_tail(&self, job: &ShardJob) -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(self.log(job))?, Vec::new());
        file.seek(SeekFrom::Start(
            file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES),
        ))?;
        file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Lists the folder. This also makes a network file system refresh its cache of the folder.
    pub fn list(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// The report's path for the job's last start, if it has started. Earlier starts of a requeued
    /// job do not count.
    pub fn report(&self, job: &ShardJob, names: &[String]) -> Option<PathBuf> {
        let prefix = format!("{}.{}.", job.index, job.tries);
        let restarts = names
            .iter()
            .filter_map(|name| name.strip_prefix(&prefix)?.parse::<usize>().ok());
        Some(format!("{}/{prefix}{}/report.json", self.0, restarts.max()?).into())
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
