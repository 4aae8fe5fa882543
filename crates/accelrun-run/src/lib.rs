//! What the pytest plugin asks of the binary: a whole run, or answers for a run that pytest drives.

mod channel;
mod error;
pub mod files;
mod history_file;
mod local;
pub mod logs;
pub mod merge;
mod page;
pub mod placement;
mod protocol;
mod report_file;
mod run;
mod serve;
pub mod settings_file;
mod shards;
pub mod slurm;

pub use self::error::Error;
pub use self::serve::{COMMAND, serve};
