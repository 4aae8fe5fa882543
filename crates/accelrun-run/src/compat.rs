//! The paths and names of release 0.1, for programs that were written against them.

use accelrun_core::model::env::Env;
pub use accelrun_sys::ReleasedError as Error;

pub fn serve(env: Env, fd: std::os::fd::RawFd) -> Result<(), Error> {
    Ok(crate::serve_plugin(env, fd)?)
}

pub mod files {
    pub use accelrun_sys::files::read_text;
}

pub mod merge {
    use std::path::{Path, PathBuf};

    pub use accelrun_report::merge::{Outputs, Verdict};

    use super::{Env, Error, settings_file};

    pub fn files(env: &Env, paths: &[PathBuf], outputs: &Outputs) -> Result<Verdict, Error> {
        let found = settings_file::find(std::env::current_dir().ok().as_slice())?;
        Ok(accelrun_report::merge::files(env, &found, paths, outputs)?)
    }

    pub fn page(report: &Path, html: &Path) -> Result<(), Error> {
        Ok(accelrun_report::merge::page(report, html)?)
    }
}

pub mod settings_file {
    use std::path::PathBuf;

    use accelrun_core::settings::Settings;
    use accelrun_devices::all_mask_variables;
    pub use accelrun_sys::settings_file::Found;

    use super::Error;

    pub fn find(starts: &[PathBuf]) -> Result<Found, Error> {
        Ok(accelrun_sys::settings_file::find(
            starts,
            &all_mask_variables(),
        )?)
    }

    pub fn here() -> Result<Settings, Error> {
        Ok(accelrun_sys::settings_file::here(&all_mask_variables())?.settings)
    }
}

pub mod slurm {
    pub use accelrun_cluster::Request;

    use super::merge::Verdict;
    use super::{Env, Error};

    pub fn run(env: &Env, request: Request, say: &dyn Fn(&str)) -> Result<Verdict, Error> {
        Ok(accelrun_cluster::run(env, request, say)?)
    }
}
