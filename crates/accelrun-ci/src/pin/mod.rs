//! Resolves every upstream and image once, and writes the lock.

pub(crate) mod challenge;
pub(crate) mod git;
mod logins;
pub(crate) mod redact;
mod registry;

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_core::settings::pipeline;
use accelrun_sys::ReleasedError as Error;

use self::registry::Registries;
use crate::files;
use crate::lock::{self, Lock};
use crate::project::Project;

/// Nothing is written until everything is resolved. `tell` hears of each candidate passed over.
pub fn pin(
    project: &Project,
    env: &Env,
    timeout: Duration,
    tell: impl Fn(String),
) -> Result<Lock, Error> {
    let settings = &project.settings.pipeline;
    let mut lock = Lock {
        schema: lock::SCHEMA,
        upstreams: BTreeMap::new(),
        images: BTreeMap::new(),
    };
    for (name, upstream) in &settings.upstreams {
        let (address, reference) = (upstream.git.get_ref(), upstream.reference());
        let commit = git::resolve(&project.root, address, reference, timeout)
            .map_err(|why| Error::Failure(format!("upstream {name}: {why}")))?;
        let pinned = lock::Upstream {
            git: redact::address(address),
            reference: reference.to_owned(),
            commit,
        };
        lock.upstreams.insert(name.to_string(), pinned);
    }
    let registries = Registries { env, timeout };
    for (name, image) in &settings.images {
        let pinned = first_that_exists(&registries, image, |absent| {
            tell(format!("image {name}: {absent} was not found"));
        });
        let pinned = pinned.map_err(|why| Error::Failure(format!("image {name}: {why}")))?;
        lock.images.insert(name.to_string(), pinned);
    }
    // Before the lock, so that a failure here leaves the old one too.
    if let Some(path) = env.non_empty("GITHUB_OUTPUT") {
        let file = OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(lock.step_outputs().as_bytes()))
            .map_err(|error| {
                Error::Failure(format!("cannot write to GITHUB_OUTPUT={path:?}: {error}"))
            })?;
    }
    files::replace(&project.lock_path(), &files::json(&lock))?;
    Ok(lock)
}

fn first_that_exists(
    registries: &Registries,
    image: &pipeline::Image,
    absent: impl Fn(&str),
) -> Result<lock::Image, String> {
    for (candidate, tag) in image.candidates() {
        let found = registries.digest(&candidate.parse()?);
        match found.map_err(|why| format!("{candidate}: {why}"))? {
            Some(digest) => {
                return Ok(lock::Image {
                    image: candidate.to_owned(),
                    digest,
                    tag: tag.map(str::to_owned),
                });
            }
            None => absent(candidate),
        }
    }
    Err("no candidate exists; check their names and tags, or add one that does".into())
}
