//! The names and the error type of release 0.1, for programs that were written against them.
//!
//! A module re-exports its `in_` module from here.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_sys::ReleasedError as Error;

use crate::lock::Lock;
use crate::project::Project;

#[doc(hidden)]
impl Project {
    pub fn here() -> Result<Self, Error> {
        Ok(Self::find()?)
    }

    pub fn with_settings(self) -> Result<Self, Error> {
        Ok(self.require_settings()?)
    }

    pub fn lock(&self) -> Result<Option<Lock>, Error> {
        Ok(self.read_lock()?)
    }
}

#[doc(hidden)]
impl Lock {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self::load(path)?)
    }
}

pub mod in_abi {
    use super::*;
    pub use crate::abi::Analysis as Report;

    pub fn check(paths: &[PathBuf]) -> Result<Report, Error> {
        Ok(crate::abi::analyze(paths)?)
    }
}

pub mod in_doctor {
    use super::*;
    use crate::doctor::{Checks, Finding, diagnose};

    pub fn examine(project: &Project, env: Env, checks: &Checks) -> Result<Vec<Finding>, Error> {
        Ok(diagnose(project, env, checks)?)
    }
}

pub mod in_pin {
    use super::*;

    pub fn pin(
        project: &Project,
        env: &Env,
        timeout: Duration,
        tell: impl Fn(String),
    ) -> Result<Lock, Error> {
        Ok(crate::pin::write_lock(project, env, timeout, tell)?)
    }
}

pub mod in_stamp {
    use super::*;
    use crate::stamp::targets::Target;
    use crate::stamp::{Stamp, write};

    pub fn stamp(
        project: &Project,
        folder: &Path,
        env: &Env,
        given: Option<BTreeSet<Target>>,
        tell: impl Fn(String),
    ) -> Result<Stamp, Error> {
        Ok(write(project, folder, env, given, tell)?)
    }
}

pub mod in_verify {
    use super::*;
    pub use crate::stamp::verify::Verification as Verdict;

    pub fn verify(project: &Project, folders: &[PathBuf], env: Env) -> Result<Verdict, Error> {
        Ok(crate::stamp::verify::check(project, folders, env)?)
    }
}

pub mod in_workflow {
    use accelrun_core::settings::Settings;
    use accelrun_core::settings::pipeline::Pipeline;

    use super::*;
    use crate::workflow::github;

    pub fn write(project: &Project) -> Result<PathBuf, Error> {
        Ok(github::write(project)?)
    }

    pub fn check(project: &Project) -> Result<PathBuf, Error> {
        Ok(github::check(project)?)
    }

    pub fn render(pipeline: &Pipeline) -> Result<String, Error> {
        let mut settings = Settings::default();
        settings.pipeline = pipeline.clone();
        Ok(github::render(&settings)?)
    }
}
