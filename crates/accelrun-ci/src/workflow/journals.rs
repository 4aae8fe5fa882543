//! The steps that carry a job's journals to its next try, when the job is run again.

use super::actions_cache::CacheEntry;
use super::syntax::{Step, expression};

pub const FOLDER: &str = ".accelrun/journals";
/// The journals alone. The files that count `{start}` are left out, since each try counts from 1.
const FILES: &str = ".accelrun/journals/*.jsonl";

/// Only the tries of one run of the workflow read each other's entries. `job` names the lane and the shard.
fn entry(job: &str) -> CacheEntry {
    CacheEntry {
        path: FILES,
        prefix: format!("accelrun-journal:{job}:${{{{ github.run_id }}}}-"),
        suffix: "${{ github.run_attempt }}",
    }
}

pub fn restore(job: &str) -> Step {
    Step {
        condition: Some(expression("github.run_attempt != 1")),
        ..entry(job).restore()
    }
}

/// Saves the journals of a job that failed or was cancelled. A job that times out counts as
/// cancelled.
pub fn save(job: &str) -> Step {
    let condition = format!("(failure() || cancelled()) && hashFiles('{FILES}') != ''");
    Step {
        condition: Some(expression(condition)),
        ..entry(job).save()
    }
}
