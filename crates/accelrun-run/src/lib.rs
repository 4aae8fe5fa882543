//! What the pytest plugin asks of the binary: a whole run, or answers for a run that pytest drives.

mod agent;
mod bounds;
mod conftests;
mod context;
mod driver;
mod gangs;
mod journal;
mod protocol;
mod query_mode;
mod reporter;
mod run;
mod server;
mod shell;
mod suite;
mod worker;

pub use self::agent::serve as serve_first_host;
pub use self::driver::{COMMAND as DRIVER_COMMAND, serve as serve_driver};
pub use self::server::{COMMAND, serve_plugin};
pub use self::shell::{COMMAND as SHELL_COMMAND, main as run_shell_job};
