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
use accelrun_sys::Error;

use self::registry::Registries;
use crate::files;
use crate::lock::{self, Lock};
use crate::project::Project;

/// Resolves all pins and writes the lock. Nothing is written until everything is resolved. `note`
/// is called for each candidate image that does not exist.
pub fn write_lock(
    project: &Project,
    env: &Env,
    timeout: Duration,
    note: impl Fn(String),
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
            .map_err(about(format!("upstream {name}")))?;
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
            note(format!("image {name}: {absent} was not found"));
        });
        let pinned = pinned.map_err(about(format!("image {name}")))?;
        lock.images.insert(name.to_string(), pinned);
    }
    // Write the step's outputs before the lock, so that a failure here keeps the old lock.
    if let Some(path) = env.non_empty("GITHUB_OUTPUT") {
        let file = OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(lock.step_outputs().as_bytes()))
            .map_err(|error| {
                Error::failure(format!("cannot write to GITHUB_OUTPUT={path:?}: {error}"))
            })?;
    }
    files::replace(&project.lock_path(), &files::json(&lock))?;
    Ok(lock)
}

fn first_that_exists(
    registries: &Registries,
    image: &pipeline::Image,
    absent: impl Fn(&str),
) -> Result<lock::Image, Error> {
    for (candidate, tag) in image.candidates() {
        let found = registries.digest(&candidate.parse().map_err(Error::failure)?);
        match found.map_err(about(candidate.to_owned()))? {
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
    Err(Error::failure("no candidate exists")
        .with_inline_hint("check their names and tags, or add one that does"))
}

/// For `map_err`: names what was being pinned, and keeps the hint.
fn about(subject: String) -> impl FnOnce(Error) -> Error {
    move |cause| {
        let error = Error::failure(format!("{subject}: {}", cause.message()));
        match cause.hint() {
            Some(hint) => error.with_inline_hint(hint),
            None => error,
        }
    }
}
