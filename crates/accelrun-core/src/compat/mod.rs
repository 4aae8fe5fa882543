//! The paths and names of release 0.1, for programs that were written against them.

pub mod plan;
pub mod scheduler;

pub use crate::allocation::{allocator, frameworks, policy, queue, shape};
pub use crate::model::{device, env, gate, need, size};
pub use crate::scheduling::shard;
pub use crate::settings::declare;

pub mod history {
    pub use crate::scheduling::history::{Escalation as Width, *};
}
