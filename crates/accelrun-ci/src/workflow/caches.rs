//! The steps that carry a lane's compile caches from one run of the workflow to the next.

use super::actions_cache::{CacheEntry, THIS_TRY};
use super::syntax::{Step, expression};

pub const FOLDER: &str = ".accelrun/cache";

/// `job` names the lane and the shard. No name holds a colon, so no job reads another's entry.
fn entry(job: &str) -> CacheEntry {
    CacheEntry {
        path: FOLDER,
        prefix: format!("accelrun-cache:{job}:"),
        suffix: THIS_TRY,
    }
}

pub fn restore(job: &str) -> Step {
    entry(job).restore()
}

/// Saves the caches, except for a pull request or a cancelled job. A pull request's entries could
/// not be read by a branch, but would evict the branches' own. A cancelled job may have left half
/// of a file.
pub fn save(job: &str) -> Step {
    let condition = "!cancelled() && github.event_name != 'pull_request'";
    let has_caches = format!("hashFiles('{FOLDER}/accelrun-cache.lock') != ''");
    Step {
        condition: Some(expression(format!("{condition} && {has_caches}"))),
        ..entry(job).save()
    }
}
