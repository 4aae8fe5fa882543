//! Which test runs where and when, and what its attempts add up to.

pub mod history;
pub mod plan;
pub mod shard;
