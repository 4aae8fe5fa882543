//! Workers as processes. What state each is in, only the scheduler knows.

mod caps;
mod console;
mod environment;
mod exited;
mod files;
mod forks;
mod gang;
mod handle;
mod last_output;
mod launcher;
mod link;
mod output;
mod seen;
mod set;
mod stacks;
pub mod status;

pub use self::caps::uncapped;
pub use self::environment::Environment;
pub use self::exited::Exited;
pub use self::files::Files;
pub use self::forks::Forks;
pub use self::gang::Account;
pub use self::handle::Handle;
pub use self::launcher::{KeeperLauncher, Launcher};
#[cfg(test)]
pub use self::launcher::{Launch, Process};
pub use self::seen::Cause;
pub use self::set::WorkerSet;
pub use self::stacks::Stacks;
