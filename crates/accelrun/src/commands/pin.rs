//! `accelrun pin`: writes `accelrun.lock`, and prints the pins.

use std::time::Duration;

use accelrun_ci::project::Project;
use accelrun_core::model::env::Env;
use accelrun_sys::Error;
use accelrun_sys::duration::parse_deadline;
use clap::Args;

use crate::output;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun pin && jq -r .upstreams.torch.commit accelrun.lock")]
pub struct Flags {
    /// The deadline for each call of git or of a registry
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_deadline)]
    timeout: Duration,
}

pub fn run(env: &Env, args: &Flags) -> Result<(), Error> {
    let project = Project::find()?.require_settings()?;
    let lock = accelrun_ci::pin::write_lock(&project, env, args.timeout, output::note)?;
    if lock.upstreams.is_empty() && lock.images.is_empty() {
        output::note("the settings have no upstreams and no images, so the lock is empty");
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
    output::lines(upstreams.chain(images))
}
