//! The steps that restore and save files in GitHub's cache.

use super::steps;
use super::syntax::{Inputs, Step, Value};

/// The key suffix that is unique to one try of one run of the workflow.
pub const THIS_TRY: &str = "${{ github.run_id }}-${{ github.run_attempt }}";

/// An entry of the cache cannot be replaced, so each job saves under a new key, `prefix` and then
/// `suffix`, and restores the newest entry whose key starts with `prefix`.
pub struct CacheEntry {
    pub path: &'static str,
    pub prefix: String,
    pub suffix: &'static str,
}

impl CacheEntry {
    pub fn restore(&self) -> Step {
        let restore_keys = Value::Template(self.prefix.clone());
        steps::action("actions/cache/restore@v4", self.inputs(Some(restore_keys)))
    }

    pub fn save(&self) -> Step {
        steps::action("actions/cache/save@v4", self.inputs(None))
    }

    fn inputs(&self, restore_keys: Option<Value>) -> Inputs {
        Inputs::Cache {
            path: self.path,
            key: Value::Template(format!("{}{}", self.prefix, self.suffix)),
            restore_keys,
        }
    }
}
