//! `accelrun pin`, `stamp` and `verify`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use accelrun_ci::project::Project;
use accelrun_ci::stamp::targets::Target;
use accelrun_ci::stamp::{self, Stamp};
use accelrun_core::model::env::Env;
use accelrun_core::text::{count, printable};
use accelrun_sys::Error;

use super::lines;
use crate::print;

const MOST_PROBLEMS_SHOWN: usize = 50;

pub fn pin(env: &Env, timeout: Duration) -> Result<(), Error> {
    let project = Project::here()?.with_settings()?;
    let lock = accelrun_ci::pin::pin(&project, env, timeout, print::note)?;
    if lock.upstreams.is_empty() && lock.images.is_empty() {
        print::note("the settings have no upstreams and no images, so the lock is empty");
    }
    let upstreams = lock.upstreams.iter().map(|(name, it)| {
        format!(
            "upstream {name}: {} ({} of {})",
            it.commit, it.reference, it.git
        )
    });
    let images = lock.images.iter().map(|(name, image)| {
        let tag = image.tag.as_ref().map(|tag| format!(" (tag {tag})"));
        format!(
            "image {name}: {}{}",
            image.pinned(),
            tag.unwrap_or_default()
        )
    });
    lines(upstreams.chain(images))
}

pub fn stamp(env: &Env, folder: &Path, arch: Option<BTreeSet<Target>>) -> Result<(), Error> {
    let stamp = stamp::stamp(&Project::here()?, folder, env, arch, print::note)?;
    lines([format!("stamped {}", summary(folder, &stamp))])
}

pub fn verify(env: Env, folders: &[PathBuf]) -> Result<(), Error> {
    let verdict = stamp::verify::verify(&Project::here()?, folders, env)?;
    if !verdict.problems.is_empty() {
        for problem in verdict.problems.iter().take(MOST_PROBLEMS_SHOWN) {
            print::note(printable(problem));
        }
        let problems = count(verdict.problems.len(), "problem");
        return Err(Error::failure(format!("verify found {problems}")));
    }
    let stamps = verdict.stamps.iter();
    let verified = stamps.map(|(folder, stamp)| format!("verified {}", summary(folder, stamp)));
    lines(verified.chain(verdict.notes))
}

fn summary(folder: &Path, stamp: &Stamp) -> String {
    let mut parts = vec![count(stamp.files.len(), "file")];
    let upstreams = stamp.lock.upstreams.iter();
    parts.extend(upstreams.map(|(name, it)| format!("{name} at {:.12}", it.commit)));
    if !stamp.architectures.is_empty() {
        parts.push(format!("for {}", stamp.architectures.join(" ")));
    }
    parts.extend(stamp.cxx_abi.map(|abi| abi.to_string()));
    format!("{}: {}", folder.display(), parts.join(", "))
}
