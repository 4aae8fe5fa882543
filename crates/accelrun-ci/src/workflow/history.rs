//! The steps that carry the tests' history from one run of the workflow to the next.
//!
//! Shards split alike only if they read one copy, and the cache may get a newer one between two of
//! their starts. So `pin` reads the cache once, and hands that copy to the lanes as an artifact.

use super::steps;
use super::syntax::{Inputs, Step, Value};

const FOLDER: &str = ".accelrun/history";
pub const FILE: &str = ".accelrun/history/history.json";
const ARTIFACT: &str = "history";
const KEY_PREFIX: &str = "accelrun-history-";

/// An entry of the cache cannot be replaced, so each run has its own, and reads the newest.
fn key() -> Value {
    let run = "${{ github.run_id }}-${{ github.run_attempt }}";
    Value::Template(format!("{KEY_PREFIX}{run}"))
}

pub fn restore_and_share() -> [Step; 3] {
    let inputs = Inputs::Cache {
        path: FILE,
        key: key(),
        restore_keys: Some(KEY_PREFIX.into()),
    };
    [
        steps::action("actions/cache/restore@v4", inputs),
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
    let inputs = Inputs::Cache {
        path: FILE,
        key: key(),
        restore_keys: None,
    };
    steps::action("actions/cache/save@v4", inputs)
}
