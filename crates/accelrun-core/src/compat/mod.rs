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

// A module that still exists re-exports its `in_` module from here.

pub(crate) mod in_text {
    use crate::text::Unknown;

    /// Adds the nearest known key to serde's "unknown field `a`, expected one of `b`, `c`".
    pub fn with_nearest_key(message: &str) -> String {
        let parts = message
            .strip_prefix("unknown field `")
            .and_then(|rest| rest.rsplit_once("`, expected"));
        match parts {
            Some((given, known)) => {
                Unknown::new("key", given, known.split('`').skip(1).step_by(2)).to_string()
            }
            None => message.to_owned(),
        }
    }
}

pub(crate) mod in_report {
    pub use crate::report::{Rig as Listing, VariantEvidence as Variant, WorkerStart as Worker};
}

pub(crate) mod in_slurm {
    pub use crate::slurm::{JobStatus as Status, ShardJob as Job};
}

pub(crate) mod in_slurm_command {
    pub use crate::slurm::command::PytestCommand as Command;
}
