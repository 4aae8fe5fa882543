//! The journal on disk, which one run at a time holds locked.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use accelrun_core::journal::{Header, MAX_LINE_BYTES, Record, Unreadable};
use accelrun_sys::Error;
use serde::Serialize;

/// A try that has just been killed needs a moment to let go of the file.
const LOCK_WAIT: Duration = Duration::from_secs(3);
/// A placeholder in the file's name, for the number of this start of pytest among those that use
/// the name.
const START: &str = "{start}";

pub struct JournalFile {
    path: PathBuf,
    file: File,
    /// Where the last whole line ends, until the first write has cut off what follows it.
    end: Option<u64>,
    /// Why the journal was given up. Nothing more is written once this is set.
    pub warning: Option<String>,
}

impl JournalFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let refuse = |cause: io::Error| unusable(path, &cause);
        let folder = path.parent().unwrap_or(path);
        let path = (fs::create_dir_all(folder).and_then(|()| numbered(path))).map_err(refuse)?;
        if path.exists() && !path.is_file() {
            return Err(unusable(&path, &"it is not a file"));
        }
        let mut options = File::options();
        let file = (options.read(true).append(true).create(true).open(&path)).map_err(refuse)?;
        let began = Instant::now();
        // Some clusters' file systems have no locks, which is an error of another kind.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if began.elapsed() > LOCK_WAIT {
                let error = unusable(&path, &"another run is using it");
                return Err(error.with_hint("give each job and each shard a journal of its own"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self {
            path,
            file,
            end: None,
            warning: None,
        })
    }

    /// Reads the journal: `begin` makes a value from the header, and `add` folds each record into
    /// it. A last line that was cut short is left out.
    pub fn read<T>(
        &mut self,
        begin: impl FnOnce(Header) -> T,
        mut add: impl FnMut(&mut T, Record) -> io::Result<()>,
    ) -> Result<Option<T>, Error> {
        let refuse = |cause: Unreadable| {
            let hint = match cause {
                Unreadable::Newer(_) => "upgrade accelrun, or delete the file to start anew",
                Unreadable::Foreign => "name another file; this one was left as it is",
                Unreadable::Damaged(_) => "delete it to start anew; it was left as it is",
            };
            unusable(&self.path, &cause).with_hint(hint)
        };
        let mut reader = BufReader::with_capacity(1 << 16, &self.file);
        let mut next_line = || {
            let (mut line, mut within) = (Vec::new(), (&mut reader).take(MAX_LINE_BYTES as u64));
            let read = within.read_until(b'\n', &mut line);
            read.map(|_| line)
                .map_err(|error| unusable(&self.path, &error))
        };
        let first = next_line()?;
        let Some(mut whole) = Header::parse(&first).map_err(refuse)?.map(begin) else {
            return Ok(None);
        };
        let mut end = first.len();
        for number in 2.. {
            let line = next_line()?;
            if !line.ends_with(b"\n") && line.len() < MAX_LINE_BYTES {
                break;
            }
            let record = serde_json::from_slice(&line);
            let record = record.map_err(|_| refuse(Unreadable::Damaged(number)))?;
            add(&mut whole, record).map_err(Error::io("keep the journal's results"))?;
            end += line.len();
        }
        self.end = Some(end as u64);
        Ok(Some(whole))
    }

    pub fn restart(&mut self, header: &Header) {
        self.end = Some(0);
        self.append(header);
    }

    /// The line is written at once, so that it is there even if this process is killed.
    pub fn append(&mut self, value: &impl Serialize) {
        let mut line = Vec::with_capacity(4096);
        serde_json::to_writer(&mut line, value).expect("plain data");
        line.push(b'\n');
        if self.warning.is_none() && line.len() <= MAX_LINE_BYTES {
            let cut = self.end.take().map_or(Ok(()), |end| self.file.set_len(end));
            if let Err(error) = cut.and_then(|()| self.file.write_all(&line)) {
                self.give_up(&error);
            }
        }
    }

    /// Empties the file and stops writing, since a journal that lacks a line might lack a failure.
    pub fn give_up(&mut self, cause: &io::Error) {
        let _ = self.file.set_len(0);
        let path = &self.path;
        self.warning = Some(format!(
            "cannot keep the journal {path:?}, so the next try will start anew: {cause}"
        ));
    }
}

fn unusable(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::usage(format!("--accel-resume: cannot use {path:?}: {cause}"))
}

/// Fills in the `{start}` placeholder. Each start leaves an empty file, by which the next one knows
/// its number.
fn numbered(path: &Path) -> io::Result<PathBuf> {
    let name = path.file_name().and_then(|it| it.to_str());
    let Some(name) = name.filter(|it| it.contains(START)) else {
        return Ok(path.to_owned());
    };
    let mut number = 0;
    loop {
        number += 1;
        let name = name.replace(START, &number.to_string());
        match File::create_new(path.with_file_name(format!("{name}.started"))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.map(|_| path.with_file_name(name)),
        }
    }
}
