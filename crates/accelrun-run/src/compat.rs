//! The paths and names of release 0.1, for programs that were written against them.

use accelrun_core::model::env::Env;
pub use accelrun_sys::ReleasedError as Error;

pub fn serve(env: Env, fd: std::os::fd::RawFd) -> Result<(), Error> {
    Ok(crate::serve_plugin(env, fd)?)
}

pub mod files {
    pub use accelrun_sys::files::read_text;
}

pub mod logs {
    use std::path::{Path, PathBuf};

    use accelrun_core::model::env::EnvChange;
    use accelrun_core::variant::{Evidence, Variant};
    use accelrun_lease::output::LogFolder;

    use super::Error;

    pub struct Logs(LogFolder);

    impl Logs {
        pub fn new(folder: PathBuf, variant: &Variant, env: &mut EnvChange) -> Result<Self, Error> {
            Ok(Self(LogFolder::new(folder, variant, env)?))
        }

        pub fn folder(&self) -> &Path {
            self.0.folder()
        }

        pub fn read(
            &mut self,
            variant: &Variant,
            evidence: &mut Evidence,
            seen: impl FnMut(&Path, &[u8]),
        ) {
            self.0.read(variant, evidence, seen);
        }

        pub fn finish(&mut self, variant: &Variant, evidence: &mut Evidence) {
            self.0.finish(variant, evidence);
        }
    }
}

pub mod merge {
    use std::path::{Path, PathBuf};

    pub use accelrun_report::merge::{Conclusion as Verdict, Outputs};

    use super::{Env, Error, settings_file};

    pub fn files(env: &Env, paths: &[PathBuf], outputs: &Outputs) -> Result<Verdict, Error> {
        let found = settings_file::find(std::env::current_dir().ok().as_slice())?;
        Ok(accelrun_report::merge::files(env, &found, paths, outputs)?)
    }

    pub fn page(report: &Path, html: &Path) -> Result<(), Error> {
        Ok(accelrun_report::merge::page(report, html)?)
    }
}

pub mod placement {
    use accelrun_core::allocation::policy::Policy;
    use accelrun_core::model::device::Pool;
    use accelrun_core::model::env::Placement;
    use accelrun_devices::Host;
    use accelrun_lease::environment;

    use super::Error;

    pub fn by_policy(
        host: &Host,
        pool: &Pool,
        policy: Policy,
        worker: usize,
        host_devices: bool,
    ) -> Result<Placement, Error> {
        Ok(environment::by_policy(
            host,
            pool,
            policy,
            worker,
            host_devices,
        )?)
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
