//! The steps that carry the tests' history from one run of the workflow to the next.
//!
//! Shards split alike only if they read one copy, and the cache may get a newer one between two of
//! their starts. So `pin` reads the cache once, and hands that copy to the lanes as an artifact.

use super::actions_cache::{CacheEntry, THIS_TRY};
use super::steps;
use super::syntax::{Inputs, Step};

const FOLDER: &str = ".accelrun/history";
pub const FILE: &str = ".accelrun/history/history.json";
const ARTIFACT: &str = "history";

fn entry() -> CacheEntry {
    CacheEntry {
        path: FILE,
        prefix: "accelrun-history-".into(),
        suffix: THIS_TRY,
    }
}

pub fn restore_and_share() -> [Step; 3] {
    [
        entry().restore(),
        steps::run(
            "Start a history if there is none",
            &[&format!("mkdir -p {FOLDER} && touch {FILE}")],
        ),
        steps::upload(ARTIFACT, FILE),
    ]
}

pub fn download() -> Step {
    steps::download(Inputs::Download {
        name: ARTIFACT.into(),
        path: Some(FOLDER),
    })
}

pub fn save() -> Step {
    entry().save()
}
