//! Checks that stamped outputs agree with each other, with the lock, and with this host's devices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;
use accelrun_devices::{Host, discover};
use accelrun_sys::Error;

use super::targets::Target;
use super::{FILE, Stamp, hashes};
use crate::files;
use crate::project::Project;

#[derive(Default)]
pub struct Verification {
    pub stamps: Vec<(PathBuf, Stamp)>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

pub fn check(project: &Project, folders: &[PathBuf], env: Env) -> Result<Verification, Error> {
    let mut verification = Verification::default();
    for folder in folders {
        if !folder.join(FILE).exists() {
            let what = if folder.is_dir() {
                "has no stamp"
            } else {
                "is not a folder, so it has no stamp"
            };
            verification.problems.push(format!(
                "{folder:?} {what}; run `accelrun stamp` on the outputs after the build"
            ));
            continue;
        }
        let stamp = Stamp::read(&folder.join(FILE))?;
        verification
            .problems
            .extend(changes(folder, &stamp.files, &hashes(folder)?));
        let paths: Vec<PathBuf> = stamp.files.keys().map(|name| folder.join(name)).collect();
        (verification.notes).extend(files::not_entered(folder, &paths));
        verification.stamps.push((folder.clone(), stamp));
    }

    let own = project.read_lock()?;
    let stamped = verification
        .stamps
        .iter()
        .map(|(folder, stamp)| (folder.clone(), &stamp.lock));
    let locks: Vec<_> = stamped
        .chain(own.iter().map(|lock| (project.lock_path(), lock)))
        .collect();
    if let [(first, ours), others @ ..] = &locks[..] {
        for (other, theirs) in others {
            verification.problems.extend(ours.differences(theirs).into_iter().map(|[what, a, b]| {
                format!("{what} is {a} in {first:?}, but {b} in {other:?}; build everything from one pin")
            }));
        }
    }

    // With nothing to compare, a broken driver is not this command's concern.
    if verification
        .stamps
        .iter()
        .any(|(_, stamp)| !stamp.architectures.is_empty())
    {
        verification.compare_with(&discover(&Host::new(env)?, None)?);
    }
    Ok(verification)
}

fn changes(
    folder: &Path,
    stamped: &BTreeMap<String, String>,
    found: &BTreeMap<String, String>,
) -> Vec<String> {
    let names: BTreeSet<&String> = stamped.keys().chain(found.keys()).collect();
    let changed = names.into_iter().filter_map(|name| {
        let path = folder.join(name);
        match (stamped.get(name), found.get(name)) {
            (Some(old), Some(new)) if old == new => None,
            (Some(old), Some(new)) => Some(format!(
                "{path:?} has changed: it was stamped as {old}, and is {new}"
            )),
            (Some(_), None) => Some(format!("{path:?} is in the stamp, but is missing")),
            (None, _) => Some(format!("{path:?} was added after the stamp")),
        }
    });
    changed.collect()
}

impl Verification {
    /// Checks that every device of the pool can run every build, since a test may land on any of
    /// them.
    fn compare_with(&mut self, pool: &Pool) {
        if pool.vendor == Vendor::Cpu || pool.devices.is_empty() {
            return self
                .notes
                .push("architectures were not checked: this host has no pool".into());
        }
        let cards: BTreeSet<Option<&str>> =
            pool.devices.iter().map(|d| d.arch.as_deref()).collect();
        for arch in cards {
            let Some((arch, card)) = arch.and_then(|arch| Some((arch, Target::parse(arch)?)))
            else {
                self.notes.push(format!(
                    "architectures were not checked against all of the {pool}: theirs is not known"
                ));
                continue;
            };
            let before = self.problems.len();
            for (folder, stamp) in &self.stamps {
                let mut targets = stamp
                    .architectures
                    .iter()
                    .filter_map(|word| Target::parse(word));
                if !stamp.architectures.is_empty() && !targets.any(|target| target.runs_on(&card)) {
                    let built = stamp.architectures.join(", ");
                    let ptx = if built.contains("PTX") {
                        " (PTX does not run on older cards)"
                    } else {
                        ""
                    };
                    self.problems.push(format!(
                        "{folder:?} was built for {built}, which cannot run on {arch}{ptx}, the architecture of this host's {pool}; add {arch} to the build's targets, or use another runner"
                    ));
                }
            }
            if self.problems.len() == before {
                self.notes
                    .push(format!("the recorded architectures run on {arch} ({pool})"));
            }
        }
    }
}
