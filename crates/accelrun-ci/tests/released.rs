//! The crate as release 0.1 offered it, on the files that the release wrote.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use accelrun_ci::doctor::{self, Checks, Finding};
use accelrun_ci::lock::Lock;
use accelrun_ci::project::Project;
use accelrun_ci::stamp::targets::Target;
use accelrun_ci::stamp::verify::{Verdict, verify};
use accelrun_ci::stamp::{self, Stamp};
use accelrun_ci::{abi, pin, workflow};
use accelrun_core::env::Env;
use accelrun_core::settings::pipeline::Pipeline;
use accelrun_run::Error;
use serde_json::{Value, json};

fn released(name: &str) -> (PathBuf, String, Value) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
    let text = std::fs::read_to_string(folder.join(name)).unwrap();
    let value = serde_json::from_str(&text).unwrap();
    (folder.join(name), text, value)
}

#[test]
fn a_lock_and_a_stamp_are_read_whole() {
    let (path, _, written) = released("accelrun.lock");
    let lock: Result<Lock, Error> = Lock::read(&path);
    assert_eq!(json!(lock.unwrap()), written);
    let (_, text, written) = released("accelrun-stamp.json");
    assert_eq!(json!(Stamp::parse(&text).unwrap()), written);
}

#[test]
fn the_chain_runs_from_pin_to_verify() -> Result<(), Error> {
    let (folder, env) = (tempfile::tempdir().unwrap(), Env::default());
    let mut project = Project::here()?;
    project.root = folder.path().to_owned();
    let lock: Lock = pin::pin(&project, &env, Duration::from_secs(1), drop)?;
    assert_eq!(project.lock()?, Some(lock));
    let no_targets: Option<BTreeSet<Target>> = None;
    let stamp: Stamp = stamp::stamp(&project, folder.path(), &env, no_targets, drop)?;
    let verdict: Verdict = verify(&project, &[project.root.clone()], env)?;
    assert_eq!(verdict.stamps, [(project.root, stamp)]);
    Ok(())
}

#[test]
fn bad_usage_is_the_released_error() {
    fn is_usage<T>(result: Result<T, Error>) -> bool {
        match result {
            Err(Error::Usage(_)) => true,
            Err(Error::Failure(_)) | Ok(_) => false,
        }
    }
    let project = Project::here().unwrap();
    assert!(is_usage::<abi::Report>(abi::check(&["absent".into()])));
    assert!(is_usage::<String>(workflow::render(&Pipeline::default())));
    assert!(is_usage::<PathBuf>(workflow::write(&project)));
    assert!(is_usage::<PathBuf>(workflow::check(&project)));
    let checks = Checks {
        require: None,
        frameworks: &[],
        checkouts: &[],
        python: doctor::Python {
            program: "python3".into(),
            timeout: Duration::from_secs(1),
        },
    };
    let env = Env::from_iter([("ACCELRUN_RIG", "nvidia:many")]);
    assert!(is_usage::<Vec<Finding>>(doctor::examine(
        &project, env, &checks
    )));
    assert!(is_usage::<Project>(project.with_settings()));
}
