//! Fingerprints everything that a try's results depend on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use accelrun_core::journal::{Fingerprint, NotReused};
use accelrun_core::replay::without_outputs;
use accelrun_core::report::HASH_SEED;
use accelrun_core::scheduling::history::pool_kind;
use accelrun_core::scheduling::shard::Part;
use accelrun_sys::git;
use xxhash_rust::xxh3::Xxh3;

use crate::context::Context;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::Listing;

pub struct Inputs {
    root: PathBuf,
    began: SystemTime,
    /// Every input but the files that are known only once a worker imports them.
    fixed: Fingerprint,
    git_error: Option<String>,
    /// The paths that workers have reported.
    imported: HashSet<String>,
    /// The digests of those that are inputs, by their names in a fingerprint.
    digests: HashMap<String, Option<u128>>,
}

impl Inputs {
    pub fn new(options: &RunOptions, context: &Context) -> Self {
        let invocation = options.whole_invocation(context.env());
        let (root, mut fixed) = (PathBuf::from(&invocation.root), Fingerprint::default());
        let folder = from_root(&root, Path::new(&invocation.folder));
        fixed.add("its folder", &(folder, invocation.imports_from_folder));
        fixed.add("its arguments", &without_outputs(invocation.arguments));
        fixed.add("the kind of pool", &pool_kind(context.pool()));
        if context.hosts.count() > 1 {
            fixed.add("the number of hosts", &context.hosts.count());
        }
        fixed.add("the version of Python", &invocation.python);
        fixed.add(HASH_SEED, &context.env().non_empty(HASH_SEED));
        let resume = options.resume.as_ref();
        for (name, installs) in packages(resume.map_or(&[], |it| &it.python_path)) {
            fixed.add(format!("the package {name}"), &installs);
        }
        let settings = context.rules.settings_file.as_ref().map(PathBuf::from);
        let settings = [settings, resume.and_then(|it| it.ini_file.clone())];
        fixed.add("the settings", &settings.map(|it| digest(&it?)));
        let tracked = git::tracked_files(&root);
        for path in tracked.iter().flatten() {
            fixed.add_file(&path.to_string_lossy(), digest(&root.join(path)));
        }
        Self {
            began: SystemTime::now(),
            git_error: tracked.err(),
            imported: HashSet::new(),
            digests: HashMap::new(),
            root,
            fixed,
        }
    }

    pub fn add_suite(&mut self, listing: &Listing, shard: Option<&Part>) {
        let mut ids = Vec::from_iter(listing.tests.iter().map(|it| &it.id));
        ids.sort_unstable();
        self.fixed.add("the list of tests", &ids);
        self.fixed.add("the shard", &shard);
    }

    pub fn fixed(&self) -> &Fingerprint {
        &self.fixed
    }

    /// This try's fingerprint, with these files too.
    pub fn with_files<'a>(
        &self,
        paths: impl Iterator<Item = &'a str>,
    ) -> Result<Fingerprint, NotReused> {
        if let Some(error) = &self.git_error {
            return Err(NotReused::NoFileList(error.clone()));
        }
        let mut now = self.fixed.clone();
        for path in paths.filter(|it| !self.fixed.has_file(it)) {
            let known = self.digests.get(path).copied();
            now.add_file(path, known.unwrap_or_else(|| digest(&self.root.join(path))));
        }
        Ok(now)
    }

    /// Fingerprints those of the imported `paths` that have not been seen before. A file that the
    /// run itself has made outside the root, such as a compiled kernel, is no input.
    pub fn import(&mut self, paths: &[String]) -> Fingerprint {
        let mut files = Fingerprint::default();
        for path in paths
            .iter()
            .filter(|it| self.imported.insert((*it).clone()))
        {
            let (path, name) = (Path::new(path), from_root(&self.root, Path::new(path)));
            let is_old = fs::metadata(path).and_then(|it| it.modified());
            let is_old = is_old.is_ok_and(|time| time < self.began);
            if !self.fixed.has_file(&name) && (is_old || path.starts_with(&self.root)) {
                let digest = digest(path);
                files.add_file(&name, digest);
                self.digests.insert(name, digest);
            }
        }
        files
    }
}

/// The path relative to the root, since a checkout may be in another folder in each try.
fn from_root(root: &Path, path: &Path) -> String {
    (path.strip_prefix(root).unwrap_or(path).to_string_lossy()).into_owned()
}

fn digest(path: &Path) -> Option<u128> {
    let mut file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut hasher = Xxh3::new();
    io::copy(&mut file, &mut hasher).ok()?;
    Some(hasher.digest128())
}

/// Every installed version of each package, with a digest of its list of files and their hashes.
fn packages(python_path: &[PathBuf]) -> BTreeMap<String, Vec<(String, Option<u128>)>> {
    let mut packages: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for entry in python_path
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
    {
        let name = entry.file_name().to_string_lossy().into_owned();
        for (ending, list) in [(".dist-info", "RECORD"), (".egg-info", "PKG-INFO")] {
            if let Some(stem) = name.strip_suffix(ending) {
                let (name, version) = stem.split_once('-').unwrap_or((stem, ""));
                let installs = packages.entry(name.to_owned()).or_default();
                installs.push((version.to_owned(), digest(&entry.path().join(list))));
                installs.sort();
            }
        }
    }
    packages
}
