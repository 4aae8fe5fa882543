//! The steps that carry a lane's compile caches from one run of the workflow to the next.

use super::steps;
use super::syntax::{Inputs, Step, Value, expression};

pub const FOLDER: &str = ".accelrun/cache";

/// An entry of GitHub's cache cannot be replaced, so each run has its own, and reads the newest.
/// `job` names the lane and the shard. No name holds a colon, so no job reads another's entry.
fn inputs(job: &str, restores: bool) -> Inputs {
    let prefix = format!("accelrun-cache:{job}:");
    let run = "${{ github.run_id }}-${{ github.run_attempt }}";
    Inputs::Cache {
        path: FOLDER,
        key: Value::Template(format!("{prefix}{run}")),
        restore_keys: restores.then_some(Value::Template(prefix)),
    }
}

pub fn restore(job: &str) -> Step {
    steps::action("actions/cache/restore@v4", inputs(job, true))
}

/// Saves the caches, except for a pull request or a cancelled job. A pull request's entries could
/// not be read by a branch, but would evict the branches' own. A cancelled job may have left half
/// of a file.
pub fn save(job: &str) -> Step {
    let condition = "!cancelled() && github.event_name != 'pull_request'";
    let has_caches = format!("hashFiles('{FOLDER}/accelrun-cache.lock') != ''");
    Step {
        condition: Some(expression(format!("{condition} && {has_caches}"))),
        ..steps::action("actions/cache/save@v4", inputs(job, false))
    }
}
