//! A run's journal: what it takes from its job's earlier tries, and leaves to later ones.

mod file;
mod inputs;
mod resumption;

use std::path::Path;

use accelrun_core::journal::{Earlier, Fingerprint, Header, NotReused, Record};
use accelrun_core::scheduling::shard::Part;
use accelrun_sys::Error;

use self::file::JournalFile;
use self::inputs::Inputs;
pub use self::resumption::{Resumption, Reused};
use crate::context::Context;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::Listing;

pub struct Journal {
    file: JournalFile,
    inputs: Inputs,
    /// The earlier tries, until the suite is known. `None` also for a new journal.
    earlier: Option<Resumption>,
    /// The files imported so far, until [`Self::begin`] decides whether the journal is kept.
    unwritten: Option<Fingerprint>,
}

impl Journal {
    /// Locks and reads the journal, and does not change it yet.
    pub fn open(path: &Path, options: &RunOptions, context: &Context) -> Result<Self, Error> {
        let mut file = JournalFile::open(path)?;
        Ok(Self {
            earlier: Resumption::read(&mut file, &options.launch.folder)?,
            inputs: Inputs::new(options, context),
            unwritten: Some(Fingerprint::default()),
            file,
        })
    }

    /// Returns the earlier tries if their results can be reused. Otherwise the file starts anew.
    pub fn begin(
        &mut self,
        listing: &Listing,
        shard: Option<&Part>,
    ) -> Result<Option<Resumption>, NotReused> {
        self.inputs.add_suite(listing, shard);
        let earlier = self.earlier.take();
        let resumption = (earlier.map(|it| self.check(&it.earlier).map(|()| it))).transpose();
        if !matches!(resumption, Ok(Some(_))) {
            self.file.restart(&Header::new(self.inputs.fixed().clone()));
        }
        let imported = self.unwritten.take().unwrap_or_default();
        self.write(&Record::Imported(imported));
        resumption
    }

    fn check(&self, earlier: &Earlier) -> Result<(), NotReused> {
        let collected = self.unwritten.iter().flat_map(Fingerprint::files);
        // A new file in the checkout may be a conftest. One elsewhere may be the last try's product.
        let new = collected.filter(|path| Path::new(path).is_relative());
        earlier.check(
            &self
                .inputs
                .with_files(earlier.fingerprint.files().chain(new))?,
        )
    }

    pub fn imported(&mut self, paths: &[String]) {
        let files = self.inputs.import(paths);
        match &mut self.unwritten {
            Some(unwritten) => unwritten.extend(files),
            None if files.is_empty() => {}
            None => self.write(&Record::Imported(files)),
        }
    }

    /// Writes nothing before [`Self::begin`], so a run that ends before its suite is known leaves
    /// the file as it found it.
    pub fn write(&mut self, record: &Record) {
        if self.unwritten.is_none() {
            self.file.append(record);
        }
    }

    /// Empties the file, because a later try could not trust it.
    pub fn give_up(&mut self, cause: &std::io::Error) {
        self.file.give_up(cause);
    }

    pub fn warning(&self) -> Option<String> {
        self.file.warning.clone()
    }
}
