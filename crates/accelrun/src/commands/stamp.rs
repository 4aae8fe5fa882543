//! `accelrun stamp`: writes a build's stamp, and prints its summary.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use accelrun_ci::project::Project;
use accelrun_ci::stamp::targets::{self, Target};
use accelrun_ci::stamp::{self, Stamp};
use accelrun_core::model::env::Env;
use accelrun_core::text::count;
use accelrun_sys::Error;
use clap::Args;

use crate::output;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun stamp torch/dist
  accelrun stamp dist --arch 8.6,9.0+PTX")]
pub struct Flags {
    #[arg(value_name = "DIR", help = "The folder of the outputs")]
    folder: PathBuf,
    /// What the build was compiled for [default: TORCH_CUDA_ARCH_LIST and the like]
    #[arg(long, value_name = "LIST", value_parser = targets::list)]
    arch: Option<BTreeSet<Target>>,
}

pub fn run(env: &Env, Flags { folder, arch }: Flags) -> Result<(), Error> {
    let stamp = stamp::write(&Project::find()?, &folder, env, arch, output::note)?;
    output::lines([format!("stamped {}", summary(&folder, &stamp))])
}

pub fn summary(folder: &Path, stamp: &Stamp) -> String {
    let mut parts = vec![count(stamp.files.len(), "file")];
    let upstreams = stamp.lock.upstreams.iter();
    parts.extend(upstreams.map(
        |(name, it)| match stamp.unchecked_upstreams.contains(name) {
            true => format!("{name} pinned at {:.12} (not checked)", it.commit),
            false => format!("{name} at {:.12}", it.commit),
        },
    ));
    if !stamp.architectures.is_empty() {
        parts.push(format!("for {}", stamp.architectures.join(" ")));
    }
    parts.extend(stamp.cxx_abi.map(|abi| abi.to_string()));
    format!("{}: {}", folder.display(), parts.join(", "))
}
