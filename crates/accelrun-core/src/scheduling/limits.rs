//! What the user's options and the host's size allow a run.

use super::deadlines::Timeouts;
use crate::model::gang::Gang;
use crate::model::need::Count;

#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub workers: usize,
    /// Whether the user chose `workers`, so that workers are started even where they would not pay.
    pub exact: bool,
    pub per_device: Option<usize>,
    /// Stop after this many failures; 0 never stops.
    pub max_failures: usize,
    /// Stop once more tests than this have crashed their workers.
    pub max_restarts: Option<usize>,
    /// Whether the collected order matters, as with `--failed-first`, so that history may not
    /// change it.
    pub keep_order: bool,
    /// `--stepwise`: the tests run in one process as far as they can, and in order.
    pub is_stepwise: bool,
    /// How many devices an unmarked test gets.
    pub default_devices: Count,
    /// `--accel-require`: an unmarked test waits for this many, where it could do with fewer.
    pub min_devices: usize,
    /// `--accel-ranks`: the whole suite's gang, and so the collector's too.
    pub gang: Option<Gang>,
    pub timeouts: Timeouts,
}
