//! What the pytest plugin asks of the binary: a whole run, or answers for a run that pytest drives.

mod channel;
mod error;
pub mod files;
mod history_file;
mod local;
pub mod logs;
pub mod placement;
mod protocol;
mod run;
mod serve;
pub mod settings_file;

pub use self::error::Error;
pub use self::serve::{COMMAND, serve};
