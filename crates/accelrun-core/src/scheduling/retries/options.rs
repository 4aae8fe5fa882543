//! How much checking the user's options leave room for.

use crate::scheduling::verdict::Recheck;

#[derive(Debug, Clone, Copy, Default)]
pub struct RetryOptions {
    pub recheck: Recheck,
    /// No failure may wait, since `--maxfail` counts it.
    pub is_hurried: bool,
    /// A few tests were picked, and run in the collector.
    pub is_small: bool,
    /// Someone has picked one test, or is looking for the first failure among those picked.
    pub is_answer_awaited: bool,
}
