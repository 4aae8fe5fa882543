//! What the pytest plugin asks of the binary: a whole run, or answers for a run that pytest drives.

mod channel;
mod compat;
mod local;
mod protocol;
mod run;
mod serve;

#[doc(hidden)]
pub use self::compat::*;
pub use self::serve::{COMMAND, serve_plugin};
